"""Cost-accuracy frontiers, the oracle, and the scores read from them."""

import numpy as np

from capwise.outcomes.grid import Floats, Ints
from capwise.scoring.intervals import ratio

BUDGETS = 50
ONE_POINT = 0.01


def hull(cost: Floats, accuracy: Floats) -> Ints:
    """The points on the upper convex hull, cheapest first, as far as the most accurate."""
    order = np.lexsort((-accuracy, cost))
    rising = order[np.diff(np.maximum.accumulate(accuracy[order]), prepend=-np.inf) > 0]
    x, y = cost.tolist(), accuracy.tolist()
    kept: list[int] = []
    for new in rising.tolist():
        while len(kept) > 1:
            before, last = kept[-2:]
            if (y[last] - y[before]) * (x[new] - x[before]) > (y[new] - y[before]) * (x[last] - x[before]):
                break
            kept.pop()
        kept.append(new)
    return np.array(kept)


def accuracy_at(cost: Floats, accuracy: Floats, budgets: Floats) -> Floats:
    """The best accuracy that mixing these points buys. Under the cheapest, some requests go unanswered."""
    on = hull(cost, accuracy)
    return np.interp(budgets, np.r_[0, cost[on]], np.r_[0, accuracy[on]])


def cost_of(cost: Floats, accuracy: Floats, target: float) -> float:
    """The least that reaching an accuracy costs by mixing these points; NaN if none reaches it."""
    on = hull(cost, accuracy)
    return float(np.interp(target, accuracy[on], cost[on], right=np.nan))


def oracle_choice(score: Floats, cost: Floats) -> Ints:
    """Per trial, the cheapest of the arms that score highest: the cheapest of all when none is right."""
    choice: Ints = np.where(score >= score.max(axis=1, keepdims=True), cost, np.inf).argmin(axis=1)
    return choice


def exchange_rates(mean_cost: Floats, count: int) -> Floats:
    """Accuracy that a dollar is worth, from next to none up to enough that only cost matters.

    Choosing by `success - rate * cost` at each of these traces a policy's whole frontier.
    """
    paid = mean_cost[mean_cost > 0] if mean_cost.any() else np.ones(1)
    return np.r_[1e-5 / paid.max(), np.geomspace(0.003 / paid.max(), 2 / paid.min(), count - 1)]


def gap_closed(method: Floats, fixed: Floats, oracle: Floats) -> Floats:
    return ratio(method - fixed, oracle - fixed)


def preference_curve(preference: Floats, weak: Floats, strong: Floats, weight: Floats) -> Floats:
    """RouteLLM's curve: the share of the gap between two models that is recovered when the 0%, 1%, ...
    100% of questions with the highest `preference` go to the strong one. Ties are split evenly.
    """
    _, rank = np.unique(-preference, return_inverse=True)
    calls = np.r_[0, np.cumsum(np.bincount(rank, weight))]
    gain = np.r_[0, np.cumsum(np.bincount(rank, weight * (strong - weak)))]
    return ratio(np.interp(np.linspace(0, calls[-1], 101), calls, gain), gain[-1])


def apgr(curve: Floats) -> float:
    """Average performance gap recovered: the area under a `preference_curve`. Random routing gives 0.5."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))


def cpt(curve: Floats, share: float) -> float:
    """Call-performance threshold: the least share of strong calls that recovers `share` of the gap."""
    reached = np.flatnonzero(curve >= share)
    if not len(reached):
        return np.nan
    step = reached[0]
    return float(step - (curve[step] - share) / (curve[step] - curve[step - 1])) / (len(curve) - 1)
