"""The questions to collect outcomes for: a table, or a gateway's logged traffic."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.collect.traffic import is_traffic, read_traffic
from capwise.core.errors import CapwiseError
from capwise.core.request import Request
from capwise.core.wording import count, some
from capwise.endpoints.chat import digest
from capwise.readers import cells
from capwise.readers.parts import CORE, DERIVED, TEXTS
from capwise.readers.requests import read_requests, stored_request
from capwise.readers.sheets import read_sheet, require_columns, where

# The first of these headers that a table has is the column.
_SPELLINGS = {
    "question_id": ("question_id", "id"),
    "question": ("question", "prompt", "input", "problem"),
    "reference": ("reference", "answer", "target", "expected"),
    "domain": ("domain",),
}
_WRITTEN = {*CORE, *DERIVED, *TEXTS, "logprob", "base_url", "extra_body", "custom_id"}


@dataclass(frozen=True)
class Questions:
    """`table` has question_id, question, request, domain and the user's own. `chats` is what is sent."""

    table: pd.DataFrame
    chats: list[dict[str, Any]]
    warnings: tuple[str, ...]
    path: Path | None = None


def read_questions(source: str | Path | pd.DataFrame, sample: int | None = None) -> Questions:
    """A `sample` is drawn by a hash of the id, so that a larger one holds every smaller one."""
    chats = None
    warnings: list[str] = []
    path = None if isinstance(source, pd.DataFrame) else Path(source)
    if path and is_traffic(path):
        sheet, chats, warnings = read_traffic(path, sample)
    else:
        sheet = read_sheet(source, ["request", *(name for names in _SPELLINGS.values() for name in names)])
        sheet = sheet[sheet.notna().any(axis="columns")]
    is_log = {"model", "response"} <= {*sheet} or {"model", "correct"} <= {*sheet}
    if is_log or "response" in sheet:  # its `answer` is a model's
        sheet = sheet.drop(columns="answer", errors="ignore")
    found = {name: next((s for s in spellings if s in sheet), name) for name, spellings in _SPELLINGS.items()}
    require_columns(sheet, ["request" if "request" in sheet else found["question"]])

    text, requests, own_request = _asked(sheet, found["question"])
    table = pd.DataFrame(
        {
            "question_id": cells.labels(sheet, found["question_id"])
            .astype("str")
            .fillna(requests.map(lambda request: stored_request(request).id)),
            "question": text,
            "request": requests,
            "domain": cells.labels(sheet, "domain").astype("str").fillna("all"),
        }
    )
    if found["reference"] in sheet:
        cells.require_plain_references(sheet, found["reference"])
        table["reference"] = cells.labels(sheet, found["reference"]).astype("str")
    others = [name for name in sheet.columns if name not in (*found.values(), "request")]
    if not is_log and (clashing := [name for name in others if name in _WRITTEN]):
        warnings.append(f"Left out of the questions, since collect writes such columns: {some(clashing, 8)}.")
    own = {name: cells.inferred(sheet, name) for name in others if name not in _WRITTEN}
    if is_log:  # a column that differs between a question's rows describes the replies
        ids = table["question_id"]
        own = {
            name: v for name, v in own.items() if v.astype("str").groupby(ids).nunique(dropna=False).max() < 2
        }
    table = table.assign(**own)

    if own_request:
        warnings.append(
            "The 'request' column holds no chats, so it is not sent: it is kept as 'own_request'."
        )
        table["own_request"] = cells.inferred(sheet, "request")

    again = table["question_id"].duplicated()
    conflicts = again & ~table.filter([*_SPELLINGS, "request"]).duplicated()
    if conflicts.any():
        raise CapwiseError(
            f"{where(sheet, conflicts.idxmax())} repeats an earlier question or its id, with another text, "
            "domain or reference: give each its own question_id."
        )
    if again.any() and not is_log:
        warnings.append(
            f"{count(int(again.sum()), 'row')} repeat a question, which is asked once: see --repeats."
        )
    table = table[~again]
    if sample is not None:
        table = table[table["question_id"].map(digest).rank(method="first") <= sample]
    asked = [
        chats[row]
        if chats
        else {name: value for name, value in json.loads(body).items() if name != "metadata"}
        for row, body in zip(table.index, table["request"], strict=True)
    ]
    return Questions(table.reset_index(drop=True), asked, tuple(warnings), path)


def _asked(sheet: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series, bool]:
    """Each row's question and whole request, and whether the sheet's `request` holds something else."""
    given, warnings = (
        read_requests(sheet.rename(columns={column: "question"})) if "request" in sheet else ({}, [])
    )
    text = (given["question"] if given else cells.labels(sheet, column, required=True)).astype("str")
    alone = text.map(lambda question: Request.of(question).to_json())
    requests = given["request"].astype("str").fillna(alone) if "request" in given else alone
    return text, requests, bool(warnings)
