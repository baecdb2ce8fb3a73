"""Plan search: from many thousand plans of two and three stages to those that are best at some price.

A plan's total score and cost are sums of products of per-trial arrays: whether the trial is still waiting,
and what the next call adds. So all plans that begin with the same arms are scored by one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from itertools import product

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Agrees, Check, Finished
from capwise.plans.plan import Plan, Stage
from capwise.plans.rules import Logprob
from capwise.predict.learned import MEASURES, Learned
from capwise.replay.frontier import Frontier, exchange_rates
from capwise.search.verdicts import Verdicts
from capwise.train.examples import Examples

MAX_MODELS = 4  # in cascades, where the work grows as its cube; a plan of one stage may use any model

_RATES = 24  # about five to each factor of ten: between two, the best plan seldom changes more than once
_REJECTED_SHARES = (0.1, 0.2, 0.35, 0.55, 0.75)  # where thresholds are tried; mixing fills the gaps


@dataclass(frozen=True)
class Costs:
    """[trials, arms]."""

    first: Floats
    later: Floats  # a later stage has not seen the conversation, and finds its prompt cache cold


@dataclass(frozen=True)
class _Scored:
    """The plans that begin with some arms. Arrays are [combinations of their checks, last arms]."""

    arms: tuple[int, ...]
    checks: Sequence[tuple[Check, ...]]
    score: Floats  # -inf for a plan that may not be made
    cost: Floats


def cascade_models(examples: Examples, usable: Bools) -> list[int]:
    """The models that come nearest to the fixed frontier."""
    cost, accuracy = examples.mean(examples.cost_usd)[usable], examples.mean(examples.score)[usable]
    shortfall = Frontier(cost, accuracy).accuracy_at(cost) - accuracy
    ranked = examples.layout.model[usable][np.lexsort((-accuracy, shortfall.round(9)))]
    return sorted(list(dict.fromkeys(ranked.tolist()))[:MAX_MODELS])


def search(verdicts: Verdicts, usable: Bools, costs: Costs, max_stages: int) -> list[Plan]:
    """Of each length, the plans that are best at some exchange rate: of all, and with no learned check."""
    examples, model = verdicts.examples, verdicts.examples.layout.model
    arms = np.flatnonzero(usable & np.isin(model, verdicts.models))
    scorer = _Scorer(verdicts, arms, costs)
    rates = exchange_rates(examples.mean(costs.first)[arms], _RATES)
    found = _leaders([scorer.score((arm,)) for arm in arms.tolist()], arms, rates)
    if max_stages > 2:
        # Any model may come second, since a second opinion is worth little until there is a third stage.
        largest = {model[arm]: arm for arm in arms.tolist()}.values()
        seconds = sorted({*largest, *(arm for steps in found for arm, _ in steps)})
        pairs = product(sorted({steps[0][0] for steps in found}), seconds)
        scored = [
            scorer.score(pair) for pair in pairs if model[pair[0]] != model[pair[1]] or pair[1] > pair[0]
        ]
        found += _leaders(scored, arms, rates)
    named = examples.arms
    return [
        Plan(tuple(Stage(named[arm].model, named[arm].cap, check) for arm, check in steps)) for steps in found
    ]


def _leaders(scored: Sequence[_Scored], lasts: Ints, rates: Floats) -> list[tuple[tuple[int, Check], ...]]:
    """Each is a plan's arms with their checks."""
    if not scored:
        return []
    starts = [(one.arms, checks) for one in scored for checks in one.checks]
    score, cost = (np.concatenate([getattr(one, name) for one in scored]) for name in ("score", "cost"))
    learned = np.array([any(isinstance(check, Learned) for check in checks) for _, checks in starts])
    leaders = []
    for offered, rate in product((np.where(learned[:, None], -np.inf, score), score), rates.tolist()):
        start, last = divmod(int((offered - rate * cost).argmax()), len(lasts))
        if np.isfinite(offered[start, last]):
            leaders.append((*zip(*starts[start], strict=True), (int(lasts[last]), Finished())))
    return list(dict.fromkeys(leaders))


