"""Tables with a row for each question and a column of scores for each model."""

from collections.abc import Mapping

import pandas as pd

from capwise.readers import cells
from capwise.readers.sheets import as_sheet


def lengthen(
    sheet: pd.DataFrame, shared: pd.DataFrame, models: Mapping[str, Mapping[str, pd.Series]]
) -> pd.DataFrame:
    """A row for each question and model. `models` holds the columns that go with each one of scores."""
    blocks = []
    for name, columns in models.items():
        block = shared.assign(
            model=sheet.attrs["headers"][name].strip(), correct=cells.scores(sheet, name), **columns
        )
        blocks.append(block[block["correct"].notna()])  # the model was not asked the others
    return as_sheet(pd.concat(blocks), sheet.attrs["source"], sheet.attrs["unit"])
