"""Labels of requests and of whole conversations, from the log's feedback and from a user's table."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.policy.decisions import Feedback, logged_id
from capwise.readers import cells
from capwise.readers.sheets import read_sheet, require_columns, where

_UNITS = "request", "conversation"


@dataclass(frozen=True)
class Labels:
    """Scores by id."""

    requests: dict[str, float]
    conversations: dict[str, float]


def read_labels(
    requests: pd.DataFrame, feedback: list[Feedback], table: Path | pd.DataFrame | None, warnings: list[str]
) -> Labels:
    """Later feedback corrects earlier, and `table` corrects both."""
    labels = Labels({}, {})
    served = requests["model"].to_dict()
    for one in sorted(feedback, key=lambda one: one.time):
        # A label that names another model is for a mirrored reply.
        if one.request_id is not None and one.model in (None, served.get(one.request_id)):
            labels.requests[one.request_id] = one.correct
    if by_conversation := [one for one in feedback if one.conversation_id is not None]:
        pairs = set(zip(requests["conversation"], requests["model"], strict=True))
        for one in sorted(by_conversation, key=lambda one: one.time):
            if one.model is None or (one.conversation_id, one.model) in pairs:
                labels.conversations[str(one.conversation_id)] = one.correct
    if table is not None:
        given = _read_table(table, requests, warnings)
        labels.requests.update(given.requests)
        labels.conversations.update(given.conversations)
    return labels


def _read_table(source: Path | pd.DataFrame, requests: pd.DataFrame, warnings: list[str]) -> Labels:
    """A row with both ids labels its request."""
    sheet = read_sheet(source, ("request_id", "conversation_id", "correct"))
    if "conversation_id" not in sheet:
        require_columns(sheet, ["request_id"], ": name the labelled request_id or conversation_id")
    require_columns(sheet, ["correct"])
    scores = cells.scores(sheet, "correct").dropna()
    request_ids = cells.labels(sheet, "request_id").dropna().astype(str)
    conversation_ids = cells.labels(sheet.drop(request_ids.index), "conversation_id").dropna().astype(str)
    if len(unnamed := scores.index.difference(request_ids.index).difference(conversation_ids.index)):
        raise CapwiseError(f"{where(sheet, unnamed[0])}: this label has no request_id or conversation_id.")
    labels = Labels(
        _scores_by_id(sheet, "request", request_ids, scores),
        _scores_by_id(sheet, "conversation", conversation_ids.map(logged_id), scores),
    )

    given = labels.requests, labels.conversations
    known = set(requests.index), set(requests["conversation"])
    unknown = [len(scored.keys() - ids) for scored, ids in zip(given, known, strict=True)]
    if 0 < sum(unknown) == sum(map(len, given)):
        columns = " or ".join(f"{unit}_id" for unit, scored in zip(_UNITS, given, strict=True) if scored)
        raise CapwiseError(f"No {columns} in --labels is among these requests.")
    for unit, count in zip(_UNITS, unknown, strict=True):
        if count:
            warnings.append(f"Labels for {unit}s that are not among these are left out: {count:,}.")
    return labels


def _scores_by_id(sheet: pd.DataFrame, unit: str, ids: pd.Series, scores: pd.Series) -> dict[str, float]:
    given = pd.DataFrame({"id": ids, "correct": scores}).dropna().drop_duplicates()
    if (again := given["id"].duplicated()).any():
        raise CapwiseError(f"{where(sheet, again.idxmax())}: this {unit} already has a different label.")
    return dict(zip(given["id"], given["correct"], strict=True))
