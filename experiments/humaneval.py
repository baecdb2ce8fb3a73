"""Asking again, replayed from separate samples, against runs in which it was really done.

Usage: python -m experiments.humaneval
Reads humaneval-tests from CAPWISE_SHARED (Kapoor, Stroebl and others, arXiv 2407.01502).
Exits 1 if GPT-4 Turbo's replay is over a point, or over 10% in cost, from the authors' run.
"""

import sys

import pandas as pd

from capwise import cascade, compose_plan, read_log
from capwise.outcomes.log import Log
from capwise.study.cascade import Cascade
from experiments.common import DATA, cell, print_table

FOLDER = DATA / "humaneval-tests"
CHECK, TRIES = "expr:visible_pass", 5
CHEAP, STRONG = "gpt-3.5-turbo-0125", "gpt-4-turbo-2024-04-09"
PUBLISHED_AS = {
    STRONG: "gpt-4-turbo-0409-5repeats-no-temp-incr",
    "gpt-4-0613": "gpt-4-0613-5repeats-no-temp-incr",
    "gpt-3.5-turbo-0613": "gpt-3.5-turbo-0613-5repeats-no-temp-incr",
}
# The authors billed that model at its successor's rates: those give their single call's $0.0417 exactly.
BILLED_AS = {"gpt-3.5-turbo-0613": CHEAP}
PLANS = {
    "GPT-4 Turbo once": [STRONG],
    "GPT-4 Turbo, up to five tries": [STRONG] * TRIES,
    "GPT-3.5 once": [CHEAP],
    "GPT-3.5, then GPT-4 Turbo": [CHEAP, STRONG],
    "GPT-3.5 twice, then GPT-4 Turbo twice": [CHEAP, CHEAP, STRONG, STRONG],
}


def replayed(log: Log, stages: list[str]) -> Cascade:
    listed = pd.read_csv(FOLDER / "prices.csv", index_col="model")
    prices = {model: tuple(listed.loc[BILLED_AS.get(model, model)]) for model in listed.index}
    return cascade(log, compose_plan(stages, CHECK), prices, baseline=STRONG)


def against_real_runs(log: Log) -> bool:
    published = pd.read_csv(FOLDER / "published.csv").query("strategy == 'simple_repeat'").set_index("model")
    rows, near = [], {}
    for model, name in PUBLISHED_AS.items():
        result, real = replayed(log, [model] * TRIES), published.loc[name]
        points, dearer = 100 * (result.accuracy - real["accuracy"]), result.spend_usd / real["total_cost"] - 1
        near[model] = abs(points) <= 1 and abs(dearer) <= 0.1
        accuracy = f"{100 * result.accuracy:.1f}", f"{100 * real['accuracy']:.1f}", f"{points:+.1f}"
        rows.append(
            (model, *accuracy, f"${result.spend_usd:.3f}", f"${real['total_cost']:.3f}", f"{dearer:+.1%}")
        )
    headers = "Replayed, %", "Real run, %", "Points", "Replayed, 164 tasks", "Real run", "Difference"
    print_table(("Up to five tries of", *headers), rows)
    return near[STRONG]


def cascades(log: Log) -> None:
    rows = []
    for name, stages in PLANS.items():
        result = vars(replayed(log, stages))
        shares = (cell(result, figure) for figure in ("accuracy", "escalation_rate", "silent_failure_rate"))
        rows.append((name, *shares, f"${result['cost_per_success_usd']:.5f}", cell(result, "saving", 0)))
    print_table(
        ("Plan", "Accuracy, %", "Escalate, %", "Silent failures, %", "Cost per success", "Saving, %"), rows
    )


def main() -> bool:
    log = read_log(FOLDER / "outcomes.parquet")
    near = against_real_runs(log)
    cascades(log)
    return near


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
