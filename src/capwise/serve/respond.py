"""What the client is sent: a completion, a stream or an error, and with each an account of the calls."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from capwise.core.arm import Arm
from capwise.core.completion import as_dict
from capwise.core.faults import OVERFLOW
from capwise.plans.flow import Attempt, Step
from capwise.policy.decisions import Record, capped_by, known, total_cost_usd
from capwise.policy.run import Run
from capwise.serve.chat import Chat
from capwise.serve.refusal import Refusal

_ACCOUNT = {
    *("request_id", "conversation_id", "group", "status", "model", "max_tokens", "client_max_tokens"),
    *("cost_usd", "cost_estimated", "calls"),
}
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")


@dataclass(frozen=True)
class Part:
    """A whole response, or the next chunks of a stream."""

    headers: dict[str, str] | None  # of the first part only
    data: list[dict[str, Any]]
    streamed: bool = True
    last: bool = True
    refusal: Refusal | None = None  # if `data` is an error


class Responder:
    def __init__(
        self, send: Callable[[Part], Awaitable[None]], chat: Chat, run: Run, identity: dict[str, str]
    ) -> None:
        """`identity` is the headers that are known before any call."""
        self._send, self._chat, self._run = send, chat, run
        ids = {"request-id": run.id, "conversation-id": header_text(run.conversation_id)}
        self._identity = {f"x-capwise-{name}": value for name, value in (ids | identity).items()}
        self._held: list[dict[str, Any]] = []
        self._held_from = 0
        self._awaits_verdict = False  # `_held` has part of a tool call, which a check may yet reject
        self._stamp: dict[str, Any] = {"id": run.id, "created": int(time.time())}

    async def relay(self, step: Step, chunk: dict[str, Any]) -> None:
        """Pass on a live chunk. Until one has content, an error status or a held reply can still be sent."""
        choices = chunk.get("choices")
        if not (isinstance(choices, list) and choices and isinstance(choices[0], dict)):
            return
        if self._held_from != len(self._run.attempts):  # a stream that failed before it had content
            self._held, self._held_from, self._awaits_verdict = [], len(self._run.attempts), False
        self._held.append(self._unfinished(chunk))
        delta = as_dict(choices[0].get("delta"))
        self._awaits_verdict |= step.checks_tool_calls and bool(
            delta.get("tool_calls") or delta.get("function_call")
        )
        if self._awaits_verdict:
            return
        headers = None
        if not self._run.streaming:
            if not any(v for name, v in delta.items() if name != "role"):
                return
            calls = self._run.calls
            tried = [f"{Arm(c.model, c.max_tokens)}:{c.result}" for c in calls] + [f"{step.arm}:streaming"]
            spent = {"x-capwise-earlier-cost-usd": _dollars(known(total_cost_usd(calls)))}
            headers = self._headers("streaming", tried) | self._arm_headers(step.arm) | spent
            self._run.streaming = True
        held, self._held = self._held, []
        await self._send(Part(headers, held, last=False))

    async def finish(self, record: Record) -> None:
        """Send the end of the stream, or the whole response."""
        await self._send(self._last_part(record))

    def _last_part(self, record: Record) -> Part:
        live = self._run.streaming
        account = record.model_dump(mode="json", include=_ACCOUNT)
        summary = {"capwise": account | {"capped_by": capped_by(record.max_tokens, self._chat.cap)}}
        headers = self._headers(
            record.status, [f"{Arm(c.model, c.max_tokens)}:{c.result}" for c in record.calls]
        )
        headers["x-capwise-cost-usd"] = _dollars(record.cost_usd)
        headers["x-capwise-cost-estimated"] = str(record.cost_estimated).lower()
        if (served := self._run.outcome()[1]) is None:
            refusal = _upstream_error(self._run)
            return Part(
                None if live else headers | refusal.headers, [refusal.body() | summary], live, True, refusal
            )
        headers |= self._arm_headers(served.step.arm)
        completion = self._completion(served)
        if not self._chat.stream:
            return Part(headers, [completion | summary], streamed=False)
        chunks = self._held if live else [self._unfinished(_as_chunk(completion))]
        last = {**self._stamp, "object": "chat.completion.chunk", "model": completion["model"]}
        choice = {"index": 0, "delta": {}, "finish_reason": completion["choices"][0]["finish_reason"]}
        chunks.append({**last, "choices": [choice], **summary})
        if self._chat.wants_usage:
            chunks.append({**last, "choices": [], "usage": completion["usage"]})
        return Part(None if live else headers, chunks)

    def _completion(self, served: Attempt) -> dict[str, Any]:
        """The upstream's own body, with what it left out filled in and a cut reply always marked as cut."""
        reply = served.completion
        body = reply.body or {}
        choice = body["choices"][0]
        reason = choice.get("finish_reason")
        if served.result in ("truncated", "loop"):
            reason = "length"
        elif reason not in _FINISH_REASONS:
            reason = "tool_calls" if reply.tool_calls else "stop"
        message = choice.get("message") if isinstance(choice.get("message"), dict) else {}
        message = {"role": "assistant", "content": None, **message}
        usage = body.get("usage")
        if reply.tokens_estimated:
            usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
            usage["total_tokens"] = sum(usage.values())
        choices = [{"index": 0, **self._shown(choice), "message": message, "finish_reason": reason}]
        filled = {**self._stamp, "object": "chat.completion", "model": served.step.arm.model}
        filled = {name: body.get(name) or value for name, value in filled.items()}
        return {**body, **filled, "choices": choices, "usage": usage}

    def _unfinished(self, chunk: dict[str, Any]) -> dict[str, Any]:
        """The finish reason waits for the last chunk, which also has the verdict and the cost."""
        self._stamp |= {name: chunk[name] for name in ("id", "created") if name in chunk}
        rest = {name: value for name, value in chunk.items() if name != "usage"}
        return {**rest, "choices": [{**self._shown(chunk["choices"][0]), "finish_reason": None}]}

    def _shown(self, choice: dict[str, Any]) -> dict[str, Any]:
        """Log-probabilities that only a check asked for are none of the client's business."""
        hidden = choice.get("logprobs") and not self._chat.request.body.get("logprobs")
        return {**choice, "logprobs": None} if hidden else choice

    def _arm_headers(self, arm: Arm) -> dict[str, str]:
        return {
            "x-capwise-model": header_text(arm.model),
            "x-capwise-max-tokens": str(arm.cap or "none"),
            "x-capwise-capped-by": capped_by(arm.cap, self._chat.cap) or "none",
        }

    def _headers(self, status: str, tried: list[str]) -> dict[str, str]:
        return self._identity | {
            "x-capwise-status": status,
            "x-capwise-stages": str(len(tried)),
            "x-capwise-tried": ", ".join(map(header_text, tried)),
        }


