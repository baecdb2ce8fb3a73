"""From predictions to a plan, in fitting and in serving alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.layout import Prediction


@dataclass(frozen=True)
class DecisionRule:
    """Picks the plan with the highest `success - success_per_usd * cost`. Plans index the policy's."""

    plans: tuple[int, ...]  # those that a familiar request can get
    safe: int  # for a request unlike the training data
    success_per_usd: float  # the rate of exchange
    nearest: tuple[int, ...] = ()  # in this order, for a request that `safe` cannot take
    penalties: dict[int, float] = field(default_factory=dict)  # taken from a plan's predicted success
    reserves: tuple[int, ...] = ()  # for a request that none of the others can take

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
            tuple(new[plan] for plan in self.nearest),
            {new[plan]: penalty for plan, penalty in self.penalties.items()},
            tuple(new[plan] for plan in self.reserves),
        )

    def worth(self, prediction: Prediction, plans: Sequence[int]) -> Floats:
        """[requests, these plans]."""
        penalties = np.array([self.penalties.get(plan, 0) for plan in plans], np.float32)
        success, cost_usd = (one.take(plans, axis=1) for one in (prediction.success, prediction.cost_usd))
        worth: Floats = success - penalties - self.success_per_usd * cost_usd
        return worth

    def ranked(self, prediction: Prediction, allowed: Bools, alone: Ints) -> Iterator[int]:
        """For one request, the `allowed` plans, best first. `alone` has each model's plan by itself."""
        seen = set[int]()
        for plans in self._preferences(bool(prediction.familiar[0]), alone):
            for place in np.argsort(-self.worth(prediction, plans)[0], kind="stable"):
                if allowed[plan := plans[place]] and plan not in seen:
                    seen.add(plan)
                    yield plan

    def choose(self, prediction: Prediction, allowed: Bools, alone: Ints) -> Ints:
        """[requests]: the first that `ranked` gives for each. `allowed` is [requests, plans]."""
        choice = np.full(len(allowed), -1)
        for familiar in (True, False):
            for plans in self._preferences(familiar, alone):
                waiting = (choice < 0) & (prediction.familiar == familiar)
                if not waiting.any():
                    break
                possible = allowed.take(plans, axis=1)
                best = np.where(possible, self.worth(prediction, plans), -np.inf).argmax(axis=1)
                choice = np.where(waiting & possible.any(axis=1), np.take(plans, best), choice)
        return np.where(choice < 0, self.safe, choice)

    def _preferences(self, familiar: bool, alone: Ints) -> list[Sequence[int]]:
        """Sets of plans. A later set is used only if the request may use none of an earlier one."""
        if familiar and self.plans != (self.safe,):
            return [self.plans, self.listed, alone.tolist()]
        return [(self.safe,), *((plan,) for plan in self.nearest), self.listed, alone.tolist()]


# Rules, each with its share of the requests. A request's hash picks among them, in this order.
Mix = tuple[tuple[float, DecisionRule], ...]
