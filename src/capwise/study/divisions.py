"""Training and test trials that differ in domain."""

from collections.abc import Sequence

import numpy as np

from capwise.core.arrays import Bools
from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.outcomes.grid import Grid
from capwise.replay.folds import Division
from capwise.study.offer import MIN_QUESTIONS


def each_domain(grid: Grid, groups: int | None = None) -> list[Division]:
    """Each domain held out, if enough is left to learn from: alone, or with others in so many `groups`."""
    sizes = np.bincount(grid.domain, minlength=len(grid.domains))
    group = (-sizes).argsort(kind="stable").argsort() % (groups or len(sizes))
    tests = [group[grid.domain] == one for one in np.unique(group[grid.domain])]
    divisions = [_apart(grid, ~test, test) for test in tests]
    return [division for division in divisions if _questions(grid, division) >= MIN_QUESTIONS]


def chosen_domains(grid: Grid, train: Sequence[str], test: Sequence[str]) -> Division:
    """Either list may be empty, and then has the domains that the other does not name."""
    if unknown := [name for name in (*train, *test) if name not in grid.domains]:
        raise CapwiseError(f"The log has no domain {unknown[0]!r}; it has {some(grid.domains, 30)}.")
    if both := set(train) & set(test):
        raise CapwiseError(f"{min(both)} is in both --train and --test, which would not be out of sample.")
    training, testing = (np.isin(grid.domains, list(names))[grid.domain] for names in (train, test))
    division = _apart(grid, training if train else ~testing, testing if test else ~training)
    if not len(division[1]):
        raise CapwiseError("No question is left to test on: leave a domain out of --train.")
    if (found := _questions(grid, division)) < MIN_QUESTIONS:
        raise CapwiseError(f"Fitting needs {MIN_QUESTIONS} questions, and the training domains have {found}.")
    return division


def _apart(grid: Grid, training: Bools, test: Bools) -> Division:
    """A text that is tested is never trained on, even under another domain."""
    return np.flatnonzero(training & ~np.isin(grid.group, grid.group[test])), np.flatnonzero(test)


def _questions(grid: Grid, division: Division) -> int:
    return len(np.unique(grid.group[division[0]]))
