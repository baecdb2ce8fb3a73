"""The policy that `fit` saves for each log at the default --max-drop 1, by its own forecast.

Usage: python -m experiments.recommended [SET ...]
The figures are of the default seed. Others deal other inner folds, and may choose another policy.
"""

import sys
from dataclasses import replace

from capwise.study.fit import fit_saved
from capwise.train.parallel import run_all, workers
from experiments.common import SETS, cell, load, print_table

SEEDS = range(5)


def main() -> None:
    rows = []
    with workers(None):
        for name in sys.argv[1:] or (*SETS, "paretobandit"):
            job = load(name)
            saved, *_ = fits = run_all(fit_saved, [(replace(job, seed=seed),) for seed in SEEDS])
            savings = [100 * one.standing.saving for one in fits]
            spread = f"{min(savings):.0f} to {max(savings):.0f}"
            figures, caps = vars(saved.standing), saved.derived_caps
            without = f"{100 * caps.saving_without:.1f}" if caps else "it has none"
            gains = cell(figures, "saving"), spread, cell(figures, "accuracy_difference")
            rows.append((name, saved.family, *gains, without))
    headers = (
        "Saving, %",
        f"Over {len(SEEDS)} seeds",
        "Accuracy, points",
        "Saving without its derived caps, %",
    )
    print_table(("Log", "Policy", *headers), rows)


if __name__ == "__main__":
    main()
