"""Possible operating points, and what each does on the training trials."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.plan import Plan, Stage
from capwise.policy.ladder import DecisionRule
from capwise.predict.layout import Prediction, stage_arms
from capwise.replay.calibrated import Optimism
from capwise.replay.folds import FOLDS
from capwise.replay.frontier import exchange_rates
from capwise.train.candidates import Candidates

_LEAST_SAVING = 0.02  # of the spend: a smaller cap, or a mix, is not worth having for less
_RATES = 40  # over twice the points that a ladder keeps, since many rates give the same policy
_RARE = 0.03  # a plan that fewer requests get is dropped, to keep the policy short
_COST = 1  # the row of what `_replayed` gives
_UNSTEADY = 0.5  # of requests: far more than sampling parts two halves by
_SURE = 1.645  # standard errors: one-sided 95%


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each is [trials], with the optimism taken off. In a mix, the expectation over its draw."""

    score: Floats
    cost_usd: Floats
    silent_failure: Floats
    answered: Floats
    latency_s: Floats


@dataclass(frozen=True, eq=False)
class Point:
    rule: DecisionRule
    choice: Ints  # [trials], test trials too
    outcomes: Outcomes
    optimism: Optimism
    accuracy: float  # on the training trials, as is the cost
    cost_usd: float


