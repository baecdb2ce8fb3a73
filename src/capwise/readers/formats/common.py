"""What every format's reader takes and gives."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.readers.delimited import column_name
from capwise.readers.parts import CORE, TEXTS
from capwise.readers.streams import parse_json


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # the table's name for a column -> the file's
    values: Mapping[str, str] = field(default_factory=dict)  # a column -> its value in every row
    score: str | None = None  # which score is `correct`, where a log has several
    leave_out: Path | None = None  # a file in the folders that is about to be written


@dataclass(frozen=True)
class Loaded:
    """A file as a sheet in the table's columns. Files of one `run` hold the same calls, not repeats."""

    path: Path | None
    format: str
    sheet: pd.DataFrame
    warnings: Sequence[str] = ()
    run: str | None = None


class NotALogError(CapwiseError):
    """An error where the user named the file; in a folder, a reason to pass it by."""


def dig(value: Any, *keys: str | int) -> Any:
    """What lies at a path of keys and positions in parsed JSON, or None."""
    for key in keys:
        if isinstance(value, dict):
            value = value.get(str(key))
        elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
            value = value[key]
        else:
            return None
    return value


def dig_list(value: Any, *keys: str | int) -> list[Any]:
    found = dig(value, *keys)
    return found if isinstance(found, list) else []


def dig_dict(value: Any, *keys: str | int) -> dict[str, Any]:
    found = dig(value, *keys)
    return found if isinstance(found, dict) else {}


def parsed(value: Any) -> Any:
    """An export may hold an object or a list as JSON in text. Other text stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(CapwiseError):
            return parse_json(value, "")
    return value


def first(*values: Any) -> Any:
    """The first that is not None: a temperature of 0 is a value."""
    return next((value for value in values if value is not None), None)


def number(value: Any) -> float | None:
    """A finite number, which an export may have stored as text."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def whole_number(value: Any) -> int | None:
    found = number(value)
    return None if found is None else int(found)


def own_columns(metadata: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
    """A tool's metadata as columns of the user's own, less those that would pass for the table's."""
    named = {
        column_name(name): value for name, value in metadata.items() if isinstance(value, str | int | float)
    }
    taken = {*CORE, *TEXTS, "logprob", "base_url", "extra_body", "revision", "service_tier"} - {*keep}
    return {name: value for name, value in named.items() if name not in taken and value != ""}


def choose_score(names: Sequence[tuple[str, ...]], wanted: str | None, path: Path) -> tuple[int, list[str]]:
    """The position of the score to use, and a warning if there was a choice. Any piece of a name picks it."""
    shown = [",".join(name) for name in names]
    if wanted is None:
        others = f"The score is {shown[0]}; capwise import --score picks another: {some(shown[1:])}."
        return 0, [others] if len(names) > 1 else []
    for position, name in enumerate(names):
        if wanted == shown[position] or wanted in name:
            return position, []
    raise CapwiseError(f"{path} has no score {wanted!r} for --score; it has {some(shown, 20)}.")
