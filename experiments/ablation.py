"""What each part of the default method earns: the frontier gap closed with it, less that without it.

Usage: python -m experiments.ablation [LOG ...]
Each log is fitted on 200 and on 1,000 questions, several times, and scored on the others of a sample of
4,000. "All" fits on four fifths of the whole log, in as many of five folds as score 4,000 questions.
Taking out a part repeats only the steps that it belongs to: the others keep the whole method's results.
"""

import copy
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from capwise import read_log
from capwise.core.arrays import Bools, Ints
from capwise.replay.folds import FOLDS
from capwise.replay.frontier import exchange_rates
from capwise.replay.intervals import Bootstrap
from capwise.replay.scores import Curve, FrontierScores
from capwise.study.folds import Division, divide
from capwise.study.prepare import Job, prepare_job
from capwise.train.candidates import Family, Learner
from capwise.train.examples import Split
from capwise.train.parallel import quiet
from capwise.train.shrinkage import Shrinkage
from experiments.common import DATA, OUT, SETS, joined, mean_cell, print_table
from experiments.generated import GENERATED, generate

TINY = ("lineage", "cap-sweep")  # under 200 questions: shown, but their noise would swamp the means
LOGS = (*SETS, "paretobandit", "gsm8k", "mmlu", "templates", *TINY)
SAMPLE, DRAWS, RATES = 4000, {"200": 4, "1000": 3, "all": 1}, 40
WHOLE = "The whole method closes"

ENCODER, TREES = "train.blend.fit_encoder", "train.blend.fit_hazard"
CHECK, SEARCH, SHORTLIST = (f"train.candidates.{name}" for name in ("Verdicts", "search", "Shortlist.of"))
STEPS = ENCODER, TREES, CHECK, SEARCH, SHORTLIST


Change = Callable[[Any], Any]  # from what a name stands for, to what takes its place


def constant(value: object) -> Change:
    return lambda _: value


def then(alter: Change) -> Change:
    return lambda function: lambda *given: alter(function(*given))


def without_learner(index: int) -> Change:
    return then(lambda scores: scores * (np.arange(scores.shape[1]) != index)[:, None, None])


def unlearned(verdicts: Any) -> Any:
    def make(replies: Any, *rest: Any) -> Any:
        replies = copy.copy(replies)
        replies.evidence = {}
        return verdicts(replies, *rest)

    return make


# For each part: the steps to repeat, the name to patch, and how.
PARTS: dict[str, tuple[tuple[str, ...], str, Change]] = {
    "Ridge": ((ENCODER, TREES), "train.encoder.scores_of", without_learner(0)),
    "Neighbours": ((ENCODER, TREES), "train.encoder.scores_of", without_learner(1)),
    "Text statistics": ((ENCODER, TREES), "train.encoder.standardise", then(np.zeros_like)),
    "Trees": ((TREES,), "train.hazard._SETTINGS", constant({"eta": 0})),
    "The stack's fitted weights": (
        (),
        "train.blend._shares",
        then(lambda shares: np.full_like(shares, 1 / 3)),
    ),
    "Each model's curve over difficulty": ((), "train.blend._CURVE_ALPHA", constant(1e12)),
    "Bends in the curves": ((), "predict.predictor._CENTRES", lambda centres: centres + 100),
    "The ridge for plans": ((), "train.predictor._ALPHA", constant(1e12)),
    "Shrinkage": ((), "train.candidates.fit_shrinkage", constant(lambda *_: Shrinkage())),
    "Its choice on inner folds": (
        (),
        "train.candidates.fit_shrinkage",
        constant(lambda *_: Shrinkage([0.5])),
    ),
    "Penalty on stages": ((SHORTLIST,), "train.shortlist._STAGE_PENALTY", constant(0)),
    "Third stage": ((SEARCH, SHORTLIST), SEARCH, lambda search: lambda *given: search(*given[:-1], 2)),
    "Learned check": ((CHECK, SEARCH, SHORTLIST), CHECK, unlearned),
    "Its reading of the reply's words": (
        (CHECK, SHORTLIST),
        "train.accept.sparse_ridge",
        then(np.zeros_like),
    ),
}
# All three say how hard a question is, and stand in for each other. So they are also taken out at once.
OVERLAPPING = "Text statistics", "Each model's curve over difficulty", "The ridge for plans"
TRIED = {
    WHOLE: (),
    **{part: (part,) for part in PARTS},
    "Statistics, curves and the ridge for plans": OVERLAPPING,
}