class Points:
    """Makes points from the shortlist, and from the same plans with smaller caps lifted."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.split = candidates, candidates.split
        self.examples = examples = candidates.verdicts.examples
        self.rates = exchange_rates(self.split.mean(examples.cost_usd), _RATES)
        self.plans = list(candidates.shortlist.plans)
        self.columns = list(range(len(self.plans)))  # a lifted plan borrows the capped plan's predictions
        self._index = {plan: index for index, plan in enumerate(self.plans)}
        self._top = {arm.model: arm for arm in examples.arms}
        self._group = np.unique(examples.grid.group[self.split.train], return_inverse=True)[1]
        self._outcomes: dict[int, Floats] = {}
        # By plan, since a point reads only a few of them.
        self._predicted = np.array([candidates.final.success.T, candidates.final.cost_usd.T], order="C")
        self._limited = not examples.allowed.all()

    def single(self, plan: int, rate: float) -> Point:
        """One plan for every request."""
        return self.point(DecisionRule((plan,), plan, rate, {}), Optimism())

    def routed(self, choice: Ints, rate: float, penalties: Floats, safe: int, optimism: Optimism) -> Point:
        """The policy that made these choices, without the plans that few requests get."""
        shares = self.shares(choice, self.candidates.final.familiar[self.split.train])
        plans = [plan for plan, share in shares.items() if share >= min(_RARE, max(shares.values()))]
        own = {plan: float(penalties[plan]) for plan in plans or [safe]}
        return self.point(DecisionRule(tuple(own), safe, rate, own), optimism)

    def point(self, rule: DecisionRule, optimism: Optimism) -> Point:
        if rule.plans == (rule.safe,) and self.plans[rule.safe] == Plan.single(self.plans[rule.safe].arms[0]):
            optimism = Optimism()  # an arm's figures are its own
        choice = self._choose(rule)
        first, *others = np.flatnonzero(np.bincount(choice)).tolist()
        values = self._replayed(first)
        for plan in others:
            values = np.where(choice == plan, self._replayed(plan), values)
        score, cost, silent, answered, latency = values
        kept = score * optimism.score_factor(float(self.split.mean(score)))
        outcomes = Outcomes(kept, cost, silent + score - kept, answered, latency)
        return Point(rule, choice, outcomes, optimism, *(float(self.split.mean(one)) for one in (kept, cost)))

    def without_idle_caps(self, point: Point) -> Point:
        """Each smaller cap is lifted unless it pays: alone, or by buying accuracy that would cost more."""
        for arm in sorted(self.smaller_caps(point), key=lambda arm: (arm.cap, arm.model)):
            lifted = self.lifted(point, [arm])
            saved = lifted.outcomes.cost_usd - point.outcomes.cost_usd
            bought = (point.outcomes.score - lifted.outcomes.score) / point.rule.success_per_usd
            # A plan that few requests get shows its runaways only on the whole log.
            pooled = sum(
                share * (self._replayed(self._lift(plan, {arm})) - self._replayed(plan))[_COST]
                for plan, share in self.shares(point.choice).items()
            )
            if not any(self.saves(one, lifted) for one in (saved, saved + bought, np.asarray(pooled))):
                point = lifted
        return point

    def smaller_caps(self, point: Point) -> set[Arm]:
        """Leaving out those that a request needs, to fit a model's context window."""
        arms = {arm for plan in point.rule.listed for arm in self.plans[plan].arms}
        usable = self.candidates.shortlist.offered[FOLDS]
        return {
            arm
            for arm in arms
            if arm != (top := self._top[arm.model]) and usable[self._index[Plan.single(top)]]
        }

    def lifted(self, point: Point, arms: Iterable[Arm]) -> Point:
        """The point with each of these arms at its model's largest cap, or at none."""
        rule, arms = point.rule, set(arms)
        new = {plan: self._lift(plan, arms) for plan in rule.listed}
        penalties = {new[plan]: value for plan, value in rule.penalties.items()}
        penalties |= {plan: value for plan, value in rule.penalties.items() if new[plan] == plan}
        plans = tuple(sorted({new[plan] for plan in rule.plans}))
        return self.point(
            replace(rule, plans=plans, safe=new[rule.safe], penalties=penalties), point.optimism
        )

    def saves(self, saved_usd: Floats, against: Point) -> bool:
        least = float(self.split.mean(saved_usd)) - _SURE * self.error(saved_usd)
        return least > 0 and least >= _LEAST_SAVING * against.cost_usd

    def shares(self, choice: Ints, among: Bools | bool = True) -> dict[int, float]:
        weight = np.bincount(choice[self.split.train], self.split.weight * among)
        return {plan: float(weight[plan] / weight.sum()) for plan in np.flatnonzero(weight).tolist()}

    def steady(self, point: Point) -> bool:
        """Whether the two halves that cross-fitting uses give their requests much the same plans.

        Where predictions hardly vary, a rate can fall between the halves' own averages. The saved
        predictor has one average, so it would do nothing like what was measured.
        """
        half, choice = self.split.inner % 2, point.choice[self.split.train]
        counts = np.array([np.bincount(choice[half == one], minlength=len(self.plans)) for one in (0, 1)])
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return bool(np.abs(shares[0] - shares[1]).sum() / 2 < _UNSTEADY)

    def error(self, values: Floats, weight: Floats | None = None) -> float:
        """The standard error of a mean over training questions."""
        values, weight = values[self.split.train], self.split.weight if weight is None else weight
        deviation = (values - weight @ values / weight.sum()) * weight
        return float(np.linalg.norm(np.bincount(self._group, deviation)) / weight.sum())

    def _choose(self, rule: DecisionRule) -> Ints:
        if len(rule.listed) == 1 and not self._limited:
            return np.full(len(self.examples), rule.safe)
        # With no limits, no request falls back to a model alone.
        alone = self.examples.layout.top if self._limited else np.array([rule.safe])
        used = np.union1d(rule.listed, alone)
        success, cost_usd = self._predicted[:, np.take(self.columns, used)]
        prediction = Prediction(success.T, cost_usd.T, self.candidates.final.familiar)
        allowed: Bools = np.ones((len(self.examples), len(used)), bool)
        if self._limited:
            arms = stage_arms([self.plans[plan] for plan in used], self.examples.arms)
            allowed = np.asarray(self.examples.allowed[:, arms].all(axis=1))
        choice: Ints = used[rule.among(used.tolist()).choose(prediction, allowed, used.searchsorted(alone))]
        return choice

    def _replayed(self, plan: int) -> Floats:
        if plan not in self._outcomes:
            run = self.candidates.verdicts.replay(self.plans[plan])
            silent, answered = run.stage_silent_failure.sum(axis=0), run.finished.any(axis=0)
            self._outcomes[plan] = np.array([run.score, run.cost_usd, silent, answered, run.latency_s])
        return self._outcomes[plan]

    def _lift(self, index: int, arms: set[Arm]) -> int:
        plan, stages = self.plans[index], list[Stage]()
        for stage in plan.stages:
            arm = self._top[stage.model] if stage.arm in arms else stage.arm
            # A retry under a larger cap takes the place of the call just before it, or is not needed.
            if stages and stages[-1].arm == arm:
                stages.pop()
            if all(earlier.arm != arm for earlier in stages):
                stages.append(replace(stage, max_tokens=arm.cap))
        lifted = replace(plan, stages=tuple(stages))
        if lifted not in self._index:
            self._index[lifted] = len(self.plans)
            self.plans.append(lifted)
            self.columns.append(self.columns[index])
        return self._index[lifted]


def mix(points: Mapping[Point, float]) -> Point:
    """What so many of the requests at each point give. Its rule and choices are only the first's."""

    def mean(values: Iterable[Any]) -> Any:
        return sum(share * value for share, value in zip(points.values(), values, strict=True))

    each = zip(*(vars(point.outcomes).values() for point in points), strict=True)
    return replace(
        next(iter(points)),
        outcomes=Outcomes(*map(mean, each)),
        optimism=Optimism.mixed([point.optimism for point in points], list(points.values())),
        accuracy=float(mean(point.accuracy for point in points)),
        cost_usd=float(mean(point.cost_usd for point in points)),
    )
