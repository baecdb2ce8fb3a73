"""From candidates to a ladder of operating points, and the place on it that meets the objective."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from capwise.core.arrays import Floats
from capwise.core.wording import rounded_up
from capwise.plans.plan import Plan
from capwise.policy.ladder import mixture
from capwise.policy.objective import Objective
from capwise.replay.folds import FOLDS
from capwise.replay.frontier import hull
from capwise.replay.intervals import ROUNDING, weighted_quantile
from capwise.replay.standing import arm_score
from capwise.train.candidates import Candidates, Family
from capwise.train.points import Point, Points, mix
from capwise.train.sweep import Sweep, sweep, with_selection

# Standard errors by which a point must beat a mix of simpler ones at the same spend. Once a policy
# is more than fixed arms, another kind of it is a smaller step.
_OVER_ARMS, _OVER_SIMPLER = 1.5, 0.5
_LEAST_GAIN = 0.0005  # a point, or a mix, that adds less accuracy than this is not worth having
_MOST_UNSPENT = 0.05  # of a budget, as a margin for the error in the cost
_MOST_FORGONE = 0.003  # of accuracy, by that margin or by not paying for what may be noise
_MAX_POINTS = 16  # each is stored with its plans and its forecast; mixing fills the gaps
_HALVINGS, _MARGIN = 20, 1e-5  # of a mix's share: the margin keeps the stated drop inside the limit
_FLAGS = ("--budget", "--max-drop", "--max-domain-drop", "--max-silent", "--max-p95")
_DROPS, _LIMITS = slice(1, 3), slice(3, 5)


@dataclass(frozen=True)
class Choice:
    points: Points
    ladder: tuple[Point, ...]  # cheapest first
    position: float
    arm: Plan  # the one arm that best meets the objective
    unmet: str | None  # the nearest request that is not impossible

    @property
    def mixture(self) -> dict[Point, float]:
        return _mixture(self.ladder, self.position)


def choose(candidates: Candidates, objective: Objective, families: Sequence[Family]) -> Choice:
    """`families` come simplest first."""
    chooser = _Chooser(candidates, objective)
    arms = chooser.arms()
    pool = list(arms)
    for family, swept in chooser.sweeps(families).items():
        pool += chooser.better(family, swept, pool, arms)
    arm = chooser.points.plans[chooser.nearest(arms)[0].rule.safe]
    if found := chooser.decide(pool):
        return Choice(chooser.points, *found, arm, None)
    point, request = chooser.nearest(pool)
    return Choice(chooser.points, (point,), 0.0, arm, f"the nearest feasible request is {request}")


class _Chooser:
    def __init__(self, candidates: Candidates, objective: Objective) -> None:
        self.objective, self.points, self.split = objective, Points(candidates), candidates.split
        examples, shortlist, mean = self.points.examples, candidates.shortlist, self.split.mean
        self.best_model = arm_score(examples.grid, examples.arms[examples.best(self.split)])
        domain = examples.grid.domain[self.split.train]
        domains = (
            np.unique(domain[self.split.weight > 0]) if objective.max_domain_drop_points is not None else ()
        )
        self.domain_weights = [self.split.weight * (domain == one) for one in domains]
        barred = np.zeros(len(shortlist.plans), bool)
        if objective.max_silent_failure_rate is not None:
            barred |= mean(shortlist.silent_failure) > objective.max_silent_failure_rate
        if objective.max_p95_latency_s is not None:
            barred |= np.array(list(map(self._p95, shortlist.latency_s.T))) > objective.max_p95_latency_s
        self.limited = replace(candidates, barred=barred)
        self._excesses: dict[Point, Floats] = {}

    def arms(self) -> list[Point]:
        points, rates = self.points, self.points.rates
        offered = np.flatnonzero(points.candidates.offered(Family.FIXED_ARM)[FOLDS])
        score, cost = points.candidates.shortlist.means[:, FOLDS, offered]
        # An arm's rate orders its fallbacks: the highest at which it comes nearest to being the best arm.
        worth = score - rates[:, None] * cost
        nearest = (worth.max(axis=1, keepdims=True) - worth)[::-1].argmin(axis=0)
        made = (
            points.single(int(arm), float(rate))
            for arm, rate in zip(offered, rates[::-1][nearest], strict=True)
        )
        return list({point.rule.safe: point for point in map(self._tidy, made)}.values())

    def sweeps(self, families: Sequence[Family]) -> dict[Family, Sweep]:
        sweeps: dict[Family, Sweep] = {}
        for family in (one for one in families if one is not Family.FIXED_ARM):
            # Where nothing meets the limits, the nearest must still be found.
            some = self.limited.offered(family).any(axis=1).all()
            sweeps[family] = sweep(self.points, self.limited if some else self.points.candidates, family)
        return with_selection(self.points, sweeps)

    def better(
        self, family: Family, swept: Sweep, pool: Sequence[Point], arms: Sequence[Point]
    ) -> list[Point]:
        """The family's points that beat the simpler ones in `pool` by more than noise."""
        points, candidates = self.points, self.points.candidates
        penalties = candidates.penalties(family, points.rates)[:, FOLDS]
        of_arms, simpler = self._hull(arms), self._hull(pool)
        blind = [one for one in (arms if family is Family.ROUTER else pool) if len(one.rule.listed) == 1]
        accuracy = np.average(swept.score, 0, self.split.weight) - swept.lost
        cost = np.average(swept.cost_usd, 0, self.split.weight)
        steps = hull(cost, accuracy)
        if simpler:
            bar = np.interp(
                cost, [one.cost_usd for one in simpler], [one.accuracy for one in simpler], left=0
            )
            steps = steps[accuracy[steps] > bar[steps]]
        found = []
        for step in steps.tolist():
            choice, rate = swept.choice[step], float(points.rates[step])
            safe = self._safe(blind, accuracy[step], cost[step]) if family.reads_question else int(choice[0])
            point = self._tidy(points.routed(choice, rate, penalties[step], safe, swept.optimism(step)))
            gains = self._beats(point, of_arms, _OVER_ARMS) and self._beats(point, simpler, _OVER_SIMPLER)
            if gains and points.steady(point):
                found.append(point)
        return found

    def decide(self, pool: Sequence[Point]) -> tuple[tuple[Point, ...], float] | None:
        """The best ladder on which the objective can be met, and where it is."""
        found = [(one, at) for one in self._ladders(pool) if (at := self._position(one)) is not None]
        return min(found, key=lambda one: self._rank(mix(_mixture(*one))), default=None)

    def nearest(self, pool: Sequence[Point]) -> tuple[Point, str]:
        """The best point that meets the objective, or else that relaxes one flag least, and those flags."""
        excess = np.array([self._excess(point) for point in pool])
        if not (over := excess.any(axis=1)).all():
            return min((pool[at] for at in np.flatnonzero(~over).tolist()), key=self._rank), ""
        others = [np.delete(excess, flag, axis=1).any(axis=1) for flag in range(len(_FLAGS))]
        flag = next((at for at, still in enumerate(others) if not still.all()), excess.min(axis=0).argmax())
        best = np.lexsort((excess[:, flag], others[flag]))[0]
        values = self._figures(pool[best])
        return pool[best], " ".join(
            f"{_FLAGS[at]} {rounded_up(values[at], 3)}" for at in np.flatnonzero(excess[best])
        )

    def _ladders(self, pool: Sequence[Point]) -> Iterator[tuple[Point, ...]]:
        """The most accurate for the money; and one through the cheapest point that is surely accurate
        enough, in every domain, which the first may pass over.
        """
        answering = [point for point in pool if self.split.mean(point.outcomes.answered) >= 0.5]
        ladder, budget = self._hull(answering), self.objective.budget_usd_per_1000
        # Cutting most replies is a way to save money only when the budget leaves no other.
        if not ladder or (budget is not None and 1000 * ladder[0].cost_usd > budget):
            answering, ladder = list(pool), self._hull(pool)
        if ladder:
            yield _thinned(ladder)
        if upper := self._hull([point for point in answering if not self._excess(point)[_DROPS].any()]):
            first = upper[0]
            lower = [one for one in ladder if one.cost_usd < first.cost_usd and one.accuracy < first.accuracy]
            yield _thinned(self._hull([*lower, first]), keep_top=True)[:-1] + _thinned(upper)

    def _position(self, ladder: Sequence[Point]) -> float | None:
        def meets(position: float) -> bool:
            return not self._over(mix(_mixture(ladder, position)), limits=False).any()

        if (budget := self.objective.budget_usd_per_1000) is not None:
            return next(filter(meets, self._within(ladder, budget / 1000)), None)
        first = next((at for at in range(len(ladder)) if meets(at)), None)
        if not first:
            return first
        low, high = first - 1.0, float(first)
        for _ in range(_HALVINGS):
            low, high = (low, middle) if meets(middle := (low + high) / 2) else (middle, high)
        high = min(high + _MARGIN, first)
        saved = ladder[first].outcomes.cost_usd - mix(_mixture(ladder, high)).outcomes.cost_usd
        return high if self.points.saves(saved, ladder[first]) else float(first)

    def _within(self, ladder: Sequence[Point], budget_usd: float) -> Iterator[float]:
        """Positions that spend a budget, best first. An uncertain cost leaves a margin under it."""
        full = _position_at(ladder, budget_usd * (1 - 1e-9))
        point, lower = mix(_mixture(ladder, full)), ladder[int(full)]
        error = np.hypot(self.points.error(point.outcomes.cost_usd), point.optimism.cost_error_usd)
        affordable_usd = _MOST_FORGONE / (_slope(ladder, point) or 1e-12)
        aim_usd = budget_usd - min(2 * error, _MOST_UNSPENT * budget_usd, affordable_usd)
        # Where even the top of the ladder is within a standard error, a small gain is not worth paying for.
        left = ladder[-1].outcomes.score - lower.outcomes.score
        least = _MOST_FORGONE if self.split.mean(left) < self.points.error(left) else _LEAST_GAIN
        if lower.cost_usd >= aim_usd or point.accuracy - lower.accuracy < least:
            yield float(int(full))
        else:
            yield _position_at(ladder, aim_usd * (1 - 1e-9))
        yield full

    def _tidy(self, point: Point) -> Point:
        """A cap may also be there to hold the latency."""
        lifted = self.points.without_idle_caps(point)
        return point if self._excess(lifted)[_LIMITS].sum() > self._excess(point)[_LIMITS].sum() else lifted

    def _safe(self, blind: Sequence[Point], accuracy: float, cost_usd: float) -> int:
        """For unfamiliar requests, a plan that keeps the point's promise with nothing learned from wording:
        its cost under a budget, and otherwise its accuracy, as far as the objective asks.
        """
        blind = [point for point in blind if not self._excess(point)[_LIMITS].any()] or blind
        if self.objective.budget_usd_per_1000 is not None:
            return min(blind, key=lambda one: (max(one.cost_usd, cost_usd), -one.accuracy)).rule.safe
        enough = [one for one in blind if one.accuracy >= accuracy or not self._excess(one)[_DROPS].any()]
        return (min(enough, key=self._rank) if enough else max(blind, key=lambda one: one.accuracy)).rule.safe

    def _hull(self, pool: Sequence[Point]) -> list[Point]:
        pool = [point for point in pool if not self._excess(point)[_LIMITS].any()]
        cost, accuracy = np.array([[one.cost_usd for one in pool], [one.accuracy for one in pool]])
        return [pool[at] for at in hull(cost, accuracy.round(9))] if pool else []

    def _beats(self, point: Point, ladder: Sequence[Point], errors: float) -> bool:
        if not ladder:
            return True
        other = mix(_mixture(ladder, _position_at(ladder, point.cost_usd)))
        # Noise in the cost counts for the accuracy that it would buy.
        gain = point.outcomes.score - other.outcomes.score
        gain = gain - _slope(ladder, point) * (point.outcomes.cost_usd - other.outcomes.cost_usd)
        return bool(self.split.mean(gain) > errors * self.points.error(gain) + ROUNDING)

    def _rank(self, point: Point) -> tuple[float, float]:
        """Lower is better. Rounded, so that the first of two equal ladders stands."""
        cost, loss = float(f"{point.cost_usd:.5g}"), -round(point.accuracy, 5)
        return (cost, loss) if self.objective.budget_usd_per_1000 is None else (loss, cost)

    def _figures(self, point: Point, *, limits: bool = True) -> Floats:
        """In the order and the units of `_FLAGS`."""
        timed = limits and self.objective.max_p95_latency_s is not None
        return np.array(
            [
                1000 * point.cost_usd,
                self._drop(point, self.split.weight),
                max((self._drop(point, weight) for weight in self.domain_weights), default=0),
                self.split.mean(point.outcomes.silent_failure) if limits else 0,
                self._p95(point.outcomes.latency_s) if timed else 0,
            ]
        )

    def _excess(self, point: Point) -> Floats:
        if point not in self._excesses:
            self._excesses[point] = self._over(point)
        return self._excesses[point]

    def _over(self, point: Point, *, limits: bool = True) -> Floats:
        """By how much the point is over each of `_FLAGS`. A mix of points within the limits is so too."""
        asked = self.objective
        allowed = (
            asked.budget_usd_per_1000,
            asked.max_drop_points,
            asked.max_domain_drop_points,
            asked.max_silent_failure_rate,
            asked.max_p95_latency_s,
        )
        figures = self._figures(point, limits=limits)
        over = figures - np.array([np.inf if one is None else one for one in allowed])
        return np.where(over > ROUNDING * np.abs(figures) + 1e-12, over, 0)

    def _drop(self, point: Point, weight: Floats) -> float:
        """In points, against the best model: its upper bound, where a confidence is asked for."""
        lost = self.best_model - point.outcomes.score
        drop = float(np.average(lost[self.split.train], weights=weight))
        if self.objective.confidence is not None:
            error = np.hypot(self.points.error(lost, weight), point.optimism.error)
            drop += ndtri(self.objective.confidence) * error
        return 100 * drop

    def _p95(self, latency_s: Floats) -> float:
        return weighted_quantile(latency_s[self.split.train], self.split.weight, 0.95)


