"""A conversation's history, made acceptable to the model that is about to continue it.

Replies carry things that belong to the model that wrote them: tool-call ids in its format, signatures and
thinking. After a failover, an escalation or a new turn, another model may refuse these, or need its own.
What a message becomes depends only on it and on those before it, so a longer history keeps the prefix that
a prompt cache holds.
"""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capwise.core.completion import as_dict, as_list

Message = Mapping[str, Any]

_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's own stand-in
_SIGNATURE_IN_ID = "__thought__"  # LiteLLM appends Gemini's signature to the id
_SIGNED_FIELDS = (
    "thinking_blocks",
    "reasoning_details",
    "reasoning_items",
    "extra_content",
    "provider_specific_fields",
)
_REASONING_FIELDS = ("reasoning", "reasoning_content")


@dataclass(frozen=True)
class _Family:
    """What one maker's models accept. `names` is looked for in the model's id and the endpoint's address."""

    maker: str
    names: str
    call_id: str | None = None  # ids must match this, and be unique
    refuses: tuple[str, ...] = ()  # fields of a message that another model wrote
    needs_signature: bool = False
    needs_reasoning: bool = False


# The first that fits.
_FAMILIES = (
    _Family("other", r"api\.groq\.com|api\.cerebras\.ai", refuses=("reasoning_content", *_SIGNED_FIELDS)),
    _Family("google", r"gemini-([3-9]|\d\d|[a-z-]+-latest)", needs_signature=True),
    _Family("google", r"gemini"),
    _Family(
        "anthropic", r"claude|\b(sonnet|opus|haiku)", r"[\w-]{1,64}", ("reasoning_content", "thinking_blocks")
    ),
    _Family("other", r"deepseek|kimi|moonshot", needs_reasoning=True),
    _Family(
        "other",
        r"(mi|mini|magi|dev|code)stral|[mp]ixtral",
        r"[A-Za-z0-9]{9}",
        ("reasoning_content", "thinking_blocks"),
    ),
    _Family("xai", r"grok"),
    _Family("other", r"gpt-oss|(?<!o)llama-?\d|qwen|gemma|glm-"),
    _Family(
        "openai",
        r"gpt-|(^|/)o\d\b|api\.openai\.com|openai\.azure\.com",
        r".{1,40}",
        (*_REASONING_FIELDS, "thinking_blocks"),
    ),
)


def adapt_history(messages: Sequence[Message], model: str, host: str = "") -> list[Message]:
    """`messages` as `model`, by its id at the endpoint, takes them. The originals are not changed.

    A model whose id and host do not show its maker gets them as they are, since any of them may be its own.
    """
    named = f"{model} {host}".lower()
    family = next((family for family in _FAMILIES if re.search(family.names, named)), None)
    if family is None:
        return list(messages)
    adapted = [_adapted(one, family) if one.get("role") == "assistant" else one for one in messages]
    return adapted if family.maker == "google" else list(_with_valid_ids(adapted, family))


def _adapted(message: Message, family: _Family) -> Message:
    signer = _signer(message)
    if signer == family.maker:
        return message
    dropped = (*_SIGNED_FIELDS, *_REASONING_FIELDS) if signer else family.refuses
    adapted = _without(message, dropped)
    calls = as_list(message.get("tool_calls"))
    if not calls or not all(isinstance(call, dict) for call in calls):
        return adapted
    first, *rest = (_without(call, dropped) for call in calls)
    if family.needs_signature:
        first["extra_content"] = {"google": {"thought_signature": _NO_SIGNATURE}}
    if family.needs_reasoning and not isinstance(adapted.get("reasoning_content"), str):
        adapted["reasoning_content"] = " "
    return {**adapted, "tool_calls": [first, *rest]}


def _signer(message: Message) -> str | None:
    """The maker whose signature the message bears, as its own API, LiteLLM or OpenRouter passes it on."""
    for part in (message, *map(as_dict, as_list(message.get("tool_calls")))):
        passed_on = as_dict(part.get("provider_specific_fields"))
        if (
            as_dict(part.get("extra_content")).get("google")
            or passed_on.get("thought_signature")
            or passed_on.get("thought_signatures")
            or _SIGNATURE_IN_ID in str(part.get("id"))
        ):
            return "google"
    blocks = map(as_dict, as_list(message.get("thinking_blocks")))
    if any(block.get("signature") or block.get("data") for block in blocks):
        return "anthropic"
    for detail in map(as_dict, as_list(message.get("reasoning_details"))):
        if maker := re.search(r"google|anthropic|openai|xai", str(detail.get("format"))):
            return maker[0]
    return "openai" if message.get("reasoning_items") else None


def _with_valid_ids(messages: Sequence[Message], family: _Family) -> Iterator[Message]:
    """A call and its result get the same new id. Some servers repeat ids, or leave them empty."""
    uses = Counter[str]()
    unanswered: dict[str, deque[str]] = defaultdict(deque)

    def renamed(call: object) -> object:
        if not isinstance(call, dict):
            return call
        old = str(call.get("id") or "")
        uses[old] += 1
        fits = not family.call_id or (uses[old] == 1 and re.fullmatch(family.call_id, old, re.ASCII))
        kept = fits and _SIGNATURE_IN_ID not in old
        new = old if kept else hashlib.sha256(ascii((old, uses[old])).encode()).hexdigest()[:9]
        unanswered[old].append(new)
        return call if kept else {**call, "id": new}

    for message in messages:
        if calls := as_list(message.get("tool_calls")):
            unanswered.clear()
            message = {**message, "tool_calls": [renamed(call) for call in calls]}
        elif message.get("role") == "tool":
            old = str(message.get("tool_call_id") or "")
            if unanswered[old] and (new := unanswered[old].popleft()) != old:
                message = {**message, "tool_call_id": new}
        yield message


def _without(fields: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
