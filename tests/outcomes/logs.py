"""Small constructed logs."""

import json

import pandas as pd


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
