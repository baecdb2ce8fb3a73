"""Telling a file of traces from other logs."""

from pathlib import Path

import pandas as pd

from capwise.readers.formats import langfuse, otel
from capwise.readers.formats.calls import Call, Trace
from capwise.readers.formats.common import dig
from capwise.readers.sheets import JSON_SUFFIXES, read_sheet, sheet_records
from capwise.readers.streams import first_record, json_records, suffix


def read_calls(path: Path) -> list[Call] | None:
    """A file's chat calls in the order that they were made, or None if it is no trace."""
    if suffix(path) in JSON_SUFFIXES:
        trace = from_json(path, first_record(path))
    else:
        trace = from_sheet(read_sheet(path, ("question", "request", "trace_id", "start_time")))
    return trace.calls if trace else None


def from_json(path: Path, head: object) -> Trace | None:
    """`head` is the file's first record."""
    if otel.is_batch(head):
        return otel.read(str(path), (batch for _, batch in json_records(path)))
    if langfuse.is_observation(dig(head, "data", 0) or head):
        return langfuse.read(str(path), (record for _, record in json_records(path, "data")))
    return None


def from_sheet(sheet: pd.DataFrame) -> Trace | None:
    if not langfuse.is_observation(dict.fromkeys(sheet.columns)):
        return None
    return langfuse.read(sheet.attrs["source"], sheet_records(sheet).values())
