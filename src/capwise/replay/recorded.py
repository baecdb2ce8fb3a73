"""A grid's recorded replies, as checks see them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from capwise.answers.thinking import visible
from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.request import Request
from capwise.outcomes.grid import Cells, Grid
from capwise.outcomes.log import Log
from capwise.plans.check import (
    LABELS,
    Check,
    Reply,
    ToolCall,
    agreement_key,
    calls_key,
    runnable,
    strict_json,
)

_TEXTS = frozenset({"response", "answer", "reasoning"})  # a derived cut never saw the whole of these


def readable_columns(log: Log) -> tuple[str, ...]:
    """The columns that a check may read."""
    names = dict.fromkeys([*log.table.columns, *log.columns])
    return tuple(name for name in names if name not in LABELS | _TEXTS)


class Recorded:
    """Reply text is read, and answers are extracted, only when a check first asks for them."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.cap_was_read = False  # by any check: until then, one's verdict on a reply holds under every cap
        self._codes: dict[str, int] = {"": -1}
        self._row_code = np.full(len(grid.log.table), -2, np.int32)  # -2: not read yet
        self._values: dict[str, Any] = {}
        self._per_arm: dict[tuple[str, Arm], NDArray[Any]] = {}
        self._calls: dict[int, tuple[ToolCall, ...]] = {}
        self._memory: dict[Check, Ints] = {}

    def on(self, grid: Grid) -> "Recorded":
        """For other trials of the same log. What has been read of its rows is shared."""
        other = copy.copy(self)
        other.grid, other._per_arm = grid, {}
        vars(other).pop("requests", None)
        return other

    def finished(self, arm: Arm) -> Bools:
        return self._once("finished", arm, lambda cells: self.grid.finished(arm))

    def usable(self, arm: Arm) -> Bools:
        """`Reply.usable`: those that a check may accept."""

        def usable(cells: Cells) -> Bools:
            usable = self.finished(arm) & ~self.grid.log.refused[cells.row]
            calling = np.flatnonzero(usable & self.tool_call(arm))
            usable[calling] = [runnable(self._tool_calls(row)) for row in cells.row[calling]]
            return usable

        return self._once("usable", arm, usable)

    def tool_call(self, arm: Arm) -> Bools:
        return self._once("tool_call", arm, lambda cells: self.grid.log.calls_tools[cells.row])

    def answered(self, arm: Arm) -> Bools:
        return self._once("answered", arm, lambda cells: self.finished(arm) & self._answered[cells.row])

    def logprob(self, arm: Arm) -> Floats:
        return self._once("logprob", arm, lambda cells: self.grid.log.logprob[cells.row])

    def unrecorded(self, arm: Arm) -> Bools:
        """Replies of which the log has no tool calls, or neither text nor answer, though it has of others."""

        def unrecorded(cells: Cells) -> Bools:
            lacking, calls = self.usable(arm) & ~self._answered[cells.row], self.tool_call(arm)
            lacking &= self._textless[cells.row]
            lacking[calls] = [not self._tool_calls(row) for row in cells.row[calls]]
            return lacking

        return self._once("unrecorded", arm, unrecorded)

    def agreement_codes(self, arm: Arm) -> Ints:
        """Per trial, a number that is equal where replies agree, and -1 where there is nothing to compare."""

        def codes(cells: Cells) -> Ints:
            usable = self.usable(arm)
            unread = np.unique(cells.row[usable & (self._row_code[cells.row] == -2)])
            calling = self.grid.log.calls_tools[unread]
            answered = self._answered[unread] & ~calling
            which, answers = pd.factorize(self.grid.log.answers.iloc[unread[answered]])
            keys = [agreement_key(answer, None) for answer in answers]
            self._row_code[unread[answered]] = self._code(keys)[which]
            keys = [
                calls_key(self._tool_calls(row)) if calls else agreement_key(None, self._text(row))
                for row, calls in zip(unread[~answered], calling[~answered], strict=True)
            ]
            self._row_code[unread[~answered]] = self._code(keys)
            return np.where(usable, self._row_code[cells.row], -1)

        return self._once("agreement", arm, codes)

    def memory(self, check: Check) -> Ints:
        """Room for a number about each of the log's rows, at first 0, that lasts between replays."""
        if check not in self._memory:
            self._memory[check] = np.zeros(len(self.grid.log.table), np.int8)
        return self._memory[check]

    def replies(self, arm: Arm, trials: Ints) -> Iterator[Reply]:
        """A reply that did not finish shows no text or answer: where the cap was derived, none is known."""
        log, cells, finished = self.grid.log, self.grid.cells(arm), self.finished(arm)
        for trial in trials:
            row, tokens, request = cells.row[trial], float(cells.output_tokens[trial]), self.requests[trial]
            columns = _Columns(self, row, {"output_tokens": tokens, "max_tokens": arm.cap})
            if not finished[trial]:
                yield Reply(arm.model, "", None, False, tokens, columns=columns, request=request)
                continue
            yield Reply(
                model=arm.model,
                text=self._text(row),
                answer=self._answers[row] if self._answered[row] else None,
                finished=True,
                output_tokens=tokens,
                tool_call=bool(log.calls_tools[row]),
                columns=columns,
                tool_calls=self._tool_calls(row),
                logprob=None if np.isnan(log.logprob[row]) else float(log.logprob[row]),
                refused=bool(log.refused[row]),
                request=request,
            )

    @cached_property
    def requests(self) -> list[Request]:
        return self.grid.requests()

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return readable_columns(self.grid.log)

    def value(self, name: str, row: int) -> Any:
        """One cell as a plain Python value, or None. A column is never copied whole into Python objects."""
        if name not in self._values:
            log = self.grid.log
            column = log.table[name] if name in log.table else log.column(name)
            self._values[name] = None if column is None else column.array
        value = None if self._values[name] is None else self._values[name][row]
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        return None if value is pd.NA or value is pd.NaT or value != value else value

    def _once(self, name: str, arm: Arm, make: Callable[[Cells], NDArray[Any]]) -> NDArray[Any]:
        if (values := self._per_arm.get((name, arm))) is None:
            values = self._per_arm[name, arm] = make(self.grid.cells(arm))
            values.flags.writeable = False
        return values

    def _code(self, keys: list[str]) -> Ints:
        return np.array([self._codes.setdefault(key, len(self._codes)) for key in keys], np.int32)

    def _text(self, row: int) -> str | None:
        content = None if self._responses is None else self._responses[row].as_py()
        if content is None:  # a tool call needs no text
            return "" if self.grid.log.calls_tools[row] else None
        return visible(content)

    def _tool_calls(self, row: int) -> tuple[ToolCall, ...]:
        if not self.grid.log.calls_tools[row]:
            return ()
        if row not in self._calls:
            try:
                listed = self.value("tool_calls", row)
                self._calls[row] = ToolCall.all_in(strict_json(listed) if isinstance(listed, str) else listed)
            except ValueError:  # the column is the user's own, and means something else
                self._calls[row] = ()
        return self._calls[row]

    @cached_property
    def _responses(self) -> Any:
        """The same memory, but a cell is read in a fifth of the time."""
        texts = self.grid.log.column("response")
        return None if texts is None else pa.array(texts)

    @cached_property
    def _answers(self) -> NDArray[np.object_]:
        return self.grid.log.answers.to_numpy(object)

    @cached_property
    def _answered(self) -> Bools:
        return self.grid.log.answers.notna().to_numpy()

    @cached_property
    def _textless(self) -> Bools:
        """In a log of answers alone, a row without one gave none: nothing is missing."""
        texts = self.grid.log.column("response")
        return np.zeros(len(self.grid.log.table), bool) if texts is None else texts.isna().to_numpy()


class _Columns(Mapping[str, Any]):
    """One row's columns, read on demand."""

    def __init__(self, recorded: Recorded, row: int, at_cap: Mapping[str, Any]) -> None:
        self._recorded, self._row, self._at_cap = recorded, row, at_cap
        self._names = recorded.column_names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        if name == "max_tokens":
            self._recorded.cap_was_read = True
        return self._at_cap[name] if name in self._at_cap else self._recorded.value(name, self._row)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
