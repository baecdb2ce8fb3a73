"""How a replayed policy stands against the baseline, and against ignoring the question."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.outcomes.grid import Grid
from capwise.policy.forecast import Forecast, Standing
from capwise.replay.engine import Replay
from capwise.replay.figures import cached_share, calls_per_conversation, figures_of, known_weight, own_weight
from capwise.replay.frontier import Frontier
from capwise.replay.intervals import Bootstrap, interval, ratio


@dataclass(frozen=True)
class Paired:
    """A replay beside some arms, under the same resamples of the questions that all of them have."""

    trials: Ints
    weight: Floats  # [trials]
    bootstrap: Bootstrap
    accuracy: Floats  # [1 + draws], as is the cost
    cost_usd: Floats
    arm_accuracy: Floats  # [1 + draws, arms], as is the cost
    arm_cost_usd: Floats

    def gains(self, arm: int = 0) -> dict[str, float]:
        return gains(self.accuracy, self.cost_usd, self.arm_accuracy[:, arm], self.arm_cost_usd[:, arm])


def paired(
    grid: Grid, replay: Replay, arms: Sequence[Arm], seed: int, domain: int | None = None
) -> Paired | None:
    """The one comparison of a replay with arms. None if they share no question."""
    shared = replay.known & grid.stack(arms, "present").all(axis=1)
    if not len(trials := np.flatnonzero(shared if domain is None else shared & (grid.domain == domain))):
        return None
    weight = known_weight(grid, shared)[trials] if domain is None else own_weight(grid, trials)
    bootstrap = Bootstrap(grid.group[trials], weight, seed)
    scores = np.c_[replay.score, np.column_stack([grid.score(arm) for arm in arms])]
    score = bootstrap.means(scores[trials]) * (1 if grid.log.labelled else np.nan)
    cost = bootstrap.costs(np.c_[replay.cost_usd, grid.stack(arms, "cost_usd")][trials])
    return Paired(trials, weight, bootstrap, score[:, 0], cost[:, 0].clip(0), score[:, 1:], cost[:, 1:])


def gains(
    accuracy: Floats, cost_usd: Floats, base_accuracy: Floats, base_cost_usd: Floats
) -> dict[str, float]:
    """`saving` and `accuracy_difference` with their intervals, from [1 + draws] means."""
    saving = interval("saving", 1 - ratio(cost_usd, base_cost_usd))
    return saving | interval("accuracy_difference", accuracy - base_accuracy)


def standing(grid: Grid, replay: Replay, baseline: Arm, arms: Sequence[Arm], seed: int) -> Standing:
    """The fixed frontier is that of `arms`, if there are any."""
    pair = paired(grid, replay, [baseline, *arms], seed)
    if pair is None:
        raise CapwiseError(f"The baseline {baseline} has no outcome on any question of the replay.")
    frontier = np.full(2, np.nan)
    if arms:
        best_mix = Frontier(pair.arm_cost_usd, pair.arm_accuracy).accuracy_at(pair.cost_usd[:, None])
        frontier = pair.accuracy - best_mix[:, 0]
    cells, trials, cost_usd = grid.cells(baseline), pair.trials, float(pair.arm_cost_usd[0, 0])
    return Standing(
        baseline=str(baseline),
        baseline_accuracy=float(pair.arm_accuracy[0, 0]),
        baseline_cost_usd=cost_usd,
        baseline_cost_per_conversation_usd=cost_usd * calls_per_conversation(grid, trials, pair.bootstrap)[0],
        baseline_cached_share=cached_share(
            cells.cached_tokens[trials], cells.input_tokens[trials], pair.weight
        ),
        **pair.gains(),
        **interval("frontier_gain", frontier),
    )


def forecast(grid: Grid, replay: Replay, familiar: Bools, baseline: Arm, seed: int) -> Forecast:
    figures, against = figures_of(grid, replay, seed, familiar), standing(grid, replay, baseline, (), seed)
    return Forecast(**vars(figures), **vars(against))


def domain_standing(grid: Grid, replay: Replay, baseline: Arm, seed: int) -> pd.DataFrame:
    """A row for each domain, against the baseline. The traffic mix plays no part within one."""
    rows = []
    for code in np.unique(grid.domain).tolist():
        if pair := paired(grid, replay, [baseline], seed, code):
            rows.append(
                {
                    "domain": grid.domains[code],
                    "share": grid.weight[pair.trials].sum() / grid.weight.sum(),
                    "questions": grid.questions(pair.trials),
                    "accuracy": pair.accuracy[0],
                    "baseline_accuracy": pair.arm_accuracy[0, 0],
                    **pair.gains(),
                }
            )
    return pd.DataFrame(rows)
