"""Operating points: how each picks a plan, and how two neighbours are mixed to meet a budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.plan import Plan
from capwise.policy.forecast import Forecast
from capwise.predict.layout import Prediction

UNSPENT = 0.9  # of a budget: where less is spent, say why

_PER_1000 = 1000
_ROUNDED = 0.005  # a budget copied from a printed cost


@dataclass(frozen=True)
class DecisionRule:
    """From predictions to a plan, in fitting and in serving alike. Plans are indices into the policy's."""

    plans: tuple[int, ...]  # those that a familiar request can get
    safe: int  # for a request unlike the training data
    success_per_usd: float  # the rate of exchange
    penalties: dict[int, float]  # taken from a plan's predicted success; 0 if it is not listed
    reserves: tuple[int, ...] = ()  # next in line, for a request that none of those can take

    @cached_property
    def listed(self) -> tuple[int, ...]:
        return tuple(sorted({*self.plans, self.safe, *self.reserves}))

    def among(self, kept: Sequence[int]) -> "DecisionRule":
        """The same rule, once the policy's plans are cut down to these."""
        new = {plan: position for position, plan in enumerate(kept)}
        return DecisionRule(
            tuple(new[plan] for plan in self.plans),
            new[self.safe],
            self.success_per_usd,
            {new[plan]: penalty for plan, penalty in self.penalties.items()},
            tuple(new[plan] for plan in self.reserves),
        )

    def worth(self, prediction: Prediction) -> Floats:
        """[requests, plans]."""
        penalties = np.zeros(prediction.success.shape[1], np.float32)
        penalties[list(self.penalties)] = list(self.penalties.values())
        worth: Floats = prediction.success - penalties - self.success_per_usd * prediction.cost_usd
        return worth

    def preferences(self, familiar: bool, alone: Ints) -> tuple[Sequence[int], ...]:
        """Sets of plans. A later set is used only if the request may use none of an earlier one."""
        return self.plans if familiar else (self.safe,), self.listed, alone.tolist()

    def ranked(self, prediction: Prediction, allowed: Bools, alone: Ints) -> Iterator[int]:
        """For one request, the `allowed` plans, best first. `alone` has each model's plan by itself."""
        worth, seen = self.worth(prediction)[0], set[int]()
        for plans in self.preferences(bool(prediction.familiar[0]), alone):
            for plan in sorted(plans, key=lambda plan: -worth[plan]):
                if allowed[plan] and plan not in seen:
                    seen.add(plan)
                    yield plan

    def choose(self, prediction: Prediction, allowed: Bools, alone: Ints) -> Ints:
        """[requests]: the first that `ranked` gives for each. `allowed` is [requests, plans]."""
        worth, choice = np.where(allowed, self.worth(prediction), -np.inf), np.full(len(allowed), -1)
        for familiar in (True, False):
            for plans in map(np.array, self.preferences(familiar, alone)):
                rows = np.flatnonzero((choice < 0) & (prediction.familiar == familiar))
                if not len(rows):
                    break
                best = plans[worth.take(rows, axis=0).take(plans, axis=1).argmax(axis=1)]
                choice[rows] = np.where(allowed[rows, best], best, -1)
        return np.where(choice < 0, self.safe, choice)


@dataclass(frozen=True)
class StoredPoint:
    rule: DecisionRule
    shares: dict[int, float]  # of the log's requests, for each plan that some got
    forecast: Forecast | None = None


@dataclass(frozen=True)
class OperatingPoint:
    """One trade between cost and accuracy."""

    family: str
    description: str
    plans: tuple[Plan, ...]
    shares: tuple[float, ...]  # of requests, for each plan
    forecast: Forecast | None


def position_of(budget: float, ladder: Sequence[StoredPoint]) -> float:
    """Where on the ladder so many dollars a 1,000 requests are spent, or else its nearer end.

    At position 2.25, a quarter of the requests follow point 3 and the others point 2.
    """
    costs = [_PER_1000 * point.forecast.cost_usd for point in ladder if point.forecast]
    return float(np.interp(budget, costs, range(len(costs)))) if costs else 0.0


def mixture(position: float) -> dict[int, float]:
    """The one or two points at a position, each with its share of the requests."""
    lower, share = int(position), position % 1
    return {lower: 1 - share, lower + 1: share} if share else {lower: 1.0}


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
