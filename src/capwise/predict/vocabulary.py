"""The terms that training requests had, and whether a new request is like them."""

from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.features import PARTS, QUESTION, part_of
from capwise.predict.rows import Rows, run_totals

_MOSTLY = 2 / 3


@dataclass(frozen=True)
class Vocabulary:
    """The terms seen in at least two training texts, weighted by TF-IDF."""

    column: Ints  # [hashed terms]; unknown terms share the last column, which nothing is learned from
    idf: Floats  # [columns]

    @classmethod
    def fit(cls, terms: Rows, group: Ints | None = None) -> "Vocabulary":
        """The rows of a `group`, such as the turns of a conversation, count as one text."""
        frequency = terms.frequency(group)
        known = np.flatnonzero(frequency >= 2)
        column = np.full(terms.width, len(known), np.int32)
        column[known] = np.arange(len(known))
        texts = len(terms) if group is None else len(np.unique(group))
        idf = 1 + np.log((1 + texts) / (1 + np.r_[frequency[known], 1]))
        # A system prompt that every request has says nothing, and would drown what does.
        rows = frequency if texts == len(terms) else terms.frequency()
        idf[:-1][(part_of(known) != QUESTION) & (rows[known] == len(terms))] = 0
        return cls(column, idf.astype(np.float32))

    def weigh(self, terms: Rows) -> Rows:
        """Each part of a row has unit length. The question's is less what falls on unknown terms.

        Elsewhere unknown terms count for nothing, so that a date in a system prompt hides none of it.
        """
        column, part = self.column.take(terms.indices), part_of(terms.indices)
        known, cell = column < len(self.idf) - 1, terms.row * len(PARTS) + part
        bounds = cell.searchsorted(np.arange(len(terms) * len(PARTS) + 1, dtype=cell.dtype))
        values = terms.data * self.idf.take(column) * (known | (part == QUESTION))
        lengths = np.sqrt(np.maximum(run_totals(values * values, bounds), 1)).astype(np.float32)
        values /= lengths.repeat(bounds[1:] - bounds[:-1])
        return Rows(values, column, terms.indptr, len(self.idf)).keep(known & (values > 0))

    def known(self, terms: Rows, among: Bools | bool = True) -> Floats:
        """[rows, PARTS]: the share of each part that is known; 1 for an absent one but the question.

        It is a share of the question's weight, and of any other part's terms. Only terms `among` count.
        """
        column, part = self.column.take(terms.indices), part_of(terms.indices)
        weight = np.where(part == QUESTION, terms.data * self.idf.take(column), 1) ** 2
        cell = 2 * (terms.row * len(PARTS) + part) + ((column < len(self.idf) - 1) & among)
        unknown, known = np.bincount(cell, weight, 2 * len(terms) * len(PARTS)).reshape(-1, len(PARTS), 2).T
        share: Floats = (1 - unknown / np.maximum(unknown + known, 1)).T
        share[:, QUESTION] *= known[QUESTION] > 0
        return share


@dataclass(frozen=True)
class Familiarity:
    """Whether a request is like those that a policy was fitted on."""

    least_known: Floats  # [PARTS]: a part that scores under this is unfamiliar
    importance: Floats  # [PARTS]: a request is unfamiliar when that of its unfamiliar parts is most of 1
    # [columns]: the mean training question. With it, a question scores its similarity to that, since a
    # short question of common words is mostly known terms in any field.
    centroid: Floats | None = None

    def of(self, vocabulary: Vocabulary, terms: Rows) -> Bools:
        scores = vocabulary.known(terms)
        if self.centroid is not None:
            words = vocabulary.weigh(terms)
            scores[:, QUESTION] = words.sum(words.data * self.centroid.take(words.indices))
        return self.judge(scores)

    def judge(self, scores: Floats) -> Bools:
        return (scores < self.least_known) @ self.importance <= _MOSTLY
