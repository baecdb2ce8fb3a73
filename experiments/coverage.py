"""Does the limit hold? Fit on a random sample of a log, and replay that policy on all the other questions.

Usage: python -m experiments.coverage [SET ...] [--sizes N ...] [--samples N] [--resume]
Each sample is fitted once, for --max-drop 1 and for a budget of 30% of its baseline's cost. The other
questions are a sample too, so a drop counts as over the limit from 1.25 points.
Exits 1 if a target is missed.
"""

import argparse
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from capwise.core.arrays import Ints
from capwise.policy.objective import Objective
from capwise.replay.engine import SCORE
from capwise.search.candidates import Candidates
from capwise.study.choosing import chosen_point
from capwise.study.ladder import more_data
from capwise.study.prepare import Job
from capwise.study.rule import Choice, apply_rule, decided, replay_all
from capwise.train.parallel import quiet
from experiments.common import OUT, SETS, load, print_table

BUDGET_SHARE, NEAR, OVER = 0.3, 0.15, 0.0125


def sample(job: Job, size: int, seed: int) -> tuple[Ints, Ints]:
    groups = np.random.default_rng([size, seed]).choice(np.unique(job.grid.group), size, replace=False)
    drawn = np.isin(job.grid.group, groups)
    return np.flatnonzero(drawn), np.flatnonzero(~drawn)


def trial(whole: Job, size: int, seed: int) -> list[dict[str, object]]:
    """A row for each objective: what was stated, and what happened."""
    seen, rest = sample(whole, size, seed)
    job = whole.take(seen).seeded(seed)
    budget_usd = BUDGET_SHARE * float(job.examples.mean(job.grid.cells(job.baseline).cost_usd))
    # The objective only picks among the points, so one fit, with the budget as its last spend, serves both.
    with threadpool_limits(1):
        spends = tuple(sorted([*job.spends_usd, budget_usd]))
        budgeted = apply_rule(replace(job, objective=Objective(1000 * budget_usd), spends_usd=spends), quiet)
        extra = len(spends) + spends.index(budget_usd)
        own = [at for at in budgeted.for_limit if at != extra]
        limited = decided(replace(budgeted, job=replace(budgeted.job, objective=Objective()), for_limit=own))
        others = budgeted.fitted.candidates.on(whole.examples.take(rest))
        return [
            {"objective": objective, "seed": seed, "budget_usd": budget_usd, **compare(choice, others)}
            for objective, choice in (("--max-drop 1", limited), ("--budget", budgeted))
            if choice.chosen  # `fit` refuses a budget that even the cheapest plan would pass
        ]


def compare(choice: Choice, others: Candidates) -> dict[str, float]:
    point, rest = chosen_point(choice), others.examples
    stated, real = point.forecast, replay_all(choice.job, others, [point.rules], np.arange(len(rest)))
    accuracy, cost_usd = float(rest.mean(real.grades[0, SCORE])), float(rest.mean(real.cost_usd[0]))
    more = more_data(choice, stated.saving)
    return {
        **{name: getattr(stated, name) for name in ("accuracy", "cost_usd", "saving")},
        "share": choice.chosen[1],
        "saving_with_more": more.saving if more else stated.saving,
        "real_accuracy": accuracy,
        "real_cost_usd": cost_usd,
        "real_drop": float(rest.mean(rest.grid.score(choice.job.baseline))) - accuracy,
        "real_saving": 1 - cost_usd / float(rest.mean(rest.grid.cells(choice.job.baseline).cost_usd)),
    }


def limit_row(runs: pd.DataFrame) -> list[str]:
    return [
        f"{(runs['real_drop'] > 0.01).sum()} of {len(runs)}",
        f"{(runs['real_drop'] > OVER).sum()}",
        f"{100 * runs['real_drop'].max():.1f}",
        f"{runs['real_saving'].mean():.0%}",
        f"{is_near(runs).mean():.0%}",
        f"{100 * (runs['accuracy'] - runs['real_accuracy']).mean():+.1f}",
    ]


def budget_row(runs: pd.DataFrame) -> list[str]:
    spend = runs["real_cost_usd"] / runs["budget_usd"]
    accuracy = 100 * runs["real_accuracy"].mean()
    return [str(len(runs)), f"{spend.mean():.2f}", f"{accuracy:.1f}", f"{is_near(runs).mean():.0%}"]


def is_near(runs: pd.DataFrame) -> pd.Series:
    return (runs["real_cost_usd"] - runs["cost_usd"]).abs() <= NEAR * runs["real_cost_usd"]


def cells(runs: pd.DataFrame) -> list[tuple[str, str, pd.DataFrame]]:
    """Each log at each size, and all the logs together."""
    return [
        (f"{size:,}", name, own)
        for size, of_size in runs.groupby("size")
        for name, own in (*of_size.groupby("log", sort=False), ("all", of_size))
    ]


def report(runs: pd.DataFrame) -> list[str]:
    """Prints the tables, and gives the targets that were missed."""
    limited, budgeted = (runs[runs["objective"] == name] for name in ("--max-drop 1", "--budget"))
    headers = (
        "Drop over 1",
        "Over 1.25",
        "Worst",
        "Mean saving",
        "Cost within 15%",
        "Accuracy: stated less real",
    )
    print_table(
        ("Questions", "Log", *headers), [(size, name, *limit_row(own)) for size, name, own in cells(limited)]
    )
    headers = "Questions", "Log", "Fits", "Spend / budget", "Accuracy", "Cost within 15%"
    print_table(headers, [(size, name, *budget_row(own)) for size, name, own in cells(budgeted)])
    means = limited.groupby(["log", "size"], sort=False).mean(numeric_only=True)
    if steps := [(few, many) for few, many in pairwise(sorted(runs["size"].unique())) if many == 4 * few]:
        said = [
            (name, f"{few:,}", *(f"{means.loc[(name, size), one]:.0%}" for size, one in figures))
            for few, many in steps
            for figures in [((few, "real_saving"), (few, "saving_with_more"), (many, "real_saving"))]
            for name in runs["log"].unique()
        ]
        print_table(("Log", "Questions", "Saving", "Said of 4 times as many", "Real with those"), said)

    missed = [
        f"the limit at {size}"
        for size, own in limited.groupby("size")
        if (own["real_drop"] > OVER).mean() > 0.1
    ]
    if len(middle := limited[limited["size"] == 500]):
        missed += ["the stated cost"] * int(is_near(middle).mean() < 0.9)
        missed += ["the saving"] * int(middle["real_saving"].mean() < 0.35)
    spend = (budgeted["real_cost_usd"] / budgeted["budget_usd"]).groupby(budgeted["size"]).mean()
    return missed + [f"the budget at {size}" for size in spend.index[spend > 1.05]]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="*", default=[*SETS, "paretobandit"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[200, 500, 2000])
    parser.add_argument("--samples", type=int, default=24)
    parser.add_argument("--resume", action="store_true", help="keep the cells that an earlier run finished")
    asked, tables = parser.parse_args(), []
    (folder := OUT / "coverage").mkdir(parents=True, exist_ok=True)
    for name in asked.sets:
        job = None
        for size in asked.sizes:
            path = folder / f"{name}-{size}-{asked.samples}.csv"
            if not (asked.resume and path.exists()):
                job = job or load(name)
                rows = [row for seed in range(asked.samples) for row in trial(job, size, seed)]
                pd.DataFrame(rows).to_csv(path, index=False)
            tables.append(pd.read_csv(path).assign(log=name, size=size))
    if missed := report(pd.concat(tables)):
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
