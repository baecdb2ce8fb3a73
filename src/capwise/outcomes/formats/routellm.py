"""RouteLLM: `prompt`, a column of true or false for each model, and perhaps `MODEL_response`."""

from pathlib import Path

import pandas as pd

from capwise.outcomes import cells
from capwise.outcomes.formats.common import Loaded
from capwise.outcomes.formats.wide import lengthen
from capwise.outcomes.streams import stem

FORMAT = "RouteLLM"
_SHARED = ("question_id", "domain", "reference")


def is_table(sheet: pd.DataFrame) -> bool:
    if "prompt" not in sheet or "model" in sheet or "correct" in sheet:
        return False
    models = _models(sheet)
    return len(models) > 1 and all(cells.mostly_scores(sheet, name) for name in models)


def read(path: Path | None, sheet: pd.DataFrame) -> Loaded:
    shared = sheet[[name for name in _SHARED if name in sheet]]
    shared = shared.assign(question=cells.labels(sheet, "prompt", required=True))
    if "domain" not in shared and path is not None:
        shared["domain"] = stem(path).removesuffix("_responses")
    models = {
        name: {"response": cells.texts(sheet, f"{name}_response")} if f"{name}_response" in sheet else {}
        for name in _models(sheet)
    }
    lacks = f"{FORMAT}'s tables record no caps, finish reasons, token counts or latency."
    return Loaded(path, FORMAT, lengthen(sheet, shared, models), [lacks])


def _models(sheet: pd.DataFrame) -> list[str]:
    others = [name for name in sheet.columns if name not in ("prompt", *_SHARED)]
    return [name for name in others if not name.endswith("_response") and not name.startswith("unnamed:")]