def _mixture(ladder: Sequence[Point], position: float) -> dict[Point, float]:
    return {ladder[at]: share for at, share in mixture(position).items()}


def _position_at(ladder: Sequence[Point], cost_usd: float) -> float:
    return float(np.interp(cost_usd, [point.cost_usd for point in ladder], range(len(ladder))))


def _slope(ladder: Sequence[Point], point: Point) -> float:
    """The accuracy that a dollar buys on the ladder, where it spends what the point does."""
    if point.cost_usd < ladder[0].cost_usd:
        return ladder[0].accuracy / ladder[0].cost_usd  # only by leaving requests unanswered
    at = int(_position_at(ladder, point.cost_usd))
    if at + 1 == len(ladder):
        return 0.0
    return (ladder[at + 1].accuracy - ladder[at].accuracy) / (ladder[at + 1].cost_usd - ladder[at].cost_usd)


def _thinned(ladder: Sequence[Point], *, keep_top: bool = False) -> tuple[Point, ...]:
    kept = list(ladder)
    while len(kept) > 1:
        cost, accuracy = np.array([(point.cost_usd, point.accuracy) for point in kept]).T
        gains = [
            accuracy[at] - np.interp(cost[at], np.delete(cost, at), np.delete(accuracy, at))
            for at in range(1, len(kept) - keep_top)
        ]
        if not gains or (min(gains) >= _LEAST_GAIN and len(kept) <= _MAX_POINTS):
            break
        del kept[1 + int(np.argmin(gains))]
    return tuple(kept)
