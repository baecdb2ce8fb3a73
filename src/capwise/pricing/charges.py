"""What the rows of an outcome table cost, with every charge that they record."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.arrays import Floats
from capwise.core.price import Price
from capwise.core.usage import CHARGES, Usage

FITTED = "fitted to the log's cost_usd"  # a price's `source`
_TOKENS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens")
# All that a bill reads of a row.
BILLED = (*_TOKENS, *CHARGES, "billed_tier", "cost_usd")
# In a replay, a part of a count keeps its share of that count.
_PART_OF = {
    "cache_write_1h_tokens": "cache_write_tokens",
    "cached_audio_tokens": "cached_input_tokens",
    "output_audio_tokens": "output_tokens",
    "output_image_tokens": "output_tokens",
}


def row_costs(price: Price, rows: pd.DataFrame, **replayed: Floats) -> Floats:
    """Each row's cost, NaN where it is unknown. `replayed` gives other token counts than the rows' own.

    The log's `cost_usd` stands where a charge has no rate, and where the rates were only fitted to it.
    """
    logged = _counts(rows)
    counts = logged | replayed
    for part, whole in _PART_OF.items():
        if part in logged and whole in replayed:
            counts[part] = _shares(logged[part], logged[whole]) * replayed[whole]
    if "cached_audio_tokens" in counts:
        counts["cached_audio_tokens"] = np.minimum(
            counts["cached_audio_tokens"], counts["input_audio_tokens"]
        )
    costs = by_rates(price, rows, counts)
    if "cost_usd" not in rows or not (price.source == FITTED or np.isnan(costs).any()):
        return costs
    before, after = (price.cost_usd(*(tokens[name] for name in _TOKENS)) for tokens in (logged, counts))
    recorded = rows["cost_usd"].to_numpy() * np.divide(after, before, np.ones(len(rows)), where=before > 0)
    return np.where(np.isnan(costs) | ((price.source == FITTED) & ~np.isnan(recorded)), recorded, costs)


def by_rates(price: Price, rows: pd.DataFrame, counts: Mapping[str, Any] | None = None) -> Floats:
    """As `row_costs`, by the price alone."""
    counts = counts or _counts(rows)
    costs = np.asarray(price.charge(counts), float)
    for tier in rows["billed_tier"].dropna().unique() if "billed_tier" in rows else ():
        costs = np.where(rows["billed_tier"] == tier, price.charge(counts, tier), costs)
    return costs


def has_charges(rows: pd.DataFrame) -> pd.Series:
    """The rows that record more than tokens of text at the standard tier."""
    return (rows.filter(CHARGES) > 0).any(axis="columns") | rows.filter(["billed_tier"]).notna().any(
        axis="columns"
    )


def unknown_costs(prices: Mapping[str, Price], table: pd.DataFrame) -> list[str]:
    """For each model with a call whose cost is unknown, the charge and how to price it."""
    charged = table.filter([*BILLED, "model"])[has_charges(table) & ~table["failed"]]
    sentences = []
    for model, price in prices.items():
        rows = charged[charged["model"] == model]
        unknown = rows[np.isnan(row_costs(price, rows))]
        tiers = unknown.get("billed_tier", pd.Series(None, unknown.index, "str")).astype("str").fillna("")
        for tier, calls in unknown.groupby(tiers):
            counts: dict[str, Any] = {name: calls[name].max() for name in CHARGES if name in calls}
            sentences.append(price.unpriced(Usage(**counts, service_tier=str(tier) or None), model))
    return list(dict.fromkeys(filter(None, sentences)))


def _counts(rows: pd.DataFrame) -> dict[str, Floats]:
    counts = {
        name: np.nan_to_num(rows[name].to_numpy(float)) for name in (*_TOKENS, *CHARGES) if name in rows
    }
    return dict.fromkeys((*_TOKENS, "input_audio_tokens"), np.zeros(len(rows))) | counts


def _shares(part: Floats, whole: Floats) -> Floats:
    """A row with none of the whole, as when a replay writes what the log read, takes the usual share."""
    usual = part.sum() / whole.sum() if whole.any() else 0.0
    shares: Floats = np.divide(part, whole, np.full(len(part), usual), where=whole > 0)
    return shares
