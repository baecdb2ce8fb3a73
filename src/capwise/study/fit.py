"""Fit a policy, and say what it will do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Unpack

import numpy as np
import pandas as pd

from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource
from capwise.policy.forecast import Forecast, Standing
from capwise.policy.ladder import UNSPENT
from capwise.policy.objective import Objective
from capwise.policy.policy import Policy
from capwise.pricing.prices import Prices
from capwise.replay.engine import Replay
from capwise.replay.intervals import ROUNDING
from capwise.replay.mixing import mixed
from capwise.replay.standing import domain_standing, standing
from capwise.replay.summary import ReplaySummary, summarise
from capwise.study.choosing import choose, chosen_replays, policy_of
from capwise.study.derived_caps import DerivedCaps, derived_caps, untested_caps
from capwise.study.ladder import (
    MoreData,
    buffered_share,
    drop_bound,
    drop_risk,
    ladder_table,
    limits_table,
    more_data,
    plan_rows,
)
from capwise.study.prepare import Job, Options, prepare_job
from capwise.study.rule import Choice
from capwise.train.parallel import Progress, quiet, workers

_LEAST_DOMAIN = 20  # questions: a smaller domain would be the worst by chance alone


@dataclass(frozen=True)
class Fit:
    """The saved policy. Its accuracy is that of the folds, and its cost its own."""

    policy: Policy = field(repr=False)
    policy_id: str
    family: str
    objective: Objective
    score_name: str  # what `accuracy` measures, wherever it stands
    unit: str  # what is counted: a request, or a task
    decides_each: str  # conversation or turn
    description: str
    reason: str
    keeps_baseline: bool  # nothing could be shown to do better
    policy_share: float  # of the requests; the others get the baseline, by hash
    buffered_share: float  # of the requests: their plan has a first reply that cannot be streamed
    drop_bound: float  # at the objective's confidence, the real drop is at most this
    drop_risk: float  # the chance that it is over --max-drop, or over its default
    more_data: MoreData | None  # None if it would buy nothing
    plans: pd.DataFrame  # plan, description, share: of the log's requests
    standing: Standing
    held_out: ReplaySummary
    forecast: Forecast
    # Each has a row for the default point, which is `chosen`, and for others, cheapest first: the fields of
    # Forecast, family, description, drop_bound, buffered_share, plans, model_cost_usd, and the flag's value.
    ladder: pd.DataFrame  # by budget_usd_per_1000
    limits: pd.DataFrame  # by max_drop_points
    domains: pd.DataFrame  # against the baseline
    worst_domain: str | None  # where the policy loses most to the baseline, if it loses in any
    derived_caps: DerivedCaps | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    grid: Grid = field(repr=False)  # under a mix, each trial appears once for each of its rules
    replay: Replay = field(repr=False)


def fit(
    log: Log | LogSource, prices: Prices = None, *, progress: Progress = quiet, **options: Unpack[Options]
) -> Policy:
    """The policy that best meets the objective. See `Options`; the default is `max_drop=1`."""
    with workers(options.get("scheduler")):
        return policy_of(choose(prepare_job(log, prices, options, progress), progress))


def fit_and_report(log: Log | LogSource, prices: Prices, options: Options, progress: Progress = quiet) -> Fit:
    with workers(options.get("scheduler")):
        choice = choose(prepare_job(log, prices, options, progress), progress)
        result = report_fit(choice)
    return replace(result, warnings=(*result.warnings, *choice.job.grid.log.warnings))


def report_fit(choice: Choice) -> Fit:
    assert choice.chosen
    job, policy, share = choice.job, policy_of(choice), choice.chosen[1]
    assert policy.forecast
    rules, runs = chosen_replays(choice)
    grid, replay = mixed(job.grid, runs, [own for own, _ in rules])
    familiar = np.tile(choice.fitted.candidates.prediction.familiar, len(runs))
    held_out = summarise(grid, replay, seed=job.seed, familiar=familiar)
    stands = standing(grid, replay, job.baseline, job.examples.arms, job.seed)
    domains = domain_standing(grid, replay, job.baseline, job.seed)
    keeps_baseline = not share and job.can_call_baseline
    return Fit(
        policy=policy,
        policy_id=policy.id,
        family=policy.at().family,
        objective=job.objective,
        score_name=policy.score_name,
        unit=policy.unit,
        decides_each=policy.decides_each,
        description=policy.describe(),
        reason=_reason(job, policy.forecast, keeps_baseline=keeps_baseline),
        keeps_baseline=keeps_baseline,
        policy_share=share,
        buffered_share=buffered_share(policy.at()),
        drop_bound=drop_bound(choice, *choice.chosen),
        drop_risk=drop_risk(choice),
        more_data=more_data(choice, stands.saving),
        plans=pd.DataFrame(plan_rows(policy.at())),
        standing=stands,
        held_out=held_out,
        forecast=policy.forecast,
        ladder=ladder_table(choice, policy),
        limits=limits_table(choice, policy),
        domains=domains,
        worst_domain=_worst(domains),
        derived_caps=derived_caps(choice, stands),
        notes=job.notes,
        warnings=(*_warnings(job), *held_out.warnings, *job.warnings),
        grid=grid,
        replay=replay,
    )


def _worst(domains: pd.DataFrame) -> str | None:
    judged = domains[domains["questions"] >= _LEAST_DOMAIN]
    losing = judged[judged["accuracy_difference"] < -ROUNDING].sort_values("accuracy_difference")
    return str(losing["domain"].iloc[0]) if len(losing) and len(domains) > 1 else None


def _reason(job: Job, forecast: Forecast, *, keeps_baseline: bool) -> str:
    log, budget = job.grid.log, job.objective.budget_usd_per_1000
    goal = job.objective.describe(log.score_name, log.unit)
    if keeps_baseline:
        found = (
            "that does better within the budget" if budget is not None else "that saves and keeps the limit"
        )
        return f"This log shows no other policy {found}. You asked for {goal}."
    if budget is not None and (spent := 1000 * forecast.cost_usd) < UNSPENT * budget:
        return f"It is {goal}. It spends only ${spent:.3g}, since more money was not found to buy anything."
    return f"It is {goal}."


def _warnings(job: Job) -> Iterator[str]:
    if not job.examples.label.any():
        yield "No model answers any question correctly: check the labels."
    yield from untested_caps(job)
