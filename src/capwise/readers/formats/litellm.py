"""LiteLLM: the standard payloads that its loggers write, and the rows of its spend logs."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.usage import read_usage
from capwise.core.wording import count
from capwise.readers.delimited import column_name
from capwise.readers.formats import chat
from capwise.readers.formats.common import Loaded, NotALogError, dig, dig_dict, first, number, own_columns
from capwise.readers.parquet import as_text
from capwise.readers.sheets import records_sheet

FORMAT = "LiteLLM"
_GENERATING = ("completion", "responses", "anthropic_messages")
_REDACTED, _SHORTENED = "redacted-by-litellm", "litellm_truncated"
# What the proxy and its tracing add to the client's metadata, which would make every request unique.
_ADDED = ("headers", "used_client_oauth_token", "user_api_key", "trace_", "generation_")
_MILLISECONDS_FROM = 1e11  # as seconds, this is the year 5138
_NO_PROMPT = "it has no prompt (set store_prompts_in_spend_logs, and not turn_off_message_logging)"


def is_record(record: object) -> bool:
    keys = set(_fields(record))
    return (
        {"call_type", "start_time"} <= keys
        and bool(keys & {"spend", "response_cost"})
        and "question" not in keys
    )


def read(path: Path | None, source: str, records: Iterable[tuple[Any, Any]]) -> Loaded:
    rows, skipped, shortened = [], Counter[str](), 0
    for place, given in records:
        record = _fields(given)
        body = _body(record)
        asked = chat.request_columns(body)
        if why := _why_not(record, as_text(asked["request"] or _REDACTED)):
            skipped[why] += 1
            continue
        metadata = dig_dict(_parsed(record.get("metadata")))
        sent = (metadata, body.get("metadata"), body.get("litellm_metadata"))
        own = dig_dict(
            first(*(dig(found, "requester_metadata") or None for found in sent), body.get("metadata"))
        )
        asked["request"]["metadata"] = {
            key: value for key, value in own.items() if not key.startswith(_ADDED)
        }
        replies = _replies(record, metadata, asked["max_tokens"])
        shortened += _SHORTENED in as_text([asked, replies])
        cost = number(first(record.get("response_cost"), record.get("spend")))
        called = {
            **own_columns({key: record.get(key) for key in ("model_group", "session_id", "team_id")}),
            "model": record.get("model"),
            "base_url": record.get("api_base") or None,
            # A cost of 0 is what LiteLLM books for a model that it has no price for.
            "cost_usd": cost if cost and len(replies) == 1 else None,
            "latency_s": _seconds(record),
            "time": record.get("start_time"),
            **{key: record.get(key) for key in ("correct", "reference", "domain")},
        }
        rows += [(place, asked | called | reply) for reply in replies]
    if not rows:
        raise NotALogError(f"{source} holds no call to learn from: {'; '.join(skipped)}.")
    warnings = [f"Left out {count(calls, 'LiteLLM call')}, since {why}." for why, calls in skipped.items()]
    if shortened:
        warnings.append(
            f"LiteLLM shortened the text of {count(shortened, 'call')}: raise MAX_STRING_LENGTH_PROMPT_IN_DB."
        )
    return Loaded(path, FORMAT, records_sheet(rows, source, "call"), warnings)


def _fields(record: object) -> dict[str, Any]:
    found = dig_dict(record, "standard_logging_object") or dig_dict(record)
    return {column_name(str(key)): value for key, value in found.items()}


def _parsed(value: object) -> Any:
    """A database export holds JSON as text."""
    if not isinstance(value, str) or not value.startswith(("{", "[")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise CapwiseError(f"A LiteLLM call has a field that is not whole JSON: {value[:40]!r}.") from error


def _body(record: Mapping[str, Any]) -> dict[str, Any]:
    sent = dig_dict(_parsed(record.get("proxy_server_request")))
    if sent := dig_dict(sent, "body") or sent:
        return sent
    messages = record.get("messages")
    messages = _parsed(messages) if str(messages).startswith(("[{", "{}")) else messages
    return {**dig_dict(_parsed(record.get("model_parameters"))), "messages": messages}


def _why_not(record: Mapping[str, Any], prompt: str) -> str | None:
    kind = record.get("call_type")
    if kind and not any(word in str(kind).lower() for word in _GENERATING):
        return "it is not a chat"
    if str(record.get("cache_hit")).lower() == "true":
        return "LiteLLM's cache answered, and no model"
    if record.get("custom_llm_provider") == "capwise":
        return "a policy answered, whose own calls are logged too"
    if _REDACTED in prompt:
        return _NO_PROMPT
    return None if record.get("model") else "it was refused before any model was chosen"


def _replies(record: Mapping[str, Any], metadata: Mapping[str, Any], cap: object) -> list[dict[str, Any]]:
    response = record.get("response")
    body = dig_dict(_parsed(response) if str(response).startswith("{") else None)
    counted = {key: record.get(key) for key in ("prompt_tokens", "completion_tokens", "total_tokens")}
    usage = dig_dict(body, "usage") or dig_dict(metadata, "usage_object") | counted
    # A stream that the client left has an error too, beside a reply that was made and billed.
    if record.get("status") == "failure":
        logged = first(record.get("error_information"), metadata.get("error_information"))
        problem = record.get("error_str") or dig(logged, "error_message") or "The call failed."
        return [chat.error_columns(problem, cap)]
    if not body and number(counted["completion_tokens"]):
        text = response if isinstance(response, str) and response not in ("{}", _REDACTED) else None
        return [{"response": text, **read_usage({"usage": usage}).columns()}]
    return chat.reply_rows(body | {"usage": usage}, cap)


def _seconds(record: Mapping[str, Any]) -> float | None:
    """From the two times, since a stream's `response_time` is the time to its first token."""
    try:
        start, end = (
            number(record[key]) or pd.Timestamp(record[key]).timestamp() for key in ("start_time", "end_time")
        )
    except (KeyError, TypeError, ValueError):
        return None
    per_second = 1000 if start > _MILLISECONDS_FROM else 1
    return round((end - start) / per_second, 6) if end >= start else None
