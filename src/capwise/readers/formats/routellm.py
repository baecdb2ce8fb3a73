"""RouteLLM: `prompt`, a column of true or false for each model, and perhaps `MODEL_response`."""

import re
from pathlib import Path

import pandas as pd

from capwise.readers import cells
from capwise.readers.formats.common import Loaded
from capwise.readers.formats.wide import lengthen
from capwise.readers.parts import CORE
from capwise.readers.streams import stem

FORMAT = "RouteLLM"
# A column named like this belongs to a table with a row for each reply, not to a model.
_LONG = re.compile(r"(is_)?correct|score|model(_name|_id)?")


def is_table(sheet: pd.DataFrame) -> bool:
    return "prompt" in sheet and not any(map(_LONG.fullmatch, sheet.columns)) and len(_models(sheet)) > 1


def read(path: Path | None, sheet: pd.DataFrame) -> Loaded:
    names = _models(sheet)
    shared = sheet.drop(columns=["prompt", *names, *(f"{name}_response" for name in names)], errors="ignore")
    shared = shared.assign(question=cells.labels(sheet, "prompt", required=True))
    if "domain" not in shared and path is not None:
        shared["domain"] = stem(path).removesuffix("_responses")
    models = {
        name: {"response": cells.texts(sheet, f"{name}_response")} if f"{name}_response" in sheet else {}
        for name in names
    }
    lacks = f"{FORMAT}'s tables record no caps, finish reasons, token counts or latency."
    return Loaded(path, FORMAT, lengthen(sheet, shared, models), [lacks])


def _models(sheet: pd.DataFrame) -> list[str]:
    others = (name for name in sheet.columns if name not in CORE and not name.endswith("_response"))
    return [name for name in others if name != "id" and cells.mostly_scores(sheet, name)]
