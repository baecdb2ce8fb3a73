"""The sums that people put under a sheet's rows."""

import re

import pandas as pd

from capwise.core.wording import some
from capwise.readers import cells
from capwise.readers.sheets import where

_SUM = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|average|avg|mean|median|overall)"
    r"( \(.*\)| (of )?all\b.*| cost| spend| tokens)?\W*|(summe|gesamt|totale|totaal|итого|合计|总计|合計)\W*",
    re.IGNORECASE,
)
_MOST_CLOSING_ROWS = 5


def without_totals(sheet: pd.DataFrame, key: str) -> tuple[pd.DataFrame, list[str]]:
    """The sheet without closing rows such as "Total", nor Excel's subtotals of `key`, and a warning.

    A row is one only if no other has its `key`: a model may be asked "Total?", or be called "mean".
    """
    names = cells.labels(sheet, key)
    rows = names.value_counts()
    subtotals = [name for name in rows.index if name.endswith(" Total") and name[:-6] in rows.index]
    is_sum = names.isin(subtotals).to_numpy(copy=True)
    for at in range(len(sheet) - 1, max(len(sheet) - 1 - _MOST_CLOSING_ROWS, 0), -1):
        name, filled = names.iloc[at], sheet.iloc[at].dropna()
        said = any(isinstance(cell, str) and _SUM.fullmatch(cell.strip()) for cell in (name, *filled[:1]))
        is_sum[at] |= said and (pd.isna(name) or rows[name] == 1)
        if not is_sum[at] and len(filled):
            break
    if not is_sum.any():
        return sheet, []
    places = some(where(sheet, row) for row in sheet.index[is_sum])
    return sheet[~is_sum], [f"Left out as a sum of other rows: {places}."]
