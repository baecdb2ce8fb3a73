"""Prices for work that can do without them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.core.wording import some
from capwise.outcomes.grid import Cells, Grid
from capwise.outcomes.log import Log
from capwise.pricing.prices import Prices, find_prices, known_prices


def audit_prices(models: Iterable[str], prices: Prices, log: Log) -> dict[str, Price]:
    """A price list that was given must cover every model. Without one, a model may stay unpriced."""
    if isinstance(prices, str | Path | pd.DataFrame):
        return find_prices(models, prices, log, every_charge=False)
    return known_prices(models, prices, log)


class PartlyPricedGrid(Grid):
    """A grid whose costs are NaN for a model without a price, where a plain one would raise."""

    def __init__(self, log: Log, prices: Mapping[str, Price]) -> None:
        super().__init__(log, {model: prices.get(model, Price(0.0, 0.0)) for model in log.models})
        self.priced = frozenset(prices)

    def cells(self, arm: Arm, *, keep: bool = True) -> Cells:
        cells = super().cells(arm, keep=keep)
        if arm.model in self.priced:
            return cells
        return replace(cells, cost_usd=np.full(len(self), np.nan))


def price_sources(prices: Mapping[str, Price]) -> pd.DataFrame:
    rows = [(model, p.input_usd_per_mtok, p.output_usd_per_mtok, p.source) for model, p in prices.items()]
    return pd.DataFrame(rows, columns=["model", "input_usd_per_mtok", "output_usd_per_mtok", "source"])


def unpriced_warning(models: Iterable[str], prices: Mapping[str, Price]) -> list[str]:
    lacking = [model for model in models if model not in prices]
    return [f"No price for {some(lacking)}, so no cost figures there: give --prices."] if lacking else []
