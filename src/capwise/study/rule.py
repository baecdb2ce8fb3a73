"""The one rule that chooses a policy. docs/policy.md gives its five steps in words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.policy.bounds import Loss, largest_share
from capwise.policy.ladder import StoredPoint, cheapest_within
from capwise.policy.objective import DOMAIN_DROP, DROP
from capwise.policy.rule import DecisionRule, Mix
from capwise.replay.engine import SCORE, SILENT_FAILURE, Replay
from capwise.replay.folds import Division, divide, in_order
from capwise.replay.losses import loss_of, own_losses, slow
from capwise.replay.mixing import mixed
from capwise.replay.standing import forecast
from capwise.search.candidates import Candidates, learn
from capwise.search.shortlist import Shortlist
from capwise.search.tuning import Tuner, baseline_rule, with_safe_plan
from capwise.study.prepare import Job
from capwise.train.parallel import Progress, run_all

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Fitted:
    """One whole fit, tuned to each of the job's spends."""

    candidates: Candidates
    shortlist: Shortlist
    baseline: DecisionRule
    # For each spend, the policy for a budget; then for each, that for a limit on the drop. They differ in
    # what unfamiliar requests get: the best fixed plan at that spend, or the baseline.
    policies: Sequence[Mix]


@dataclass(frozen=True)
class Outcomes:
    """What policies do on trials that their fit never saw. Arrays are [policies, ..., trials]."""

    grades: Floats  # as `Replay.grades`
    cost_usd: Floats
    slow: Floats
    recorded: Floats  # the share that is real outcomes, and not estimates of missing ones


@dataclass(frozen=True)
class Fold:
    held: Ints
    outcomes: Outcomes
    familiar: Bools
    studied: Any = None  # what a `Study` function made of the fold


# From a fold's fit, its candidates on some trials, and the held-out ones among those.
Study = Callable[[Job, Fitted, Candidates, Ints], Any]


@dataclass(frozen=True)
class Choice:
    """The rule's result. `points` and `outcomes` line up with `fitted.policies`."""

    job: Job
    fitted: Fitted
    folds: Sequence[Fold]
    outcomes: Outcomes
    points: Sequence[StoredPoint]
    baseline: StoredPoint
    for_budget: Sequence[int]  # the points of each ladder, cheapest first
    for_limit: Sequence[int]
    chosen: tuple[int, float] | None = None  # a point and its share; None if the objective cannot be met


def apply_rule(job: Job, progress: Progress, study: Study | None = None) -> Choice:
    # 1. Split the conversations into five folds, and do the whole fit without each.
    # 2. Tune each fit to the same spends, and replay it on the fold that it has not seen.
    # 5. Fit on everything, and tune to those spends. It runs beside the folds, since it owes them nothing.
    divisions = divide(job.grid.group, job.grid.domain, job.seed)
    tasks = [(fit_on, job, np.arange(len(job.grid))), *((hold_out, job, one, study) for one in divisions)]
    fitted, *folds = run_all(_call, tasks, "Fitting the policy, and again without each fold", progress)
    outcomes = joined(folds)

    # 3. At each spend, bound what the folds lost. They state its accuracy, and the saved policy its cost.
    points = [
        _point(job, fitted.candidates, policy, outcomes.grades[at], _losses(job, outcomes, at))
        for at, policy in enumerate(fitted.policies)
    ]
    spends = len(job.spends_usd)
    ladders = _rising(points, range(spends)), _rising(points, range(spends, 2 * spends))
    choice = Choice(job, fitted, folds, outcomes, points, _baseline_point(job, fitted), *ladders)

    # 4. Give each policy the share of requests that its bound allows, and take the cheapest.
    return decided(choice)


def decided(choice: Choice) -> Choice:
    pick = _within_limit if choice.job.budget_usd is None else _within_budget
    return replace(choice, chosen=pick(choice))


def fit_on(job: Job, trials: Ints) -> Fitted:
    """It is given the examples of these trials and no others, so it can read no other outcome."""
    examples = job.examples.take(trials)
    candidates, shortlist = learn(
        examples, job.replies, job.method, job.max_stages, job.objective, job.fallback
    )
    tuner, baseline = Tuner(candidates, shortlist, shortlist.offered), baseline_rule(candidates)
    tuned = [tuner.tune(spend_usd) for spend_usd in job.spends_usd]
    return Fitted(
        candidates, shortlist, baseline, [*tuned, *(with_safe_plan(one, baseline) for one in tuned)]
    )


def hold_out(job: Job, division: Division, study: Study | None = None) -> Fold:
    seen, held = division
    fitted = fit_on(job, seen)
    # A fold has too few of a thinly run model's outcomes to estimate the rest from. So then the policy, which
    # is fixed by now, is replayed on the whole log, and only the held-out trials are kept.
    replayed = held if job.examples.present.all() else np.arange(len(job.grid))
    candidates, kept = fitted.candidates.on(job.examples.take(replayed)), np.searchsorted(replayed, held)
    outcomes = replay_all(job, candidates, fitted.policies, kept)
    studied = study(job, fitted, candidates, kept) if study else None
    return Fold(held, outcomes, candidates.prediction.familiar[kept], studied)


def replay_all(job: Job, candidates: Candidates, policies: Sequence[Mix], kept: Ints) -> Outcomes:
    """A mix counts as what is expected over its hash."""
    grid, replayed = candidates.examples.grid, dict[bytes, Floats]()

    def outcomes(rule: DecisionRule) -> Floats:
        if (choice := candidates.choice(rule).tobytes()) not in replayed:  # many rules choose alike
            run = candidates.replay(rule)
            imputed = np.asarray(run.gather(lambda stage: grid.imputed(stage.arm), False).any(axis=0))
            values = np.vstack([run.grades, run.cost_usd, slow(grid, run, job.objective), ~imputed])
            replayed[choice] = values[:, kept]
        return replayed[choice]

    table = np.array([sum(share * outcomes(rule) for share, rule in policy) for policy in policies])
    return Outcomes(table[:, :-3], table[:, -3], table[:, -2], table[:, -1])


