"""When a call was made, as seconds since the epoch."""

import numpy as np
import pandas as pd

from capwise.readers import cells

# Columns that hold it, the likeliest first.
SPELLINGS = (
    *("time", "start_time", "started_at", "start_timestamp", "start_time_unix_nano", "timestamp"),
    *("timestamp_ms", "request_time", "created_at", "created", "datetime", "date_time", "ts", "date"),
)
# 1973. A smaller number is a duration, and one over 1,000 times this is in a smaller unit.
_EARLIEST_S = 1e8


def epoch_seconds(values: pd.Series) -> pd.Series:
    """From ISO 8601, in UTC unless it names a zone, or from seconds down to nanoseconds. Else NaN."""
    texts = cells.texts(values.to_frame("time"), "time").str.strip()
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)
    epoch = numbers.where(numbers.between(_EARLIEST_S, _EARLIEST_S * 1e12))
    epoch /= 1000 ** (np.log10(epoch / _EARLIEST_S) // 3)
    written = texts.where(texts.str.match(r"\d{4}-\d\d-\d\d")).str.removesuffix(" UTC")
    dates = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce")
    seconds: pd.Series = epoch.fillna((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
    return seconds
