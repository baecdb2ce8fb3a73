"""How often capwise's graders agree with other people's labels, and every gsm row where they do not.

Usage: python experiments/grader_agreement.py
Reads ZeroEval's and RouteLLM's logs from CAPWISE_SHARED (default ../shared). Exits 1 under 99% on gsm.
"""

import os
import sys
from pathlib import Path

import pandas as pd

from capwise.answers.specs import make_grader

DATA = Path(os.environ.get("CAPWISE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
TARGET = 0.99


def grade(name: str, spec: str, rows: pd.DataFrame) -> pd.DataFrame:
    grader = make_grader(spec)
    grades = [grader.grade(row) for row in rows.fillna({"response": ""}).to_dict("records")]
    rows = rows.assign(ours=[g.score == 1 for g in grades], read=[g.answer for g in grades])
    differing = rows[rows["ours"] != rows["correct"].astype(bool)]
    print(
        f"{name}, {spec}: agrees on {1 - len(differing) / len(rows):.2%} of {len(rows):,}; "
        f"{differing['ours'].sum()} correct only here, {(~differing['ours']).sum()} only in the source"
    )
    return differing


def routellm(zeroeval: pd.DataFrame) -> pd.DataFrame:
    """RouteLLM's file has no references, so they come from the same questions in ZeroEval."""
    wide = pd.read_csv(DATA / "routellm" / "gsm8k_responses.csv")
    references = dict(zip(zeroeval["question"].str.strip(), zeroeval["reference"], strict=True))
    wide["reference"] = wide["prompt"].str.strip().map(references)
    models = [name.removesuffix("_response") for name in wide if name.endswith("_response")]
    long = [wide.assign(model=name, correct=wide[name], response=wide[f"{name}_response"]) for name in models]
    return pd.concat(long).dropna(subset="reference")


def main() -> int:
    zeroeval = pd.read_parquet(DATA / "zeroeval" / "outcomes.parquet")
    gsm = zeroeval[zeroeval["domain"] == "gsm"]
    differing = grade("zeroeval gsm", "number", gsm)
    for row in differing.itertuples():
        print(f"  {row.model}: reference {row.reference}, read {row.read}, from ...{row.response[-70:]!r}")

    others = grade("RouteLLM GSM8K", "number", routellm(gsm))
    cents = others[others["ours"] & others["response"].str.contains(r"\d\.00\W*$")]
    for model, count in cents["model"].value_counts().items():
        print(f"  {model}: {count} right replies that end as in $20.00 are labelled wrong there")

    grade("MMLU-Pro", "choice", pd.read_parquet(DATA / "mmlu-pro" / "outcomes.parquet"))
    return int(1 - len(differing) / len(gsm) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
