"""Rebuild the mmlu-pro table from TIGER-AI-Lab/MMLU-Pro at f418b11.

A reply in which the source found no answer is wrong here; its leaderboard guesses one instead.
"""

import json
import zipfile
from pathlib import Path
from string import ascii_uppercase

import pandas as pd
from tables import comparable, folders, with_estimated_tokens, write

# List prices of the makers or of hosting services, as genai-prices 0.4.0 has them.
RATES = {
    "Meta-Llama-3.1-70B-Instruct": (0.88, 0.88),
    "Meta-Llama-3.1-8B-Instruct": (0.18, 0.18),
    "Mistral-7B-Instruct-v0.2": (0.2, 0.2),
    "Phi-3-mini-4k-instruct": (0.1, 0.1),
    "gemini-1.5-flash-002": (0.075, 0.3),
    "gemini-1.5-pro-002": (1.25, 5.0),
    "jamba-1.5-large": (2.0, 8.0),
}


def outcomes(checkout: Path, model: str) -> pd.DataFrame:
    name = f"model_outputs_{model.replace('Llama-3.1', 'Llama-3_1')}_5shots"
    with zipfile.ZipFile(checkout / "eval_results" / f"{name}.zip") as archive:
        records = json.loads(archive.read(f"{name}.json"))
    return pd.DataFrame(
        {
            "question_id": f"mmlu_pro-{record['question_id']:05}",
            "domain": record["category"],
            "question": "\n".join(
                [
                    record["question"].strip(),
                    "Options:",
                    *map("{}. {}".format, ascii_uppercase, record["options"]),
                ]
            ),
            "reference": record["answer"],
            "model": model,
            "response": record.get("generated_text", record.get("model_outputs")),
            "answer": record["pred"],
            "correct": record["pred"] == record["answer"],
        }
        for record in records
    )


def main() -> None:
    checkout, out = folders(__doc__)
    rows = pd.concat([outcomes(checkout, model) for model in RATES], ignore_index=True)
    write(with_estimated_tokens(comparable(rows)), RATES, out)


if __name__ == "__main__":
    main()
