"""One request inside LiteLLM's proxy. Its stages are booked to the caller's key, and it is not."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import litellm
from litellm.litellm_core_utils.core_helpers import get_litellm_metadata_from_kwargs
from litellm.litellm_core_utils.internal_call_metadata import forwarded_internal_call_metadata
from litellm.proxy import proxy_server

from capwise.core.completion import Completion, read_completion
from capwise.core.errors import CapwiseError
from capwise.core.faults import OVERFLOW
from capwise.core.price import Price
from capwise.core.request import CAP_FIELDS, Request, estimate_input_tokens
from capwise.core.stream import StreamedCompletion
from capwise.endpoints.chat import build_request
from capwise.endpoints.config import ModelConfig
from capwise.plans.flow import Step
from capwise.policy.breaker import Breaker
from capwise.policy.client import read_error
from capwise.policy.decisions import keep_record
from capwise.policy.limits import require_billable
from capwise.policy.policy import Policy
from capwise.policy.run import Run
from capwise.serve.chat import read_chat
from capwise.serve.deploying import MODEL_NAME, Choices
from capwise.serve.litellm.export import PROVIDED_MODEL, PROVIDER
from capwise.serve.refusal import Refusal
from capwise.serve.respond import Part, Responder

_STANDARD = ("messages", "temperature", "seed", *CAP_FIELDS)
_PROXYS_OWN = ("extra_body", "extra_headers")  # the gateway refuses these; here LiteLLM decides on them
_logger = logging.getLogger("capwise")


@dataclass(frozen=True)
class Exported:
    policy: Policy
    models: Mapping[str, ModelConfig]
    prices: Mapping[str, Price]
    choices: Choices
    breaker: Breaker
    log: Path | None


class Served:
    """`call` is what LiteLLM gives a provider. The plan starts when its headers or its reply are awaited."""

    def __init__(self, exported: Exported, call: dict[str, Any], *, stream: bool) -> None:
        self._exported, own = exported, call["litellm_params"]
        given = {name: v for name, v in call["optional_params"].items() if name != "max_retries" and v != {}}
        self._asked = {"messages": call["messages"], **given}
        body = {name: value for name, value in self._asked.items() if name not in _PROXYS_OWN}
        body |= {"model": MODEL_NAME, "metadata": _clients_metadata(own), "stream": stream}
        try:
            self._chat = read_chat(body | {"stream_options": {"include_usage": True}}, exported.prices)
            require_billable(self._asked.get("extra_body") or {}, exported.prices)
            decisions = exported.choices.decisions(self._chat.request)
            self._decision = next(decisions)
        except CapwiseError as error:
            raise _as_error(Refusal(400, getattr(error, "code", "invalid_value"), str(error)), {}) from error
        policy, request = exported.policy, self._chat.request
        self._run = Run(
            policy, request, self._decision, decisions, breaker=exported.breaker, prices=exported.prices
        )
        self._parts: asyncio.Queue[Part] = asyncio.Queue()
        self._responder = Responder(
            self._send, self._chat, self._run, {"group": "policy", "policy": policy.id}
        )
        self._headers: dict[str, str] = {}
        self._has_headers = asyncio.Event()
        self._caller = get_litellm_metadata_from_kwargs({"litellm_params": own})
        self._trace = {
            name: own[name] for name in ("litellm_trace_id", "litellm_session_id") if own.get(name)
        }
        self._sent: dict[str, Any] = self._asked
        self._stream, self._started = StreamedCompletion(), time.perf_counter()

    async def headers(self) -> dict[str, str]:
        """A stream's wait for its first content, by when the stages before it are known."""
        work = self._work
        try:
            await self._has_headers.wait()
        except asyncio.CancelledError:
            work.cancel()
            raise
        cost = self._headers.get("x-capwise-cost-usd")
        return self._headers | ({"x-litellm-response-cost": cost} if cost not in (None, "unknown") else {})

    async def whole(self) -> litellm.ModelResponse:
        (body,) = [body async for body in self._data()]
        return litellm.ModelResponse(**body)

    async def chunks(self) -> AsyncIterator[Any]:
        reason = None
        async for chunk in self._data():
            if not chunk["choices"]:  # LiteLLM takes the finish reason and the usage together, in this shape
                yield {"text": "", "is_finished": True, "finish_reason": reason, "usage": chunk["usage"]}
            elif not (reason := chunk["choices"][0]["finish_reason"]):
                yield litellm.ModelResponseStream(**chunk)

    async def _data(self) -> AsyncIterator[dict[str, Any]]:
        work, last = self._work, False
        try:
            while not last:
                part = await self._parts.get()
                if part.refusal:
                    raise _as_error(part.refusal, part.headers or {})
                for data in part.data:
                    yield self._as_own(data)
                last = part.last
        finally:
            work.cancel()

    def _as_own(self, data: dict[str, Any]) -> dict[str, Any]:
        """With the stage's id, name or stated cost, LiteLLM would take it for the stage, or book it again."""
        own = data | {"id": self._run.id, "model": PROVIDED_MODEL}
        if data.get("usage"):
            own["usage"] = {name: value for name, value in data["usage"].items() if name != "cost"}
        return own

    @cached_property
    def _work(self) -> "asyncio.Task[None]":
        return asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        try:
            try:
                await self._run.afollow(self._call, self._so_far)
            finally:  # whatever happened, the calls were made
                record = self._run.record(self._decision, stream=self._chat.stream)
                keep_record(self._exported.log, record)
            await self._responder.finish(record)
        except Exception:  # nobody awaits this task, and the client must not wait for ever
            _logger.exception("The policy failed.")
            await self._send(Part({}, [], refusal=Refusal(500, "internal_error", "The policy failed.")))
        finally:
            self._has_headers.set()

    async def _send(self, part: Part) -> None:
        self._headers = self._headers or part.headers or {}
        self._has_headers.set()
        self._parts.put_nowait(part)

    async def _call(self, step: Step) -> Completion:
        asked = self._asked | ({"logprobs": True} if step.logprobs else {})
        self._sent = call_arguments(self._exported.models[step.arm.model], asked, step.arm.cap)
        self._stream, self._started = StreamedCompletion(), time.perf_counter()
        again = any(attempt.step.arm == step.arm for attempt in self._run.attempts)
        live = (
            {"stream": True, "stream_options": {"include_usage": True}}
            if self._chat.stream and step.last
            else {}
        )
        try:
            response = await proxy_server.llm_router.acompletion(
                **self._sent | live | self._trace,
                model=step.arm.model,
                metadata=forwarded_internal_call_metadata(self._caller, PROVIDER),
                # The plan says what follows a failure, within the request's limits and pins.
                num_retries=0,
                max_retries=0,
                disable_fallbacks=True,
                **({"cache": {"no-cache": True}} if again else {}),  # it must be another sample
            )
            if not live:
                return self._read(response.model_dump(exclude_none=True))
            try:
                async for piece in response:
                    chunk = piece.model_dump(exclude_none=True)
                    self._stream.add(chunk)
                    await self._responder.relay(step, chunk)
            finally:
                await response.aclose()
        except Exception as error:
            if self._run.streaming:
                return replace(self._so_far(), finish_reason="error", fault="lost", error="connection_cut")
            return read_error(error, self._sent, time.perf_counter() - self._started)
        return self._read(self._stream.body())

    def _so_far(self) -> Completion:
        reply = self._read(self._stream.body())
        return replace(reply, input_tokens=estimate_input_tokens(self._sent), tokens_estimated=True)

    def _read(self, body: dict[str, Any]) -> Completion:
        return read_completion(body, self._sent, time.perf_counter() - self._started)


