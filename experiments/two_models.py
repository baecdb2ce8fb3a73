"""APGR and CPT on RouteLLM's logs, in five folds, with the source's own labels.

Usage: python -m experiments.two_models
"""

import pandas as pd

from capwise import evaluate, read_log
from experiments.common import DATA, cell, print_table


def main() -> None:
    rows = []
    for name in ("gsm8k", "mmlu"):
        log = read_log(sorted((DATA / "routellm").rglob(f"{name}*.csv")))
        # These scores count calls, not dollars, so any price will do.
        prices = pd.DataFrame({"model": log.models, "input_usd_per_mtok": 1, "output_usd_per_mtok": 1})
        row = evaluate(log, prices, max_stages=1).predictions.iloc[0]
        apgr = f"{row['apgr']:.3f} ({row['apgr_low']:.3f} to {row['apgr_high']:.3f})"
        rows.append((name, apgr, cell(row, "cpt_50"), cell(row, "cpt_80")))
    print_table(("Log", "APGR", "CPT(50%), %", "CPT(80%), %"), rows)


if __name__ == "__main__":
    main()
