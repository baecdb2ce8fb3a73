"""Questions from a gateway's traffic: chat requests, or LiteLLM's logging payloads."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.request import CONVERSATION_KEYS, Request, question_id, require_messages
from capwise.core.wording import count
from capwise.endpoints.chat import digest
from capwise.readers.formats.chat import as_chat
from capwise.readers.parquet import as_text
from capwise.readers.sheets import JSON_SUFFIXES, records_sheet
from capwise.readers.streams import json_lines, open_text, read_json, suffix

# What shapes a reply is sent again. The original's model, cap and user are not, nor is its metadata.
_PARAMETERS = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "response_format",
    "stop",
    "temperature",
    "top_p",
)
_ENVELOPES = ("standard_logging_object", "body", "request", "proxy_server_request")
_LABELS = ("domain", "reference", *CONVERSATION_KEYS)
_REDACTED = "redacted-by-litellm"
_PEEK_RECORDS = 100


def is_traffic(path: Path) -> bool:
    if suffix(path) not in JSON_SUFFIXES:
        return False
    return any(_request(record) is not None for _, record in islice(_records(path), _PEEK_RECORDS))


def read_traffic(path: Path, sample: int | None) -> tuple[pd.DataFrame, dict[int, dict[str, Any]], list[str]]:
    """A sheet of questions, the chat request for each of its rows, and warnings."""
    skipped: Counter[str] = Counter()
    found = _questions(path, skipped)
    # Only the sample is held in memory, since a day's traffic may not fit.
    kept = (
        list(found)
        if sample is None
        else heapq.nsmallest(sample, found, lambda q: digest(q[1]["question_id"]))
    )
    kept.sort(key=lambda question: question[0])
    warnings = [
        f"Left out {count(number, 'request')} of {path.name}: {why}." for why, number in skipped.items()
    ]
    if not kept:
        raise CapwiseError(f"{path} has no request that can be sent again: {'; '.join(skipped)}.")
    sheet = records_sheet(((line, row) for line, row, _ in kept), str(path), "line")
    return sheet, {line: chat for line, _, chat in kept}, warnings


def _questions(path: Path, skipped: Counter[str]) -> Iterator[tuple[int, dict[str, Any], dict[str, Any]]]:
    seen = set()
    first: dict[str, str] = {}
    for line, record in _records(path):
        request = _request(record)
        if not isinstance(record, dict) or request is None or "embedding" in str(request.get("call_type")):
            skipped["not a chat request"] += 1
            continue
        logged = request.get("model_parameters")
        settings = {**(logged if isinstance(logged, dict) else {}), **request}
        settings |= {name: value for name, value in (as_chat(settings) or {}).items() if value}
        try:
            asked = Request.of(require_messages(settings))
        except CapwiseError:
            skipped["the messages are malformed"] += 1
            continue
        text = asked.question.strip()
        if not (text or asked.attachments) or text == _REDACTED:
            skipped["LiteLLM redacted the messages" if text else "no user message has text"] += 1
            continue
        chat = {name: settings[name] for name in ("messages", *_PARAMETERS) if settings.get(name) is not None}
        # "ok, continue" is another question in each conversation.
        alone = chat == {"messages": [{"role": "user", "content": text}]}
        whole = Request(chat).with_metadata(_metadata(request))
        identifier = question_id(text) if alone else digest(chat)[:16]
        if record.get("question_id") is not None:
            identifier = as_text(record["question_id"])
        elif (identifier, whole.id) in seen:
            skipped["the same request came earlier"] += 1
            continue
        seen.add((identifier, whole.id))
        if record.get("question_id") is None and first.setdefault(identifier, whole.id) != whole.id:
            identifier = digest([chat, whole.metadata])[:16]  # journals know the first by its chat alone
        labels = {name: record[name] for name in _LABELS if name in record}
        yield line, {"question_id": identifier, "request": whole.to_json(), **labels}, chat


def _metadata(request: dict[str, Any]) -> Mapping[str, Any]:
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
