"""The questions to collect outcomes for: a table, or logged traffic."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.collect import pins
from capwise.collect.conversations import Asked, Conversation, group
from capwise.collect.conversations import sample as whole_sample
from capwise.collect.traffic import PARAMETERS_COLUMN, read_traffic
from capwise.core.completion import as_dict
from capwise.core.errors import CapwiseError
from capwise.core.request import CONVERSATION_KEYS, Request
from capwise.core.usage import CHARGES
from capwise.core.wording import count, some
from capwise.endpoints.chat import client_parameters
from capwise.readers import cells, times
from capwise.readers.formats import mirror
from capwise.readers.parts import CORE, DERIVED, TEXTS
from capwise.readers.requests import read_requests, stored_request
from capwise.readers.sheets import JSON_SUFFIXES, read_sheet, require_columns, where
from capwise.readers.streams import lines, open_text, suffix

# The first of these headers that a table has is the column.
_SPELLINGS = {
    "question_id": ("question_id", "id"),
    "question": ("question", "prompt", "input", "problem"),
    "reference": ("reference", "answer", "target", "expected"),
    "domain": ("domain",),
}
_WRITTEN = {
    *(*CORE, *DERIVED, *TEXTS, *CHARGES),
    *("service_tier", "reply_media", "logprob", "base_url", "extra_body", "custom_id"),
}


@dataclass(frozen=True)
class Questions:
    """`table` has question_id, question, request, domain and the user's own. `chats` is what is sent.

    `replies` are those that were logged with traffic, and None for a table.
    """

    table: pd.DataFrame
    chats: list[dict[str, Any]]
    conversations: list[Conversation]
    pinned: pins.Pins
    replies: pd.DataFrame | None
    warnings: tuple[str, ...]
    path: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [self.path] if self.path else []


def read_questions(source: str | Path | pd.DataFrame, sample: int | None = None) -> Questions:
    """A `sample` is of whole conversations, drawn by hash: a larger one holds every smaller one."""
    path = None if isinstance(source, pd.DataFrame) else Path(source)
    traffic = read_traffic(path, sample) if path else None
    sheet, warnings = (traffic.sheet, traffic.warnings) if traffic else _read_table(source)
    is_log = {"model", "response"} <= {*sheet} or {"model", "correct"} <= {*sheet}
    table = _with_time(_columns(sheet, warnings, is_log=is_log, is_traffic=bool(traffic)))

    if pinned := pins.read_pins(table["question_id"], sheet):
        table[pins.COLUMN] = pins.as_column(pinned, table["question_id"])
    again = table["question_id"].duplicated()
    _refuse_conflicts(table, again, sheet)
    if again.any() and not (is_log or traffic):
        warnings.append(
            f"{count(int(again.sum()), 'row')} repeat a question, which is asked once: see --repeats."
        )
    table = table[~again]

    conversations = traffic.conversations if traffic else whole_sample(_conversations(table), sample)
    names = {question: one.id for one in conversations for question in one.question_ids}
    table = table[table["question_id"].isin(names)]
    if any(names.values()):
        table = table.assign(conversation_id=table["question_id"].map(names).astype("str"))
    parameters = _parameters(sheet.loc[table.index])
    if any(parameters):
        spelled = [json.dumps(own) if own else None for own in parameters]
        table = table.assign(**{PARAMETERS_COLUMN: pd.Series(spelled, table.index, dtype="str")})
    chats = [
        {name: value for name, value in json.loads(body).items() if name != "metadata"} | own
        for body, own in zip(table["request"], parameters, strict=True)
    ]
    replies = traffic.replies if traffic else None
    return Questions(
        table.reset_index(drop=True), chats, conversations, pinned, replies, tuple(warnings), path
    )


def _read_table(source: str | Path | pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    if not isinstance(source, pd.DataFrame) and _is_mirror(Path(source)):
        for loaded in mirror.read([Path(source)]):
            return loaded.sheet, list(loaded.warnings)
    sheet = read_sheet(source, ["request", *(name for names in _SPELLINGS.values() for name in names)])
    return sheet[sheet.notna().any(axis="columns")], []


def _is_mirror(path: Path) -> bool:
    if suffix(path) not in JSON_SUFFIXES:
        return False
    with open_text(path) as stream:
        return mirror.is_line(_json_object(next(lines(stream, path), None)))


def _columns(sheet: pd.DataFrame, warnings: list[str], *, is_log: bool, is_traffic: bool) -> pd.DataFrame:
    """For each row of the sheet, the columns that describe its question."""
    if is_log or "response" in sheet:  # its `answer` is a model's
        sheet = sheet.drop(columns="answer", errors="ignore")
    found = {name: next((s for s in spellings if s in sheet), name) for name, spellings in _SPELLINGS.items()}
    if is_traffic:  # its other columns are an application's metadata, whatever their names
        found = {name: name for name in _SPELLINGS}
    require_columns(sheet, ["request" if "request" in sheet else found["question"]])

    text, requests, own_request = _asked(sheet, found["question"])
    ids = cells.labels(sheet, found["question_id"]).astype("str")
    ids = ids.fillna(requests.map(lambda request: stored_request(request).id))
    domains = cells.labels(sheet, "domain").astype("str").fillna("all")
    table = pd.DataFrame({"question_id": ids, "question": text, "request": requests, "domain": domains})
    if found["reference"] in sheet:
        cells.require_plain_references(sheet, found["reference"])
        table["reference"] = cells.labels(sheet, found["reference"]).astype("str")
    read_apart = (*found.values(), "request", pins.COLUMN, PARAMETERS_COLUMN)
    others = [name for name in sheet.columns if name not in read_apart]
    if not is_log and (clashing := [name for name in others if name in _WRITTEN]):
        warnings.append(f"Left out of the questions, since collect writes such columns: {some(clashing, 8)}.")
    for name in (name for name in others if name not in _WRITTEN):
        values = cells.inferred(sheet, name)
        # In a log, a column that differs between a question's rows describes the replies.
        if not is_log or name in (*times.SPELLINGS, *CONVERSATION_KEYS) or _same_within(values, ids):
            table[name] = values
    if own_request:
        warnings.append(
            "The 'request' column holds no chats, so it is not sent: it is kept as 'own_request'."
        )
        table["own_request"] = cells.inferred(sheet, "request")
    return table


def _with_time(table: pd.DataFrame) -> pd.DataFrame:
    """`time` in seconds since 1970, unless the user's column of that name holds something else."""
    for name in (name for name in times.SPELLINGS if name in table):
        seconds = times.epoch_seconds(table[name])
        if seconds.count() == table[name].count():
            return table.assign(time=seconds)
        if name == "time":
            break
    return table


