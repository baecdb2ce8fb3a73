"""Writing a table for a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from capwise.core.files import replacing


def write_csv(path: Path, frame: pd.DataFrame, *, inputs: Iterable[str | Path] = ()) -> None:
    """Write a CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool", "boolean"]):
        safe[name] = frame[name].astype("string").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    with replacing(path, inputs=inputs) as scratch:
        safe.to_csv(scratch, index=False)
