"""Calls to a model at an OpenAI-compatible endpoint. A failed call is returned, never raised or retried."""

import asyncio
import json
import logging
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

import httpx2
import openai

from capwise.answers.loops import LOOP_THRESHOLD, loop_score
from capwise.core.completion import Completion, first_choice, read_completion, read_refusal
from capwise.core.faults import Fault, Problem, retry_after_s
from capwise.core.names import same_model
from capwise.core.request import estimate_input_tokens
from capwise.core.stream import TEXTS, StreamedCompletion
from capwise.endpoints.config import ModelConfig
from capwise.endpoints.session import Session

_WATCH_CHARS = 4096  # about 20 tokens of stream
_MIN_LOOP_CHARS = 400  # a short reply can repeat itself for good reason
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_logger = logging.getLogger("capwise")


class Upstream:
    """One model's endpoint. None of a client's headers reach it."""

    def __init__(self, session: Session, model: ModelConfig) -> None:
        self.model = model
        self.key = model.api_key()
        self.renames_cap = False
        connections = session.connections(model.base_url)
        # The SDK would retry unseen. Each try must be billed, and a gateway has other models to turn to.
        self.sdk = openai.AsyncOpenAI(
            api_key=self.key or "none",
            base_url=model.base_url,
            max_retries=0,
            timeout=connections.timeout,
            http_client=connections,
        )
        # The SDK makes headers of OPENAI_ variables, which are meant for OpenAI alone.
        withheld = () if model.is_openai else self.sdk.default_headers.keys() - {"Accept", "User-Agent"}
        self._headers: dict[str, str | openai.Omit] = {
            **dict.fromkeys(withheld, openai.omit),
            "Content-Type": "application/json",
            "Authorization": f"Bearer {self.sdk.api_key}",
        }
        self._warned: set[str] = set()

    async def post(self, body: Mapping[str, Any]) -> httpx2.Response:
        """The response, unread. Plain JSON goes both ways: the SDK's types know only OpenAI's fields."""
        options: openai.RequestOptions = {"headers": self._headers}
        # The SDK's annotations cover an unread response only as a stream of events.
        post: Callable[..., Awaitable[httpx2.Response]] = self.sdk.post
        content = json.dumps(body).encode()
        return await post(
            "/chat/completions", content=content, cast_to=httpx2.Response, options=options, stream=True
        )

    def inspect(self, reply: Completion, cap: int | None, *, by_name: bool) -> None:
        """Warn, once each, of what would make the policy's forecast wrong for this model.

        `by_name`: nothing says what answered in the log, so it is held to the name that it is asked by.
        """
        asked, faults = self.model.model, {}
        served = reply.served_model
        if served and by_name and not same_model(asked, served):
            faults["model"] = f"was answered by {served!r}"
        if cap and reply.output_tokens > cap and not reply.tokens_estimated:
            faults["cap"] = f"wrote {reply.output_tokens} tokens, over its cap of {cap}: see cap_field"
        for topic in faults.keys() - self._warned:
            self._warned.add(topic)
            _logger.warning("%r %s.", asked, faults[topic])


