"""Rows from the bodies of chat completions, completions, responses and Anthropic's messages."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from capwise.core.completion import mean_logprob, media_kind
from capwise.core.faults import CAP_SPENT, FILTERED, MALFORMED
from capwise.core.request import content_text
from capwise.core.tokens import estimate_tokens
from capwise.core.usage import read_usage
from capwise.readers.formats.common import dig, dig_dict, dig_list, first, number
from capwise.readers.parquet import as_text

Json = dict[str, Any]

CONTENT_KEYS = ("messages", "tools", "tool_choice", "response_format")
CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_OUTPUT_MEDIA = ("output_audio_tokens", "output_image_tokens")
_THINKING_KEYS = ("reasoning_effort", "reasoning", "thinking", "output_config", "chat_template_kwargs")


def request_columns(body: Mapping[str, Any]) -> Json:
    """What a request's body says of a row: the request as a chat, and the settings that it was sent with."""
    thinking = {key: body[key] for key in _THINKING_KEYS if body.get(key)}
    return {
        "request": as_chat(body),
        "max_tokens": first(*map(body.get, CAP_KEYS)),
        "temperature": body.get("temperature"),
        "thinking": effort(body),
        "extra_body": json.dumps(thinking) if thinking else None,
    }


def effort(settings: Mapping[str, Any]) -> str | None:
    """How hard the model was told to think, as in "low" or "2048"."""
    switch = first(settings.get("enable_thinking"), dig(settings, "chat_template_kwargs", "enable_thinking"))
    found = (
        first(settings.get("reasoning_effort"), dig(settings, "reasoning", "effort")),
        first(settings.get("effort"), dig(settings, "output_config", "effort")),
        first(
            settings.get("reasoning_tokens"),
            dig(settings, "thinking", "budget_tokens"),
            dig(settings, "reasoning", "max_tokens"),
            dig(settings, "thinking", "type"),
        ),
        {"true": "on", "false": "off"}.get(str(switch).lower()),
    )
    return "-".join(as_text(value) for value in found if value is not None) or None


def as_chat(body: Mapping[str, Any]) -> Json | None:
    """The body of a chat completion that asks the same. None if it holds no prompt."""
    prompt = first(*(body.get(key) or None for key in ("messages", "input", "prompt")))
    items = prompt if isinstance(prompt, list) else [prompt] if isinstance(prompt, str) else []
    messages = [message for item in items for message in _messages(item)]
    if not messages:
        return None
    system = content_text(body.get("system") or body.get("instructions"))
    if system and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return {
        "messages": messages,
        "tools": [_tool(tool) for tool in dig_list(body, "tools")],
        "tool_choice": _tool_choice(body.get("tool_choice")),
        "response_format": body.get("response_format") or _response_format(body),
    }


def _messages(item: object) -> Iterator[Json]:
    if not isinstance(item, dict):
        yield {"role": "user", "content": as_text(item)}
    elif item.get("type") == "function_call":
        yield {"role": "assistant", "content": None, "tool_calls": [tool_call(item)]}
    elif item.get("type") == "function_call_output":
        yield {"role": "tool", "tool_call_id": item.get("call_id"), "content": as_text(item.get("output"))}
    elif "role" in item and isinstance(item.get("parts"), list):
        yield from _messages({"role": item["role"], "content": _blocks(item["parts"])})
    elif "role" in item and not isinstance(item.get("content"), list):
        yield item
    elif "role" in item:
        parts, calls = [], []
        for part in item["content"]:
            kind = dig(part, "type")
            if kind == "tool_result":
                result = content_text(part.get("content"))
                yield {"role": "tool", "tool_call_id": part.get("tool_use_id"), "content": result}
            elif kind == "tool_use":
                calls.append(tool_call(part))
            elif kind not in ("thinking", "redacted_thinking", "reasoning"):
                parts.append(_part(part))
        if parts or calls:
            yield item | {"content": parts or None} | ({"tool_calls": calls} if calls else {})


