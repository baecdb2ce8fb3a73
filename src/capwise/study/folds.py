"""The whole procedure run on training trials alone, and what it then does on the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from capwise.core.arrays import Bools, Floats, Ints
from capwise.outcomes.grid import Grid
from capwise.plans.plan import Plan
from capwise.policy.describe import family_of
from capwise.policy.explain import importance
from capwise.predict.learned import Learned
from capwise.replay.engine import Replay
from capwise.replay.folds import FOLDS, assign_folds
from capwise.replay.frontier import exchange_rates
from capwise.replay.scores import Curve
from capwise.study.prepare import Job
from capwise.train.candidates import Candidates, Family, Learner
from capwise.train.choose import Choice, choose
from capwise.train.examples import Split
from capwise.train.paper import fit_paper_once
from capwise.train.parallel import SEARCHING

Division = tuple[Bools, Ints]  # the training trials, and the test trials

CURVE_RATES = 60
_EXPLAINED = 40  # questions of each fold on which feature importance is measured


@dataclass(frozen=True)
class Assignment:
    """Plans for some trials. Learned checks carry their verdicts, and so replay without their model."""

    family: str
    plans: tuple[Plan, ...]
    trials: Ints
    choice: Ints

    @classmethod
    def of(cls, choice: Choice, trials: Ints) -> "Assignment":
        """What the chosen policy does. A seeded draw for each request stands in for its hash."""
        points, mixture = choice.points, list(choice.mixture)
        request = np.unique(points.examples.grid.request[trials], return_inverse=True)[1]
        draw = np.random.default_rng([points.split.seed, int(trials[0])]).random(len(trials))[request]
        picked = np.where(draw < choice.position % 1, mixture[-1].choice[trials], mixture[0].choice[trials])
        used, index = np.unique(picked, return_inverse=True)
        plans = tuple(points.candidates.verdicts.settle(points.plans[plan], Learned) for plan in used)
        return cls(family_of(points.plans, [point.rule for point in mixture]), plans, trials, index)


@dataclass(frozen=True)
class Predicted:
    """What only an evaluation needs. Arrays are [test trials, arms], and curves [test trials, rates]."""

    curves: dict[Family, Curve]
    commonest: dict[Family, list[str]]  # at each rate, the plan that most trials got
    success: Floats
    success_without_cap: Floats
    trained_accuracy: Floats  # each arm's on the training trials
    trained_domain_accuracy: Floats  # on those of the trial's own domain, if there are any
    importance: pd.DataFrame


@dataclass(frozen=True)
class Fold:
    test: Ints
    familiar: Bools  # [test trials]
    chosen: Assignment
    fixed_arm: Plan  # the one arm that best meets the objective
    predicted: Predicted | None


def divide(grid: Grid, seed: int) -> list[Division]:
    fold = assign_folds(grid.group, grid.domain, seed)
    return [(fold != one, np.flatnonzero(fold == one)) for one in range(FOLDS)]


def learn(job: Job, training: Bools, seed: int) -> tuple[Candidates, Choice]:
    learner = Learner(job.replies, Split.of(job.grid, training, seed), job.method)
    with SEARCHING:
        candidates = learner.candidates(job.max_stages, job.objective)
        return candidates, choose(candidates, job.objective, job.families)


def run_fold(job: Job, training: Bools, test: Ints, seed: int, curves: bool) -> Fold:
    """A limit that these training trials cannot meet is relaxed to the nearest that they can."""
    candidates, choice = learn(job, training, seed)
    return Fold(
        test,
        candidates.unseen.familiar[test],
        Assignment.of(choice, test),
        choice.arm,
        _predict(job, candidates, test) if curves else None,
    )


def replay_assignments(job: Job, assignments: Sequence[Assignment]) -> Replay:
    """One replay of them all, by the same engine and rule checks as any. Other trials are unknown."""
    plans: list[Plan] = []
    choice, assigned = np.zeros(len(job.grid), np.intp), np.zeros(len(job.grid), bool)
    for assignment in assignments:
        choice[assignment.trials], assigned[assignment.trials] = len(plans) + assignment.choice, True
        plans += assignment.plans
    result = job.examples.replay(plans, choice)
    result.known[~assigned] = False
    return result


def _predict(job: Job, candidates: Candidates, test: Ints) -> Predicted:
    examples, split, grid = job.examples, candidates.split, job.grid
    # One list for all folds, to line their curves up. It sets where they are sampled, and decides nothing.
    rates = exchange_rates(np.average(examples.cost_usd, axis=0, weights=examples.weight), CURVE_RATES)
    curves, commonest = {}, {}
    for family in job.families:
        choice, shortlist = candidates.choices(family, rates)[:, test], candidates.shortlist
        curves[family] = Curve(shortlist.score[test], shortlist.cost_usd[test]).pick(choice.T)
        commonest[family] = [str(shortlist.plans[np.bincount(row).argmax()]) for row in choice]
    success = candidates.unseen.success[test, : len(examples.arms)]
    if job.method.name == "paper":
        blind = replace(job.method, learn=partial(fit_paper_once, with_cap=False))
        without_cap = blind.fit(examples, split)[1].success[test]
    else:
        # The cap is built into other methods. Blind to it, they could learn only the mean over caps.
        same_model = examples.layout.model[:, None] == examples.layout.model
        without_cap = success @ (same_model / same_model.sum(axis=0))
    inside = (grid.domain[split.train] == np.arange(len(grid.domains))[:, None]) * split.weight
    inside = np.where(inside.any(axis=1, keepdims=True), inside, split.weight)
    by_domain = inside @ examples.score[split.train] / inside.sum(axis=1, keepdims=True)
    explained = np.random.default_rng(split.seed).permutation(test)[:_EXPLAINED]
    return Predicted(
        curves,
        commonest,
        success,
        without_cap,
        np.tile(split.mean(examples.score), (len(test), 1)),
        by_domain[grid.domain[test]],
        importance(candidates.predictor, examples.questions[explained]),
    )
