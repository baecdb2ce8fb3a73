"""Rebuild the zeroeval table from WildEval/ZeroEval at 8c1485e.

The source publishes replies and accuracies, but no label for each reply. Its grading rule is followed here,
faults included, so that the accuracies equal its own.
"""

import json
import re
from contextlib import suppress
from pathlib import Path

import pandas as pd
from simpleeval import simple_eval
from tables import folders, with_estimated_tokens, write

DOMAINS = ("crux", "gsm", "math-l5")
# List prices of the makers or of hosting services, as genai-prices 0.4.0 has them.
RATES = {
    "Meta-Llama-3.1-70B-Instruct": (0.88, 0.88),
    "Meta-Llama-3.1-8B-Instruct": (0.18, 0.18),
    "claude-3-5-haiku-20241022": (0.8, 4.0),
    "claude-3-5-sonnet-20241022": (3.0, 15.0),
    "gemini-1.5-flash": (0.075, 0.3),
    "gemma-2-9b-it": (0.2, 0.2),
    "gpt-4o-2024-08-06": (2.5, 10.0),
    "gpt-4o-mini-2024-07-18": (0.15, 0.6),
}
_LOOSE_FIELDS = (r'"answer"\s*:\s*"([^"]*)"', r'"answer"\s*:\s*([^,\s]*)', r"answer\s*:\s*([^,\s]*)")


def first_object(text: str) -> dict[str, object]:
    """What the first balanced braces hold, if that is JSON."""
    start, depth = text.find("{"), 0
    for position, character in enumerate(text[max(start, 0) :], start):
        depth += (character == "{") - (character == "}")
        if depth <= 0:
            with suppress(ValueError):
                return json.loads(text[start : position + 1].replace("\n", "")) if start >= 0 else {}
            break
    return {}


def read_answer(model: str, response: str) -> str | None:
    if "answer" in (fields := first_object(response)):
        return str(fields["answer"])
    boxed = [r"\\boxed{(\w+)}"] if "Llama-3.1" in model and "boxed" in response[-30:] else []
    found = (re.search(pattern, response) for pattern in (*_LOOSE_FIELDS, *boxed))
    return next((match[1] for match in found if match), None)


def first_number(answer: str) -> float | None:
    answer = answer.replace("$", "").replace(",", "").strip()
    if "/" in answer:
        with suppress(Exception):  # anything but plain arithmetic stays as it is
            answer = str(float(simple_eval(answer, functions={})))
    number = re.search(r"-?\d+(\.\d+)?", answer)
    return float(number[0]) if number else None


def is_correct(domain: str, answer: str, reference: str) -> bool:
    if domain == "crux":
        return answer.strip("'\"").replace("\n", "\\n") == reference.strip("'\"")
    return first_number(reference) is not None and first_number(answer) == first_number(reference)


def outcomes(checkout: Path, domain: str, model: str) -> pd.DataFrame:
    rows = []
    records = json.loads((checkout / "result_dirs" / domain / f"{model}.json").read_bytes())
    for record in records:
        response = record["output"][0]
        answer = read_answer(model, response)
        reference = record["answer"] if domain == "crux" else record["answer"].replace("#", "").strip()
        rows.append(
            {
                "question_id": f"{domain}-{int(str(record['id']).rpartition('#')[2]):04}",
                "domain": domain,
                "question": record.get("question", record.get("problem")),
                "reference": reference,
                "model": model,
                "max_tokens": record["configs"]["max_tokens"],
                "response": response,
                "answer": answer,
                "correct": answer is not None and is_correct(domain, answer, reference),
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    checkout, out = folders(__doc__)
    rows = pd.concat([outcomes(checkout, d, model) for d in DOMAINS for model in RATES], ignore_index=True)
    write(with_estimated_tokens(rows), RATES, out)


if __name__ == "__main__":
    main()