class _Scorer:
    """On the trials that all the cascades' models answered. Its arrays are [arms or checks, trials]."""

    def __init__(self, verdicts: Verdicts, lasts: Ints, costs: Costs) -> None:
        examples = verdicts.examples
        self._verdicts, self._lasts, self._model = verdicts, lasts, examples.layout.model
        weight = (examples.weight + 1e-9) * examples.present[:, lasts].all(axis=1)
        weight /= max(weight.sum(), 1e-9)
        self._score, self._first_cost, self._later_cost = (
            (values.T * weight).astype(np.float32) for values in (examples.label, costs.first, costs.later)
        )
        calls_tools = np.column_stack([examples.recorded.tool_call(arm) for arm in examples.arms])
        self._text = (
            examples.finished & ~calls_tools
        ).T  # a rejected reply may still be served if it is text
        self._tried: dict[tuple[int, ...], list[Check]] = {}

    def score(self, arms: tuple[int, ...]) -> _Scored:
        """Every plan of these arms under any checks, and then one of the last arms."""
        lasts, trials = self._lasts, self._score.shape[1]
        options = [self._checks(arms[: at + 1]) for at in range(len(arms))]
        waiting, held = np.ones((1, trials), np.float32), np.zeros(trials, np.float32)
        score, cost = np.zeros((2, 1))
        for at, (arm, checks) in enumerate(zip(arms, options, strict=True)):
            accepted = self._verdicts.accepted(checks, arms[: at + 1])
            cost = np.repeat(
                cost + waiting @ (self._later_cost if at else self._first_cost)[arm], len(checks)
            )
            score = (score[:, None] + waiting @ (accepted * self._score[arm]).T).ravel()
            waiting = (waiting[:, None] * ~accepted).reshape(-1, trials)
            held = np.where(self._text[arm], self._score[arm], held)
        served = np.where(self._text[lasts] | self._verdicts.usable.T[lasts], self._score[lasts], held)
        totals = score[:, None] + waiting @ served.T, cost[:, None] + waiting @ self._later_cost[lasts].T
        return _Scored(
            arms, list(product(*options)), np.where(self._valid(arms, options), totals[0], -np.inf), totals[1]
        )

    def _valid(self, arms: tuple[int, ...], options: Sequence[Sequence[Check]]) -> Bools:
        """[checks, lasts]. A model is asked again only if its reply was cut, and then under a larger cap."""
        lasts, valid = self._lasts, np.ones((1, len(self._lasts)), bool)
        for at, (arm, checks) in enumerate(zip(arms, options, strict=True)):
            only_cut = np.array([[isinstance(check, Finished)] for check in checks])
            fits = (self._model[lasts] != self._model[arm]) | (only_cut & (lasts > arm))
            fits &= only_cut | (self._model[arm] not in self._model[list(arms[at + 1 :])])
            valid = (valid[:, None] & fits).reshape(-1, len(lasts))
        return valid

    def _checks(self, arms: tuple[int, ...]) -> list[Check]:
        """Those to try on the last of the arms. Thresholds are set on the models' longest runs."""
        verdicts, examples = self._verdicts, self._verdicts.examples
        tops = tuple(examples.layout.top[self._model[list(arms)]].tolist())
        if tops not in self._tried:
            same_model = len(set(tops)) < len(tops)  # its derived replies would agree with themselves
            checks = [
                rule for rule in verdicts.replies.rules if not (same_model and isinstance(rule, Agrees))
            ]
            usable = verdicts.usable[:, tops[-1]]
            if verdicts.replies.logprob:
                logprob = examples.recorded.logprob(examples.arms[tops[-1]])[usable]
                checks += [Logprob(min(cut, 0.0)) for cut in _cuts(logprob)]
            if verdicts.rule is not None:
                advantage = verdicts.measures(tops)[MEASURES.index("advantage"), usable]
                checks += [Learned("advantage", cut) for cut in _cuts(advantage)]
            self._tried[tops] = [Finished(), *checks]
        return self._tried[tops]


def _cuts(values: Floats) -> list[float]:
    """Rounded down to three figures, so that a run of equal values stays on one side of a threshold."""
    three = Context(prec=3, rounding=ROUND_FLOOR)
    values = values[np.isfinite(values)]
    cuts = np.quantile(values, _REJECTED_SHARES).tolist() if len(values) else []
    return sorted({float(three.create_decimal_from_float(round(cut, 6) - 1e-6)) for cut in cuts})
