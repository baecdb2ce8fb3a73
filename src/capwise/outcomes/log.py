"""A log of outcomes, read and counted."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from capwise.answers.extract import extract_answer
from capwise.answers.thinking import MARKUP, visible
from capwise.core.errors import CapwiseError
from capwise.core.files import plain
from capwise.core.request import CONVERSATION_KEYS
from capwise.core.wording import some
from capwise.outcomes.cautions import misspellings, unexplained_rows
from capwise.outcomes.ceilings import Ceiling
from capwise.outcomes.conversations import Asked
from capwise.outcomes.kinds import KINDS, PASS_SCORE, Kind
from capwise.outcomes.store import Store
from capwise.outcomes.usage import recorded
from capwise.pricing.charges import BILLED
from capwise.readers.delimited import column_name
from capwise.readers.parts import CORE, DERIVED, TEXTS, drop_unused

_DIGESTED = (
    *("question_id", "question", "domain", "model", "repeat", "max_tokens", "finish_reason", "correct"),
    *("input_tokens", "output_tokens", "cached_input_tokens", "latency_s", "cost_usd"),
)
# Replies read in each domain to learn whether its answers can be extracted.
_SAMPLE_ROWS = 1000

LabelKind = Literal["reference", "judge", "consensus"]
SCORE_NAMES: dict[LabelKind, str] = {
    "reference": "accuracy",
    "judge": "judge score",
    "consensus": "agreement",
}


@dataclass(frozen=True)
class Source:
    """A file that the log was read from. `file` is its name alone, and None for a data frame."""

    file: str | None
    format: str
    rows: int
    path: Path | None = field(default=None, repr=False, compare=False)  # in no result, which may be shared


@dataclass(frozen=True, eq=False)
class Calls:
    """What the rows of a log of agent runs add up."""

    log: "Log"
    run: NDArray[np.intp]  # for each of its rows, the row of the run


@dataclass(frozen=True, eq=False)
class Log:
    """Made by `read_log`. `table` has a row for each recorded outcome, and holds no reply text."""

    table: pd.DataFrame = field(repr=False)
    sources: tuple[Source, ...]
    ceilings: tuple[Ceiling, ...]
    warnings: tuple[str, ...]
    _store: Store = field(repr=False)
    calls: Calls | None = field(default=None, repr=False)

    @property
    def unit(self) -> Literal["request", "task"]:
        """What a figure counts."""
        return "task" if self.calls else "request"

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
    def label_kind(self) -> LabelKind:
        """By the `grader` column. Labels of several kinds go by the one that proves least."""
        if "grader" not in self.columns:
            return "reference"
        labelled = self.table["correct"].notna().to_numpy()
        graders = self._store.map("grader", pd.Series.drop_duplicates, labelled).dropna()
        used = {grader.partition(":")[0].strip().lower() for grader in graders}
        return "consensus" if "consensus" in used else "judge" if "judge" in used else "reference"

    @property
    def score_name(self) -> str:
        """What the mean label may be called."""
        return SCORE_NAMES[self.label_kind]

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
        if name in ("error", "served_model", "model_id", "request") and name in self.table:
            return self.table[name].astype("str")
        return self.table[name] if name == "refused" and name in self.table else self._store.column(name)

    def question_values(self, name: str) -> dict[int, Any]:
        """A column's value for each question_id code that has one. It must be known before any call."""
        column = column_name(name)
        if column in (*CORE, *TEXTS, *DERIVED, "logprob") and column != "domain":
            raise CapwiseError(
                f"--route-on {name}: name a column or a metadata key that describes the request."
            )
        values = self.table["domain"].astype("str") if column == "domain" else self.column(column)
        if values is None:
            return {}
        first = values.groupby(self.table["question_id"].cat.codes).first().dropna()
        return dict(zip(first.index.tolist(), map(_whole, plain(first.tolist())), strict=True))

    @cached_property
    def logprob(self) -> NDArray[np.float64]:
        """The mean log-probability of each reply's answer tokens; NaN where it was not recorded."""
        values = self.column("logprob")
        if values is None or not is_numeric_dtype(values):
            return np.full(len(self.table), np.nan)
        return values.to_numpy(float, na_value=np.nan)

    @cached_property
    def refused(self) -> NDArray[np.bool_]:
        """Replies that the model declined to give, or that a content filter withheld."""
        return (
            self.table["refused"].to_numpy(bool)
            if "refused" in self.table
            else np.zeros(len(self.table), bool)
        )

    @cached_property
    def calls_tools(self) -> NDArray[np.bool_]:
        calls = (self.table["finish_reason"] == "tool_calls").to_numpy()
        # "[]" and "null" stand for no call.
        return (
            calls | (self._store.lengths("tool_calls") > len("null"))
            if "tool_calls" in self.columns
            else calls
        )

    @cached_property
    def answers(self) -> pd.Series:
        """The answer read from each reply. The `answer` column stands in only where there is no text."""
        return self._answers(np.ones(len(self.table), bool))

    def recorded(self, name: str) -> NDArray[np.bool_]:
        """Rows whose text, such as `response`, was kept, even if it is empty. Elsewhere it is unknown."""
        return recorded(self.table, self._store, name)

    @cached_property
    def maybe_cut(self) -> NDArray[np.bool_]:
        """Empty replies with no finish reason or count to explain them: thinking may have spent the cap."""
        unexplained = unexplained_rows(self.table).to_numpy()
        nothing = (self.table["output_tokens"] == 0).to_numpy()  # also where no reply has any text
        return unexplained & (self.empty | nothing) if unexplained.any() else unexplained

    @cached_property
    def empty(self) -> NDArray[np.bool_]:
        """Replies with no visible text and no tool call, of models whose text was recorded."""
        empty = self.recorded("response")
        empty &= ~self.calls_tools & (self.calls is None)  # a task may be done with no last word
        empty[empty] = self._store.map("response", _blank, empty).to_numpy()
        return empty

    @cached_property
    def success(self) -> NDArray[np.float64]:
        """Each reply's score if it finished: its label, but 0 for an empty reply, which is never served."""
        correct = self.table["correct"].to_numpy(float)
        return np.where(self.empty & (correct > 0), 0.0, correct)

    @cached_property
    def billed(self) -> pd.DataFrame:
        """The columns of `table` that a bill reads."""
        return self.table.filter(BILLED)

    @cached_property
    def time_s(self) -> NDArray[np.float64]:
        """When each call was made; NaN where the log does not say."""
        return (
            self.table["time"].to_numpy(float) if "time" in self.table else np.full(len(self.table), np.nan)
        )

    @cached_property
    def kinds(self) -> NDArray[np.int8]:
        """Each row's `Kind`. Needs labels."""
        self.require_labels()
        kinds = np.where(self.success >= PASS_SCORE, Kind.CORRECT, Kind.WRONG).astype(np.int8)
        kinds[self.table["truncated"].to_numpy()] = Kind.TRUNCATED
        kinds[self.table["failed"].to_numpy()] = Kind.FAILED
        kinds[self._unparsed(kinds)] = Kind.UNPARSED
        return kinds

    @cached_property
    def asked(self) -> Asked:
        """The distinct requests, and the conversation that each belongs to."""
        return Asked(self.table, [self.column(key) for key in CONVERSATION_KEYS])

    def take(self, rows: NDArray[np.bool_] | pd.Series) -> "Log":
        """Some rows as a log of their own. What was found in the whole log, such as its ceilings, stands."""
        chosen = np.asarray(rows, bool)
        table = self.table[chosen].reset_index(drop=True)
        drop_unused(table)
        calls = self.calls
        if calls is not None:
            kept = chosen[calls.run]
            calls = Calls(calls.log.take(kept), (np.cumsum(chosen) - 1)[calls.run[kept]])
        return Log(table, self.sources, self.ceilings, self.warnings, self._store.take(chosen), calls)

    def frame(self) -> pd.DataFrame:
        """The table and every other column, for grading and writing."""
        # A row that only lacks a label is no failed call, and may still be graded.
        frame = self.table.assign(failed=self.table["finish_reason"] == "error")
        frame = pd.concat(
            [frame, *(self.column(name) for name in self.columns if name not in frame)], axis="columns"
        )
        if "response" in frame:
            frame["response"] = frame["response"].mask(
                frame["response"].isna() & self.recorded("response"), ""
            )
        return frame

    def counts(self) -> pd.DataFrame:
        """Rows by model and kind, with nothing derived or weighted. Without labels three are null."""
        flags = self.table[["truncated", "failed"]]
        if self.labelled:
            flags = pd.DataFrame({kind.name.lower(): self.kinds == kind for kind in Kind})
        counts = flags.assign(n=True).groupby(self.table["model"]).sum().reindex(columns=["n", *KINDS])
        return counts.astype("Int64").reset_index().astype({"model": "str"})

    def lacking(self, message: str) -> CapwiseError:
        """An error about too few outcomes, with its likely cause if a name is spelled in two ways."""
        return CapwiseError(" ".join([message, *misspellings(self.table)]))

    def require_labels(self) -> None:
        if not self.labelled:
            raise CapwiseError(
                "The log has no labels: add a 'correct' column, or 'response' and 'reference' columns, "
                "or run capwise grade."
            )

    def require_model(self, name: str) -> None:
        if name not in self.models:
            raise CapwiseError(f"The log has no model {name!r}; it has {some(self.models, 30)}.")

    def _answers(self, rows: NDArray[np.bool_]) -> pd.Series:
        given = self._store.map("answer", lambda texts: texts.str.strip(), rows)
        if "response" not in self.columns:
            return given.mask(given == "")
        written = self._store.lengths("response")[rows] > 0
        return given.mask(given == "").mask(written, self._store.map("response", _extracted, rows))

    def _unparsed(self, kinds: NDArray[np.int8]) -> NDArray[np.bool_]:
        """Wrong replies without a readable answer, in domains where most right ones have one."""
        finished = self.recorded("response") | self.recorded("answer")
        finished &= (kinds <= Kind.WRONG) & ~self.calls_tools
        if not finished.any():
            return finished
        domains = self.table["domain"].cat.codes.to_numpy()
        ids = self.table["question_id"].cat.codes.to_numpy()
        sample = np.zeros(len(kinds), bool)
        for domain in np.unique(domains[finished]):
            rows = np.flatnonzero(finished & (domains == domain))
            right = rows[kinds[rows] == Kind.CORRECT]
            rows = right if len(right) else rows
            # Sampled by id, so that the order of rows does not matter.
            sample[rows[ids[rows] <= np.sort(ids[rows])[:_SAMPLE_ROWS][-1]]] = True
        votes = np.bincount(domains[sample], np.where(self._readable(sample), 1, -1), len(self.domains))
        unparsed: NDArray[np.bool_] = finished & (kinds == Kind.WRONG) & (votes >= 0)[domains]
        unparsed[unparsed] = ~self._readable(unparsed)
        return unparsed

    def _readable(self, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A grader may have read an answer, and recorded it, where the default extractor finds none."""
        readable = self._store.lengths("answer") > 0
        doubtful = rows & ~readable
        readable[doubtful] = self._store.map("response", _extracted, doubtful).notna().to_numpy()
        return readable[rows]


def _whole(value: Any) -> Any:
    """A gap turns a column of whole numbers into floats."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _extracted(responses: pd.Series) -> pd.Series:
    codes, texts = pd.factorize(responses.fillna(""))
    return pd.Series([extract_answer(text) for text in texts], dtype="str").take(codes)


def _blank(responses: pd.Series) -> pd.Series:
    blank = (responses.isna() | (responses == "") | responses.str.isspace()).to_numpy(bool, copy=True)
    thinking = responses.str.contains("|".join(map(re.escape, MARKUP))).to_numpy(bool)
    blank[thinking] = [not visible(text) for text in responses[thinking]]
    return pd.Series(blank)
