"""Price lists, as files, data frames or dicts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.finish import CapEffect
from capwise.core.price import AMOUNTS, LIMITS, RATES, REQUIRED_RATES, Price, Tier
from capwise.core.usage import service_tier
from capwise.core.wording import some
from capwise.readers import cells
from capwise.readers.delimited import column_name
from capwise.readers.sheets import as_sheet, read_sheet, require_columns, where
from capwise.readers.totals import without_totals

# In a dict, a model has a `Price`, the columns of its row, or its input and output rates.
GivenPrices = str | Path | pd.DataFrame | Mapping[str, Price | Mapping[str, Any] | Sequence[float]]

MAX_USD = 1e6  # a dollar a token
_SETTINGS = (*AMOUNTS, *LIMITS, "source")
_SHORT_NAMES = dict(zip(("input", "output"), REQUIRED_RATES, strict=True))
# The columns that a written list has even when they are empty.
_ALWAYS = ("model", *RATES[:4], "usd_per_call", "source", *LIMITS)

_Fields = dict[str, Any]


def read_prices(source: GivenPrices | None) -> dict[str, Price]:
    """A row for each model, and one more for each `above_input_tokens` and `service_tier` that it has."""
    if source is None:
        return {}
    if isinstance(source, Mapping):
        return {str(model): _from_entry(str(model), entry) for model, entry in source.items()}
    if isinstance(source, pd.DataFrame):
        if "model" not in (column_name(str(name)) for name in source) and source.index.dtype.kind == "O":
            source = source.rename_axis("model").reset_index()
        return _from_sheet(read_sheet(source.rename(columns=_SHORT_NAMES)), "given prices")
    if not isinstance(source, str | Path):
        raise CapwiseError(
            f"Prices must be a file's path, a data frame or a dict, not {type(source).__name__}."
        )
    return _from_sheet(read_sheet(source, ("model", *AMOUNTS)), Path(source).name)


def price_table(prices: Mapping[str, Price]) -> pd.DataFrame:
    """The price list that `read_prices` reads back."""
    rows = []
    for model, standard in prices.items():
        for price in (standard, *standard.service_tiers):
            named = {"model": model, "source": standard.source, "service_tier": price.service_tier}
            base = {name: getattr(price, name) for name in _SETTINGS}
            if price.cap_effect_assumed:
                base["cap_effect"] = None
            rows += [{"model": model} | base | named, *(named | asdict(tier) for tier in price.tiers)]
    table = pd.DataFrame(rows)
    return table[[name for name in table if name in _ALWAYS or table[name].notna().any()]]


def _from_entry(model: str, entry: object) -> Price:
    if isinstance(entry, Price):
        return entry
    if isinstance(entry, tuple | list) and len(entry) == len(REQUIRED_RATES):
        entry = dict(zip(REQUIRED_RATES, entry, strict=True))
    if not isinstance(entry, Mapping):
        raise CapwiseError(
            f"The price of {model} must be a pair (input, output) in dollars a million tokens, or a dict "
            f"with {' and '.join(REQUIRED_RATES)}, not {repr(entry)[:60]}."
        )
    fields = {_SHORT_NAMES.get(name, name): value for name, value in entry.items()}
    if unknown := [str(name) for name in fields if name not in _SETTINGS]:
        raise CapwiseError(f"The price of {model} has no setting {some(unknown)}: use {some(_SETTINGS, 30)}.")
    row = pd.DataFrame([dict.fromkeys(REQUIRED_RATES) | fields | {"model": model}], [model], dtype=object)
    return _from_sheet(as_sheet(row, "The prices", "model"), "given prices").popitem()[1]


def _from_sheet(sheet: pd.DataFrame, origin: str) -> dict[str, Price]:
    require_columns(sheet, ("model", *REQUIRED_RATES))
    sheet, warnings = without_totals(sheet, "model")
    filled = {name: values.dropna().to_dict() for name, values in _columns(sheet, origin).items()}
    rows: dict[str, dict[str | None, dict[int, _Fields]]] = {}  # by model, service tier and prompt length
    for row, model in zip(sheet.index, cells.labels(sheet, "model", required=True), strict=True):
        fields = {name: values[row] for name, values in filled.items() if row in values}
        if fault := _fault(model, fields):
            raise CapwiseError(f"{where(sheet, row, fault[0])}: {fault[1]}.")
        lengths = rows.setdefault(model, {}).setdefault(service_tier(fields.pop("service_tier", None)), {})
        if lengths.setdefault(fields.pop("above_input_tokens", 0), fields) != fields:
            raise CapwiseError(f"{where(sheet, row)} gives {model} a second, different price: keep one.")
    prices = {}
    for model, services in rows.items():
        if None not in services:
            raise CapwiseError(f"{origin} prices {model} only at a service_tier: add a row without one.")
        if any(0 not in lengths for lengths in services.values()):
            raise CapwiseError(f"{origin} prices only long prompts of {model}: add a row for short ones.")
        standard = _price(services.pop(None))
        others = tuple(replace(_price(lengths), service_tier=name) for name, lengths in services.items())
        prices[model] = replace(standard, service_tiers=others, warnings=tuple(warnings))
    return prices


def _columns(sheet: pd.DataFrame, origin: str) -> dict[str, pd.Series]:
    columns = {name: cells.numbers(sheet, name) for name in AMOUNTS if name in sheet}
    for name, least in (("context_window", 1), ("min_cap", 1), ("above_input_tokens", 0)):
        columns[name] = cells.numbers(sheet, name, whole=True, low=least).dropna().map(int)
    for name in ("tools", "images", "json_schema"):
        columns[name] = cells.flags(sheet, name)[cells.scores(sheet, name).notna()]
    columns["cap_effect"] = cells.labels(sheet, "cap_effect").astype("str").str.lower().str.replace(" ", "_")
    columns["service_tier"] = cells.labels(sheet, "service_tier").astype("str")
    columns["source"] = cells.labels(sheet, "source").astype("str").fillna(origin)
    return columns


def _price(lengths: Mapping[int, _Fields]) -> Price:
    longer = (
        Tier(above, **{name: rate for name, rate in lengths[above].items() if name in RATES})
        for above in sorted(lengths)[1:]
    )
    return Price(**lengths[0], tiers=tuple(longer))


def _fault(model: str, fields: Mapping[str, Any]) -> tuple[str, str] | None:
    """The column at fault in a row of a price list, and what is wrong."""
    for name in AMOUNTS:
        if name in REQUIRED_RATES and name not in fields:
            return name, f"{model} has no price (write 0 if it is free)"
        if fields.get(name, 0) > MAX_USD:
            return name, f"{fields[name]:g} is too large to be a real price"
    if fields.get("cap_effect", "cuts") not in get_args(CapEffect):
        return "cap_effect", f"{fields['cap_effect']!r} is not one of {', '.join(get_args(CapEffect))}"
    if fields.get("service_tier", "").lower() == "batch":
        return "service_tier", "a batch is billed as any other call: see capwise import --batch-prices"
    return None
