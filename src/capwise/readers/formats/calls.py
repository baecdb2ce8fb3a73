"""The calls of a trace, whichever tool recorded it: rows for a log, and traffic for `collect`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capwise.core.usage import Usage
from capwise.core.wording import count
from capwise.readers import times
from capwise.readers.formats import chat
from capwise.readers.formats.common import Loaded, NotALogError, own_columns
from capwise.readers.sheets import records_sheet

# Columns of the table that an application may have put on its calls.
_LABELS = ("correct", "reference", "domain", "question_id", "allowed_models")


@dataclass(frozen=True)
class Call:
    place: str  # the span's or the observation's id
    model: str | None
    body: dict[str, Any]  # the chat body with its parameters, but no model or cap; empty if not recorded
    max_tokens: int | None
    conversation_id: str | None  # None where only the history joins turns
    time: float | None  # seconds since the epoch
    usage: Usage
    replies: Sequence[Mapping[str, Any]]  # the table's columns for each choice
    columns: Mapping[str, Any] = field(default_factory=dict)  # others of the table's
    metadata: Mapping[str, Any] = field(default_factory=dict)  # the application's own

    @property
    def failed(self) -> bool:
        return any(reply.get("finish_reason") == "error" for reply in self.replies)


@dataclass(frozen=True)
class Trace:
    format: str
    calls: list[Call]  # by time
    warnings: list[str]

    @classmethod
    def of(cls, name: str, source: str, calls: Iterable[Call], remedy: str) -> "Trace":
        """Without the calls whose model or messages were not recorded. `remedy` says how to record them."""
        found = sorted(calls, key=lambda call: call.time or 0)
        whole = [call for call in found if call.body and call.model]
        lacking = f"{count(len(found) - len(whole), 'call')} with no messages or no model: {remedy}."
        if not whole:
            raise NotALogError(f"{source} holds only {lacking}" if found else f"{source} holds no chat call.")
        warnings = [f"Left out {lacking}"] if len(whole) < len(found) else []
        if any(call.time is None for call in whole):
            warnings.append(f"{source} {times.UNREAD}.")
        return cls(name, whole, warnings)

    def loaded(self, path: Path | None, source: str) -> Loaded:
        rows = [(call.place, row) for call in self.calls for row in _rows(call)]
        places = [place for place, _ in rows]
        sheet = records_sheet(enumerate((row for _, row in rows), 1), source, "call")
        # Errors name a call by its id, which several choices share.
        return Loaded(
            path, self.format, sheet.set_axis(places) if len({*places}) == len(rows) else sheet, self.warnings
        )


def chat_body(asked: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A call's `body`, from what it asked in any API's spelling. Empty if that holds no prompt."""
    body = chat.as_chat(asked)
    return (
        {key: value for key, value in {**parameters, **body}.items() if value not in (None, [])}
        if body
        else {}
    )


def _rows(call: Call) -> list[dict[str, Any]]:
    parameters = {key: value for key, value in call.body.items() if key not in chat.CONTENT_KEYS}
    called = {
        **own_columns(call.metadata, keep=_LABELS),
        **chat.request_columns(call.body),
        "model": call.model,
        "max_tokens": call.max_tokens,
        "conversation_id": call.conversation_id,
        "time": call.time,
        "request_parameters": json.dumps(parameters) if parameters else None,
        **call.columns,
    }
    if call.failed:
        called["input_tokens"] = 0  # unless its usage says that it was billed
    replies = chat.with_usage([dict(reply) for reply in call.replies], call.usage.columns(), call.max_tokens)
    return [called | reply for reply in replies]
