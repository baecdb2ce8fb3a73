"""Questions from traffic: chat requests, LiteLLM's logging payloads, or OpenTelemetry and Langfuse traces."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.collect import pins
from capwise.collect.conversations import Asked, Conversation, group, sample
from capwise.core.completion import as_dict, read_completion
from capwise.core.errors import CapwiseError
from capwise.core.request import CONVERSATION_KEYS, Request, question_id, require_messages
from capwise.core.tokens import estimate_tokens
from capwise.core.usage import Usage, read_usage
from capwise.core.wording import count
from capwise.endpoints.chat import client_parameters, digest
from capwise.readers import times
from capwise.readers.formats.chat import as_chat
from capwise.readers.formats.common import own_columns
from capwise.readers.formats.traces import read_calls
from capwise.readers.parquet import as_text
from capwise.readers.sheets import JSON_SUFFIXES, records_sheet
from capwise.readers.streams import json_lines, open_text, read_json, suffix

REPLY_COLUMNS = ["question_id", "model", "input_tokens", "cached_input_tokens", "output_tokens"]
PARAMETERS_COLUMN = "request_parameters"

_CONTENT = ("messages", "tools", "tool_choice", "response_format")
# A question's id is a hash of these. Journals store the ids, so the list must not change.
_IDENTIFYING = (*_CONTENT, "parallel_tool_calls", "stop", "temperature", "top_p")
_ENVELOPES = ("standard_logging_object", "body", "request", "proxy_server_request")
_LABELS = ("domain", "reference", pins.COLUMN, *CONVERSATION_KEYS)
_TIMES = (*times.SPELLINGS, "startTime")
_REDACTED = "redacted-by-litellm"
_PEEK_RECORDS = 100


@dataclass(frozen=True)
class Traffic:
    """`sheet` has a row for each question, and `replies` the REPLY_COLUMNS of each reply that was logged."""

    sheet: pd.DataFrame
    conversations: list[Conversation]
    replies: pd.DataFrame
    warnings: list[str]


@dataclass(frozen=True)
class _Logged:
    """One record. `settings` is its request's body, perhaps among the logger's own fields."""

    line: int
    settings: Mapping[str, Any]
    labels: Mapping[str, Any]
    time: object
    model: object
    usage: Usage


def read_traffic(path: Path, size: int | None) -> Traffic | None:
    """None for a file that is not traffic. It is read twice, so that only a sample of that `size` is held."""
    if (traced := _traced(path)) is None and not _has_requests(path):
        return None
    skipped = Counter[str]()
    first_pass = _questions(traced or _payloads(path, skipped), skipped)
    distinct = _distinct((asked for asked, _ in first_pass), skipped)
    if (first := next(distinct, None)) is None:
        raise CapwiseError(f"{path} has no request that can be sent again: {'; '.join(skipped)}.")
    conversations = sample(group(chain([first], distinct)), size)
    wanted = {name for conversation in conversations for name in conversation.question_ids}
    records = traced or _payloads(path, Counter())
    rows, replies = _rows(pair for pair in _questions(records, Counter()) if pair[0].question_id in wanted)
    return Traffic(
        records_sheet(rows, str(path), "call" if traced else "line"),
        conversations,
        pd.DataFrame(replies, columns=REPLY_COLUMNS),
        [f"Left out {count(number, 'request')} of {path.name}: {why}." for why, number in skipped.items()],
    )


def _questions(records: Iterable[_Logged], skipped: Counter[str]) -> Iterator[tuple[Asked, _Logged]]:
    """A request that comes again has the same id."""
    first: dict[str, str] = {}
    for logged in records:
        settings = logged.settings
        try:
            asked = Request.of(require_messages(settings))
        except CapwiseError:
            skipped["the messages are missing or malformed"] += 1
            continue
        text = asked.question.strip()
        if not (text or asked.attachments) or text == _REDACTED:
            skipped["LiteLLM redacted the messages" if text else "no user message has text"] += 1
            continue
        chat = {name: settings[name] for name in _IDENTIFYING if settings.get(name) is not None}
        whole = Request(chat).with_metadata(_metadata(settings))
        # "ok, continue" is another question in each conversation.
        alone = chat == {"messages": [{"role": "user", "content": text}]}
        identifier = question_id(text) if alone else digest(chat)[:16]
        if logged.labels.get("question_id") is not None:
            identifier = as_text(logged.labels["question_id"])
        elif first.setdefault(identifier, whole.id) != whole.id:
            identifier = digest([chat, whole.metadata])[:16]  # journals know the first by its chat alone
        names = (logged.labels.get(key) for key in CONVERSATION_KEYS)
        conversation = next((as_text(name) for name in names if name not in (None, "")), None)
        yield Asked(identifier, whole, conversation, logged.time), logged


def _distinct(questions: Iterable[Asked], skipped: Counter[str]) -> Iterator[Asked]:
    seen = set()
    for asked in questions:
        if asked.question_id in seen:
            skipped["the same request came earlier"] += 1
        else:
            seen.add(asked.question_id)
            yield asked


def _rows(
    questions: Iterable[tuple[Asked, _Logged]],
) -> tuple[list[tuple[int, dict[str, Any]]], list[tuple[object, ...]]]:
    """Numbered rows of questions, and rows of replies. A request that comes again may bring a pin."""
    first: dict[str, dict[str, Any]] = {}
    rows, replies = [], []
    for asked, logged in questions:
        if asked.question_id not in first or logged.labels.get("question_id") is not None:
            rows.append((logged.line, row := _row(asked, logged)))
            first.setdefault(asked.question_id, row)
        elif pins.COLUMN in logged.labels:
            rows.append((logged.line, first[asked.question_id] | {pins.COLUMN: logged.labels[pins.COLUMN]}))
        if logged.usage.output_tokens:
            tokens = (getattr(logged.usage, name) for name in REPLY_COLUMNS[2:])
            replies.append((asked.question_id, str(logged.model), *tokens))
    return rows, replies


def _row(asked: Asked, logged: _Logged) -> dict[str, Any]:
    row = {**logged.labels, "question_id": asked.question_id, "request": asked.request.to_json()}
    if parameters := client_parameters(logged.settings):
        row[PARAMETERS_COLUMN] = json.dumps(parameters)
    if logged.time is not None:
        row["time"] = logged.time
    return row


def _traced(path: Path) -> list[_Logged] | None:
    if (calls := read_calls(path)) is None:
        return None
    logged = []
    for number, call in enumerate(calls, 1):
        labels = own_columns(call.metadata)
        labels |= {name: call.metadata[name] for name in _LABELS if name in call.metadata}
        if call.conversation_id:
            labels[CONVERSATION_KEYS[0]] = call.conversation_id
        usage = Usage() if call.failed else call.usage
        logged.append(_Logged(number, call.body, labels, call.time, call.model, usage))
    return logged


def _has_requests(path: Path) -> bool:
    peeked = islice(_records(path), _PEEK_RECORDS) if suffix(path) in JSON_SUFFIXES else ()
    return any(_request(record) is not None for _, record in peeked)


def _payloads(path: Path, skipped: Counter[str]) -> Iterator[_Logged]:
    for line, record in _records(path):
        request = _request(record)
        if not isinstance(record, dict) or request is None or "embedding" in str(request.get("call_type")):
            skipped["not a chat request"] += 1
            continue
        parameters = as_dict(request.get("model_parameters"))
        settings = {**as_dict(parameters.get("extra_body")), **parameters, **request}
        settings |= {name: value for name, value in (as_chat(settings) or {}).items() if value}
        fields = request | record
        labels = {name: record[name] for name in ("question_id", *_LABELS) if name in record}
        if pins.COLUMN in request:
            labels.setdefault(pins.COLUMN, request[pins.COLUMN])
        time = next(filter(None, map(fields.get, _TIMES)), None)
        yield _Logged(line, settings, labels, time, fields.get("model"), _usage(fields))


def _usage(fields: Mapping[str, Any]) -> Usage:
    """Of the reply that was logged with a request. Without a count, its text is estimated."""
    response = as_dict(fields.get("response"))
    response = as_dict(response.get("body")) or response
    counts = {name: value for name, value in fields.items() if name.endswith("_tokens")}
    for holder in (response, fields, {"usage": counts}):
        if (usage := read_usage(holder)).output_tokens:
            return usage
    if isinstance(text := fields.get("response"), str):
        return Usage(output_tokens=estimate_tokens(text))
    return Usage(output_tokens=read_completion(response, {"messages": []}, 0.0).output_tokens)


def _metadata(request: Mapping[str, Any]) -> Mapping[str, Any]:
    """The client's own. LiteLLM keeps that inside what it adds about keys and teams."""
    metadata = Request(request).metadata
    if "requester_metadata" in metadata or any(key.startswith("user_api_key") for key in metadata):
        return Request({"metadata": metadata.get("requester_metadata")}).metadata
    return metadata


def _request(record: object) -> dict[str, Any] | None:
    if not isinstance(record, dict):
        return None
    messages = record.get("messages")
    if isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages):
        return record
    return next(filter(None, (_request(record.get(name)) for name in _ENVELOPES)), None)


def _records(path: Path) -> Iterator[tuple[int, object]]:
    """LiteLLM's loggers write JSON Lines, an array of payloads, or one payload to a file."""
    with open_text(path) as stream:
        first = stream.readline(4096).strip()
    if first.startswith("[") or first == "{":
        document = read_json(path)
        return enumerate(document if isinstance(document, list) else [document], 1)
    return json_lines(path)
