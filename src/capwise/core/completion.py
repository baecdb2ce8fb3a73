"""What came back from an endpoint, in one shape whatever the server."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from capwise.core.faults import FILTERED, MALFORMED, Fault, Problem
from capwise.core.finish import CapEffect, is_refusal, normalise_finish_reason, was_cut
from capwise.core.price import Price
from capwise.core.request import CAP_FIELDS, content_text, estimate_input_tokens
from capwise.core.tokens import estimate_tokens
from capwise.core.usage import Usage, read_usage

# As fields of a message, or types of a part of its content.
_MEDIA = {
    "audio": "audio",
    "output_audio": "audio",
    "images": "image",
    "image": "image",
    "image_url": "image",
}
_TOKENS = ("input_tokens", "output_tokens", "reasoning_tokens", "cached_input_tokens", "cache_write_tokens")
_END_OF_THOUGHT = re.compile(r".*</think(?:ing)?>", re.DOTALL)
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+(?:"|\Z)', re.DOTALL)


@dataclass(frozen=True)
class Completion:
    """One call's result. A failed call has a `fault` and an `error`; `body` is the server's own JSON.

    `logprob` is the mean log-probability of the answer's tokens, thinking aside. `refused` is a refusal
    that the server marks as one, or a content filter. `media` is "image" or "audio": a reply, even
    with no text. `code` and `param` are those of the server's error. `charges` has the rest of its `usage`,
    such as audio tokens, the service tier and the server's own figure for the cost.
    """

    text: str = ""
    reasoning: str | None = None
    tool_calls: list[Any] | None = None
    finish_reason: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int | None = None
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    tokens_estimated: bool = False
    latency_s: float = 0.0
    served_model: str | None = None
    logprob: float | None = None
    refused: bool = False
    fault: Fault | None = None
    error: str | None = None
    status: int | None = None
    media: str | None = None
    code: str | None = None
    param: str | None = None
    charges: dict[str, Any] = field(default_factory=dict)
    retry_after_s: float | None = field(default=None, repr=False)
    body: dict[str, Any] | None = field(default=None, repr=False, compare=False)

    @property
    def failed(self) -> bool:
        return self.fault is not None

    def truncated(self, cap: int | None, effect: CapEffect | None = None) -> bool:
        counted = None if self.tokens_estimated else self.output_tokens
        return not self.failed and was_cut(self.finish_reason, counted, cap, effect)

    @property
    def usage(self) -> Usage:
        return Usage(**{name: getattr(self, name) for name in _TOKENS}, **self.charges)

    def bill(self, price: Price | None) -> float | None:
        """What the call cost, or None if that is unknown. `Price.unpriced` says why."""
        if self.failed and not (self.input_tokens or self.output_tokens or self.charges.get("cost_usd")):
            return 0.0
        return price.bill(self.usage) if price else self.usage.cost_usd

    def cost_usd(self, price: Price) -> float:
        """For what must count something: the bill or, where that is unknown, its tokens priced as text."""
        if (known := self.bill(price)) is not None:
            return known
        cache = self.cached_input_tokens, self.cache_write_tokens
        return float(price.cost_usd(self.input_tokens, self.output_tokens, *cache))


def read_completion(
    data: object, request: Mapping[str, Any], latency_s: float, *, key: str | None = None
) -> Completion:
    """Read the body, of any shape, of a 200 response to `request`. `key` is cut from an error."""
    body = as_dict(data)
    choice = first_choice(body)
    message = as_dict(choice.get("message"))
    said = message.get("content"), message.get("refusal"), as_dict(message.get("audio")).get("transcript")
    text = _clean(next(filter(None, map(content_text, said)), ""))
    reasoning = _clean(
        content_text(message.get("reasoning")) or content_text(message.get("reasoning_content"))
    )
    tool_calls = as_list(message.get("tool_calls"))
    raw_reason = choice.get("finish_reason")
    finish_reason = normalise_finish_reason(raw_reason) if isinstance(raw_reason, str) else None

    usage = read_usage(body)
    input_tokens, output_tokens = usage.input_tokens or 0, usage.output_tokens or 0

    if tool_calls and finish_reason != "error" and _ends_in_a_call(tool_calls, output_tokens, request):
        finish_reason = "length"  # vLLM says `tool_calls` of one that the cap cut

    fault: Fault | None = None
    error = code = None
    if reported := body.get("error") or choice.get("error"):
        problem = Problem(200, {"error": reported}, request, key)
        fault, error, code = problem.fault, problem.message, problem.code
    elif not choice or not (message or finish_reason):
        problem = Problem(200, data, request, key)
        fault, error = "broken", f"The reply is not a chat completion: {problem.message}"
    elif finish_reason == "error":
        problem = Problem(200, raw_reason, request, key)
        fault, error = "broken", f"The server ended the reply with {problem.message}."
    elif finish_reason is None and not output_tokens:
        fault, error = "unknown", "The reply has no finish reason and no usage, so it may not be whole."

    written = text + reasoning + (json.dumps(tool_calls) if tool_calls else "")
    cut = finish_reason == "length"
    estimated = bool(written or cut) and not output_tokens
    if estimated:
        output_tokens = (cut and _request_cap(request)) or max(estimate_tokens(written), 1)
    if not input_tokens and (output_tokens or fault is None):
        cache = usage.cached_input_tokens + usage.cache_write_tokens
        input_tokens, estimated = max(estimate_input_tokens(request), cache), True
    return Completion(
        text=text,
        reasoning=reasoning or None,
        tool_calls=tool_calls or None,
        finish_reason="error" if fault else finish_reason,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        reasoning_tokens=usage.reasoning_tokens or None,
        cached_input_tokens=usage.cached_input_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        charges={name: value for name, value in usage.columns().items() if name not in _TOKENS},
        tokens_estimated=estimated,
        latency_s=latency_s,
        served_model=_clean(content_text(body.get("model"))) or None,
        logprob=mean_logprob(choice),
        refused=bool(message.get("refusal")) or is_refusal(raw_reason),
        fault=fault,
        error=error,
        status=200,
        media=media_kind(message),
        code=code,
        body=body or None,
    )


def read_refusal(
    status: int, data: object, request: Mapping[str, Any], latency_s: float, *, key: str | None = None
) -> Completion:
    """Read the body, parsed or as text, of a response to `request` whose status is not 200."""
    problem = Problem(status, data, request, key)
    if problem.spent_the_cap:  # which is a truncation, and billed
        choice = {"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": "length"}
        return read_completion({"object": "chat.completion", "choices": [choice]}, request, latency_s)
    written = problem.fields.get("failed_generation") if problem.code in MALFORMED else ""
    return Completion(
        text=_clean(content_text(written)),
        finish_reason="error",
        latency_s=latency_s,
        refused=problem.code in FILTERED,
        fault=problem.fault,
        error=f"HTTP {status}: {problem.message}",
        status=status,
        code=problem.code,
        param=problem.param,
    )


def media_kind(message: Mapping[str, Any]) -> str | None:
    part_types = [as_dict(part).get("type") for part in as_list(message.get("content"))]
    return next((kind for name, kind in _MEDIA.items() if message.get(name) or name in part_types), None)


def mean_logprob(choice: Mapping[str, Any]) -> float | None:
    """Of the tokens of a choice's answer. Servers list those of its thinking too, which are left out."""
    listed = [as_dict(token) for token in as_list(as_dict(choice.get("logprobs")).get("content"))]
    if not listed:
        return None
    message = as_dict(choice.get("message"))
    texts = [content_text(token.get("token")) for token in listed]
    written, answer = "".join(texts), content_text(message.get("content"))
    start = thought.end() if (thought := _END_OF_THOUGHT.match(written)) else 0
    if not start and (message.get("reasoning") or message.get("reasoning_content") or "<think" in answer):
        if "<think" in answer or not (answer.strip() or message.get("tool_calls")):
            return None  # the thought never ended
        start = max(written.rfind(answer.strip()), 0) if answer.strip() else 0
    if start:
        start = len(written) - len(written[start:].lstrip())
    values, end = [], 0
    for token, text in zip(listed, texts, strict=True):
        end += len(text)
        value = token.get("logprob")
        if (end > start or not start) and isinstance(value, int | float) and -1e12 < value < 1:
            values.append(value)
    return math.fsum(values) / len(values) if values else None


def _request_cap(request: Mapping[str, Any]) -> int | None:
    return next((request[name] for name in CAP_FIELDS if name in request), None)


def _ends_in_a_call(tool_calls: list[Any], output_tokens: int, request: Mapping[str, Any]) -> bool:
    """Whether the last call's arguments stop short. Whole ones that are not JSON are wrong, not cut."""
    arguments = as_dict(as_dict(tool_calls[-1]).get("function")).get("arguments", "")
    if not isinstance(arguments, str):
        return False
    if not arguments.strip():
        return 0 < _count(_request_cap(request)) <= output_tokens
    bare = _JSON_STRING.sub("", arguments)
    return bare.lstrip().startswith("{") and bare.count("{") > bare.count("}")


def first_choice(body: Mapping[str, Any]) -> dict[str, Any]:
    return as_dict(next(iter(as_list(body.get("choices"))), None))


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def _clean(text: str) -> str:
    """A cap can cut an emoji in half, and Parquet cannot store the half."""
    return text if text.isascii() else text.encode(errors="replace").decode()
