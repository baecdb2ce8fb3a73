"""How good a checker that is not written yet would have to be."""

import numpy as np
import pandas as pd

from capwise.core.arrays import Floats
from capwise.outcomes.grid import Grid
from capwise.replay.alternatives import Potential
from capwise.replay.engine import Replay

CATCH_RATES = np.arange(101) / 100
FALSE_REJECTION_RATES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5])


def sweep_checker(grid: Grid, replay: Replay, weight: Floats, check_cost_usd: float = 0.0) -> pd.DataFrame:
    """Expected figures with an imagined checker at every stage but the last, for each pair of rates.

    It rejects a wrong reply with chance `catch_rate` and a correct one with chance `false_rejection_rate`,
    whatever the question. A real checker tends to miss the hard questions, and does somewhat worse.
    """
    potential = Potential.of(grid, replay)
    state = potential.usable.astype(np.int8) + potential.good  # 0 never accepted, 1 wrong, 2 correct
    # Trials in the same state at every stage meet the same chances, so they are summed first.
    pattern = np.zeros(len(grid), np.int64)
    for stage_state in state:
        pattern = pd.factorize(pattern * 3 + stage_state)[0]
    state = state[:, np.unique(pattern, return_index=True)[1]]

    def mean(values: Floats) -> Floats:
        return np.asarray(np.bincount(pattern, weight * values) / weight.sum())

    catch, false_rejection = (rates.ravel() for rates in np.meshgrid(CATCH_RATES, FALSE_REJECTION_RATES))
    rejects = np.column_stack([np.ones(len(catch)), catch, false_rejection])  # [pairs of rates, states]
    reached = np.ones((len(catch), state.shape[1]))  # [pairs of rates, patterns]
    accuracy, cost_usd, escalation_rate = np.zeros((3, len(catch)))
    fallback = np.zeros(len(grid))  # the score of the reply that is served if none is accepted
    has_next = np.vstack([potential.exists[1:], np.zeros(len(grid), bool)])
    for position, finished in enumerate(potential.finished):
        if position == 1:
            escalation_rate = reached @ mean(potential.exists[1].astype(float))
        cost_usd += reached @ mean(
            potential.cost_usd[position] + check_cost_usd * (finished & has_next[position])
        )
        rejected = rejects[:, state[position]]
        accuracy += (reached * (1 - rejected)) @ mean(potential.score[position])
        reached = reached * rejected
        kept = potential.text[position] | (potential.usable[position] & ~has_next[position])
        fallback = np.where(kept, potential.score[position], fallback)
    return pd.DataFrame(
        {
            "catch_rate": catch,
            "false_rejection_rate": false_rejection,
            "accuracy": accuracy + reached @ mean(fallback),
            "cost_usd": cost_usd,
            "escalation_rate": escalation_rate,
        }
    )
