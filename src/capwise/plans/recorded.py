"""A grid's recorded replies, as checks see them."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.answers.extract import visible
from capwise.outcomes.arm import Arm
from capwise.outcomes.grid import Bools, Grid, Ints
from capwise.outcomes.log import Log
from capwise.plans.check import LABELS, Reply, agreement_key

_TEXTS = frozenset({"response", "answer", "reasoning"})  # a derived cut never saw the whole of these


def readable_columns(log: Log) -> tuple[str, ...]:
    """The columns that a check may read."""
    names = dict.fromkeys([*log.table.columns, *log.columns])
    return tuple(name for name in names if name not in LABELS | _TEXTS)


class Recorded:
    """Reply text is read, and answers are extracted, only when a check first asks for them."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._codes: dict[str, int] = {"": -1}
        self._row_code = np.full(len(grid.log.table), -2, np.int32)  # -2: not read yet
        self._values: dict[str, NDArray[Any]] = {}

    def finished(self, arm: Arm) -> Bools:
        cells = self.grid.cells(arm)
        finished: Bools = cells.present & ~cells.truncated & ~self.grid.log.empty[cells.row]
        return finished

    def tool_call(self, arm: Arm) -> Bools:
        return self._tool_call[self.grid.cells(arm).row]

    def answered(self, arm: Arm) -> Bools:
        answered: Bools = (
            self.finished(arm) & self.grid.log.answers.notna().to_numpy()[self.grid.cells(arm).row]
        )
        return answered

    def agreement_codes(self, arm: Arm) -> Ints:
        """Per trial, a number that is equal where answers agree, and -1 without an answer."""
        row, finished = self.grid.cells(arm).row, self.finished(arm)
        for unread in np.unique(row[finished & (self._row_code[row] == -2)]):
            answer = self._answers[unread]
            key = agreement_key(answer, None if answer is not None else self._text(unread))
            self._row_code[unread] = self._codes.setdefault(key, len(self._codes))
        return np.where(finished, self._row_code[row], -1)

    def replies(self, arm: Arm, trials: Ints) -> Iterator[Reply]:
        """A reply that did not finish shows no text or answer: where the cap was derived, none is known."""
        cells, finished = self.grid.cells(arm), self.finished(arm)
        for trial in trials:
            row, done, tokens = cells.row[trial], bool(finished[trial]), float(cells.output_tokens[trial])
            yield Reply(
                model=arm.model,
                text=self._text(row) if done else "",
                answer=self._answers[row] if done else None,
                finished=done,
                output_tokens=tokens,
                tool_call=done and bool(self._tool_call[row]),
                columns=_Columns(self, row, {"output_tokens": tokens, "max_tokens": arm.cap}),
            )

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return readable_columns(self.grid.log)

    def value(self, name: str, row: int) -> Any:
        if name not in self._values:
            log = self.grid.log
            column = log.table[name] if name in log.table else log.column(name)
            self._values[name] = _objects(column, len(log.table))
        return self._values[name][row]

    def _text(self, row: int) -> str | None:
        content = self.value("response", row)
        return None if content is None else visible(content)

    @cached_property
    def _answers(self) -> NDArray[Any]:
        return _objects(self.grid.log.answers, len(self.grid.log.table))

    @cached_property
    def _tool_call(self) -> Bools:
        return (self.grid.log.table["finish_reason"] == "tool_calls").to_numpy(bool)


def _objects(column: "pd.Series[Any] | None", length: int) -> NDArray[Any]:
    return np.full(length, None) if column is None else np.where(column.isna(), None, column.astype(object))


class _Columns(Mapping[str, Any]):
    """One row's columns, read on demand."""

    def __init__(self, recorded: Recorded, row: int, at_cap: Mapping[str, Any]) -> None:
        self._value = lambda name: at_cap[name] if name in at_cap else recorded.value(name, row)
        self._names = recorded.column_names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._value(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
