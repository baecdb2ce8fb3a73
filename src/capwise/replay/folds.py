"""Folds that keep a conversation together, and cross-fitting over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from capwise.core.arrays import Ints

FOLDS = 5

T = TypeVar("T")
Division = tuple[Ints, Ints]  # the trials to learn from, and those held out


def assign_folds(group: Ints, domain: Ints, seed: int, folds: int = FOLDS) -> Ints:
    """A fold for each trial: equal within a group, and spread evenly over each domain."""
    _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(first.argsort())
    dealt = shuffled[np.argsort(domain[first[shuffled]], kind="stable")]
    fold = np.empty(len(first), np.intp)
    fold[dealt] = np.arange(len(first)) % folds
    return fold[inverse]


def divide(group: Ints, domain: Ints, seed: int) -> list[Division]:
    fold = assign_folds(group, domain, seed)
    return [(np.flatnonzero(fold != one), np.flatnonzero(fold == one)) for one in np.unique(fold)]


def in_order(held: Sequence[Ints], values: Sequence[NDArray[Any]], axis: int = 0) -> NDArray[Any]:
    """What was found on each set of held-out trials, joined in the order of the trials."""
    return np.concatenate(values, axis).take(np.concatenate(held).argsort(), axis)


@dataclass(frozen=True)
class CrossFit(Generic[T]):
    """Something fitted once without each fold."""

    fits: Sequence[T]
    held: Sequence[Ints]

    @classmethod
    def of(cls, divisions: Sequence[Division], fit: Callable[[Ints], T]) -> "CrossFit[T]":
        return cls([fit(seen) for seen, _ in divisions], [held for _, held in divisions])

    def predict(self, predict: Callable[[T, Ints], NDArray[Any]]) -> NDArray[Any]:
        """For every trial, by the fit that did not see it."""
        return in_order(self.held, [predict(*pair) for pair in zip(self.fits, self.held, strict=True)])
