"""Langfuse's observations: an export to blob storage or from the page, or the answer of its API."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from capwise.core.usage import read_usage
from capwise.readers.delimited import column_name
from capwise.readers.formats import chat
from capwise.readers.formats.calls import Call, Trace, chat_body
from capwise.readers.formats.common import dig, dig_dict, first, number, parsed, whole_number
from capwise.readers.parquet import as_text
from capwise.readers.times import epoch_seconds

FORMAT = "Langfuse"
_REMEDY = "export the observations with their input, output and model"
# The parameters of a chat body, each with the value that Langfuse records for it where none was sent.
_PARAMETERS = {
    **{"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0},
    **dict.fromkeys(("seed", "stop", "reasoning_effort", "verbosity", "service_tier", "parallel_tool_calls")),
}


def is_observation(record: object) -> bool:
    keys = {column_name(str(key)) for key in dig_dict(record)}
    return {"type", "trace_id", "start_time"} <= keys and "question" not in keys


def read(source: str, records: Iterable[Mapping[Any, Any]]) -> Trace:
    generations: dict[str, dict[str, Any]] = {}  # exports overlap, and the later one stands
    sessions: dict[str, Any] = {}
    for place, record in enumerate(records, 1):
        fields = {column_name(str(key)): value for key, value in record.items() if value != ""}
        if fields.get("session_id") is not None:
            sessions[str(fields.get("trace_id"))] = fields["session_id"]
        if str(fields.get("type")).strip().upper() == "GENERATION":
            generations[as_text(fields.get("id") or place)] = fields
    starts, ends = (
        epoch_seconds(pd.Series([fields.get(name) for fields in generations.values()], dtype=object))
        for name in ("start_time", "end_time")
    )
    calls = (
        _call(
            place,
            fields,
            first(fields.get("session_id"), sessions.get(str(fields.get("trace_id")))),
            start,
            end,
        )
        for (place, fields), start, end in zip(generations.items(), starts, ends, strict=True)
    )
    return Trace.of(FORMAT, source, calls, _REMEDY)


def _call(place: str, fields: Mapping[str, Any], session: object, start: float, end: float) -> Call:
    given, metadata = _decoded(fields.get("input")), dig_dict(_decoded(fields.get("metadata")))
    asked = given if isinstance(given, dict) else {"messages": given}
    settings = asked | dig_dict(_decoded(fields.get("model_parameters")))
    response_format = _decoded(first(settings.get("response_format"), metadata.get("response_format")))
    asked = asked | {"response_format": response_format if dig(response_format, "type") else None}
    parameters = _parameters(settings)
    # An unset cap is recorded as "Infinity".
    cap = first(*(whole_number(settings.get(key)) for key in chat.CAP_KEYS))
    counts = _decoded(fields.get("usage_details")) or _decoded(fields.get("usage"))
    tier = first(metadata.get("service_tier"), parameters.get("service_tier"))
    usage = read_usage({"usage": counts, "service_tier": tier})
    # A cost of 0 is what Langfuse books for a model that it has no price for.
    costs = (
        dig(_decoded(fields.get("cost_details")), "total"),
        *map(fields.get, ("total_cost", "calculated_total_cost")),
    )
    return Call(
        place=place,
        model=first(fields.get("provided_model_name"), fields.get("model")),
        body=chat_body(asked, parameters),
        max_tokens=cap,
        conversation_id=None if session is None else as_text(session),
        time=number(start),
        usage=replace(usage, cost_usd=first(*(number(cost) or None for cost in (*costs, usage.cost_usd)))),
        replies=_replies(fields, metadata.get("finish_reason"), cap),
        columns={"latency_s": round(end - start, 6) if end >= start else None},
        metadata={name: fields.get(name) for name in ("name", "trace_name", "environment", "user_id")}
        | metadata,
    )


def _decoded(value: object) -> Any:
    """A field may be JSON in text, and in CSV that text may be quoted as JSON again."""
    if isinstance(value, str) and value.startswith('"') and value.endswith('"'):
        inner = parsed(f"[{value}]")
        value = inner[0] if isinstance(inner, list) and len(inner) == 1 else value
    return parsed(value)


def _parameters(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Langfuse may store a number as text."""
    given = {"reasoning_effort": dig(parsed(settings.get("reasoning")), "effort")} | dict(settings)
    found = {}
    for name, unset in _PARAMETERS.items():
        value = parsed(given.get(name))
        value = whole_number(value) if name == "seed" else value if unset is None else number(value)
        found[name] = None if value == unset else value
    return found


def _replies(fields: Mapping[str, Any], finish_reason: object, cap: int | None) -> list[dict[str, Any]]:
    if str(fields.get("level")).upper() == "ERROR":
        return [chat.error_columns(fields.get("status_message") or "The call failed.", cap)]
    output = _decoded(fields.get("output"))
    if chat.is_reply(output):
        return chat.reply_rows(output | {"usage": None}, cap)
    if chat.is_item(output) or chat.is_item(dig(output, 0)):
        return chat.reply_rows({"output": output if isinstance(output, list) else [output]}, cap)
    messages = output if dig(output, 0, "role") else [output]
    if dig(messages, 0, "role") or dig(output, 0, "type") in ("text", "thinking", "tool_use"):
        replies = [chat.message_columns(one if dig(one, "role") else {"content": one}) for one in messages]
    else:  # plain text, or JSON that the model wrote
        replies = [{"response": output if output is None or isinstance(output, str) else fields["output"]}]
    return [reply | {"finish_reason": reply.get("finish_reason") or finish_reason} for reply in replies]
