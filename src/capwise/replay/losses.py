"""What a replay loses, as a limit reads it: each conversation is one sample."""

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.outcomes.grid import Grid
from capwise.policy.bounds import Loss, largest_share
from capwise.policy.objective import SILENT, SLOW, Objective
from capwise.replay.engine import SILENT_FAILURE, Replay
from capwise.replay.figures import latency_s


def loss_of(values: Floats, weight: Floats, group: Ints, recorded: float = 1.0) -> Loss:
    """`values` that are NaN are left out. Only the share `recorded` of them rest on real outcomes."""
    weight = np.where(np.isnan(values), 0, weight)
    if not weight.any():
        return Loss(1.0, 0.0, 0.0)
    values, share = np.nan_to_num(values), weight / weight.sum()
    group = np.unique(group, return_inverse=True)[1]
    mean = float(share @ values)
    error = float(np.linalg.norm(np.bincount(group, share * (values - mean))))
    return Loss(mean, error, recorded / float((np.bincount(group, share) ** 2).sum()))


def slow(grid: Grid, run: Replay, objective: Objective) -> Floats:
    """[trials]: 1 where the request takes longer than --max-p95; NaN where it was not timed."""
    if objective.max_p95_latency_s is None:
        return np.zeros(len(grid))
    seconds = latency_s(grid, run)
    return np.where(np.isnan(seconds), np.nan, seconds > objective.max_p95_latency_s)


def own_losses(
    grid: Grid, silent: Floats, slow: Floats, objective: Objective, recorded: float = 1.0
) -> dict[str, Loss]:
    """Those that owe nothing to the baseline, as far as the objective limits them."""
    limited = {
        name: values for name, values in ((SILENT, silent), (SLOW, slow)) if objective.limit(name) is not None
    }
    return {name: loss_of(values, grid.weight, grid.group, recorded) for name, values in limited.items()}


def within_own_limits(grid: Grid, run: Replay, objective: Objective) -> bool:
    losses = own_losses(grid, run.grades[SILENT_FAILURE], slow(grid, run, objective), objective)
    return largest_share(losses, losses, objective) is not None