def _same_within(values: pd.Series, groups: pd.Series) -> bool:
    return bool(values.astype("str").groupby(groups).nunique(dropna=False).max() < 2)


def _refuse_conflicts(table: pd.DataFrame, again: pd.Series, sheet: pd.DataFrame) -> None:
    conflicts = again & ~table.filter([*_SPELLINGS, "request"]).duplicated()
    if conflicts.any():
        raise CapwiseError(
            f"{where(sheet, conflicts.idxmax())} repeats an earlier question or its id, with another text, "
            "domain or reference: give each its own question_id."
        )


def _conversations(table: pd.DataFrame) -> list[Conversation]:
    names = pd.Series(None, table.index, dtype="str")
    for key in CONVERSATION_KEYS:
        names = names.fillna(cells.labels(table, key).astype("str"))
    asked_at = table["time"] if "time" in table else [None] * len(table)
    return group(
        Asked(question_id, stored_request(body), name if isinstance(name, str) else None, time)
        for question_id, body, name, time in zip(
            table["question_id"], table["request"], names, asked_at, strict=True
        )
    )


def _parameters(sheet: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's settings from its client, which are in its chat body or in a column of their own."""
    bodies, listed = (cells.texts(sheet, name) for name in ("request", PARAMETERS_COLUMN))
    return [
        client_parameters(_json_object(body) | _json_object(own))
        for body, own in zip(bodies, listed, strict=True)
    ]


def _json_object(text: object) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return as_dict(json.loads(text)) if isinstance(text, str) else {}
    return {}


def _asked(sheet: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series, bool]:
    """Each row's question and whole request, and whether the sheet's `request` holds something else."""
    given, warnings = (
        read_requests(sheet.rename(columns={column: "question"})) if "request" in sheet else ({}, [])
    )
    text = (given["question"] if given else cells.labels(sheet, column, required=True)).astype("str")
    alone = text.map(lambda question: Request.of(question).to_json())
    requests = given["request"].astype("str").fillna(alone) if "request" in given else alone
    return text, requests, bool(warnings)
