"""The columns of a log that counting does not need, such as reply text: read only when asked for."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.readers.parts import Part
from capwise.readers.sheets import where


class Store:
    def __init__(self, parts: Sequence[Part], kept: NDArray[np.bool_] | None = None) -> None:
        self.columns = tuple(dict.fromkeys(name for part in parts for name in part.columns))
        self._parts = parts
        # Over all the parts' rows: those that are rows of the log.
        self._kept = np.ones(sum(len(part.rest) for part in parts), bool) if kept is None else kept
        self._cache: dict[str, pd.Series] = {}
        self._lengths: dict[str, NDArray[np.int32]] = {}

    def column(self, name: str) -> pd.Series | None:
        if name in self.columns and name not in self._cache:
            self._cache[name] = self.map(name, lambda values: values).rename(name)
        return self._cache.get(name)

    def map(
        self, name: str, function: Callable[[pd.Series], pd.Series], rows: NDArray[np.bool_] | None = None
    ) -> pd.Series:
        """`function` of a column's `rows`, a batch at a time, so that only the result is in memory."""
        results = [function(batch) for batch in self._batches(name, rows) if len(batch)]
        result = pd.concat(results or [function(pd.Series([], dtype="str"))], ignore_index=True)
        result.attrs = {}
        return result

    def lengths(self, name: str) -> NDArray[np.int32]:
        """Characters in each row of a text column; -1 where it is missing."""
        if name not in self._lengths:
            lengths = self.map(name, lambda texts: texts.str.len().fillna(-1).astype(np.int32))
            self._lengths[name] = lengths.to_numpy()
        return self._lengths[name]

    def has(self, name: str) -> NDArray[np.bool_]:
        """Rows whose file has this column."""
        return self._of_parts([name in part.columns for part in self._parts])

    def in_memory(self, name: str) -> bool:
        return all(name in part.rest or name not in part.columns for part in self._parts)

    def exact(self) -> NDArray[np.bool_]:
        """Rows whose file tells text that is empty from text that is missing, as capwise's own tables do."""
        return self._of_parts([(part.rest.attrs.get("version") or 0) > 1 for part in self._parts])

    def older_than(self, version: int) -> NDArray[np.bool_]:
        """Rows of tables that capwise wrote in an earlier format."""
        return self._of_parts([(part.rest.attrs.get("version") or version) < version for part in self._parts])

    def _of_parts(self, flags: list[bool]) -> NDArray[np.bool_]:
        return np.repeat(flags, [len(part.rest) for part in self._parts])[self._kept]

    def take(self, rows: NDArray[np.bool_]) -> "Store":
        return Store(self._parts, self._among_parts(rows))

    def place(self, row: int) -> str:
        """The file and row that a row of the log came from."""
        row = int(np.flatnonzero(self._kept)[row])
        for part in self._parts:
            if row < len(part.rest):
                break
            row -= len(part.rest)
        return where(part.rest, part.rest.index[row])

    def _among_parts(self, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
        kept = self._kept.copy()
        kept[self._kept] = rows
        return kept

    def _batches(self, name: str, rows: NDArray[np.bool_] | None) -> Iterator[pd.Series]:
        if name in self._cache:
            yield self._cache[name] if rows is None else self._cache[name][rows]
            return
        wanted = self._kept if rows is None else self._among_parts(rows)
        start = 0
        for part in self._parts:
            chosen = wanted[start : start + len(part.rest)]
            start += len(part.rest)
            if chosen.any():
                yield from part.batches(name, chosen)
