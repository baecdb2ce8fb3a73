"""Cost-accuracy frontiers."""

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.replay.intervals import ratio


def most_accurate(accuracy: Floats, cost: Floats) -> int:
    """What "the best model" means everywhere. Of equally accurate ones, it is the cheapest."""
    return int(np.lexsort((cost, -accuracy.round(9)))[0])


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


class Frontier:
    """What mixing some points can buy. Points are [..., points], so all resamples are worked at once."""

    def __init__(self, cost: Floats, accuracy: Floats) -> None:
        def at(values: Floats, index: Ints) -> Floats:
            return np.take_along_axis(values, index, -1)

        accuracy = accuracy.round(12)  # or a difference of rounding, at one cost, is an edge of vast slope
        self._least, self._most = cost.min(-1, keepdims=True), accuracy.max(-1, keepdims=True)
        index = np.where(cost == self._least, accuracy, -1).argmax(-1, keepdims=True)
        self._start = at(accuracy, index)
        # The hull's edges, each as a point and a slope. Being concave, it is the lowest of their lines.
        self._edges: list[tuple[Floats, Floats, Floats]] = []
        while ((y := at(accuracy, index)) < self._most).any():
            x = at(cost, index)
            slopes = np.where(accuracy > y, (accuracy - y) / np.maximum(cost - x, 1e-30), 0)
            steepest = slopes.argmax(-1, keepdims=True)
            self._edges.append((x, y, at(slopes, steepest)))
            index = np.where(y < self._most, steepest, index)

    def accuracy_at(self, budgets: Floats) -> Floats:
        """[..., budgets]. Under the cheapest point, some requests go unanswered."""
        accuracy = self._most + 0 * budgets
        for x, y, slope in self._edges:
            accuracy = np.minimum(accuracy, y + slope * (budgets - x))
        return np.where(budgets < self._least, self._start * ratio(budgets, self._least), accuracy)

    def cost_of(self, accuracy: Floats) -> Floats:
        """The least that reaching each of [..., accuracies] costs; NaN where no point reaches it."""
        cost = self._least + 0 * accuracy
        for x, y, slope in self._edges:
            cost = np.fmax(cost, x + ratio(accuracy - y, slope))
        return np.where(accuracy <= self._most, cost, np.nan)


def exchange_rates(mean_cost: Floats, count: int) -> Floats:
    """Accuracy that a dollar is worth, from next to none up to enough that only cost matters.

    Choosing by `success - rate * cost` at each of these traces a policy's whole frontier.
    """
    paid = mean_cost[mean_cost > 0] if mean_cost.any() else np.ones(1)
    return np.append(1e-5 / paid.max(), np.geomspace(0.003 / paid.max(), 2 / paid.min(), count - 1))
