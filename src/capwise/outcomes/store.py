"""The columns of a log that counting does not need, such as reply text: read on first use."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.outcomes.parts import Part
from capwise.outcomes.sheets import where


class Store:
    def __init__(self, parts: Sequence[Part]) -> None:
        self.columns = tuple(dict.fromkeys(name for part in parts for name in part.columns))
        self._parts = parts
        self._kept: NDArray[np.intp] | None = None  # positions among all the parts' rows; None is all
        self._cache: dict[str, pd.Series] = {}

    def column(self, name: str) -> pd.Series | None:
        if name not in self.columns:
            return None
        if name not in self._cache:
            found = {at: part.column(name) for at, part in enumerate(self._parts) if name in part.columns}
            sample = next(iter(found.values()))[:0]
            pieces = [found.get(at, sample).reindex(part.rest.index) for at, part in enumerate(self._parts)]
            values = pd.concat(pieces, ignore_index=True).rename(name)
            values.attrs = {}
            self._cache[name] = (
                values if self._kept is None else values.iloc[self._kept].reset_index(drop=True)
            )
        return self._cache[name]

    def keep(self, rows: NDArray[np.bool_]) -> None:
        self._kept = np.flatnonzero(rows) if self._kept is None else self._kept[rows]
        self._cache = {name: values[rows].reset_index(drop=True) for name, values in self._cache.items()}

    def place(self, row: int) -> str:
        """The file and row that a row of the log came from."""
        row = row if self._kept is None else int(self._kept[row])
        for part in self._parts:
            if row < len(part.rest):
                break
            row -= len(part.rest)
        return where(part.rest, part.rest.index[row])
