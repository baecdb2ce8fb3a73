"""A log of outcomes, read and counted."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.answers.extract import extract_answer, visible
from capwise.errors import CapwiseError
from capwise.outcomes.ceilings import Ceiling
from capwise.outcomes.kinds import PASS_SCORE, Kind
from capwise.outcomes.store import Store
from capwise.outcomes.usage import recorded
from capwise.outcomes.wording import some

_DIGESTED = (
    *("question_id", "question", "domain", "model", "repeat", "max_tokens", "finish_reason", "correct"),
    *("input_tokens", "output_tokens", "cached_input_tokens", "latency_s", "cost_usd"),
)
# Replies read in each domain to learn whether its answers can be extracted.
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Source:
    """A file that the log was read from. `file` is its name alone, and None for a data frame."""

    file: str | None
    format: str
    rows: int


@dataclass(frozen=True, eq=False)
class Log:
    """Made by `read_log`. `table` has a row for each recorded outcome, and holds no reply text."""

    table: pd.DataFrame = field(repr=False)
    sources: tuple[Source, ...]
    ceilings: tuple[Ceiling, ...]
    warnings: tuple[str, ...]
    _store: Store = field(repr=False)

    @cached_property
    def models(self) -> tuple[str, ...]:
        return tuple(self.table["model"].cat.categories)

    @cached_property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.table["domain"].cat.categories)

    @cached_property
    def labelled(self) -> bool:
        return bool(self.table["correct"].notna().any())

    @cached_property
    def digest(self) -> str:
        """A hash of the questions and the outcomes' figures, whatever the format and the order of rows."""
        rows = pd.util.hash_pandas_object(self.table[list(_DIGESTED)], index=False).to_numpy()
        return hashlib.sha256(np.sort(rows).astype("<u8").tobytes()).hexdigest()

    @property
    def columns(self) -> tuple[str, ...]:
        """What `column` can give: reply text, references and the user's own columns."""
        return self._store.columns

    def column(self, name: str) -> pd.Series | None:
        """A column aligned with `table`, read on first use. None if the log has no such column."""
        if name in ("error", "served_model", "model_id") and name in self.table:
            return self.table[name].astype("str")
        return self._store.column(name)

    @cached_property
    def answers(self) -> pd.Series:
        """The answer read from each reply. The `answer` column stands in only where there is no text."""
        return self._answers(np.arange(len(self.table)))

    @cached_property
    def empty(self) -> NDArray[np.bool_]:
        """Replies with no visible text and no tool call, of models whose text was recorded."""
        responses = self.column("response")
        if responses is None:
            return np.zeros(len(self.table), bool)
        blank = (responses.isna() | (responses == "") | responses.str.isspace()).to_numpy(copy=True)
        thinking = responses.str.contains("<", regex=False).to_numpy(bool)
        blank[thinking] = [not visible(text).strip() for text in responses[thinking]]
        empty: NDArray[np.bool_] = (
            blank & recorded(self.table, responses) & (self.table["finish_reason"] != "tool_calls").to_numpy()
        )
        return empty

    @cached_property
    def kinds(self) -> NDArray[np.int8]:
        """Each row's `Kind`. Needs labels."""
        self.require_labels()
        kinds = np.where(self.table["correct"] >= PASS_SCORE, Kind.CORRECT, Kind.WRONG).astype(np.int8)
        kinds[self.table["truncated"].to_numpy()] = Kind.TRUNCATED
        kinds[self.table["failed"].to_numpy()] = Kind.FAILED
        kinds[self._unparsed(kinds)] = Kind.UNPARSED
        return kinds

    def frame(self) -> pd.DataFrame:
        """The table and every other column, for grading and writing."""
        # A row that only lacks a label is no failed call, and may still be graded.
        frame = self.table.assign(failed=self.table["finish_reason"] == "error")
        return pd.concat([frame, *(self.column(name) for name in self.columns)], axis="columns")

    def require_labels(self) -> None:
        if not self.labelled:
            raise CapwiseError(
                "The log has no labels: add a 'correct' column, or 'response' and 'reference' columns, "
                "or run capwise grade."
            )

    def require_model(self, name: str) -> None:
        if name not in self.models:
            raise CapwiseError(f"The log has no model {name!r}; it has {some(self.models, 30)}.")

    def _answers(self, rows: NDArray[np.intp]) -> pd.Series:
        answers = pd.Series(None, index=pd.RangeIndex(len(rows)), dtype="str")
        if (given := self.column("answer")) is not None:
            answers = given.iloc[rows].reset_index(drop=True).str.strip().replace("", None).astype("str")
        if (responses := self.column("response")) is not None:
            codes, texts = pd.factorize(responses.iloc[rows].fillna(""))
            read = pd.Series([extract_answer(text) for text in texts], dtype="str")
            answers = answers.mask((texts != "")[codes], read.take(codes).reset_index(drop=True))
        return answers

    def _unparsed(self, kinds: NDArray[np.int8]) -> NDArray[np.intp]:
        """Wrong replies without a readable answer, in domains where most right ones have one."""
        kept = np.zeros(len(kinds), bool)
        for name in ("response", "answer"):
            if (values := self.column(name)) is not None:
                kept |= recorded(self.table, values)
        kept &= (self.table["finish_reason"] != "tool_calls").to_numpy()
        domains = self.table["domain"].cat.codes.to_numpy()
        ids = self.table["question_id"].cat.codes.to_numpy()
        extractable = np.zeros(len(self.domains), bool)
        finished = np.flatnonzero(kept & (kinds <= Kind.WRONG))
        for positions in pd.Series(finished).groupby(domains[finished]).indices.values():
            rows = finished[positions]
            right = rows[kinds[rows] == Kind.CORRECT]
            rows = right if len(right) else rows
            # Sampled by id, so that the order of rows does not matter.
            rows = rows[ids[rows] <= np.sort(ids[rows])[:_SAMPLE_ROWS][-1]]
            extractable[domains[rows[0]]] = self._readable(rows).mean() >= 0.5
        wrong = np.flatnonzero(kept & (kinds == Kind.WRONG) & extractable[domains])
        return wrong[~self._readable(wrong)]

    def _readable(self, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """A grader may have read an answer, and recorded it, where the default extractor finds none."""
        readable = np.zeros(len(rows), bool)
        if (given := self.column("answer")) is not None:
            readable |= (given.iloc[rows].str.strip().str.len() > 0).to_numpy()
        readable[~readable] = self._answers(rows[~readable]).notna().to_numpy()
        return readable
