"""Operating points, and the place among them that a budget or a limit asks for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from capwise.plans.plan import Plan
from capwise.policy.bounds import Loss, largest_share
from capwise.policy.forecast import Forecast, mixed
from capwise.policy.objective import Objective
from capwise.policy.rule import DecisionRule, Mix

UNSPENT = 0.9  # of a budget: where less is spent, say why

_PER_1000 = 1000
_ROUNDED = 0.005  # a budget copied from a printed cost


@dataclass(frozen=True)
class StoredPoint:
    rules: Mix
    shares: dict[int, float]  # of the log's requests, for each plan that some got
    forecast: Forecast | None = None
    losses: dict[str, Loss] = field(default_factory=dict)  # out of fold

    def rule(self, draw: float) -> DecisionRule:
        """For the request with this hash, from 0 to 1."""
        for share, rule in self.rules:
            if draw < share:
                return rule
            draw -= share
        return self.rules[-1][1]


@dataclass(frozen=True)
class OperatingPoint:
    """One trade between cost and accuracy."""

    family: str  # what it turned out to be, such as a router or a cascade
    description: str
    plans: tuple[Plan, ...]
    shares: tuple[float, ...]  # of requests, for each plan
    forecast: Forecast | None


def mix(point: StoredPoint, share: float, rest: StoredPoint) -> StoredPoint:
    """`share` of the requests follow `point`, and the others `rest`."""
    if share in (0, 1):
        return point if share else rest
    parts = (share, point), (1 - share, rest)
    shares = Counter[int]()
    for weight, one in parts:
        shares.update({plan: weight * own for plan, own in one.shares.items()})
    return StoredPoint(
        tuple((weight * own, rule) for weight, one in parts for own, rule in one.rules),
        dict(shares),
        mixed([point.forecast, rest.forecast], [share, 1 - share])
        if point.forecast and rest.forecast
        else None,
    )


def at_budget(ladder: Sequence[StoredPoint], budget: float) -> StoredPoint:
    """The mix of two neighbours that spends so many dollars a 1,000 requests, or else the nearer end."""
    costs = [_PER_1000 * point.forecast.cost_usd for point in ladder if point.forecast]
    return at_position(ladder, float(np.interp(budget, costs, range(len(costs)))) if costs else 0.0)


def at_position(ladder: Sequence[StoredPoint], position: float) -> StoredPoint:
    """At 2.25, a quarter of the requests follow point 3 and the others point 2."""
    lower, share = int(position), position % 1
    return mix(ladder[lower + 1], share, ladder[lower]) if share else ladder[lower]


def cheapest_within(
    points: Sequence[StoredPoint], baseline: StoredPoint, objective: Objective
) -> tuple[int, float] | None:
    """A point and its share of the requests; `baseline` has the rest. A share of 0 keeps the baseline.

    Each point that is shown to save takes the largest share that its bounds allow, and the cheapest such mix
    wins. None if nothing keeps within the limits for the baseline's cost or less.
    """
    assert baseline.forecast
    options = []
    if largest_share(baseline.losses, baseline.losses, objective) and (objective.max_drop_points or 0) >= 0:
        options.append((baseline.forecast.saving, 0, 0.0))
    for at, point in enumerate(points):
        assert point.forecast
        share = largest_share(point.losses, baseline.losses, objective)
        if share and point.forecast.saving_low > 0:
            options.append(
                (share * point.forecast.saving + (1 - share) * baseline.forecast.saving, at, share)
            )
    # Where the baseline is free, the saving is NaN.
    affordable = [option for option in options if not option[0] < -1e-9]
    return max(affordable, key=lambda option: option[0])[1:] if affordable else None


def budget_warnings(ladder: Sequence[OperatingPoint], budget: float | None) -> list[str]:
    """Why a budget would not be spent as asked."""
    costs = [_PER_1000 * point.forecast.cost_usd for point in ladder if point.forecast]
    if budget is None:
        return []
    if len(ladder) == 1:
        return ["This policy has one operating point, so --budget changes nothing."]
    if budget < costs[0] * (1 - _ROUNDED):
        return [f"The policy's cheapest point costs ${costs[0]:.3g} per 1,000 requests, over the budget."]
    if budget * UNSPENT > costs[-1]:
        return [f"The policy spends at most ${costs[-1]:.3g} per 1,000 requests: more money buys nothing."]
    return []
