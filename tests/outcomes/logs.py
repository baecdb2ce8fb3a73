"""Small constructed logs."""

import json
from pathlib import Path

import pandas as pd

LOGS = Path(__file__).parents[1] / "fixtures" / "logs"
FAULTS = LOGS.with_name("bills")


def rows(*changes, **common):
    """A frame with a row for each dict of changes; each is a question of its own unless it says otherwise."""
    base = {"model": "m", "correct": 1, **common}
    return pd.DataFrame(
        [
            {"question_id": f"q{at}", "question": f"Question {change.get('question_id', f'q{at}')}"}
            | base
            | change
            for at, change in enumerate(changes)
        ]
    )


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


def warned(log, words):
    return any(words in warning for warning in log.warnings)


def kinds(log):
    """Each model's rows by kind, less the kinds that it has none of."""
    counts = log.counts().set_index("model").drop(columns="n").fillna(0).to_dict("index")
    return {model: {kind: n for kind, n in found.items() if n} for model, found in counts.items()}
