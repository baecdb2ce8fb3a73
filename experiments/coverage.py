"""Is the forecast true? Fit on a random sample of a log, and replay that policy on all the other questions.

Usage: python -m experiments.coverage [SET ...] [--sizes N ...] [--samples N] [--resume]
Each sample is fitted once, for the default objective and for a budget of 30% of the best model's cost.
The other questions are a sample too, so their own noise counts against the intervals: with 2,000 of
zeroeval's 2,840 questions in the fit, a perfect 95% interval would cover 71% of the time.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

from capwise.core.arrays import Ints
from capwise.policy.ladder import UNSPENT
from capwise.policy.objective import Objective
from capwise.replay.forecast import forecast
from capwise.study.folds import Assignment, learn, replay_assignments
from capwise.study.forecast import expect
from capwise.study.prepare import Job
from capwise.train.choose import Choice, choose
from capwise.train.parallel import run_all, workers
from experiments.common import OUT, SETS, load, print_table

BUDGET_SHARE, NEAR = 0.3, 0.15
_Z = 1.96


def trial(job: Job, size: int, seed: int) -> pd.DataFrame:
    """A row for each objective: what was stated, and what happened."""
    examples, groups = job.examples, np.unique(job.grid.group)
    training = np.isin(
        job.grid.group, np.random.default_rng([size, seed]).choice(groups, size, replace=False)
    )
    candidates, default = learn(job, training, seed)
    budget_usd = BUDGET_SHARE * float(
        candidates.split.mean(examples.cost_usd)[examples.best(candidates.split)]
    )
    within = choose(candidates, Objective(1000 * budget_usd), job.families)
    rows = [
        {"objective": "--max-drop 1", **compare(job, default, np.flatnonzero(~training))},
        {"objective": "--budget", **compare(job, within, np.flatnonzero(~training))},
    ]
    if rows[1]["cost_usd"] >= UNSPENT * budget_usd:  # otherwise the fit says that more money buys nothing
        rows[1]["spend"] = rows[1]["real_cost_usd"] / budget_usd
    return pd.DataFrame(rows)


def compare(job: Job, choice: Choice, rest: Ints) -> dict[str, float]:
    expected = expect(choice.points, choice.mixture)
    sample = replace(expected.replay, known=~np.isin(expected.grid.group, job.grid.group[rest]))
    stated = forecast(expected.grid, sample, expected.familiar, job.baseline, choice.points.split.seed)
    real, weight = replay_assignments(job, [Assignment.of(choice, rest)]), job.grid.weight[rest]
    accuracy, cost = (float(np.average(one[rest], weights=weight)) for one in (real.score, real.cost_usd))
    return vars(stated) | {"real_accuracy": accuracy, "real_cost_usd": cost}


def summary(runs: pd.DataFrame) -> list[str]:
    off = (runs["real_cost_usd"] - runs["cost_usd"]).abs()
    near, error = (
        off <= NEAR * runs["real_cost_usd"],
        (runs["cost_usd_high"] - runs["cost_usd_low"]) / (2 * _Z),
    )
    covered = (
        runs[f"real_{name}"].between(runs[f"{name}_low"], runs[f"{name}_high"])
        for name in ("cost_usd", "accuracy")
    )
    spend = runs.get("spend", pd.Series(dtype=float)).dropna()
    return [
        *(f"{holds.mean():.0%}" for holds in (near, near | (off <= 2 * error), *covered)),
        f"{100 * (runs['accuracy'] - runs['real_accuracy']).mean():+.1f}",
        f"{spend.mean():.2f}" if len(spend) else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="*", default=[*SETS, "paretobandit"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[200, 500, 2000])
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--resume", action="store_true", help="keep the cells that an earlier run finished")
    asked, rows = parser.parse_args(), []
    (folder := OUT / "coverage").mkdir(parents=True, exist_ok=True)
    with workers(None):
        for name in asked.sets:
            job = None
            for size in asked.sizes:
                path = folder / f"{name}-{size}-{asked.samples}.csv"
                if not (asked.resume and path.exists()):
                    job = job or load(name)
                    runs = run_all(trial, [(job, size, seed) for seed in range(asked.samples)])
                    pd.concat(runs).to_csv(path, index=False)
                by_objective = pd.read_csv(path).groupby("objective", sort=False)
                rows += [
                    (name, f"{size:,}", f"`{objective}`", *summary(runs)) for objective, runs in by_objective
                ]
    headers = (
        "Log",
        "Questions",
        "Objective",
        "Cost within 15%",
        "or two errors",
        "Cost covered",
        "Accuracy covered",
    )
    print_table((*headers, "Stated less real, points", "Spend / budget"), rows)


if __name__ == "__main__":
    main()
