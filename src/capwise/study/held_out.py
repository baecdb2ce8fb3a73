"""What an evaluation keeps of the rule's folds: each method's curves and its predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.plan import Plan
from capwise.policy.explain import importance
from capwise.policy.rule import DecisionRule, Mix
from capwise.replay.engine import SCORE
from capwise.replay.folds import in_order
from capwise.replay.frontier import hull
from capwise.replay.scores import Curve
from capwise.search.candidates import Candidates
from capwise.search.tuning import Tuner
from capwise.study.prepare import Job
from capwise.study.rule import Choice, Fitted, Fold, Outcomes, joined, replay_all
from capwise.train.paper import fit_without_cap

# What a policy may choose among: a mix of arms for all requests, an arm for each, or any plan for each.
FIXED_ARM, ROUTER, ROUTED_CASCADE = "fixed arm", "router", "routed cascade"

_EXPLAINED = 40  # questions of each fold on which feature importance is measured


@dataclass(frozen=True)
class Predicted:
    """Of one fold. Arrays are [held-out trials, arms], and curves [held-out trials, points]."""

    curves: dict[str, Curve]
    commonest: dict[str, list[str]]  # at each point, the plan that most trials got
    success: Floats
    success_without_cap: Floats
    trained_accuracy: Floats  # each arm's on the training trials
    trained_domain_accuracy: Floats  # on those of the trial's own domain, if there are any
    importance: pd.DataFrame


@dataclass(frozen=True)
class HeldOut:
    """The folds of one seed, joined so that each held-out trial has one row."""

    trials: Ints  # ascending
    familiar: Bools
    policy: Curve  # one point: the one that the rule chose
    curves: dict[str, Curve]
    success: Floats
    success_without_cap: Floats
    trained_accuracy: Floats
    trained_domain_accuracy: Floats

    @classmethod
    def of(cls, job: Job, folds: Sequence[Fold], choice: Choice | None) -> "HeldOut":
        """`choice` gives the spend and the share. Without one, the policy's figures are NaN."""
        held = [fold.held for fold in folds]
        trials = in_order(held, held)

        def join(part: Callable[[Predicted], NDArray[Any]]) -> NDArray[Any]:
            return in_order(held, [part(fold.studied) for fold in folds])

        def curve(kind: str) -> Curve:
            return Curve(
                join(lambda one: one.curves[kind].score), join(lambda one: one.curves[kind].cost_usd)
            )

        at, share = choice.chosen if choice and choice.chosen else (0, np.nan)
        own, rest = _curve(joined(folds))[:, [at]], job.examples.arms[job.fallback]
        policy = Curve(
            share * own.score + (1 - share) * job.grid.score(rest)[trials, None],
            share * own.cost_usd + (1 - share) * job.grid.cells(rest).cost_usd[trials, None],
        )
        return cls(
            trials,
            in_order(held, [fold.familiar for fold in folds]),
            policy,
            {kind: curve(kind) for kind in folds[0].studied.curves},
            join(lambda one: one.success),
            join(lambda one: one.success_without_cap),
            join(lambda one: one.trained_accuracy),
            join(lambda one: one.trained_domain_accuracy),
        )


def study_fold(job: Job, fitted: Fitted, candidates: Candidates, kept: Ints) -> Predicted:
    seen, layout, offered = fitted.candidates.examples, job.examples.layout, fitted.shortlist.offered
    single = np.array([len(plan.stages) == 1 for plan in candidates.plans]) & offered
    single[layout.top] |= not single.any()
    # The rule's few spends would cut the frontier's corners, and so understate every method.
    spends = np.interp(np.arange(0, len(job.spends_usd), 0.25), range(len(job.spends_usd)), job.spends_usd)
    policies = {FIXED_ARM: _fixed_arms(fitted, spends)}
    for kind, among in {ROUTER: single, **({ROUTED_CASCADE: offered} if job.max_stages > 1 else {})}.items():
        policies[kind] = Tuner(fitted.candidates, fitted.shortlist, among).sweep()

    success, questions = candidates.estimates.success[kept], candidates.examples.questions[kept]
    if job.method.name == "paper":
        without_cap = fit_without_cap(seen).predict(questions).success
    else:  # the cap is built into other methods: blind to it, they could learn only the mean over caps
        same_model = layout.model[:, None] == layout.model
        without_cap = success @ (same_model / same_model.sum(axis=0))
    inside = (seen.grid.domain == np.arange(len(seen.grid.domains))[:, None]) * seen.weight
    inside = np.where(inside.any(axis=1, keepdims=True), inside, seen.weight)
    by_domain = inside @ seen.score / inside.sum(axis=1, keepdims=True)
    explained = np.random.default_rng(job.seed).permutation(len(kept))[:_EXPLAINED]
    return Predicted(
        {kind: _curve(replay_all(job, candidates, own, kept)) for kind, own in policies.items()},
        {kind: [str(_commonest(candidates, one)) for one in own] for kind, own in policies.items()},
        success,
        without_cap,
        np.tile(seen.mean(seen.score), (len(kept), 1)),
        by_domain[candidates.examples.grid.domain[kept]],
        importance(candidates.predictor, questions[explained]),
    )


def _fixed_arms(fitted: Fitted, spends_usd: Floats) -> list[Mix]:
    """At each spend, the mix of two arms that was best in training."""
    examples, arms = fitted.candidates.examples, len(fitted.candidates.examples.arms)
    cost, score = (
        examples.mean(one[:, :arms]) for one in (fitted.shortlist.cost_usd, fitted.shortlist.score)
    )
    run = np.flatnonzero(examples.present.any(axis=0))
    best = run[hull(cost[run], score[run])].tolist()
    policies: list[Mix] = []
    for position in np.interp(spends_usd, cost[best], range(len(best))).tolist():
        shares = {
            best[int(position)]: 1 - position % 1,
            best[min(int(position) + 1, len(best) - 1)]: position % 1,
        }
        shares = shares if position % 1 else {best[int(position)]: 1.0}
        policies.append(tuple((share, DecisionRule((arm,), arm, 0.0)) for arm, share in shares.items()))
    return policies


def _commonest(candidates: Candidates, policy: Mix) -> Plan:
    rule = max(policy, key=lambda part: part[0])[1]
    return candidates.plans[np.bincount(candidates.choice(rule)).argmax()]


def _curve(outcomes: Outcomes) -> Curve:
    return Curve(outcomes.grades[:, SCORE].T, outcomes.cost_usd.T)
