"""Plan search: from some hundred thousand plans of two and three stages to a shortlist.

A plan's total score and cost are sums of products of per-trial arrays: whether the trial is still waiting,
and what the next call adds. So all plans that begin with the same arms are scored by one matrix product.
Totals are kept by inner fold. Each version of the split then gets its own shortlist, which lets the inner
folds measure what the search overfits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Agrees, Check, Finished
from capwise.plans.plan import Plan, Stage
from capwise.plans.rules import Logprob
from capwise.predict.learned import LIKELIEST, MEASURES, Learned
from capwise.replay.folds import FOLDS
from capwise.replay.frontier import Frontier, exchange_rates, hull
from capwise.train.examples import Examples, Split
from capwise.train.verdicts import Verdicts

MAX_MODELS = 8  # in cascades, where the work grows as its cube; the plain router uses every model

_RATES = 24  # about five to each factor of ten: between two, the best plan seldom changes more than once
_REJECTED_SHARES = (0.1, 0.2, 0.35, 0.55, 0.75)  # where thresholds are tried; mixing fills the gaps
_LEAST_FINISHED = 0.25  # of an early stage's replies: with fewer, it mostly adds a call's latency
_LEAST_SAVING = 0.1  # by an early stage's cap, on the next larger that is tried: closer caps only fit noise
_PICKING = 0.02  # over the root of the trials: what serving the likeliest must gain, as it cannot be streamed

_Step = tuple[int, Check]  # an arm and its check
_Steps = tuple[_Step, ...]


def cascade_models(examples: Examples, split: Split, usable: Bools) -> list[int]:
    """The models that come nearest to the fixed frontier."""
    cost, accuracy = split.mean(examples.cost_usd)[usable], split.mean(examples.score)[usable]
    shortfall = Frontier(cost, accuracy).accuracy_at(cost) - accuracy
    ranked = examples.layout.model[usable][np.lexsort((-accuracy, shortfall.round(9)))]
    return sorted(list(dict.fromkeys(ranked.tolist()))[:MAX_MODELS])


def search(verdicts: Verdicts, usable: Bools, cost: Floats, max_stages: int) -> dict[Plan, Bools]:
    """The plans that are best at some exchange rate, each with the versions of the split in which it is.

    `cost` is [trials, arms].
    """
    examples, split = verdicts.examples, verdicts.split
    blocks, rates = _Blocks(split), exchange_rates(split.mean(cost), _RATES)
    scorer, arms = _Scorer(verdicts, blocks, cost), np.flatnonzero(usable)
    early = _early_arms(examples, split, usable, cost)
    two, three = _Leaders(blocks, rates), _Leaders(blocks, rates)
    two.offer([scorer.score((arm,), arms) for arm in early])
    if not two.arms():
        return {}
    # From here on, only arms that have led so far: on the benchmarks, trying all of them finds no more.
    model, leading = examples.layout.model, two.arms()
    on_hull = arms[hull(split.mean(cost)[arms], split.mean(examples.score)[arms])]
    lasts = np.union1d(np.intersect1d(on_hull, early), [last for _, last in leading]).astype(int)
    two.offer([scorer.score((arm,), lasts, likeliest=True) for arm in early])
    if max_stages > 2:
        # Any model may come second, since a second opinion is worth little until there is a third stage.
        largest = {model[arm]: arm for arm in early}.values()
        seconds = np.union1d(list(largest), np.intersect1d(list(leading), early)).astype(int).tolist()
        for first in sorted({first for first, _ in two.arms()}):
            after = (then for then in seconds if model[then] != model[first] or then > first)
            three.offer([scorer.score((first, then), lasts) for then in after])
        pairs = sorted({led[:2] for led in three.arms()})
        three.offer([scorer.score(pair, lasts, likeliest=True) for pair in pairs])
    found: dict[Plan, Bools] = defaultdict(lambda: np.zeros(FOLDS + 1, bool))
    for version, steps in (*two.leaders(), *three.leaders()):
        found[_plan(examples, steps)][version] = True
    return dict(found)


def _plan(examples: Examples, steps: _Steps) -> Plan:
    return Plan(tuple(Stage(examples.arms[arm].model, examples.arms[arm].cap, check) for arm, check in steps))


def _early_arms(examples: Examples, split: Split, usable: Bools, cost: Floats) -> list[int]:
    """Arms worth trying before another: enough replies finish, and a smaller cap saves something."""
    share, spend, model = split.mean(examples.finished), split.mean(cost), examples.layout.model
    kept: list[int] = []
    for arm in np.flatnonzero(usable & (share >= _LEAST_FINISHED))[::-1].tolist():
        if not kept or model[kept[-1]] != model[arm] or spend[arm] < (1 - _LEAST_SAVING) * spend[kept[-1]]:
            kept.append(arm)
    return kept[::-1]


@dataclass(frozen=True)
class _Scored:
    """The plans that begin with some arms: one for each of their checks' combinations, and each ending."""

    arms: tuple[int, ...]
    checks: Sequence[tuple[Check, ...]]
    endings: Sequence[_Step]
    index: Ints  # [plans], into [checks, endings]
    totals: Floats  # [(score, cost), blocks, plans]
    learned: Bools  # [plans]

    def steps(self, plan: int) -> _Steps:
        checks, ending = divmod(int(self.index[plan]), len(self.endings))
        return (*zip(self.arms, self.checks[checks], strict=True), self.endings[ending])


