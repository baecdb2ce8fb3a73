"""Score routers and cascades on questions that they never saw, between the fixed arms and the oracle."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import numpy as np
import pandas as pd

from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource
from capwise.policy.objective import Objective
from capwise.pricing.prices import Prices
from capwise.replay.folds import FOLDS, Division, divide
from capwise.replay.intervals import DRAWS, ROUNDING
from capwise.study.choosing import choose
from capwise.study.divisions import chosen_domains, each_domain
from capwise.study.held_out import ROUTED_CASCADE, ROUTER, HeldOut, Predicted, study_fold
from capwise.study.offer import MIN_QUESTIONS
from capwise.study.prepare import Job, Options, prepare_jobs
from capwise.study.rule import Choice, Fold, hold_out
from capwise.study.scorecard import FIXED_FRONTIER, ORACLE, Row, Scorecard
from capwise.train.parallel import Progress, quiet, run_all, workers

SplitKind = Literal["folds", "domain", "chosen"]

_DOMAIN_DRAWS = 400


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayed):
    """Tidy frames, in which a missing `domain` means all together. docs/metrics.md lists the columns."""

    split: SplitKind
    method: str
    objective: Objective
    baseline: str
    score_name: str  # what the labels measure; the columns say `accuracy` whatever it is
    seeds: tuple[int, ...]
    questions: int
    verdict: str
    best_fixed_arm: str  # what the objective leads to without routing or cascading
    gaps: pd.DataFrame  # per split, method, domain and kind of policy: gap_closed
    scores: pd.DataFrame  # per domain and kind of policy
    methods: pd.DataFrame  # per method and kind of policy
    policy: pd.DataFrame  # per domain
    fixed_caps: pd.DataFrame  # per domain and cap; a missing cap means all pooled
    baselines: pd.DataFrame  # per domain
    arms: pd.DataFrame  # per domain
    predictions: pd.DataFrame  # per domain
    curves: pd.DataFrame
    calibration: pd.DataFrame
    importance: pd.DataFrame
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Run:
    """One method's folds under one seed."""

    job: Job
    folds: Sequence[Fold]
    choice: Choice | None  # the rule's, for the first method


def evaluate(
    log: Log | LogSource,
    prices: Prices = None,
    *,
    split: Literal["folds", "domain"] = "folds",
    train: Sequence[str] = (),
    test: Sequence[str] = (),
    seeds: int = 1,
    progress: Progress = quiet,
    **options: Unpack[Options],
) -> Evaluation:
    """Within domains (5 folds), with each domain held out, or from `train` domains to `test` domains.

    Figures are means over `seeds` consecutive seeds. Given several methods, `methods` sets them side by side
    on the same folds, and all else describes the first. `gaps` has each one within domains and across them.
    """
    if split not in ("folds", "domain"):
        raise CapwiseError(f"--split is folds or domain, not {split!r}.")
    if split == "domain" and (train or test):
        raise CapwiseError("Give --split domain, or --train and --test, not both.")
    if seeds < 1:
        raise CapwiseError(f"--seeds is 1 or more, not {seeds}.")
    with workers(options.get("scheduler")):
        methods = prepare_jobs(log, prices, options, progress)
        first = methods[0][0]
        kind: SplitKind = "chosen" if train or test else split
        splits = _splits(first, kind, train, test)
        runs = {one: [list[Run]() for _ in methods] for one in splits}  # [methods][seeds]
        for seed in range(first.seed, first.seed + seeds):
            # The rule picks its spend and share within domains: in the training ones, if those are named.
            ruled = [job.take(splits[kind][0][0]) if kind == "chosen" else job for job in methods[0]]
            studied = study_fold if "folds" in splits else None
            choice = choose([job.seeded(seed) for job in ruled], progress, studied)
            for one, apart in splits.items():
                for own, scopes in zip(runs[one], methods, strict=True):
                    own.append(_run(scopes, choice, apart, progress, rules=scopes is methods[0]))
        results = [score_runs(one, own, progress, rivals) for one, (own, *rivals) in runs.items()]
    warnings = [warning for one in results for warning in one.warnings]
    return replace(
        results[0],
        gaps=pd.concat([one.gaps for one in results], ignore_index=True),
        warnings=(*warnings, *first.warnings, *first.grid.log.warnings),
    )


