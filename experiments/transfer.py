"""What is left of the gain on a domain that was never seen: `capwise evaluate --split domain`, tabulated.

Usage: python -m experiments.transfer [SET ...]
"""

import sys

from capwise import evaluate
from experiments.common import DATA, SETS, cell, print_table


def main() -> None:
    for name in sys.argv[1:] or SETS:
        result = evaluate(DATA / name / "outcomes.parquet", DATA / name / "prices.csv", split="domain")
        caps = result.fixed_caps[result.fixed_caps["domain"].isna()].iloc[-1]
        policy, domains = result.policy.iloc[0], result.policy.iloc[1:]
        below = domains.loc[domains["trained_arm_gain_high"] < 0, "domain"]
        rows = [
            (
                "Gap recovered at fixed caps, against the model chosen in training, %",
                cell(caps, "gap_recovered"),
            ),
            ("The same, against the model chosen in hindsight", cell(caps, "gap_recovered_hindsight")),
            ("The first, without the cap feature", cell(caps, "gap_recovered_without_cap")),
            ("Policy less the trained fixed arm at equal spend, points", cell(policy, "trained_arm_gain")),
            ("Domains where that is significantly negative", ", ".join(below) or "none"),
            ("Policy less the best model, points", cell(policy, "accuracy_difference")),
            ("Questions found unfamiliar, %", f"{100 * policy['unfamiliar_rate']:.0f}"),
        ]
        print_table(("Each domain held out", name), rows)


if __name__ == "__main__":
    main()
