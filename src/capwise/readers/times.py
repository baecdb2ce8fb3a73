"""When a call was made, as seconds since the epoch."""

import warnings

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from capwise.readers import cells

# Columns that hold it, the likeliest first.
SPELLINGS = (
    *("time", "start_time", "started_at", "start_timestamp", "start_time_unix_nano", "timestamp"),
    *("timestamp_ms", "request_time", "created_at", "created", "datetime", "date_time", "ts", "date"),
)
# 1973. A smaller number is a duration, and one over 1,000 times this is in a smaller unit.
_EARLIEST_S = 1e8
_ISO = r"\d{4}-\d\d-\d\d"
DATE = r"\d[-/.]\d\d?[-/.]\d|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec).{0,14}\d{4}"
UNREAD = "has times that cannot be read: write them as 2026-01-31 14:05:00"


def epoch_seconds(values: pd.Series) -> pd.Series:
    """From a date, in UTC unless it names a zone, or from seconds down to nanoseconds. Else NaN."""
    if is_numeric_dtype(values):
        return _from_epoch(values)
    texts = cells.texts(values.to_frame("time"), "time").str.strip()
    epoch = _from_epoch(pd.to_numeric(texts.str.replace(",", "."), errors="coerce"))
    written = texts.str.removesuffix(" UTC")
    dates = pd.to_datetime(
        written.where(written.str.match(_ISO)), format="ISO8601", utc=True, errors="coerce"
    )
    seconds: pd.Series = epoch.fillna(_seconds(dates))
    others = written[seconds.isna() & written.str.contains(DATE)]
    return seconds.fillna(_respelled(others)) if len(others) else seconds


def _from_epoch(given: pd.Series) -> pd.Series:
    numbers = given.astype(float)
    numbers = numbers.where(numbers.between(_EARLIEST_S, _EARLIEST_S * 1e12))
    seconds: pd.Series = numbers / 1000 ** (np.log10(numbers / _EARLIEST_S) // 3)
    return seconds


def _respelled(written: pd.Series) -> pd.Series:
    """Dates as a spreadsheet saves them. 1/2/2026 is read only if another date shows which is the day."""
    parts = written.str.extract(r"^(\d\d?)([-/.])(\d\d?)[-/.]")
    day_first = (parts[0].astype(float) > 12).any() or (parts[1] == ".").any()
    month_first = (parts[2].astype(float) > 12).any()
    clear = written[parts[0].isna() | (day_first != month_first)]
    with warnings.catch_warnings(action="ignore"):
        return _seconds(
            pd.to_datetime(clear, format="mixed", dayfirst=bool(day_first), utc=True, errors="coerce")
        )


def _seconds(dates: pd.Series) -> pd.Series:
    seconds: pd.Series = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return seconds
