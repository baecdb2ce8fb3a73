"""Pins, as rows carry them: `allowed_models` lists the only models that may be sent a row's request."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.readers import cells

COLUMN = "allowed_models"

Pins = Mapping[str, frozenset[str]]  # by question_id. A question that is not there may go to any model.


def read_pins(question_ids: Iterable[object], rows: pd.DataFrame) -> Pins:
    """Where a question's rows differ, a model must be allowed by each one that has a pin."""
    pins: dict[str, frozenset[str]] = {}
    if COLUMN in rows:
        for question_id, cell in zip(map(str, question_ids), cells.labels(rows, COLUMN), strict=True):
            if isinstance(cell, str):
                allowed = _models(cell, question_id)
                pins[question_id] = allowed & pins.get(question_id, allowed)
    return pins


def allows(pins: Pins, question_id: str, names: Iterable[str]) -> bool:
    """Whether a model that goes by any of `names` may be sent the question."""
    return question_id not in pins or not pins[question_id].isdisjoint(names)


def as_column(pins: Pins, question_ids: pd.Series) -> pd.Series:
    return question_ids.map({key: json.dumps(sorted(models)) for key, models in pins.items()}).astype("str")


def _models(cell: str, question_id: str) -> frozenset[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(cell), list) and all(isinstance(name, str) for name in names):
            return frozenset(names)
    raise CapwiseError(
        f'The {COLUMN} of question {question_id!r} must be a JSON list of names, such as ["small", "local"].'
    )
