"""One source's share of a log: the columns that counting needs, typed, and a way to get the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.errors import CapwiseError
from capwise.core.finish import is_refusal, normalise_finish_reason
from capwise.core.usage import CHARGES
from capwise.readers import cells
from capwise.readers.parquet import TABLE_VERSION, read_batches
from capwise.readers.requests import read_requests

LABELS = (
    *("question_id", "question", "request", "domain", "model", "finish_reason"),
    *("thinking", "prompt_hash", "error", "served_model", "model_id", "estimated_only"),
)
COUNTS = (
    "input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    *CHARGES,
    "total_tokens",
    "repeat",
)
AMOUNTS = ("latency_s", "cost_usd", "temperature")
# Flags that a table of version 1 did not have.
_NEW_FLAGS = ("refused", "thinking_removed", "agent_run")
CORE = (*LABELS, *COUNTS, *AMOUNTS, "max_tokens", "correct", "tokens_estimated", "failed", *_NEW_FLAGS)
# No call comes near these, though an agent's run can read a long context hundreds of times.
_MOST = {"output_tokens": 1e8, "reasoning_tokens": 1e8, "repeat": 1e18, "cost_usd": 1e5}
_MOST_TOKENS = 1e9
TEXTS = (
    "response",
    "reference",
    "answer",
    "reasoning",
    "tool_calls",
    "grader",
    "reply_media",
    "allowed_models",
)
# Worked out on every reading, so never stored.
DERIVED = ("cap", "truncated", "cut_by", "billed_tier")
_BLANKS = ("none", "null", "nan", "na", "n/a", "-")
_NO_ERROR = (*_BLANKS, "false", "no", "0", "ok", "{}", "[]")
FINISH_REASON = pd.CategoricalDtype(["stop", "length", "tool_calls", "error"])


@dataclass(frozen=True)
class Part:
    rest: pd.DataFrame  # a sheet of the columns that counting does not need, less those still on disk
    columns: tuple[str, ...]
    path: Path | None = None  # the Parquet file that holds columns not yet read
    stamp: tuple[int, int] | None = None

    def batches(self, name: str, rows: NDArray[np.bool_]) -> Iterator[pd.Series]:
        """Some rows of one of the other columns, in order. One that this part lacks is all missing."""
        if name not in self.columns:
            yield pd.Series(None, index=pd.RangeIndex(rows.sum()), dtype="str" if name in TEXTS else float)
        elif name in self.rest:
            yield _other(self.rest, name)[rows]
        elif self.path is None or _stamp(self.path) != self.stamp:
            raise CapwiseError(f"{self.path} changed while it was in use: run the command again.")
        else:
            positions = self.rest.index.to_numpy()[rows] - 1
            for batch in read_batches(self.path, self.rest.attrs["headers"][name], positions):
                yield _other(batch.to_frame(name), name)


def _other(sheet: pd.DataFrame, name: str) -> pd.Series:
    if name == "logprob" and cells.mostly_numbers(sheet, name):
        return cells.numbers(sheet, name, low=-np.inf)
    return cells.texts(sheet, name) if name in TEXTS else cells.inferred(sheet, name)


def split_sheet(sheet: pd.DataFrame, path: Path | None) -> tuple[pd.DataFrame, Part, list[str]]:
    """The sheet's typed columns, its other ones, and warnings. Columns left unread stay in `path`."""
    blank = sheet["model"].isna()
    if blank.any():
        sheet = sheet[~(blank & sheet.isna().all(axis="columns"))]
    cells.require_plain_references(sheet, "reference")
    own = _own_columns(sheet)
    asked, warnings = read_requests(sheet.drop(columns=own))
    own += ["request"] if warnings else []
    columns: dict[str, pd.Series] = {}
    for name in CORE:
        if name in asked:
            columns[name] = asked[name]
        elif name in sheet and name not in own and (name == "model" or sheet[name].notna().any()):
            columns[name] = _typed(sheet, name)
    if "finish_reason" in columns:
        if refusals := list(filter(is_refusal, columns["finish_reason"].cat.categories)):
            columns["refused"] = columns["finish_reason"].isin(refusals) | columns.get("refused", False)
        columns["finish_reason"], unknown = _finish_reasons(columns["finish_reason"])
        if unknown:
            shown = ", ".join(repr(word[:30]) for word in unknown[:3])
            warnings.append(f"Finish reasons that capwise does not know count as unrecorded: {shown}.")
    if "logprob" in sheet and not cells.mostly_numbers(sheet, "logprob"):
        warnings.append("The 'logprob' column does not hold a number for each reply, so no check can use it.")
    others = tuple(name for name in sheet.attrs["headers"] if name in own or name not in (*CORE, *DERIVED))
    rest = sheet[[name for name in others if name in sheet]]
    part = Part(rest, others)
    if path is not None and len(others) > len(rest.columns):
        part = Part(rest, others, path.resolve(), _stamp(path))
    return pd.DataFrame(columns, copy=False).reset_index(drop=True), part, warnings