def call_arguments(model: ModelConfig, asked: Mapping[str, Any], cap: int | None) -> dict[str, Any]:
    """For LiteLLM, which passes a setting that it does not know only inside `extra_body`."""
    body = build_request(model, asked, cap)
    del body["model"]
    extra = {name: body.pop(name) for name in body.keys() - {*_STANDARD, *asked}}
    return body | {"extra_body": body.get("extra_body", {}) | extra} if extra else body


def _clients_metadata(own: Mapping[str, Any]) -> dict[str, Any]:
    """From the body as it came. Which of its two fields a client uses depends on the API."""
    sent = (own.get("proxy_server_request") or {}).get("body") or {}
    given = (Request({"metadata": sent.get(name)}).metadata for name in ("litellm_metadata", "metadata"))
    return {key: value for metadata in given for key, value in metadata.items()}


def _as_error(refusal: Refusal, headers: dict[str, str]) -> Exception:
    """The proxy's `code` is always the status, so the refusal's own goes in the message and the type."""
    kinds = {400: litellm.BadRequestError, 429: litellm.RateLimitError, 504: litellm.Timeout}
    kind = kinds.get(refusal.status, litellm.BadGatewayError)
    if refusal.code == OVERFLOW:  # which is how LiteLLM's own clients know it
        kind = litellm.ContextWindowExceededError
    error = kind(message=f"{refusal.code}: {refusal}", model=MODEL_NAME, llm_provider=PROVIDER)
    error.type, error.param = refusal.code, refusal.param
    error.headers = headers  # the proxy sends these on
    return cast(Exception, error)