class _Scorer:
    """Its arrays are [..., training trials], in the blocks' order."""

    def __init__(self, verdicts: Verdicts, blocks: "_Blocks", cost: Floats) -> None:
        self._verdicts, self._blocks, self._model = verdicts, blocks, verdicts.examples.layout.model
        self._score, self._cost = (
            blocks.rows(one.T) * blocks.weight for one in (verdicts.examples.score, cost)
        )
        self._finished = blocks.rows(verdicts.examples.finished.T)
        self._tried: dict[tuple[int, ...], list[Check]] = {}
        self._rejected: dict[tuple[int, ...], Floats] = {}

    def score(self, arms: tuple[int, ...], lasts: Ints, *, likeliest: bool = False) -> _Scored:
        """Every plan of these arms under any checks, and then one of `lasts`."""
        options = [self._checks(arms[: at + 1]) for at in range(len(arms))]
        endings: list[_Step] = [(last, Finished()) for last in lasts.tolist()]
        if likeliest and self._verdicts.rule is not None:
            models = set(self._model[list(arms)].tolist())
            endings += [
                (last, LIKELIEST) for last, _ in endings if len({*models, self._model[last]}) > len(arms)
            ]
        valid, learned = self._kinds(arms, options, endings)
        index = np.flatnonzero(valid)
        totals = self._totals(arms, endings)[:, :, index]
        return _Scored(arms, list(product(*options)), endings, index, totals, learned.ravel()[index])

    def _totals(self, arms: tuple[int, ...], endings: Sequence[_Step]) -> Floats:
        """[(score, cost), blocks, checks * endings]."""
        blocks = self._blocks
        held, waiting = self._score[arms[0]], self._rejections(arms[:1])  # waiting: [checks, trials]
        so_far = blocks.product(np.ones_like(waiting), np.array([held, self._cost[arms[0]]]))
        for depth, arm in enumerate(arms[1:], 2):
            # A finished later reply replaces the one held; a cut one leaves it standing.
            gain, rejected = self._score[arm] - held * self._finished[arm], self._rejections(arms[:depth])
            so_far += blocks.product(waiting, np.array([gain, self._cost[arm]]))
            so_far, held = so_far.repeat(len(rejected), axis=1), held + gain
            waiting = (waiting[:, None] * rejected).reshape(-1, len(held))
        lasts = [last for last, _ in endings]
        served = [
            self._likeliest((*arms, last)) if end.picks() else self._score[last] for last, end in endings
        ]
        added = blocks.product(
            waiting, np.vstack([(np.array(served) - held) * self._finished[lasts], self._cost[lasts]])
        )
        totals = so_far[..., None] + added.reshape(*so_far.shape, len(lasts))  # [blocks, checks, 2, endings]
        handicap = np.array([end.picks() for _, end in endings]) * _PICKING / np.sqrt(len(held))
        totals[:, :, 0] -= blocks.shares[:, None, None] * handicap
        return totals.transpose(2, 0, 1, 3).reshape(2, len(totals), -1)

    def _kinds(
        self, arms: tuple[int, ...], options: Sequence[Sequence[Check]], endings: Sequence[_Step]
    ) -> tuple[Bools, Bools]:
        """[checks, endings]: whether the plan may be made, and whether it has a learned check."""
        lasts = np.array([last for last, _ in endings], int)
        valid, learned = np.ones((1, len(lasts)), bool), np.array([[end.picks() for _, end in endings]], bool)
        for at, (arm, checks) in enumerate(zip(arms, options, strict=True)):
            # A model is asked again only if its reply was cut, and then under a larger cap.
            only_cut = np.array([[isinstance(check, Finished)] for check in checks])
            fits = (self._model[lasts] != self._model[arm]) | (only_cut & (lasts > arm))
            fits &= only_cut | (self._model[arm] not in self._model[list(arms[at + 1 :])])
            valid = (valid[:, None] & fits).reshape(-1, len(lasts))
            reads = np.array([[isinstance(check, Learned)] for check in checks])
            learned = (learned[:, None] | reads).reshape(-1, len(lasts))
        return valid, learned

    def _likeliest(self, arms: tuple[int, ...]) -> Floats:
        served = np.take(arms, self._verdicts.picked(arms).take(self._blocks.trials))
        score: Floats = self._score.take(served * len(served) + np.arange(len(served)))
        return score

    def _rejections(self, arms: tuple[int, ...]) -> Floats:
        """[checks, trials], for the last of the arms."""
        if arms in self._rejected:
            return self._rejected[arms]
        rejected = self._blocks.rows(~self._verdicts.accepted(self._checks(arms), arms))
        return self._rejected.setdefault(arms, rejected) if len(arms) == 1 else rejected

    def _checks(self, arms: tuple[int, ...]) -> list[Check]:
        """Those to try on the last of the arms. Thresholds are set on the models' longest runs."""
        verdicts, examples = self._verdicts, self._verdicts.examples
        tops = tuple(examples.layout.top[self._model[list(arms)]].tolist())
        if tops not in self._tried:
            same_model = len(set(tops)) < len(tops)  # its derived replies would agree with themselves
            checks = [
                rule for rule in verdicts.replies.rules if not (same_model and isinstance(rule, Agrees))
            ]
            train = verdicts.split.train[verdicts.replies.usable[verdicts.split.train, tops[-1]]]
            if verdicts.replies.logprob:
                logprob = examples.recorded.logprob(examples.arms[tops[-1]])[train]
                checks += [Logprob(min(cut, 0.0)) for cut in _cuts(logprob)]
            if verdicts.rule is not None:
                advantage = verdicts.measures(tops)[MEASURES.index("advantage"), train]
                checks += [Learned("advantage", cut) for cut in _cuts(advantage)]
            self._tried[tops] = [Finished(), *checks]
        return self._tried[tops]


