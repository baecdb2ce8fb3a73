"""A grid made ready to learn from. A fold has examples of its own, with nothing of the other trials."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.features import Questions
from capwise.predict.layout import Layout
from capwise.predict.predictor import Estimates
from capwise.predict.vocabulary import Vocabulary
from capwise.replay.folds import CrossFit, Division, divide
from capwise.replay.recorded import Recorded
from capwise.replay.unbiased import unbiased
from capwise.train.limits import LimitedGrid
from capwise.train.missing import ImputedGrid

T = TypeVar("T")


class Examples:
    """Outcomes are [trials, arms] arrays."""

    def __init__(
        self, grid: LimitedGrid, arms: Sequence[Arm], questions: Questions, decision: Ints, seed: int
    ) -> None:
        """`questions` is what a policy reads of each trial, and `decision` is equal where that is."""
        self.arms, self.layout, self.seed = tuple(arms), Layout.of(arms), seed
        self.models = tuple(dict.fromkeys(arm.model for arm in arms))
        self.billing = grid.billing(arms)
        self.recorded = Recorded(grid)
        self.trials: Ints = np.arange(len(grid))  # in the whole log's examples
        self._set(grid, questions, decision)

    def take(self, trials: Ints) -> "Examples":
        """All that is estimated from outcomes, such as the missing ones, is estimated from these alone."""
        part = copy.copy(self)
        for name in ("divisions", "vocabulary", "score", "own"):
            vars(part).pop(name, None)
        grid = self.grid.logged.take(trials)
        part.recorded, part.trials = self.recorded.on(grid), self.trials[trials]
        part._set(grid, self.questions[trials], self._decision[trials])
        return part

    def __len__(self) -> int:
        return len(self.grid)

    def mean(self, values: NDArray[Any]) -> Floats:
        """The weighted mean of [trials, ...] values."""
        mean: Floats = self.weight @ values / self.weight.sum()
        return mean

    @cached_property
    def divisions(self) -> list[Division]:
        """For cross-fitting inside a fit: each learner is trained on the one before's held-out output."""
        return divide(self.grid.group, self.grid.domain, self.seed + 1)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.fit(self.questions.terms[self.first], self.grid.group[self.first])

    @cached_property
    def own(self) -> Bools:
        """Where an arm has a reply of its own, and not that of a model which stands in for it."""
        barred = np.column_stack([self.grid.barred(model) for model in self.models])
        own: Bools = self.present & ~barred[:, self.layout.model]
        return own | (self.present & ~own.any(axis=0))

    @cached_property
    def score(self) -> Floats:
        """For a linear learner: the label, or where some are missing a stand-in whose means are unbiased."""
        score = self.label.copy()
        for arm in np.flatnonzero(self.own.any(axis=0) & ~self.own.all(axis=0)):
            covariates = self.grid.covariates([self.arms[arm].model])
            score[:, [arm]] = unbiased(
                self.label[:, [arm]], self.own[:, arm], self.weight + 1e-12, covariates
            )
        return score

    def _set(self, grid: LimitedGrid, questions: Questions, decision: Ints) -> None:
        arms = self.arms
        self.grid, self.questions, self._decision = (
            ImputedGrid(grid, arms, questions.tokens),
            questions,
            decision,
        )
        # The first trial of each decision, and for each trial its place among those.
        _, self.first, self.decision = np.unique(decision, return_index=True, return_inverse=True)
        self.weight: Floats = grid.weight if grid.weight.any() else np.ones(len(grid))
        self.allowed = grid.allowed(arms)
        self.present: Bools = grid.stack(arms, "present")
        self.finished: Bools = np.column_stack([self.recorded.finished(arm) for arm in arms])
        self.label: Floats = np.column_stack([grid.score(arm) for arm in arms])  # 0 where not present
        self.cost_usd = filled(grid.stack(arms, "cost_usd"), self.present)
        self.output_tokens = filled(np.nan_to_num(grid.stack(arms, "output_tokens")), self.own)


def filled(values: Floats, known: Bools) -> Floats:
    """With each column's mean where it is not known."""
    return np.where(known, values, np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1))


def cross_fitted(
    examples: Examples, fit: Callable[[Ints], T], estimate: Callable[[T, Ints], Estimates]
) -> tuple[T, Estimates]:
    """What `fit` learns from all the trials, and each trial's estimates by a fit without its fold."""

    def both(fitted: T, held: Ints) -> Floats:
        found = estimate(fitted, held)
        return np.hstack([found.success, found.output_tokens])

    estimates = CrossFit.of(examples.divisions, fit).predict(both)
    return fit(np.arange(len(examples))), Estimates.of(*np.hsplit(estimates, 2))
