"""The plans that a policy may choose from, and what each of them did on every trial."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.plan import Plan
from capwise.predict.layout import MAX_STAGES
from capwise.predict.learned import Learned
from capwise.train.examples import Split
from capwise.train.verdicts import Verdicts

_EXHAUSTED_PENALTY = 0.1  # a reply marked as unchecked is worth less than the same reply accepted
# For each further stage or learned check, over the root of the trials: a quarter of an accuracy's standard
# error. It keeps a policy plain where a longer plan gains nothing.
_STAGE_PENALTY = 0.1


@dataclass(frozen=True)
class Shortlist:
    plans: tuple[Plan, ...]
    offered: Bools  # [versions, plans]: on that version's shortlist
    learned: Bools  # [plans]: has a learned check
    stages: Ints  # [plans]
    penalty: Floats  # [plans]: accuracy by which a plan must beat the plainest to be preferred
    score: Floats  # [trials, plans], and so are the next three
    cost_usd: Floats
    silent_failure: Floats
    latency_s: Floats
    called: Bools  # [trials, MAX_STAGES, plans]
    stage_cost_usd: Floats  # [MAX_STAGES, plans]: mean over training trials, as is the next
    served: Floats
    means: Floats  # [(score, cost), versions, plans], over the training trials that each version sees

    @classmethod
    def of(cls, verdicts: Verdicts, offered: Mapping[Plan, Bools]) -> "Shortlist":
        split, count = verdicts.split, len(offered)
        totals = np.zeros((4, count, len(verdicts.examples)), np.float32)
        called = np.zeros((MAX_STAGES, count, len(verdicts.examples)), bool)
        means, flagged = np.zeros((2, MAX_STAGES, count)), np.zeros(count)
        weight = _weights(split)
        for index, plan in enumerate(offered):
            run, stages = verdicts.replay(plan), len(plan.stages)
            totals[:, index] = run.score, run.cost_usd, run.stage_silent_failure.sum(axis=0), run.latency_s
            called[:stages, index] = run.called
            means[:, :stages, index] = run.stage_cost_usd @ weight, run.served @ weight
            flagged[index] = (run.finished[-1] & run.exhausted) @ weight
        learned = np.array(
            [any(isinstance(stage.check, Learned) for stage in plan.stages) for plan in offered]
        )
        stages_of = np.array([len(plan.stages) for plan in offered])
        penalty = (
            _STAGE_PENALTY * (stages_of - 1 + learned) / np.sqrt(len(split.train))
            + _EXHAUSTED_PENALTY * flagged
        )
        score, cost_usd, silent_failure, latency_s = (np.ascontiguousarray(total.T) for total in totals)
        share = split.fold_weight / np.maximum(split.fold_weight.sum(axis=1, keepdims=True), 1e-12)
        return cls(
            tuple(offered),
            np.array(list(offered.values())).T,
            learned,
            stages_of,
            penalty,
            score,
            cost_usd,
            silent_failure,
            latency_s,
            called.transpose(2, 0, 1),
            stage_cost_usd=means[0],
            served=means[1],
            means=np.array([share @ values[split.train] for values in (score, cost_usd)]),
        )


def _weights(split: Split) -> Floats:
    weight = np.zeros(len(split.fold))
    weight[split.train] = split.weight / split.weight.sum()
    return weight


def best_plans(
    success: Floats, cost_usd: Floats, rates: Floats, penalties: Floats, offered: Bools, version: Ints
) -> Ints:
    """[rates, trials]: the plan worth most on each trial's version's list."""
    choice = np.zeros((len(rates), len(version)), np.intp)
    for one in np.unique(version):
        rows, plans = np.flatnonzero(version == one), np.flatnonzero(offered[one])
        gain, spend = success[rows].take(plans, axis=1), cost_usd[rows].take(plans, axis=1)
        penalty = penalties[:, one, plans].astype(gain.dtype)
        for step, rate in enumerate(rates.tolist()):
            choice[step, rows] = plans[(gain - penalty[step] - rate * spend).argmax(axis=1)]
    return choice


def chosen(values: Floats, choice: Ints) -> Floats:
    """From [trials, plans] values, those of the [..., trials] chosen plans."""
    return values.take(choice + np.arange(0, values.size, values.shape[1]))  # faster than two index arrays
