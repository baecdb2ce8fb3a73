"""Tuning a policy to a spend: a few plans, and the rate of exchange at which they cost that much."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from capwise.core.arrays import Bools, Floats
from capwise.policy.rule import DecisionRule, Mix
from capwise.predict.learned import Learned
from capwise.replay.frontier import exchange_rates
from capwise.replay.losses import loss_of
from capwise.search.candidates import Candidates
from capwise.search.shortlist import Shortlist

_ROUTED_PLANS = 3  # so that with the one for unfamiliar requests a point has at most four
_RATES = 60  # about ten to each factor of ten
_LEAST_GAIN = 0.001  # of accuracy, or its worth in dollars: for less, a further plan is only clutter


class Tuner:
    """It reads the trials that `candidates` were fitted on, and no others."""

    def __init__(self, candidates: Candidates, shortlist: Shortlist, offered: Bools) -> None:
        examples, prediction = candidates.examples, candidates.prediction
        self._candidates, self._examples, self._cost_usd = candidates, examples, shortlist.cost_usd
        self._offered = np.flatnonzero(offered)
        self._mean_score, self._mean_cost_usd = (
            examples.mean(shortlist.score),
            examples.mean(shortlist.cost_usd),
        )
        self._rates = exchange_rates(self._mean_cost_usd[self._offered], _RATES).tolist()
        self._doubt = _doubt(candidates, shortlist)
        # A plan that cannot take a request is worth less there than any that can.
        barred = ~candidates.allowed[:, self._offered]
        self._success = np.where(barred, -1, (prediction.success - self._doubt)[:, self._offered])
        predicted_usd = prediction.cost_usd[:, self._offered]
        self._predicted_usd = np.where(barred, predicted_usd.max(axis=1, keepdims=True), predicted_usd)
        self._weight = (examples.weight / examples.weight.sum()).astype(np.float32)
        self._best = [self._plans_for([rate]) for rate in self._rates]
        self._cached = bool(examples.grid.log.table["cached_input_tokens"].any())
        self._replayed_usd: dict[int, float] = {}  # by a hash of the choice: many rules make the same one

    def tune(self, spend_usd: float) -> Mix:
        """The policy with the highest predicted success for this mean cost, or else the cheapest."""
        safe, rates = self._fixed_plan(spend_usd), self._rates

        def first_within(plans: Sequence[tuple[int, ...]]) -> tuple[list[DecisionRule], int]:
            rules = [self._rule(own, safe, rate) for own, rate in zip(plans, rates, strict=True)]
            return rules, bisect_left(rules, True, key=lambda rule: self._cost(rule) <= spend_usd)

        rules, at = first_within(self._best)
        if at in (0, len(rules)):
            return ((1.0, rules[min(at, len(rules) - 1)]),)
        # Two neighbouring rates lie on either side of the spend. Mixing them meets it, with one set of plans.
        shared, near = first_within([self._plans_for(rates[at - 1 : at + 1])] * len(rates))
        if near in (0, len(shared)):
            return ((1.0, shared[0] if near == 0 else rules[at]),)
        dearer, cheaper = shared[near - 1], shared[near]
        share = (spend_usd - self._cost(cheaper)) / (self._cost(dearer) - self._cost(cheaper))
        return ((share, dearer), (1 - share, cheaper)) if share > 0 else ((1.0, cheaper),)

    def sweep(self) -> list[Mix]:
        """The policy at each rate of exchange, dearest first: a finer curve than that of a few spends."""
        rules = (self._rule(own, own[0], rate) for own, rate in zip(self._best, self._rates, strict=True))
        return [((1.0, replace(rule, safe=self._fixed_plan(self._cost(rule)))),) for rule in rules]

    def _rule(self, plans: tuple[int, ...], safe: int, rate: float) -> DecisionRule:
        return DecisionRule(plans, safe, rate, penalties={plan: float(self._doubt[plan]) for plan in plans})

    def _plans_for(self, rates: Sequence[float]) -> tuple[int, ...]:
        """Chosen one at a time, each for what it adds to the best predicted worth of those before."""
        worth = np.concatenate([self._success - rate * self._predicted_usd for rate in rates])
        weight = np.tile(self._weight, len(rates)) / len(rates)
        plans = [int((weight @ worth).argmax())]
        while len(plans) < _ROUTED_PLANS:
            gains = weight @ np.maximum(worth - worth[:, plans].max(axis=1, keepdims=True), 0)
            if gains.max() < _LEAST_GAIN:
                break
            plans.append(int(gains.argmax()))
        return tuple(sorted(self._offered[plans].tolist()))

    def _fixed_plan(self, spend_usd: float) -> int:
        """The best plan at this spend that rests on nothing learned from wording, or else the cheapest."""
        plans = self._candidates.plans
        blind = [
            at
            for at in self._offered.tolist()
            if not any(isinstance(s.check, Learned) for s in plans[at].stages)
        ]
        cost, score = self._mean_cost_usd, self._mean_score
        return min(
            blind or self._offered.tolist(), key=lambda at: (max(cost[at], spend_usd), -score[at], cost[at])
        )

    def _cost(self, rule: DecisionRule) -> float:
        choice = self._candidates.choice(rule)
        if not self._cached:
            return float(self._examples.mean(self._cost_usd[np.arange(len(choice)), choice]))
        # With a prompt cache, a call's cost hangs on who got the calls before it.
        if (key := hash(choice.tobytes())) not in self._replayed_usd:
            self._replayed_usd[key] = float(self._examples.mean(self._candidates.replay(rule).cost_usd))
        return self._replayed_usd[key]


def _doubt(candidates: Candidates, shortlist: Shortlist) -> Floats:
    """[plans]: two standard errors of each one's paired difference from the baseline.

    The best of thousands of plans looks better than it is, and most so where many of its answers differ from
    the baseline's. So a plan is credited only with the low end of its 95% interval.
    """
    examples = candidates.examples
    differences = shortlist.score.T - shortlist.score[:, candidates.baseline]
    return np.array(
        [2 * loss_of(one, examples.weight, examples.grid.group).error for one in differences], np.float32
    )


def baseline_rule(candidates: Candidates) -> DecisionRule:
    """The baseline for every request, or the model nearest to it in cost that the request may use."""
    examples, arm = candidates.examples, candidates.baseline
    cost = examples.grid.log_costs(examples.models)
    distance = np.abs(cost - cost[examples.layout.model[arm]])
    nearest = examples.layout.top[np.argsort(distance, kind="stable")]
    return DecisionRule((arm,), arm, 0.0, tuple(nearest.tolist()))


def with_safe_plan(mix: Mix, baseline: DecisionRule) -> Mix:
    """The same policy, but that unfamiliar requests get the baseline."""
    return tuple((share, replace(rule, safe=baseline.safe, nearest=baseline.nearest)) for share, rule in mix)
