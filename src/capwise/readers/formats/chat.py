"""Rows from the bodies of chat completions, completions, responses and Anthropic's messages."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from capwise.core.completion import CAP_SPENT, FILTERED, MALFORMED, mean_logprob
from capwise.core.request import content_text
from capwise.core.tokens import estimate_tokens
from capwise.readers.formats.common import dig, dig_dict, dig_list, first, number
from capwise.readers.parquet import as_text

Json = dict[str, Any]

CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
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
    if schema is None:
        return tool
    named = {key: tool[key] for key in ("name", "description", "strict") if tool.get(key) is not None}
    return {"type": "function", "function": {**named, "parameters": schema}}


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


def reply_rows(body: Json, cap: object, problem: object = None) -> list[Json]:
    """A row for each choice of a reply. `problem` is an error that came beside the body."""
    problem = problem or body.get("error") or dig(body, "choices", 0, "error")
    if body.get("choices"):
        rows = [_choice(choice) for choice in dig_list(body, "choices")]
    elif "output" in body:
        rows = [_response(body)]
    else:
        rows = [_message(body)] if "content" in body else []
    usage = usage_columns(dig_dict(body, "usage"))
    if problem or not rows:
        return [{**(rows[0] if rows else {}), **usage, **error_columns(problem or "There is no reply.", cap)}]
    return [rows[0] | usage] if len(rows) == 1 else _share_usage(rows, usage, number(cap))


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


def usage_columns(usage: Json) -> Json:
    def detail(name: str, *sides: str) -> Any:
        return first(*(dig(usage, f"{side}_tokens_details", name) for side in sides))

    read, written = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    sent = first(usage.get("prompt_tokens"), usage.get("input_tokens"))
    if "prompt_tokens" not in usage and number(sent) is not None:
        sent = sum(number(part) or 0 for part in (sent, read, written))  # Anthropic counts the cache apart
    return {
        "input_tokens": sent,
        "output_tokens": first(usage.get("completion_tokens"), usage.get("output_tokens")),
        "total_tokens": usage.get("total_tokens"),
        "reasoning_tokens": first(
            detail("reasoning_tokens", "completion", "output"), detail("thinking_tokens", "output")
        ),
        "cached_input_tokens": first(
            detail("cached_tokens", "prompt", "input"), read, usage.get("prompt_cache_hit_tokens")
        ),
        "cache_write_tokens": first(written, detail("cache_write_tokens", "prompt", "input")) or None,
    }


def _share_usage(rows: list[Json], usage: Json, cap: float | None) -> list[Json]:
    """Usage covers all choices: a cut one took the cap, and the others share the rest by their length."""
    billed, sent, total = (number(usage[name]) for name in ("output_tokens", "input_tokens", "total_tokens"))
    shared = usage | dict.fromkeys(("output_tokens", "total_tokens", "reasoning_tokens"))
    rows = [{**row, **shared, "repeat": at, "tokens_estimated": True} for at, row in enumerate(rows)]
    if billed is None:
        return rows
    if sent and total:
        billed = max(billed, total - sent)
    cut = np.array([row["finish_reason"] == "length" for row in rows])
    texts = (as_text([row["response"], row["reasoning"] or "", row["tool_calls"] or ""]) for row in rows)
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


def _choice(choice: Any) -> Json:
    message = dig_dict(choice, "message")
    legacy = [tool_call(message["function_call"])] if message.get("function_call") else None
    return {
        "response": _joined(message.get("content") or message.get("refusal") or dig(choice, "text")),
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
        "reasoning": _joined(blocks, "thinking") or None,
        "tool_calls": [tool_call(block) for block in blocks if dig(block, "type") == "tool_use"] or None,
        "finish_reason": body.get("stop_reason"),
    }
