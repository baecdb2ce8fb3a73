"""Two cascades on other people's logs: the cap as a free check, and two cheap models that must agree.

Usage: python experiments/cascade_example.py
Reads the price-reversal and ZeroEval logs from CAPWISE_SHARED (default ../shared).
Exits 1 if the price-reversal counts differ from those worked out apart from the replay engine.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from capwise import Assumptions, cascade, compose_plan
from capwise.cli.output import emit
from capwise.report.cascade import render_cascade
from capwise.study.cascade import Cascade

DATA = Path(os.environ.get("CAPWISE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
STRONG_FIRST = {"gemini-3.1-pro-preview": 2048, "gemini-3-flash-preview": 32768}
AGREEING = ("gemini-1.5-flash@1024", "gpt-4o-mini-2024-07-18@1024", "claude-3-5-sonnet-20241022")


def show(name: str, stages: list[str], check: str) -> Cascade:
    plan = compose_plan(stages, check, accept_last=True)
    result = cascade(
        DATA / name / "outcomes.parquet", plan, DATA / name / "prices.csv", assumptions=Assumptions()
    )
    print(f"\n# {name}\n")
    emit(result, render_cascade, as_json=False)
    return result


def with_pandas() -> dict[str, float]:
    """The strong-first cascade from the raw file, with pandas alone."""
    log = pd.read_parquet(DATA / "price-reversal" / "outcomes.parquet").set_index(["model", "question_id"])
    prices = pd.read_csv(DATA / "price-reversal" / "prices.csv", index_col="model") / 1e6
    counts, waiting = {"succeed": 0.0, "spent": 0.0}, slice(None)
    for model, cap in STRONG_FIRST.items():
        rows, price = log.loc[model].loc[waiting], prices.loc[model]
        # Gemini ends its thinking early and answers, so a reply that nearly fills the cap counts as cut.
        finished = (rows["output_tokens"] < 0.95 * cap) & (rows["response"].str.strip().str.len() > 0)
        counts["succeed"] += rows["correct"][finished].sum()
        counts["spent"] += rows["input_tokens"].sum() * price["input_usd_per_mtok"]
        counts["spent"] += rows["output_tokens"].clip(upper=cap).sum() * price["output_usd_per_mtok"]
        counts.setdefault("escalate", (~finished).sum())
        counts.setdefault("silent failures at the first stage", (rows["correct"][finished] == 0).sum())
        waiting = rows.index[~finished]
    return counts | {"exhausted": len(waiting), "per success": counts["spent"] / counts["succeed"]}


def main() -> bool:
    show("zeroeval", list(AGREEING), "agrees")
    result = show("price-reversal", [f"{model}@{cap}" for model, cap in STRONG_FIRST.items()], "finished")
    replayed = {
        "escalate": result.escalated,
        "succeed": result.successes,
        "silent failures at the first stage": result.stages["silent_failures"][0],
        "exhausted": result.exhausted,
        "spent": result.spend_usd,
        "per success": result.cost_per_success_usd,
    }
    both = pd.DataFrame({"replay": replayed, "pandas alone": with_pandas()})
    print(f"\nOf {result.questions:,} questions:\n{both.to_string(float_format='{:,.5g}'.format)}")
    return np.allclose(*both.to_numpy().T)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