def _run(
    scopes: Sequence[Job], choice: Choice, apart: Sequence[Division], progress: Progress, *, rules: bool
) -> Run:
    """A method in the scope, and at the spends, of the one that `rules`: the first, which made the choice."""
    made = choice.job
    job = next(job for job in scopes if job.scope == made.scope).seeded(made.seed)
    job = replace(job, named_baseline=made.baseline, spends_usd=made.spends_usd)
    if rules and not apart:
        return Run(job, choice.folds, choice)
    divisions = apart or divide(job.grid.group, job.grid.domain, job.seed)
    return run_method(job, divisions, progress, choice if rules else None)


def run_method(
    job: Job, divisions: Sequence[Division], progress: Progress, choice: Choice | None = None
) -> Run:
    """The first two steps of the rule, on these divisions."""
    calls = [(job, division, study_fold) for division in divisions]
    return Run(
        job, run_all(hold_out, calls, f"Fitting {job.method.name} without each test set", progress), choice
    )


def _splits(
    job: Job, kind: SplitKind, train: Sequence[str], test: Sequence[str]
) -> dict[SplitKind, list[Division]]:
    """The split that was asked for, and the one to set beside it. The folds, which go by seed, are empty."""
    if kind == "chosen":
        return {kind: [chosen_domains(job.grid, train, test)]}
    if kind == "folds":
        groups = each_domain(job.grid, FOLDS)
        return {kind: [], "domain": groups} if groups else {kind: []}
    if not (domains := each_domain(job.grid)):
        raise CapwiseError(
            f"--split domain needs a 'domain' column, and {MIN_QUESTIONS} questions outside a domain."
        )
    return {kind: domains, "folds": []}


def score_runs(
    split: SplitKind, seeds: Sequence[Run], progress: Progress, rivals: Sequence[Sequence[Run]] = ()
) -> Evaluation:
    progress("Scoring", 0, 1)
    job, runs = seeds[0].job, [HeldOut.of(run.job, run.folds, run.choice) for run in seeds]
    grid, tested = job.grid, job.grid.take(runs[0].trials)
    everyone = np.arange(len(tested))
    whole = Scorecard(job, runs, everyone, tested.weight, DRAWS)
    others = [
        Scorecard(
            own[0].job,
            [HeldOut.of(run.job, run.folds, run.choice) for run in own],
            everyone,
            tested.weight,
            DRAWS,
        )
        for own in rivals
    ]
    cards: dict[str | None, Scorecard] = {None: whole}
    for code in np.unique(tested.domain) if len(np.unique(grid.domain)) > 1 else ():
        rows = np.flatnonzero(tested.domain == code)
        cards[grid.domains[code]] = Scorecard(job, runs, rows, tested.take(rows).weight, _DOMAIN_DRAWS)

    def frame(part: Callable[[Scorecard], Iterable[Row]]) -> pd.DataFrame:
        rows = [{"domain": name, **row} for name, card in cards.items() for row in part(card)]
        table = pd.DataFrame(rows).astype({"domain": "str"})
        if "cap" in table:
            table["cap"] = table["cap"].astype(float).replace(np.inf, np.nan).astype("Int64")
        return table

    predicted: list[Predicted] = [fold.studied for run in seeds for fold in run.folds]
    commonest = {
        kind: [_commonest(plans) for plans in zip(*(one.commonest[kind] for one in predicted), strict=True)]
        for kind in runs[0].curves
    }
    importance = pd.concat(one.importance for one in predicted).groupby(["part", "feature"]).mean()
    scores, arm = frame(Scorecard.scores), _fixed_arm(job, whole)
    policy, baselines = frame(Scorecard.policy), frame(Scorecard.baselines)
    methods = pd.DataFrame(row for card in (whole, *others) for row in card.against(whole))
    oracle_known = np.isfinite(baselines.loc[baselines["baseline"] == ORACLE, "accuracy"].iloc[0])
    unit = np.zeros_like(grid.domain) if split == "folds" else grid.domain
    untested = [grid.domains[code] for code in np.setdiff1d(grid.domain, tested.domain)]
    skipped = f"Not held out, since too few questions would be left to learn from: {some(untested)}."
    return Evaluation(
        split=split,
        method=job.method.name,
        objective=job.objective,
        baseline=str(job.baseline),
        score_name=grid.log.score_name,
        seeds=tuple(range(job.seed, job.seed + len(seeds))),
        questions=tested.questions(),
        verdict=_verdict(scores[scores["domain"].isna()].set_index("policy"), arm)
        if oracle_known
        else _without_oracle(policy.iloc[0]),
        best_fixed_arm=arm,
        gaps=_gaps(split, job.method.name, scores, methods),
        scores=scores,
        methods=methods,
        policy=policy,
        fixed_caps=frame(lambda card: card.fixed_caps(unit)),
        baselines=baselines,
        arms=frame(Scorecard.arms),
        predictions=frame(Scorecard.predictions),
        curves=pd.DataFrame(whole.curves(commonest)),
        calibration=pd.DataFrame(whole.calibration()),
        importance=importance.sort_values(["part", "importance"], ascending=[True, False]).reset_index(),
        notes=job.notes,
        warnings=(skipped,) if untested and split == "domain" else (),
    )


