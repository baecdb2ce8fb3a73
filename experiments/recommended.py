"""The policy that `fit` saves for each log at the default --max-drop 1, by its own forecast.

Usage: python -m experiments.recommended [SET ...]
price-reversal is fitted twice: as it is, and with `cap_effect` stated for its Gemini models.
"""

import sys

from capwise.study.fit import fit_and_report
from experiments.common import DATA, SETS, cell, prices_of, print_table


def main() -> None:
    rows = []
    for name in sys.argv[1:] or (*SETS, "paretobandit"):
        lists = {name: DATA / name / "prices.csv"}
        if prices_of(name)["cap_effect"].notna().any():
            lists[f"{name}, `cap_effect` stated"] = prices_of(name)
        for label, prices in lists.items():
            fit = fit_and_report(DATA / name / "outcomes.parquet", prices, {})
            figures, caps = vars(fit.standing), fit.derived_caps
            rows.append(
                (
                    label,
                    cell(figures, "saving"),
                    cell(figures, "accuracy_difference"),
                    f"{fit.policy_share:.0%}",
                    f"{fit.held_out.calls_per_request:.2f}",
                    f"{100 * caps.saving_without:.1f}" if caps else "it has none",
                )
            )
    headers = (
        "Saving, %",
        "Accuracy, points",
        "Policy's share",
        "Calls a request",
        "Saving without derived caps, %",
    )
    print_table(("Log", *headers), rows)


if __name__ == "__main__":
    main()
