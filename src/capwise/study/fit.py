"""Fit a policy, forecast what it will do, and measure the procedure that made it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource
from capwise.policy.describe import FIXED_ARM, MIX
from capwise.policy.forecast import Forecast
from capwise.policy.ladder import UNSPENT, OperatingPoint
from capwise.policy.objective import Objective
from capwise.policy.policy import Policy
from capwise.pricing.prices import Prices
from capwise.replay.engine import Replay
from capwise.replay.figures import Figures, figures_of
from capwise.replay.forecast import forecast
from capwise.replay.intervals import ROUNDING
from capwise.replay.standing import Standing, domain_standing, standing
from capwise.replay.summary import ReplaySummary, summarise
from capwise.study.folds import Fold, divide, learn, replay_assignments, run_fold
from capwise.study.forecast import (
    DerivedCaps,
    Expected,
    derived_caps,
    drop_risk,
    expect,
    model_costs,
    stored_figures,
)
from capwise.study.prepare import Job, Options, prepare_job
from capwise.train.assemble import assemble
from capwise.train.choose import Choice
from capwise.train.parallel import Progress, quiet, run_all, run_each, workers

_LEAST_DOMAIN = 20  # questions: a smaller domain would be the worst by chance alone


@dataclass(frozen=True)
class Procedure(Figures, Standing):
    """Nested: each fold fits and chooses again without its own questions, and may choose another policy.

    These figures compare methods. They do not describe the saved policy.
    """


@dataclass(frozen=True)
class Saved:
    """The saved policy, out of sample, with the optimism of choosing it taken off."""

    policy: Policy = field(repr=False)
    policy_id: str
    family: str
    objective: Objective
    score_name: str  # what `accuracy` measures, wherever it stands
    description: str
    reason: str
    plans: pd.DataFrame  # plan, description, share: of the log's questions
    standing: Standing
    held_out: ReplaySummary
    forecast: Forecast
    best_model: str  # what --max-drop is measured from
    drop_risk: float  # the chance that the real drop is over --max-drop, or over its default
    # A row for each operating point, cheapest first, and one for the mix that meets the objective, if any:
    # budget_usd_per_1000, chosen, family, description, the fields of Forecast, drop_risk, plans,
    # and model_cost_usd
    ladder: pd.DataFrame
    domains: pd.DataFrame  # against the baseline
    worst_domain: str | None  # where the policy loses most to the baseline, if it loses in any
    derived_caps: DerivedCaps | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    grid: Grid = field(repr=False)  # under a mix, each trial appears once for each of the two points
    replay: Replay = field(repr=False)


@dataclass(frozen=True)
class Fit(Saved):
    procedure: Procedure
    fold_families: tuple[str, ...]


def fit(
    log: Log | LogSource, prices: Prices = None, *, progress: Progress = quiet, **options: Unpack[Options]
) -> Policy:
    """The policy that best meets the objective. See `Options`; the default is `max_drop=1`."""
    with workers(options.get("scheduler")):
        job = prepare_job(log, prices, options, progress)
        return run_all(fit_saved, [(job,)], "Fitting the policy", progress)[0].policy


def fit_and_report(log: Log | LogSource, prices: Prices, options: Options, progress: Progress = quiet) -> Fit:
    with workers(options.get("scheduler")):
        job = prepare_job(log, prices, options, progress)
        result, _ = fit_job(job, progress, curves=False)
    return replace(result, warnings=(*result.warnings, *job.grid.log.warnings))


def fit_job(job: Job, progress: Progress, *, curves: bool) -> tuple[Fit, list[Fold]]:
    grid = job.grid
    calls = [(_choose, job), *((run_fold, job, *one, job.seed, curves) for one in divide(grid, job.seed))]
    results = run_each(_call, calls, "Fitting the policy, and again without each fold", progress)
    # The forecast is made here, so that the workers' six tasks are of one size and end together.
    saved, folds = _forecast(job, next(results)), list(results)
    nested = replay_assignments(job, [fold.chosen for fold in folds])
    stands = standing(grid, nested, job.baseline, job.examples.arms, job.seed)
    procedure = Procedure(**vars(figures_of(grid, nested, job.seed)), **vars(stands))
    families = tuple(fold.chosen.family for fold in folds)
    saved = replace(saved, warnings=(*_doubts(saved, procedure), *saved.warnings))
    return Fit(**vars(saved), procedure=procedure, fold_families=families), folds


def fit_saved(job: Job) -> Saved:
    """Fit the predictor, choose the ladder and the point on it, and forecast each."""
    return _forecast(job, _choose(job))


def _choose(job: Job) -> Choice:
    _, choice = learn(job, np.ones(len(job.grid), bool), job.seed)
    if choice.unmet:
        goal = job.objective.describe(job.grid.log.score_name)
        raise CapwiseError(f"No policy can be {goal}: {choice.unmet}.")
    return choice


def _forecast(job: Job, choice: Choice) -> Saved:
    score_name = job.grid.log.score_name
    expected: dict[float, Expected] = {
        at: expect(choice.points, {point: 1.0}) for at, point in enumerate(choice.ladder)
    }
    own = expected[choice.position] = expect(choice.points, choice.mixture)
    forecasts = {
        at: forecast(one.grid, one.replay, one.familiar, job.baseline, job.seed)
        for at, one in expected.items()
    }
    held_out = summarise(own.grid, own.replay, seed=job.seed)
    stands = standing(own.grid, own.replay, job.baseline, job.examples.arms, job.seed)
    manifest, parts = assemble(choice, [forecasts[at] for at in range(len(choice.ladder))])
    manifest = replace(
        manifest,
        objective=job.objective,
        data_digest=job.data_digest,
        seed=job.seed,
        baseline=stands.baseline,
        score_name=score_name,
        held_out=stored_figures(held_out, stands),
        forecast=forecasts[choice.position],
        notes=job.notes,
    )
    policy = Policy(manifest, parts)
    points: dict[float, OperatingPoint] = dict(enumerate(policy.ladder)) | {choice.position: policy.at()}
    rows = {at: _row(job, points[at], expected[at], chosen=at == choice.position) for at in sorted(points)}
    domains = domain_standing(own.grid, own.replay, job.baseline, job.seed)
    return Saved(
        policy=policy,
        policy_id=policy.id,
        family=policy.at().family,
        objective=job.objective,
        score_name=score_name,
        description=policy.describe(),
        reason=_reason(job, policy),
        plans=pd.DataFrame(rows[choice.position]["plans"]),
        standing=stands,
        held_out=held_out,
        forecast=forecasts[choice.position],
        best_model=str(job.examples.arms[job.examples.best()]),
        drop_risk=rows[choice.position]["drop_risk"],
        ladder=pd.DataFrame(list(rows.values())),
        domains=domains,
        worst_domain=_worst(domains),
        derived_caps=derived_caps(job, choice.points, choice.mixture, stands.saving),
        notes=job.notes,
        warnings=(*_warnings(job, policy, stands), *held_out.warnings, *job.warnings),
        grid=own.grid,
        replay=own.replay,
    )


def _call(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


def _row(job: Job, point: OperatingPoint, expected: Expected, *, chosen: bool) -> dict[str, Any]:
    assert point.forecast is not None
    plans = sorted(zip(point.plans, point.shares, strict=True), key=lambda one: -one[1])
    return {
        "budget_usd_per_1000": 1000 * point.forecast.cost_usd,
        "chosen": chosen,
        "family": point.family,
        "description": point.description,
        **vars(point.forecast),
        "drop_risk": drop_risk(job, expected),
        "plans": [
            {"plan": str(plan), "description": plan.describe(), "share": share} for plan, share in plans
        ],
        "model_cost_usd": model_costs(expected),
    }


def _worst(domains: pd.DataFrame) -> str | None:
    judged = domains[domains["questions"] >= _LEAST_DOMAIN]
    losing = judged[judged["accuracy_difference"] < -ROUNDING].sort_values("accuracy_difference")
    return str(losing["domain"].iloc[0]) if len(losing) and len(domains) > 1 else None


def _reason(job: Job, policy: Policy) -> str:
    goal, budget = job.objective.describe(policy.score_name), job.objective.budget_usd_per_1000
    assert policy.forecast is not None
    if _only_arms(policy):
        tried = "router" if job.max_stages == 1 else "router or cascade"
        reason = (
            f"It is {goal}: no {tried} was {'cheaper' if budget is None else 'better'} by more than noise."
        )
    else:
        reason = f"It is {goal}, and no simpler kind of policy does as well."
    if budget is not None and (spent := 1000 * policy.forecast.cost_usd) < UNSPENT * budget:
        reason += f" It spends only ${spent:.3g}: within this budget, more money buys nothing beyond noise."
    return reason


def _only_arms(policy: Policy) -> bool:
    return policy.at().family in (FIXED_ARM, MIX) and all(len(plan.stages) == 1 for plan in policy.plans)


def _doubts(saved: Saved, procedure: Procedure) -> Iterator[str]:
    """The nested folds had no part in the forecast, so they are a test of it."""
    own = saved.standing
    if own.frontier_gain > procedure.frontier_gain_high and own.frontier_gain_low > procedure.frontier_gain:
        yield (
            f"The forecast may be too high: it is {100 * own.frontier_gain:+.1f} points from a mix of fixed "
            f"arms, and policies fitted without each fold were {100 * procedure.frontier_gain:+.1f}. "
            "Replay the policy on a new log before you rely on it."
        )


def _warnings(job: Job, policy: Policy, stands: Standing) -> Iterator[str]:
    if not _only_arms(policy) and stands.frontier_gain_low <= ROUNDING:
        yield "This policy is not clearly better than a mix of fixed arms at the same spend."
    if not job.examples.score.any():
        yield "No model answers any question correctly: check the labels."
