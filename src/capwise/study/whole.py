"""The whole job: audit a log, fit a policy, score it, and price it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Unpack

import pandas as pd

from capwise.audit.findings import Audit
from capwise.audit.run import audit_log
from capwise.core.display import Displayed
from capwise.core.wording import some
from capwise.outcomes.log import Log, Source
from capwise.outcomes.read import LogSource, read_log
from capwise.plans.plan import Plan
from capwise.policy.policy import Policy
from capwise.pricing.prices import Prices, price_table
from capwise.replay.folds import FOLDS
from capwise.replay.intervals import ROUNDING
from capwise.study.cascade import Cascade, cascade
from capwise.study.choosing import choose
from capwise.study.divisions import each_domain
from capwise.study.economics import Assumptions, Economics, economics
from capwise.study.evaluate import Evaluation, Run, run_method, score_runs
from capwise.study.fit import Fit, report_fit
from capwise.study.held_out import study_fold
from capwise.study.prepare import Options, prepare_job
from capwise.study.profiles import plan_profiles
from capwise.study.redact import redacted, redacted_warnings
from capwise.train.parallel import Progress, quiet, workers

_AUDIT_LEAD = 2  # of the audit's warnings, those that come before the fit's


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """What results.json holds."""

    format: str = field(default="capwise-study", kw_only=True)
    version: int = field(default=3, kw_only=True)
    sources: tuple[Source, ...]
    seed: int
    folds: int
    fit: Fit
    economics: Economics
    profiles: pd.DataFrame  # for each plan: what sets its requests apart, and examples
    cascade: Cascade | None  # the user's own plan, against the same baseline
    evaluation: Evaluation  # within domains, on the fit's own folds
    transfer: Evaluation | None  # with domains held out, in at most `folds` groups; None with one domain
    audit: Audit
    prices: pd.DataFrame
    notes: tuple[str, ...]  # how the figures were made
    warnings: tuple[str, ...]  # those most likely to change the decision first
    has_text: bool = True  # it quotes some of the log's requests and replies

    @property
    def policy(self) -> Policy:
        return self.fit.policy


def run_study(
    log: Log | LogSource,
    prices: Prices = None,
    *,
    plan: Plan | None = None,
    volume: int = Assumptions.volume,
    text: bool = True,
    progress: Progress = quiet,
    **options: Unpack[Options],
) -> Study:
    """Writes nothing. `plan` is set beside the fitted policy, and `volume` is requests a month.

    With `text=False` the result quotes no request, reply or reference from the log.
    """
    assumptions = Assumptions(volume=volume)
    progress("Reading the log", 0, 1)
    log = log if isinstance(log, Log) else read_log(log)
    with workers(options.get("scheduler")):
        choice = choose(prepare_job(log, prices, options, progress), progress, study_fold)
        job = choice.job
        if (limit := job.objective.max_drop_points) is not None:
            assumptions = replace(assumptions, max_drop=max(limit, 0))
        own = None
        if plan is not None:
            mix, pin, base = options.get("weights"), options.get("pin"), job.baseline
            own = cascade(
                log, plan, prices, weights=mix, baseline=base, pin=pin, assumptions=assumptions, seed=job.seed
            )
        fit = report_fit(choice)
        evaluation, transfer = score_runs("folds", [Run(job, choice.folds, choice)], progress), None
        if divisions := each_domain(job.grid, FOLDS):
            transfer = score_runs("domain", [run_method(job, divisions, progress, choice)], progress)
        audit = audit_log(
            log, prices, weights=options.get("weights"), caps=options.get("caps"), progress=progress
        )
    warnings = [
        *audit.warnings[:_AUDIT_LEAD],
        *fit.warnings,
        *(_transfer_warnings(transfer) if transfer and fit.family != "fixed arm" else ()),
        *audit.warnings[_AUDIT_LEAD:],
    ]
    study = Study(
        sources=log.sources,
        seed=job.seed,
        folds=FOLDS,
        fit=fit,
        economics=economics(fit.grid, fit.replay, job.baseline, assumptions, seed=job.seed),
        profiles=plan_profiles(fit.policy, fit.grid, fit.replay, job.seed),
        cascade=own,
        evaluation=evaluation,
        transfer=transfer,
        audit=audit,
        prices=price_table(fit.policy.prices),
        notes=job.notes,
        warnings=tuple(dict.fromkeys(warnings)),
    )
    return study if text else _without_text(study)


def _without_text(study: Study) -> Study:
    """Names of models and domains stay."""
    nothing, fit = study.profiles["plan"].map(lambda _: ()), study.fit
    return replace(
        study,
        has_text=False,
        fit=replace(fit, held_out=redacted(fit.held_out), warnings=redacted_warnings(fit.warnings)),
        cascade=study.cascade and redacted(study.cascade),
        profiles=study.profiles.assign(words=nothing, examples=nothing),
        warnings=redacted_warnings(study.warnings),
    )


def _transfer_warnings(transfer: Evaluation) -> Iterator[str]:
    remedy, overall = "fit again when traffic changes", transfer.policy.iloc[0]
    domains = transfer.policy.dropna(subset="domain").sort_values("trained_arm_gain")
    if len(worse := domains[domains["trained_arm_gain_high"] < -ROUNDING]):
        yield (
            f"Fitted without {some(worse['domain'])}, the policy is worse there than one model at the same "
            f"spend: {remedy}."
        )
    elif -100 * overall["accuracy_difference_high"] > (transfer.objective.max_drop_points or math.inf):
        drop = -100 * overall["accuracy_difference"]
        yield f"On domains that it was not fitted on, the policy drops {drop:.1f} points: {remedy}."