def _blocks(parts: list[Any]) -> list[Any] | str:
    """OpenTelemetry's parts of a message, as the content that was sent."""
    blocks = []
    for part in map(dig_dict, parts):
        kind, content = part.get("type"), part.get("content")
        if kind in ("text", "reasoning"):
            blocks.append(
                {"type": "text", "text": content}
                if kind == "text"
                else {"type": "thinking", "thinking": content}
            )
        elif kind == "tool_call":
            blocks.append(part | {"type": "tool_use"})
        elif kind == "tool_call_response":
            result = as_text(first(part.get("response"), part.get("result"), ""))
            blocks.append({"type": "tool_result", "tool_use_id": part.get("id"), "content": result})
        elif kind in ("blob", "uri") and part.get("modality") == "image":
            blocks.append(
                {
                    "type": "image",
                    "image": part.get("uri") or f"data:{part.get('mime_type')};base64,{content}",
                }
            )
        elif kind == "blob" and part.get("modality") == "audio":
            sound = {
                "data": content,
                "format": str(part.get("mime_type")).rpartition("/")[2].replace("mpeg", "mp3"),
            }
            blocks.append({"type": "input_audio", "input_audio": sound})
        else:
            blocks.append(part)
    return content_text(blocks) if [block.get("type") for block in blocks] == ["text"] else blocks


def _part(part: Any) -> Any:
    kind = dig(part, "type")
    if isinstance(part, str) or kind in ("input_text", "output_text"):
        return {"type": "text", "text": content_text([part])}
    if kind not in ("image", "input_image"):
        return part
    source = dig_dict(part, "source")
    inline = f"data:{source.get('media_type')};base64,{source['data']}" if "data" in source else None
    url = first(part.get("image_url"), part.get("image"), source.get("url"), inline)
    return {"type": "image_url", "image_url": {"url": url}} if url else part


def _tool(tool: Any) -> Any:
    schema = first(dig(tool, "parameters"), dig(tool, "input_schema"))
    if schema is None and (dig(tool, "type") != "function" or dig(tool, "name") is None):
        return tool
    named = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
    return {"type": "function", "function": named | ({} if schema is None else {"parameters": schema})}


def _tool_choice(choice: Any) -> Any:
    if name := dig(choice, "name"):
        return {"type": "function", "function": {"name": name}}
    return {"auto": "auto", "any": "required", "none": "none"}.get(str(dig(choice, "type")), choice)


def _response_format(body: Mapping[str, Any]) -> Json | None:
    asked = dig_dict(body, "text", "format") or dig_dict(body, "output_config", "format")
    if "schema" in asked:
        schema = {"name": "reply"} | {key: value for key, value in asked.items() if key != "type"}
        return {"type": "json_schema", "json_schema": schema}
    return asked if asked.get("type") == "json_object" else None


def tool_call(call: Any) -> Json:
    """A call as chat completions spell it, from a response's item, Anthropic's block or Inspect's."""
    arguments = first(dig(call, "arguments"), dig(call, "input"), {})
    function = {"name": first(dig(call, "name"), dig(call, "function")), "arguments": as_text(arguments)}
    return {"id": first(dig(call, "call_id"), dig(call, "id")), "type": "function", "function": function}


def is_reply(cell: object) -> bool:
    """Whether this is the whole body of an API's reply."""
    whole = dig(cell, "object") == "response" or (dig(cell, "type") == "message" and dig(cell, "usage"))
    return bool(whole) or dig(cell, "choices", 0) is not None


def reply_rows(body: Json, cap: object, problem: object = None) -> list[Json]:
    """A row for each choice of a reply. `problem` is an error that came beside the body."""
    problem = problem or body.get("error") or dig(body, "choices", 0, "error")
    if body.get("choices"):
        rows = [_choice(choice) for choice in dig_list(body, "choices")]
    elif "output" in body:
        rows = [_response(body)]
    else:
        rows = [_message(body)] if "content" in body else []
    usage = read_usage(body).columns()
    if problem or not rows:
        return [{**(rows[0] if rows else {}), **usage, **error_columns(problem or "There is no reply.", cap)}]
    return with_usage(rows, usage, cap)


def with_usage(rows: list[Json], usage: Json, cap: object) -> list[Json]:
    """A call's choices, each with its part of the usage."""
    return [rows[0] | usage] if len(rows) == 1 else _share_usage(rows, usage, number(cap))


def is_item(value: object) -> bool:
    """Whether this is one of the items of a response's `output`."""
    kind = str(dig(value, "type"))
    return kind in ("message", "reasoning") or (kind.endswith("_call") and kind != "tool_call")


def message_columns(message: Any) -> Json:
    """A reply that is a chat message, perhaps in Anthropic's blocks or OpenTelemetry's parts."""
    content = _blocks(message["parts"]) if dig_list(message, "parts") else dig(message, "content")
    plain = _choice(
        {"message": dig_dict(message) | {"content": content}, "finish_reason": dig(message, "finish_reason")}
    )
    return plain | {name: value for name, value in _message({"content": content}).items() if value}