def _cuts(values: Floats) -> list[float]:
    """Rounded down to three figures, so that a run of equal values stays on one side of a threshold."""
    three = Context(prec=3, rounding=ROUND_FLOOR)
    values = values[np.isfinite(values)]
    cuts = np.quantile(values, _REJECTED_SHARES).tolist() if len(values) else []
    return sorted({float(three.create_decimal_from_float(round(cut, 6) - 1e-6)) for cut in cuts})


class _Blocks:
    """Training trials in order of inner fold, and sums within each such block."""

    def __init__(self, split: Split) -> None:
        order = np.argsort(split.inner, kind="stable")
        folds, starts = np.unique(split.inner[order], return_index=True)
        self.trials = split.train[order]
        self.weight = (split.weight[order] / split.weight.sum()).astype(np.float32)
        self._spans = [slice(*span) for span in pairwise([*starts, len(order)])]
        self.shares = np.add.reduceat(self.weight, starts)
        self.seen = (folds != np.arange(FOLDS + 1)[:, None]).astype(np.float32)  # [versions, blocks]

    def rows(self, values: NDArray[Any]) -> Floats:
        """From [rows, trials]."""
        return values.take(self.trials, axis=1).astype(np.float32, order="C")

    def product(self, left: Floats, right: Floats) -> Floats:
        """[blocks, left's rows, right's rows]."""
        return np.array([left[:, span] @ right[:, span].T for span in self._spans])


class _Leaders:
    """The best plan so far in each version and at each exchange rate: of all, and with no learned check."""

    def __init__(self, blocks: _Blocks, rates: Floats) -> None:
        self._seen, self._rates = blocks.seen, rates.astype(np.float32)
        self._best: dict[tuple[bool, int, int], tuple[float, _Steps]] = {}

    def offer(self, batch: Sequence[_Scored]) -> None:
        if not sum(len(one.index) for one in batch):
            return
        totals = np.concatenate([one.totals for one in batch], axis=2)
        gain, spend = self._seen @ totals  # each [versions, plans]
        starts = np.cumsum([0, *(len(one.index) for one in batch)])
        of_rules = np.where(np.concatenate([one.learned for one in batch]), -np.inf, gain)
        for rules_only, step in product((True, False), range(len(self._rates))):
            utility = (of_rules if rules_only else gain) - self._rates[step] * spend
            for version, winner in enumerate(utility.argmax(axis=1).tolist()):
                key, value = (rules_only, version, step), utility.item(version, winner)
                if value > self._best.get(key, (-np.inf,))[0]:
                    part = int(starts.searchsorted(winner, "right")) - 1
                    self._best[key] = value, batch[part].steps(winner - starts[part])

    def leaders(self) -> Iterable[tuple[int, _Steps]]:
        return [(version, steps) for (_, version, _), (_, steps) in self._best.items()]

    def arms(self) -> set[tuple[int, ...]]:
        return {tuple(arm for arm, _ in steps) for _, steps in self._best.values()}