def _own_columns(sheet: pd.DataFrame) -> list[str]:
    """Columns that bear a name of the table's but mean something else, as any may in an older table."""
    version = sheet.attrs.get("version") or TABLE_VERSION
    flags = [name for name in _NEW_FLAGS if name in sheet]
    own = [
        name for name in CHARGES if name in sheet and (version < 3 or not cells.mostly_numbers(sheet, name))
    ]
    if version == 1:
        return own + [name for name in ("request", *flags) if name in sheet]
    return own + [
        name for name in flags if sheet[name].notna().any() and not cells.mostly_scores(sheet, name)
    ]


def _typed(sheet: pd.DataFrame, name: str) -> pd.Series:
    if name == "error":
        errors = cells.labels(sheet, name)
        return errors.cat.remove_categories(
            [word for word in errors.cat.categories if word.lower() in _NO_ERROR]
        )
    if name in LABELS:
        return cells.labels(sheet, name, required=name in ("question_id", "model"))
    if name == "max_tokens":
        return cells.numbers(sheet, name, whole=True, low=1, high=2**63)
    if name == "correct":
        return cells.scores(sheet, name)
    if name in COUNTS or name in AMOUNTS:
        most = _MOST.get(name, _MOST_TOKENS if name in COUNTS else np.inf)
        return cells.numbers(sheet, name, whole=name in COUNTS, high=most)
    return cells.flags(sheet, name)


def _finish_reasons(raw: pd.Series) -> tuple[pd.Series, list[str]]:
    """The normalised reasons, and the spellings that mean nothing known."""
    reasons: Mapping[str, str | None] = {word: normalise_finish_reason(word) for word in raw.cat.categories}
    codes = pd.Categorical([*reasons.values(), None], dtype=FINISH_REASON).codes[raw.cat.codes]
    unknown = [
        word
        for word, reason in reasons.items()
        if reason is None and word.lower() not in (*_BLANKS, "unknown")
    ]
    return pd.Series(pd.Categorical.from_codes(codes, dtype=FINISH_REASON), index=raw.index), unknown


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


def drop_unused(table: pd.DataFrame) -> None:
    """Leave only the ids, questions, domains and models that some row has."""
    for name in table.columns.intersection(["question_id", "question", "request", "domain", "model"]):
        # Finding out is much quicker than removing, and there is seldom anything to remove.
        used = np.zeros(len(table[name].cat.categories) + 1, bool)
        used[table[name].cat.codes.to_numpy()] = True
        if not used[:-1].all():
            table[name] = table[name].cat.remove_unused_categories()


def join_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack the parts' typed columns. Categoricals stay so, with sorted categories."""
    if len(tables) == 1:
        return tables[0]
    columns = {}
    for name in CORE:
        found = [table[name] for table in tables if name in table]
        if not found:
            continue
        dtype = found[0].dtype
        if name in LABELS and name != "finish_reason":
            categories = pd.concat([values.cat.categories.to_series() for values in found])
            dtype = pd.CategoricalDtype(pd.Index(categories.unique()).sort_values())
        blank = False if dtype == np.bool_ else None
        pieces = [
            table[name].astype(dtype) if name in table else pd.Series(blank, index=table.index, dtype=dtype)
            for table in tables
        ]
        columns[name] = pd.concat(pieces, ignore_index=True)
    return pd.DataFrame(columns, copy=False)
