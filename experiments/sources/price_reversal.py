"""Rebuild the price-reversal table from lchen001/pricing-reversal at 69f5f1a.

Labels, tokens, costs and prices are the source's own. Its GPQA rows are never read, since GPQA's authors
ask that its questions not be republished.
"""

import json
from pathlib import Path

import pandas as pd
from tables import comparable, folders, write

MODELS = (
    "MiniMax-M2.5",
    "claude-opus-4.6-thinking",
    "gemini-3-flash-preview",
    "gemini-3.1-pro-preview",
    "gpt-5-mini",
    "gpt-5.2-high",
)
SPLITS = {"aime": "hybrid", "livemathbench": "test", "simpleqa": "test"}


def outcomes(checkout: Path, domain: str, model: str) -> pd.DataFrame:
    path = checkout / "data" / "consolidated" / f"{domain}-{SPLITS[domain]}-{model}.json"
    return pd.DataFrame(
        {
            "question_id": f"{domain}-{record['index']:04}",
            "domain": domain,
            "question": record["origin_query"].strip(),
            "reference": str(record["ground_truth"]),
            "model": model,
            "response": record["raw_output"],
            # SimpleQA's "prediction" is the judge's grade, not the model's answer.
            "answer": None if domain == "simpleqa" else record["prediction"],
            "correct": record["score"] == 1,
            "input_tokens": record["prompt_tokens"],
            "output_tokens": record["completion_tokens"],
            "reasoning_tokens": record["thinking_tokens"],
            "cost_usd": record["cost"],
        }
        for record in json.loads(path.read_bytes())["records"]
        if record["completion_tokens"]  # none where the call failed
    )


def main() -> None:
    checkout, out = folders(__doc__)
    rows = pd.concat([outcomes(checkout, d, model) for d in SPLITS for model in MODELS], ignore_index=True)
    # Some files number the questions otherwise, so they are joined on the text and take the first file's ids.
    rows["question_id"] = rows.groupby("question")["question_id"].transform("first")
    rates = {
        entry["model_name"]: (entry["input_price_per_MTok"], entry["output_price_per_MTok"])
        for entry in json.loads((checkout / "constant" / "model_info.json").read_bytes())["models"]
        if entry["model_name"] in MODELS
    }
    write(comparable(rows), rates, out)


if __name__ == "__main__":
    main()
