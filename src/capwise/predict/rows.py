"""Sparse rows, with the few operations that routing needs: SciPy would double a deployment's memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Rows:
    """Compressed sparse rows, as SciPy lays them out. Within a row, columns are in rising order."""

    data: Floats
    indices: Ints
    indptr: Ints
    width: int

    @classmethod
    def stack(cls, parts: Sequence["Rows"]) -> "Rows":
        data, indices = (
            np.concatenate([getattr(one, name) for one in parts]) for name in ("data", "indices")
        )
        return cls(data, indices, _starts(np.concatenate([one.sizes for one in parts])), parts[0].width)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: Ints) -> "Rows":
        sizes = self.indptr[rows + 1] - self.indptr[rows]
        indptr = _starts(sizes)
        at = np.repeat(self.indptr[rows] - indptr[:-1], sizes) + np.arange(indptr[-1])
        return Rows(self.data.take(at), self.indices.take(at), indptr, self.width)

    def __matmul__(self, dense: Floats) -> Floats:
        """[rows, the columns of `dense`]. Added in order, so a row's result is the same in any batch."""
        product = np.empty((len(self), dense.shape[1]), np.result_type(self.data, dense))
        for row, (start, end) in enumerate(pairwise(self.indptr.tolist())):
            terms = dense.take(self.indices[start:end], axis=0) * self.data[start:end, None]
            terms.sum(axis=0, out=product[row])
        return product

    def similarity(self, postings: "Rows") -> Floats:
        """The product with another sparse matrix, as a dense one."""
        shared = postings[self.indices]
        cell = np.repeat(self.row * np.int64(postings.width), shared.sizes) + shared.indices
        products = np.bincount(
            cell, np.repeat(self.data, shared.sizes) * shared.data, len(self) * shared.width
        )
        return products.astype(np.float32).reshape(len(self), -1)

    @property
    def sizes(self) -> Ints:
        return self.indptr[1:] - self.indptr[:-1]

    @cached_property
    def row(self) -> Ints:
        """The row of each entry."""
        return np.arange(len(self), dtype=np.int32).repeat(self.sizes)

    def sum(self, values: Floats | Bools) -> Floats:
        """Each row's total of `values`, which has one for each entry."""
        return run_totals(values, self.indptr)

    def frequency(self, group: Ints | None = None) -> Ints:
        """For each column, the number of rows that have it, or of their groups."""
        columns = self.indices
        if group is not None and len(np.unique(group)) < len(group):
            pairs = np.sort((group.astype(np.int64) << 32).repeat(self.sizes) | columns)
            columns = pairs[np.diff(pairs, prepend=-1) > 0].astype(np.int32)
        return np.bincount(columns, minlength=self.width)

    def keep(self, entries: Bools) -> "Rows":
        at = entries.nonzero()[0]
        indptr = at.searchsorted(self.indptr).astype(np.int32)
        return Rows(self.data.take(at), self.indices.take(at), indptr, self.width)

    def within(self, other: "Rows") -> Bools:
        """For each entry, whether the same row of `other` has that column too."""
        own, theirs = ((one.row.astype(np.int64) << 32) | one.indices for one in (self, other))
        found: Bools = np.append(theirs, -1)[np.searchsorted(theirs, own)] == own
        return found


def run_totals(values: Floats | Bools, bounds: Ints) -> Floats:
    """The total from each bound to the next. The last bound is the number of values."""
    totals, filled = np.zeros(len(bounds) - 1), (bounds[1:] > bounds[:-1]).nonzero()[0]
    totals[filled] = np.add.reduceat(values, bounds.take(filled), dtype=float)
    return totals


def _starts(sizes: Ints) -> Ints:
    indptr = np.zeros(len(sizes) + 1, np.int32)
    np.cumsum(sizes, out=indptr[1:])
    return indptr
