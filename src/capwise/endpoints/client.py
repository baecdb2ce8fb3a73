"""Calls to a model at an OpenAI-compatible endpoint. A failed call is returned, never raised or retried.

Straight over aiohttp: the openai SDK alone would take longer than the whole gateway.
"""

import asyncio
import json
import logging
import os
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from capwise.answers.loops import LOOP_THRESHOLD, loop_score
from capwise.core.completion import (
    Completion,
    Fault,
    read_completion,
    read_refusal,
    refuses_max_tokens,
    retry_after_s,
)
from capwise.core.names import same_model
from capwise.core.request import estimate_input_tokens
from capwise.core.stream import StreamedCompletion
from capwise.endpoints.config import ModelConfig, is_loopback

MAX_REPLY_BYTES = 64 * 2**20

_CONNECT_TIMEOUT_S = 10.0
_WATCH_BYTES = 4096  # about 20 tokens of stream
_MIN_LOOP_CHARS = 400  # a short reply can repeat itself for good reason
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_logger = logging.getLogger("capwise")


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # Idle connections go before the 5 s at which many servers drop theirs, so that no call is lost.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
    )


class Upstream:
    """One model's endpoint. None of a client's headers reach it."""

    def __init__(self, session: aiohttp.ClientSession, model: ModelConfig) -> None:
        self.model = model
        self.renames_cap = False
        self._session = session
        self._key = model.api_key()
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._key or 'none'}"}
        if model.is_openai:  # they say which account pays
            self._headers |= {name: os.environ[v] for name, v in _OPENAI_HEADERS.items() if os.environ.get(v)}
        url = urlsplit(model.base_url)
        direct = is_loopback(url.hostname or "") or urllib.request.proxy_bypass(url.netloc)
        self._proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        self._warned: set[str] = set()

    async def post(self, body: Mapping[str, Any]) -> aiohttp.ClientResponse:
        """Send `max_tokens`, which every server obeys or refuses. Some silently ignore the newer name."""
        if self.renames_cap:
            body = {"max_completion_tokens" if key == "max_tokens" else key: v for key, v in body.items()}
        return await self._session.post(
            f"{self.model.base_url}/chat/completions",
            data=json.dumps(body).encode(),
            headers=self._headers,
            proxy=self._proxy,
            allow_redirects=False,
        )

    def parse(self, content: bytes | bytearray) -> object:
        """JSON, or else the text. Servers echo a key that they refuse; a short key may be a plain word."""
        text = content.decode(errors="replace")
        if self._key and len(self._key) >= 8:
            text = text.replace(self._key, "[key]")
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return text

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
        self._upstream, self._request, self._relay, self._watch = upstream, request, relay, watch
        self._stream = StreamedCompletion()
        self._answering = False
        self._started = time.perf_counter()

    async def run(self) -> Completion:
        """Cancelling this closes the connection, which is how a server learns to stop generating."""
        try:
            async with asyncio.timeout(self._upstream.model.timeout_s):
                return await self._call()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return self._failed("unreachable", "unreachable", billed=False)
        except TimeoutError:
            return self._failed("lost", "timeout", billed=True)
        except aiohttp.ClientError:
            return self._failed("lost", "connection_cut", billed=self._answering)

    def so_far(self) -> Completion:
        """A call left before its end. Its prompt, and whatever was seen of its reply, are an estimate."""
        reply = self._read(self._stream.body())
        if reply.input_tokens:
            return reply
        return replace(reply, input_tokens=estimate_input_tokens(self._request), tokens_estimated=True)

    async def _call(self) -> Completion:
        upstream, body = self._upstream, self._request
        if self._relay or self._watch:
            body = {**body, "stream": True}
            if "stream_options" not in upstream.model.drop_params:
                body["stream_options"] = {"include_usage": True}
        renamable = "max_tokens" in body and not (upstream.renames_cap or upstream.model.cap_field)
        async with await upstream.post(body) as response:
            self._answering = response.status == 200
            if self._answering and response.content_type == "text/event-stream":
                return await self._follow(response)
            data = upstream.parse(b"".join([piece async for piece in _pieces(response)]))
        if response.status == 200:
            return self._read(data)
        if renamable and refuses_max_tokens(response.status, data):
            upstream.renames_cap = True
            return await self._call()
        reply = read_refusal(response.status, data, self._request, self._elapsed_s())
        return replace(reply, retry_after_s=retry_after_s(response.headers))

    async def _follow(self, response: aiohttp.ClientResponse) -> Completion:
        unwatched = 0
        async for event in _events(response):
            if event == b"[DONE]":
                break
            chunk = self._upstream.parse(event)
            if not isinstance(chunk, dict):
                return self._failed("broken", "bad_reply", billed=True)
            self._stream.add(chunk)
            if chunk.get("error"):
                break
            if self._relay:
                await self._relay(chunk)
            unwatched += len(event)
            if self._watch and unwatched >= _WATCH_BYTES:
                self.looping, unwatched = _loops(self._stream.body()["choices"][0]), 0
                if self.looping:
                    break
        return self._read(self._stream.body())

    def _read(self, data: object) -> Completion:
        return read_completion(data, self._request, self._elapsed_s())

    def _failed(self, fault: Fault, code: str, *, billed: bool) -> Completion:
        """The `code` has none of the server's words or address, since logs and clients get it."""
        reply = self.so_far() if billed else Completion(latency_s=self._elapsed_s())
        return replace(reply, finish_reason="error", fault=fault, error=code)

    def _elapsed_s(self) -> float:
        return time.perf_counter() - self._started


def _loops(choice: dict[str, Any]) -> bool:
    texts = (choice["message"].get(name) or "" for name in ("content", "reasoning", "reasoning_content"))
    long = (text for text in texts if len(text) >= _MIN_LOOP_CHARS)
    return not choice["finish_reason"] and any(loop_score(text) > LOOP_THRESHOLD for text in long)


async def _pieces(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = 0
    async for piece in response.content.iter_any():
        size += len(piece)
        if size > MAX_REPLY_BYTES:
            raise aiohttp.ClientPayloadError("the reply is too large")
        yield piece


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The data of each server-sent event."""
    rest, data = b"", []
    async for piece in _pieces(response):
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if event := b"\n".join(data):
                    yield event
                data = []
