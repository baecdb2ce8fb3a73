"""Replays put together: a plan for each trial, and a mix of policies by hash."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from capwise.core.arrays import Ints
from capwise.outcomes.grid import Grid
from capwise.replay.engine import Replay


def chosen(runs: Mapping[int, Replay], choice: Ints) -> Replay:
    """Each trial from the replay of one plan that `choice` names."""
    used = np.unique(choice).tolist()
    arrays = _arrays([runs[plan] for plan in used])
    place = np.searchsorted(used, choice)
    picked: dict[str, Any] = {name: _pick(place, values) for name, values in arrays.items()}
    plans = tuple(runs[plan].plans[0] for plan in used)
    return replace(runs[used[0]], **{**picked, "choice": place}, plans=plans, check_errors=Counter())


def mixed(grid: Grid, runs: Sequence[Replay], shares: Sequence[float]) -> tuple[Grid, Replay]:
    """What is expected when so many of the conversations follow each replay, whichever those are.

    Every trial appears once under each. Drawing them instead would leave the cost of a rare, dear plan to
    the luck of a few requests.
    """
    if len(runs) == 1:
        return grid, runs[0]
    arrays: dict[str, Any] = {name: np.concatenate(values, axis=-1) for name, values in _arrays(runs).items()}
    offsets = np.cumsum([0, *(len(run.plans) for run in runs[:-1])])
    arrays["choice"] += offsets.repeat(len(grid))
    plans = tuple(plan for run in runs for plan in run.plans)
    tiled = grid.take(np.tile(np.arange(len(grid)), len(runs)), np.repeat(shares, len(grid)))
    return tiled, replace(runs[0], **arrays, plans=plans, refitted=any(run.refitted for run in runs))


def _pick(place: Ints, options: Sequence[Any]) -> Any:
    """`np.choose`, which is several times slower."""
    picked = options[0]
    for at, option in enumerate(options[1:], 1):
        picked = np.where(place == at, option, picked)
    return picked


def _arrays(runs: Sequence[Replay]) -> dict[str, list[Any]]:
    """Each array of every replay, with as many stages as the longest has."""
    stages, arrays = max(len(run.called) for run in runs), dict[str, list[Any]]()
    for run in runs:
        for name, values in run.arrays().items():
            if values.shape == run.called.shape and name != "stated_grades" and len(values) < stages:
                values = np.vstack([values, np.zeros((stages - len(values), values.shape[1]), values.dtype)])
            arrays.setdefault(name, []).append(values)
    if any(run.stated_grades is not None for run in runs):
        arrays["stated_grades"] = [run.grades for run in runs]
    return arrays