def joined(folds: Sequence[Fold]) -> Outcomes:
    each = zip(*(vars(fold.outcomes).values() for fold in folds), strict=True)
    return Outcomes(*(in_order([fold.held for fold in folds], arrays, axis=-1) for arrays in each))


def stated_replays(candidates: Candidates, policy: Mix, grades: Floats) -> list[Replay]:
    """The saved policy's own calls, on cross-fitted estimates, with the grades that the folds earned."""
    return [replace(candidates.replay(rule), stated_grades=grades, refitted=True) for _, rule in policy]


def stored_point(job: Job, candidates: Candidates, policy: Mix, runs: Sequence[Replay]) -> StoredPoint:
    shares = np.zeros(len(candidates.plans))
    for share, rule in policy:
        shares += (
            share * np.bincount(candidates.choice(rule), job.grid.weight, len(shares)) / job.grid.weight.sum()
        )
    grid, run = mixed(job.grid, runs, [share for share, _ in policy])
    familiar = np.tile(candidates.prediction.familiar, len(runs))
    used = {plan: float(shares[plan]) for plan in np.flatnonzero(shares).tolist()}
    return StoredPoint(policy, used, forecast(grid, run, familiar, job.baseline, job.seed))


def _point(
    job: Job, candidates: Candidates, policy: Mix, grades: Floats, losses: dict[str, Loss]
) -> StoredPoint:
    return replace(
        stored_point(job, candidates, policy, stated_replays(candidates, policy, grades)), losses=losses
    )


def _baseline_point(job: Job, fitted: Fitted) -> StoredPoint:
    """Nothing was learned for it, so its replay is out of sample as it is."""
    candidates, policy = fitted.candidates, ((1.0, fitted.baseline),)
    losses = _losses(job, replay_all(job, candidates, [policy], np.arange(len(job.grid))), 0)
    if job.can_call_baseline:  # its drop from itself is known to be 0
        losses = {name: loss for name, loss in losses.items() if not name.startswith(DROP)}
    return replace(stored_point(job, candidates, policy, [candidates.replay(fitted.baseline)]), losses=losses)


def _losses(job: Job, outcomes: Outcomes, at: int) -> dict[str, Loss]:
    """The paired drop from the baseline, and whatever else the objective limits."""
    grid, grades = job.grid, outcomes.grades[at]
    drop, recorded = grid.score(job.baseline) - grades[SCORE], outcomes.recorded[at]
    known = min(float(recorded.mean()), float((~grid.imputed(job.baseline)).mean()))
    losses = {DROP: loss_of(drop, grid.weight, grid.group, known)}
    if job.objective.max_domain_drop_points is not None:
        for code in np.unique(grid.domain[grid.weight > 0]):
            inside = grid.weight * (grid.domain == code)
            losses[DOMAIN_DROP + grid.domains[code]] = loss_of(drop, inside, grid.group, known)
    return losses | own_losses(grid, grades[SILENT_FAILURE], outcomes.slow[at], job.objective, known)


def _rising(points: Sequence[StoredPoint], among: range) -> list[int]:
    """A spend at which the policy costs no more than at the one below has nothing new to offer."""
    kept: list[int] = []
    for at in among:
        if not kept or cost_usd(points[at]) > cost_usd(points[kept[-1]]) * (1 + _ROUNDING):
            kept.append(at)
    return kept


def _within_limit(choice: Choice) -> tuple[int, float] | None:
    found = cheapest_within(
        [choice.points[at] for at in choice.for_limit], choice.baseline, choice.job.objective
    )
    return found and (choice.for_limit[found[0]], found[1])


def _within_budget(choice: Choice) -> tuple[int, float] | None:
    """The policy tuned to the budget, or to the nearest spend under it that keeps any other limits."""
    budget_usd = choice.job.budget_usd or 0
    at = next(
        (at for at in reversed(choice.for_budget) if _fits(choice, choice.points[at], budget_usd)), None
    )
    return _or_baseline(choice, at, budget_usd)


def budget_ladder(choice: Choice) -> dict[tuple[int, float], StoredPoint]:
    """What each spend buys as a budget, cheapest first, by its point and share."""
    picks = (_or_baseline(choice, at, cost_usd(choice.points[at])) for at in choice.for_budget)
    ladder = {
        (at, share): choice.points[at] if share else choice.baseline for at, share in filter(None, picks)
    }
    return dict(sorted(ladder.items(), key=lambda item: cost_usd(item[1])))


def _or_baseline(choice: Choice, at: int | None, budget_usd: float) -> tuple[int, float] | None:
    """The baseline takes the point's place if the budget buys it, and nothing better was shown."""
    no_worse = at is None or accuracy(choice.baseline) >= accuracy(choice.points[at])
    if no_worse and _fits(choice, choice.baseline, budget_usd):
        return 0, 0.0
    return None if at is None else (at, 1.0)


def _fits(choice: Choice, point: StoredPoint, budget_usd: float) -> bool:
    affordable = cost_usd(point) <= budget_usd * (1 + _ROUNDING)
    return affordable and largest_share(point.losses, point.losses, choice.job.objective) is not None


def cost_usd(point: StoredPoint) -> float:
    assert point.forecast
    return point.forecast.cost_usd


def accuracy(point: StoredPoint) -> float:
    assert point.forecast
    return point.forecast.accuracy


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
