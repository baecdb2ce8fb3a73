"""How the saving against a baseline moves with each price, and with the mix of domains."""

from collections import defaultdict

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.outcomes.grid import Grid
from capwise.replay.engine import Replay
from capwise.replay.figures import own_weight
from capwise.replay.intervals import ratio


def price_sensitivity(
    grid: Grid, replay: Replay, baseline: Arm, weight: Floats, check_usd: float
) -> pd.DataFrame:
    """A row for each price that is paid, with the plans held fixed. `check_usd` is the mean for a question.

    A price changes for the baseline too. At `break_even_factor` times itself the two cost the same.
    """
    # Per model and price, the mean that a question pays [in the replay, in the baseline].
    paid: dict[tuple[str | None, str], Floats] = defaultdict(lambda: np.zeros(2))
    everyone = np.flatnonzero(weight)
    calls = [(1, baseline, everyone, grid.cells(baseline).cost_usd[everyone])]
    for at, stage, planned in replay.stages():
        trials = planned[replay.called[at, planned]]
        calls.insert(-1, (0, stage.arm, trials, replay.stage_cost_usd[at, trials]))
    for side, arm, trials, cost_usd in calls:
        for name, amount in _bill(grid, arm, trials, cost_usd, weight[trials] / weight.sum()).items():
            paid[arm.model, name][side] += amount
    paid[None, "check"][0] = check_usd
    total = np.sum(list(paid.values()), axis=0)
    rows = []
    for (model, name), part in paid.items():
        if part.max() <= 1e-9 * total.max():
            continue
        halved, doubled = total - part / 2, total + part
        factor = float(1 + ratio(total[1] - total[0], part[0] - part[1]))
        rows.append(
            {
                "model": model,
                "price": name,
                "spend_share": float(ratio(part[0], total[0])),
                "cost_usd_if_halved": halved[0],
                "cost_usd_if_doubled": doubled[0],
                "saving_if_halved": float(1 - ratio(*halved)),
                "saving_if_doubled": float(1 - ratio(*doubled)),
                "break_even_factor": factor if factor >= 0 else np.nan,
            }
        )
    return pd.DataFrame(rows)


def _bill(grid: Grid, arm: Arm, trials: Ints, cost_usd: Floats, weight: Floats) -> dict[str, float]:
    """The weighted cost of an arm's calls, split by price. Cached input goes with input."""
    if grid.prices is None:
        return {}
    cells, price = grid.cells(arm), grid.prices[arm.model]
    sent, written = cells.input_tokens[trials], np.nan_to_num(cells.output_tokens[trials])
    output = float(weight @ (price.cost_usd(sent, written) - price.cost_usd(sent, 0 * written)))
    per_call = float(price.usd_per_call * weight.sum())
    return {"input": float(weight @ cost_usd) - output - per_call, "output": output, "call": per_call}


def mix_sensitivity(
    grid: Grid, shared: Bools, weight: Floats, costs_usd: tuple[Floats, Floats], scores: tuple[Floats, Floats]
) -> pd.DataFrame:
    """For each domain, the figures if its traffic halved, doubled or were all there is. Empty for one domain.

    `costs_usd` and `scores` hold the replay's values and then the baseline's.
    """
    domain, within, size = grid.domain[shared], own_weight(grid, shared), len(grid.domains)
    mass = np.bincount(domain, within, size)
    present = np.flatnonzero(mass)
    # [4, domains]: each domain's own means
    means = np.array([np.bincount(domain, within * v[shared], size) for v in (*costs_usd, *scores)])
    means, traffic = means[:, present] / mass[present], np.bincount(grid.domain, weight, size)[present]
    rows = []
    for at, code in enumerate(present if len(present) > 1 else ()):
        own = np.arange(len(present)) == at
        for change, mix in ("halved", traffic / (1 + own)), ("doubled", traffic * (1 + own)), ("alone", own):
            cost_usd, base_cost_usd, accuracy, base_accuracy = means @ mix / mix.sum()
            rows.append(
                {
                    "domain": grid.domains[code],
                    "change": change,
                    "share": mix[at] / mix.sum(),
                    "accuracy": accuracy,
                    "accuracy_difference": accuracy - base_accuracy,
                    "cost_usd": cost_usd,
                    "saving": float(1 - ratio(cost_usd, base_cost_usd)),
                }
            )
    return pd.DataFrame(rows)