def error_columns(problem: object, cap: object) -> Json:
    said = as_text(problem).lower()
    if any(words in said for words in CAP_SPENT):
        # The whole cap was spent, and is billed.
        return {"response": "", "finish_reason": "length", "output_tokens": cap, "tokens_estimated": True}
    if dig(problem, "code") in MALFORMED:
        written = content_text(dig(problem, "failed_generation"))
        return {"response": written, "finish_reason": "stop" if written else None}
    if dig(problem, "code") in FILTERED or "contentpolicyviolationerror" in said:
        return {"response": "", "finish_reason": "content_filter"}
    message = first(dig(problem, "message"), dig(problem, "error", "message"), problem)
    return {"finish_reason": "error", "error": as_text(message)}


def _share_usage(rows: list[Json], usage: Json, cap: float | None) -> list[Json]:
    """Usage covers all choices: a cut one took the cap, and the others share the rest by their length."""
    billed = usage.get("output_tokens")
    shared = usage | dict.fromkeys(("output_tokens", "reasoning_tokens", "cost_usd"))
    shared |= {name: usage[name] // len(rows) for name in usage.keys() & _OUTPUT_MEDIA}
    rows = [{**row, **shared, "repeat": at, "tokens_estimated": True} for at, row in enumerate(rows)]
    if billed is None:
        return rows
    cut = np.array([row.get("finish_reason") == "length" for row in rows])
    texts = (
        as_text([row["response"], row.get("reasoning") or "", row.get("tool_calls") or ""]) for row in rows
    )
    shares = np.array([estimate_tokens(text) for text in texts], float)
    if cap and not cut.all() and cut.sum() * cap < billed:
        shares = np.where(cut, cap, shares * (billed - cut.sum() * cap) / shares[~cut].sum())
    tokens = np.diff(np.floor(np.r_[0, shares.cumsum()] * billed / shares.sum() + 0.5))
    return [row | {"output_tokens": int(share)} for row, share in zip(rows, tokens, strict=True)]


def _joined(parts: object, key: str = "text") -> str:
    """A reply's parts are pieces of one text, so nothing goes between them."""
    if not isinstance(parts, list):
        return content_text(parts)
    return "".join(content_text(dig(part, key)) for part in parts)


def media(parts: Iterable[object]) -> str | None:
    """What a reply holds besides text, by the types of its parts."""
    kinds = " ".join(str(dig(part, "modality") or dig(part, "type")) for part in parts)
    return next((kind for kind in ("audio", "image", "video") if kind in kinds), None)


def _choice(choice: Any) -> Json:
    message = dig_dict(choice, "message")
    legacy = [tool_call(message["function_call"])] if message.get("function_call") else None
    said = _joined(message.get("content") or message.get("refusal") or dig(choice, "text"))
    return {
        "response": said or content_text(dig(message, "audio", "transcript")),
        "reply_media": media_kind(message),
        "reasoning": message.get("reasoning") or message.get("reasoning_content"),
        "tool_calls": message.get("tool_calls") or legacy,
        "finish_reason": dig(choice, "finish_reason"),
        "refused": bool(message.get("refusal")) or None,
        "logprob": mean_logprob(dig_dict(choice)),
    }


def _response(body: Json) -> Json:
    items = dig_list(body, "output")
    parts = [part for item in items if dig(item, "type") == "message" for part in dig_list(item, "content")]
    calls = [tool_call(item) for item in items if dig(item, "type") == "function_call"]
    tokens = [token for part in parts for token in dig_list(part, "logprobs")]
    ended = "tool_calls" if calls and body.get("status") == "completed" else body.get("status")
    return {
        "response": _joined(parts) or _joined(parts, "refusal"),
        "reply_media": media([*items, *parts]),
        "reasoning": None,
        "tool_calls": calls or None,
        "finish_reason": first(dig(body, "incomplete_details", "reason"), ended),
        "refused": bool(_joined(parts, "refusal")) or None,
        "logprob": mean_logprob({"logprobs": {"content": tokens}}),
    }


def _message(body: Json) -> Json:
    blocks = dig_list(body, "content")
    return {
        "response": _joined(blocks),
        "reply_media": media(blocks),
        "reasoning": _joined(blocks, "thinking") or None,
        "tool_calls": [tool_call(block) for block in blocks if dig(block, "type") == "tool_use"] or None,
        "finish_reason": body.get("stop_reason"),
    }
