"""Score routers and cascades on questions that they never saw, between the fixed arms and the oracle."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource
from capwise.policy.objective import Objective
from capwise.pricing.prices import Prices
from capwise.replay.intervals import DRAWS, ROUNDING
from capwise.study.divisions import chosen_domains, each_domain
from capwise.study.folds import Division, Fold, divide, run_fold
from capwise.study.held_out import HeldOut
from capwise.study.prepare import MIN_QUESTIONS, Job, Options, prepare_jobs
from capwise.study.scorecard import ORACLE, Row, Scorecard
from capwise.train.candidates import Family
from capwise.train.parallel import Progress, quiet, run_all, workers

SplitKind = Literal["folds", "domain", "chosen"]

_DOMAIN_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Evaluation:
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
    on the same folds, and all else describes the first.
    """
    if split not in ("folds", "domain"):
        raise CapwiseError(f"--split is folds or domain, not {split!r}.")
    if split == "domain" and (train or test):
        raise CapwiseError("Give --split domain, or --train and --test, not both.")
    if seeds < 1:
        raise CapwiseError(f"--seeds is 1 or more, not {seeds}.")
    with workers(options.get("scheduler")):
        job, *others = prepare_jobs(log, prices, options, progress)
        kind: SplitKind = "chosen" if train or test else split
        numbers = range(job.seed, job.seed + seeds)
        if kind == "folds":
            divisions = [divide(job.grid, seed) for seed in numbers]
        else:
            apart = each_domain(job.grid) if kind == "domain" else [chosen_domains(job.grid, train, test)]
            if not apart:
                raise CapwiseError(
                    f"--split domain needs a 'domain' column, and {MIN_QUESTIONS} questions outside a domain."
                )
            divisions = [apart] * seeds
        folds = run_divisions(job, divisions, progress)
        rivals = [(other, run_divisions(other, divisions, progress)) for other in others]
        result = score_folds(job, kind, folds, progress, rivals)
    return replace(result, warnings=(*result.warnings, *job.warnings, *job.grid.log.warnings))


def run_divisions(job: Job, divisions: Sequence[Sequence[Division]], progress: Progress) -> list[list[Fold]]:
    """[seeds][divisions]."""
    calls = [(job, *one, job.seed + at, True) for at, seed in enumerate(divisions) for one in seed]
    folds = iter(run_all(run_fold, calls, f"Fitting {job.method.name} without each test set", progress))
    return [[next(folds) for _ in seed] for seed in divisions]


def score_folds(
    job: Job,
    split: SplitKind,
    seeds: Sequence[Sequence[Fold]],
    progress: Progress,
    rivals: Sequence[tuple[Job, Sequence[Sequence[Fold]]]] = (),
) -> Evaluation:
    progress("Scoring", 0, 1)
    runs, grid = [HeldOut.of(job, folds) for folds in seeds], job.grid
    tested, folds = grid.take(runs[0].trials), [fold for seed in seeds for fold in seed]
    whole = Scorecard(job, runs, np.arange(len(tested)), tested.weight, DRAWS)
    others = [
        Scorecard(
            other, [HeldOut.of(other, folds) for folds in own], np.arange(len(tested)), tested.weight, DRAWS
        )
        for other, own in rivals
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

    predicted = [fold.predicted for fold in folds if fold.predicted]
    commonest = {
        family: [
            _commonest(plans) for plans in zip(*(one.commonest[family] for one in predicted), strict=True)
        ]
        for family in job.families
    }
    importance = pd.concat(one.importance for one in predicted).groupby(["part", "feature"]).mean()
    scores, arm = frame(Scorecard.scores), _commonest(str(fold.fixed_arm) for fold in folds)
    policy, baselines = frame(Scorecard.policy), frame(Scorecard.baselines)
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
        scores=scores,
        methods=pd.DataFrame(row for card in (whole, *others) for row in card.against(whole)),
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


def _commonest(names: Iterable[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def _without_oracle(policy: pd.Series) -> str:
    gain, low, high = (100 * policy[f"frontier_gain{end}"] for end in ("", "_low", "_high"))
    return (
        f"The policy is {gain:+.1f} ({low:+.1f} to {high:+.1f}) points from the fixed frontier. "
        "The oracle is unknown, since too few requests have an outcome of every model."
    )


def _verdict(scores: pd.DataFrame, arm: str) -> str:
    kinds = [family.value for family in Family if family is not Family.FIXED_ARM]
    better = scores[scores.index.isin(kinds) & (scores["gap_closed_low"] > ROUNDING)]["gap_closed"]
    if better.empty:
        tried = "Routers and cascades are" if Family.CASCADE.value in scores.index else "The router is"
        return f"{tried} no better than a fixed arm here: use {arm}."
    gap = "of the gap between the fixed frontier and the oracle"
    best, router = better.idxmax(), Family.ROUTER.value
    if router not in better:
        return (
            f"The plain router is no better than a fixed arm, but a {best} closes {better.max():.1%} {gap}."
        )
    also = "" if best == router else f", and a {best} {better.max():.1%}"
    return f"The router closes {better[router]:.1%} {gap}{also}."