def load(name: str, sampled: bool) -> Job:
    """Where a log has no prices, these stand in: a dearer model is one that is more often right."""
    if name in GENERATED:
        return prepare_job(*generate(*GENERATED[name]), {}, quiet)
    folder = DATA / name
    log = read_log(
        folder / "outcomes.parquet" if folder.exists() else sorted(DATA.rglob(f"routellm/**/{name}*.csv"))
    )
    if sampled:
        question = log.table["question"].cat.codes.to_numpy()
        log = log.take(np.random.default_rng(0).permutation(question.max() + 1)[question] < SAMPLE)
    models = log.table.groupby("model")["correct"].mean().sort_values().index
    rates = np.geomspace(0.5, 10, len(models))
    guessed = pd.DataFrame({"model": models, "input_usd_per_mtok": rates, "output_usd_per_mtok": rates})
    return prepare_job(log, folder / "prices.csv" if (folder / "prices.csv").exists() else guessed, {}, quiet)


def curves(job: Job, training: Bools, test: Ints) -> Iterator[tuple[str, Curve]]:
    """The routed cascade's, for the whole method and then without each part."""
    split, kept = Split.of(job.grid, training, 0), {}
    rates = exchange_rates(job.examples.cost_usd.mean(axis=0), RATES)

    def remembered(step: str) -> Change:
        return lambda run: lambda *given: kept[step] if step in kept else kept.setdefault(step, run(*given))

    for part, without in TRIED.items():
        repeated = {step for one in without for step in PARTS[one][0]}
        changes = [(step, remembered(step)) for step in STEPS if step not in repeated]
        with ExitStack() as patches:
            for name, how in (*changes, *(PARTS[one][1:] for one in without)):
                patches.enter_context(patch(f"capwise.{name}", how(resolve_name(f"capwise.{name}"))))
            found = Learner(job.replies, split).candidates(job.max_stages, job.objective)
        outcomes = Curve(found.shortlist.score, found.shortlist.cost_usd)[test]
        yield part, outcomes.pick(found.choices(Family.ROUTED_CASCADE, rates)[:, test].T)


def draws(job: Job, size: str) -> Iterator[list[Division]]:
    grid = job.grid
    if size == "all":
        yield divide(grid, 0)[: math.ceil(FOLDS * SAMPLE / grid.questions())]
        return
    groups, count = np.random.default_rng(0).permutation(np.unique(grid.group)), int(size)
    for draw in range(min(DRAWS[size], len(groups) // count) if len(groups) > count else 0):
        training = np.isin(grid.group, groups[draw * count : (draw + 1) * count])
        yield [(training, np.flatnonzero(~training))]


def run(name: str, size: str) -> pd.DataFrame:
    """A row for each draw of training questions, and a column for each part."""
    job, rows = load(name, size != "all"), []
    examples, grid = job.examples, job.grid
    for divisions in draws(job, size):
        with threadpool_limits(1):
            folds = [dict(curves(job, *division)) for division in divisions]
        test = np.concatenate([test for _, test in divisions])
        sample = Bootstrap(grid.group[test], grid.weight[test], draws=0)
        scores = FrontierScores(Curve(examples.score, examples.cost_usd)[test], examples.layout.top, sample)
        frontiers = {part: scores.frontier(joined([fold[part] for fold in folds])) for part in folds[0]}
        gaps = {part: 100 * scores.gap_closed(frontier)[0] for part, frontier in frontiers.items()}
        rows.append({"log": name, "size": size, **gaps})
    return pd.DataFrame(rows)


def report(runs: pd.DataFrame) -> None:
    runs = runs.set_index(["log", "size"]).dropna()
    earned = runs.rsub(runs[WHOLE], axis=0).assign(**{WHOLE: runs[WHOLE]})
    cells = earned.groupby(["log", "size"], sort=False).mean()
    logs, cells = cells.groupby("log", sort=False).mean(), cells.drop(list(TINY), errors="ignore")
    sizes = cells.groupby("size", sort=False).mean()
    print_table(
        ("Points of the gap earned", *sizes.index, "Mean over logs and sizes"),
        [(part, *(f"{one:.1f}" for one in sizes[part]), mean_cell(cells[part].to_numpy())) for part in cells],
    )
    print_table(
        ("Mean over sizes", *logs.index), [(part, *(f"{one:.1f}" for one in logs[part])) for part in logs]
    )


def main() -> None:
    # Processes, since a patch would reach other threads.
    tasks = (joblib.delayed(run)(name, size) for name in sys.argv[1:] or LOGS for size in DRAWS)
    runs = pd.concat(joblib.Parallel(n_jobs=-1)(tasks))
    OUT.mkdir(exist_ok=True)
    runs.to_csv(OUT / "ablation.csv", index=False)
    report(runs)


if __name__ == "__main__":
    main()