class Exchange:
    """One call. It is streamed if there is a `relay` for its chunks, or to `watch` it for a loop."""

    def __init__(
        self,
        upstream: Upstream,
        request: dict[str, Any],
        *,
        relay: Callable[[dict[str, Any]], Awaitable[None]] | None = None,
        watch: bool = False,
    ) -> None:
        self.looping = False
        self._upstream, self._request, self._relay = upstream, request, relay
        self._watch = watch and not request.get("audio")  # servers stream audio in one format only
        self._stream = StreamedCompletion()
        self._answering = False
        self._started = time.perf_counter()

    async def run(self) -> Completion:
        """Cancelling this closes the connection, which is how a server learns to stop generating."""
        try:
            async with asyncio.timeout(self._upstream.model.timeout_s):
                return await self._call()
        except TimeoutError:
            return self._failed("lost", "timeout", billed=True)
        except (openai.APIConnectionError, httpx2.RequestError, ssl.SSLError) as error:
            if isinstance(error.__cause__, _NEVER_SENT):
                return self._failed("unreachable", "unreachable", billed=False)
            return self._failed("lost", "connection_cut", billed=self._answering)

    def so_far(self) -> Completion:
        """A call left before its end. Its prompt, and whatever was seen of its reply, are an estimate."""
        reply = self._read(self._stream.body())
        if reply.input_tokens:
            return reply
        return replace(reply, input_tokens=estimate_input_tokens(self._request), tokens_estimated=True)

    async def _call(self) -> Completion:
        """Send `max_tokens`, which every server obeys or refuses. Some silently ignore the newer name."""
        upstream, body = self._upstream, self._request
        if self._relay or self._watch:
            body = {**body, "stream": True}
            if "stream_options" not in upstream.model.drop_params:
                body["stream_options"] = {"include_usage": True}
        renamable = "max_tokens" in body and not (upstream.renames_cap or upstream.model.cap_field)
        try:
            return await self._send(_with_newer_cap_field(body) if upstream.renames_cap else body)
        except openai.APIStatusError as refusal:
            if not (renamable and Problem(refusal.status_code, refusal.body, body).refuses_max_tokens):
                return self._refused(refusal)
        try:
            reply = await self._send(_with_newer_cap_field(body))
        except openai.APIStatusError as refusal:
            reply = self._refused(refusal)
        upstream.renames_cap |= not reply.failed  # for every caller, so only once it is seen to help
        return reply

    async def _send(self, body: Mapping[str, Any]) -> Completion:
        response = await self._upstream.post(body)
        self._answering = True
        try:
            if response.headers.get("content-type", "").startswith("text/event-stream"):
                return await self._follow(response)
            text = (await response.aread()).decode(errors="replace")
        finally:
            await response.aclose()
        try:
            return self._read(json.loads(text))
        except (ValueError, RecursionError):
            return self._read(text)

    async def _follow(self, response: httpx2.Response) -> Completion:
        unwatched = 0
        try:
            async with openai.AsyncStream(
                cast_to=object, response=response, client=self._upstream.sdk
            ) as chunks:
                async for chunk in chunks:
                    if not isinstance(chunk, dict):
                        return self._failed("broken", "bad_reply", billed=True)
                    self._stream.add(chunk)
                    if first_choice(chunk).get("error"):
                        break
                    if self._relay:
                        await self._relay(chunk)
                    unwatched += len(str(chunk)) if self._watch else 0
                    if unwatched >= _WATCH_CHARS:
                        self.looping, unwatched = _loops(self._stream), 0
                        if self.looping:
                            break
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            return self._failed("broken", "bad_reply", billed=True)
        except openai.APIConnectionError:
            raise
        except openai.APIError as error:  # an event that holds an error
            self._stream.add({"error": error.body})
        return self._read(self._stream.body())

    def _read(self, data: object) -> Completion:
        return read_completion(data, self._request, self._elapsed_s(), key=self._upstream.key)

    def _refused(self, refusal: openai.APIStatusError) -> Completion:
        key = self._upstream.key
        reply = read_refusal(refusal.status_code, refusal.body, self._request, self._elapsed_s(), key=key)
        wait_s = None if reply.fault == "request" else retry_after_s(refusal.response.headers)
        return replace(reply, retry_after_s=wait_s)

    def _failed(self, fault: Fault, code: str, *, billed: bool) -> Completion:
        """The `code` has none of the server's words or address, since logs and clients get it."""
        reply = self.so_far() if billed else Completion(latency_s=self._elapsed_s())
        return replace(reply, finish_reason="error", fault=fault, error=code)

    def _elapsed_s(self) -> float:
        return time.perf_counter() - self._started


def _with_newer_cap_field(body: Mapping[str, Any]) -> dict[str, Any]:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _loops(stream: StreamedCompletion) -> bool:
    long = (text for text in map(stream.text, TEXTS) if len(text) >= _MIN_LOOP_CHARS)
    return not stream.finished and any(loop_score(text) > LOOP_THRESHOLD for text in long)
