"""RouterBench: `prompt`, and for each model a score, `MODEL|model_response` and `MODEL|total_cost`."""

import ast
import warnings
from pathlib import Path

import pandas as pd

from capwise.core.request import content_text
from capwise.readers import cells
from capwise.readers.formats.common import Loaded
from capwise.readers.formats.wide import lengthen
from capwise.readers.parquet import as_text

FORMAT = "RouterBench"
_COST, _RESPONSE = "|total_cost", "|model_response"


def is_table(sheet: pd.DataFrame) -> bool:
    return "prompt" in sheet and "model" not in sheet and bool(_models(sheet))


def read(path: Path | None, sheet: pd.DataFrame) -> Loaded:
    shared = pd.DataFrame(
        {
            "question_id": cells.labels(sheet, "sample_id"),
            "question": _unwrapped(sheet, "prompt"),
            "domain": cells.labels(sheet, "eval_name"),
        }
    )
    models = {
        name: {
            "response": _unwrapped(sheet, name + _RESPONSE),
            "cost_usd": cells.numbers(sheet, name + _COST),
        }
        for name in _models(sheet)
    }
    lacks = f"{FORMAT} records no caps, finish reasons, token counts or latency."
    return Loaded(path, FORMAT, lengthen(sheet, shared, models), [lacks])


def _models(sheet: pd.DataFrame) -> list[str]:
    return [name for name in sheet.columns if name + _COST in sheet or name + _RESPONSE in sheet]


def _unwrapped(sheet: pd.DataFrame, name: str) -> pd.Series:
    """Texts are saved as Python lists, with an item for each turn."""
    with warnings.catch_warnings(action="ignore"):  # about escapes in text that only looks like a list
        return cells.texts(sheet, name).map(_joined, na_action="ignore").astype("str")


def _joined(text: str) -> str:
    if not text.lstrip().startswith(("['", '["')):
        return text
    try:
        return as_text(content_text(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