def _as_chunk(completion: dict[str, Any]) -> dict[str, Any]:
    """A whole completion as one chunk."""
    choice = dict(completion["choices"][0])
    delta = dict(choice.pop("message"))
    if isinstance(calls := delta.get("tool_calls"), list):
        delta["tool_calls"] = [
            {**call, "index": at} for at, call in enumerate(calls) if isinstance(call, dict)
        ]
    return {**completion, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}


def _upstream_error(run: Run) -> Refusal:
    """Only a complaint about the request itself is quoted. The rest is the operator's business."""
    wait = {"retry-after": str(math.ceil(wait_s))} if (wait_s := run.retry_after_s) else {}
    if not run.attempts:
        message = "Every model that could answer has asked for a wait."
        return Refusal(429, "rate_limit_exceeded", message, headers=wait)
    if any(attempt.withheld for attempt in run.attempts):
        message = "No stage gave a reply that can be served: a tool call did not pass its check."
        # The plan has had its tries. An SDK's own retries would pay for all of them again.
        return Refusal(502, "tool_call_rejected", message, headers={"x-should-retry": "false"})
    reply, last = run.attempts[-1].completion, run.calls[-1]
    failed = f"No stage gave a reply; the last, {last.model}, failed"
    if reply.fault == "request" and reply.status != 403:  # which may be about the operator's account
        overflowed = any(attempt.completion.code == OVERFLOW for attempt in run.attempts)
        code = OVERFLOW if overflowed else reply.code or "upstream_rejected_request"
        return Refusal(400, code, f"{failed} ({reply.error}).", param=reply.param)
    if reply.status == 429 and reply.fault == "busy":
        return Refusal(429, "rate_limit_exceeded", f"{failed} (rate limit).", headers=wait)
    if last.error == "timeout":
        return Refusal(504, "upstream_timeout", f"{failed} (timeout).")
    return Refusal(502, "upstream_error", f"{failed} ({last.error}).")


def _dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"{amount:.12f}".rstrip("0").rstrip(".")


def header_text(text: str) -> str:
    """Percent-encoded, since a model's name may hold commas, line breaks or any script."""
    return quote(text, safe="@/:+=")