def _gaps(split: SplitKind, first: str, scores: pd.DataFrame, methods: pd.DataFrame) -> pd.DataFrame:
    """The first method in each domain too, and the others in all together."""
    own = scores[~scores["policy"].isin([FIXED_FRONTIER, ORACLE])].assign(method=first)
    gaps = pd.concat([own, methods[methods["method"] != first]], ignore_index=True).assign(split=split)
    return gaps[["split", "method", "domain", "policy", "gap_closed", "gap_closed_low", "gap_closed_high"]]


def _commonest(names: Iterable[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def _fixed_arm(job: Job, card: Scorecard) -> str:
    """The one arm that best meets the objective, in hindsight."""
    arms, objective = pd.DataFrame(card.arms()).sort_values("cost_usd"), job.objective
    if objective.max_drop_points is None:
        within = arms[arms["cost_usd"] <= max(job.budget_usd or 0, arms["cost_usd"].min())]
        return str(within["arm"].iloc[within["accuracy"].argmax()])
    least = arms.loc[job.fallback, "accuracy"] - max(objective.max_drop_points, 0) / 100  # type: ignore[operator]
    return str(arms.loc[arms["accuracy"] >= least, "arm"].iloc[0])


def _without_oracle(policy: pd.Series) -> str:
    gain, low, high = (100 * policy[f"frontier_gain{end}"] for end in ("", "_low", "_high"))
    return (
        f"The policy is {gain:+.1f} ({low:+.1f} to {high:+.1f}) points from the fixed frontier. "
        "The oracle is unknown, since too few requests have an outcome of every model."
    )


def _verdict(scores: pd.DataFrame, arm: str) -> str:
    better = scores[scores.index.isin([ROUTER, ROUTED_CASCADE]) & (scores["gap_closed_low"] > ROUNDING)][
        "gap_closed"
    ]
    if better.empty:
        tried = "Routers and cascades are" if ROUTED_CASCADE in scores.index else "The router is"
        return f"{tried} no better than a fixed arm here: use {arm}."
    gap = "of the gap between the fixed frontier and the oracle"
    best, router = better.idxmax(), ROUTER
    if router not in better:
        return (
            f"The plain router is no better than a fixed arm, but a {best} closes {better.max():.1%} {gap}."
        )
    also = "" if best == router else f", and a {best} {better.max():.1%}"
    return f"The router closes {better[router]:.1%} {gap}{also}."
