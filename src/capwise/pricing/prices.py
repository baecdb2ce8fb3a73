"""Each model's price and limits, and where they came from."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.price import LIMITS, REQUIRED_RATES, Price
from capwise.core.wording import some
from capwise.pricing.charges import FITTED, by_rates, has_charges, row_costs, unknown_costs
from capwise.pricing.lists import MAX_USD, GivenPrices, price_table, read_prices
from capwise.pricing.providers import Endpoint, bare_names, cap_limits, has_many_hosts, list_price

if TYPE_CHECKING:
    from capwise.outcomes.log import Log

__all__ = [
    "MAX_USD",
    "PriceList",
    "Prices",
    "find_prices",
    "known_prices",
    "price_table",
    "price_warnings",
    "read_prices",
    "require_known_costs",
    "row_costs",
]

_PLAUSIBLE_USD_PER_MTOK = (1e-4, 2000)  # wider than any list price that is not zero
_DISAGREEMENT = 0.05
_GUESSED = ", host unknown"


@dataclass(frozen=True)
class PriceList:
    """What the user says of prices: a list, and the models of a models' file, by name."""

    listed: Mapping[str, Price] = field(default_factory=dict)
    endpoints: Mapping[str, Endpoint] = field(default_factory=dict)


Prices = GivenPrices | PriceList | None


def find_prices(
    models: Iterable[str], source: Prices = None, log: "Log | None" = None, *, every_charge: bool = True
) -> dict[str, Price]:
    """As `known_prices`, but a model without a price is an error. So is a charge, with `every_charge`."""
    models = list(models)
    found = known_prices(models, source, log)
    if unknown := [model for model in models if model not in found]:
        remedy = "give --prices a CSV with the columns" if source is None else "add to the price list its"
        raise CapwiseError(
            f"No price for {some(unknown, 20)}: {remedy} model, {' and '.join(REQUIRED_RATES)} "
            "(0 is allowed)."
        )
    if log is not None and every_charge:
        require_known_costs(found, log)
    return found


def require_known_costs(prices: Mapping[str, Price], log: "Log") -> None:
    if unknown := unknown_costs(prices, log.table):
        raise CapwiseError(" ".join(unknown))


def known_prices(models: Iterable[str], source: Prices = None, log: "Log | None" = None) -> dict[str, Price]:
    """From the price list, else the models' file, else the provider's list price or the log's `cost_usd`.

    Each limit comes from the first of these that states it. A model without a price is left out.
    """
    if not isinstance(source, PriceList):
        source = PriceList(read_prices(source))
    # A list typed by hand may differ in case alone, which should not silently bring in another price.
    listed = {name.casefold(): price for name, price in source.listed.items()} | dict(source.listed)
    found = {}
    for model in models:
        endpoint = source.endpoints.get(model) or Endpoint(model)
        if log is not None and model in log.models:
            endpoint = _as_logged(endpoint, model, log)
        names = model, model.casefold(), endpoint.model, *bare_names(endpoint.model.casefold())
        given = next((listed[name] for name in names if name in listed), None)
        if price := given or endpoint.price or _looked_up(model, endpoint, log):
            stated = {**_limits(endpoint.price), **endpoint.limits, **_limits(given)}
            usual = cap_limits(endpoint)
            if "min_cap" in stated and usual.get("cap_effect") == "sets_thinking":
                usual = {}  # the thinking budget is known, and a cap above it only cuts
            if "cap_effect" in usual and ("cap_effect" not in stated or (given and given.cap_effect_assumed)):
                stated["cap_effect_assumed"] = True
            found[model] = replace(price, **usual | stated)
    return found


def price_warnings(prices: Mapping[str, Price], log: "Log") -> list[str]:
    """Reasons to doubt these prices for this log."""
    warnings = [*dict.fromkeys(said for price in prices.values() for said in price.warnings)]
    warnings += unknown_costs(prices, log.table)
    low, high = _PLAUSIBLE_USD_PER_MTOK
    for model in (model for model in prices if model in log.models):
        price, rows = prices[model], _billed_rows(model, log)
        costs = by_rates(price, rows)
        recorded, billed = rows["cost_usd"][~np.isnan(costs)].sum(), np.nansum(costs)
        counted = not rows["tokens_estimated"].any() and rows["output_tokens"].notna().all()
        if recorded and counted and price.source != FITTED and abs(billed / recorded - 1) > _DISAGREEMENT:
            warnings.append(
                f"The price of {model} ({price.source or 'as given'}) disagrees with the log's cost_usd: its "
                f"calls come to ${billed:.4g}, and the log says ${recorded:.4g}. The figures use the price."
            )
        elif (rate := max(price.input_usd_per_mtok, price.output_usd_per_mtok)) and not low <= rate <= high:
            warnings.append(f"{model} at ${rate:g} a million tokens is not a usual price: check the unit.")
        writes = log.table.loc[log.table["model"] == model].get("cache_write_tokens")
        if price.cache_write_usd_per_mtok is None and writes is not None and writes.any() and not recorded:
            warnings.append(
                f"{model} has no cache_write_usd_per_mtok, so cache writes are billed as plain input and its "
                "cost may be too low."
            )
    if guessed := [model for model, price in prices.items() if price.source.endswith(_GUESSED)]:
        warnings.append(
            f"The log does not say who hosted {some(guessed)}, and hosts' prices differ several times over: "
            "give --prices."
        )
    return warnings


def _limits(price: Price | None) -> dict[str, Any]:
    return {name: value for name in LIMITS if (value := getattr(price, name, None)) is not None}


def _as_logged(endpoint: Endpoint, model: str, log: "Log") -> Endpoint:
    """Fill in what the log says of how the model was called."""
    rows = (log.table["model"] == model).to_numpy()
    reasoned = "reasoning_tokens" in log.table and bool((log.table["reasoning_tokens"][rows] > 0).any())
    if endpoint.base_url is None:

        def first(name: str) -> Any:
            column = log.column(name)
            return None if column is None else next(iter(column[rows].dropna()), None)

        try:
            body = dict(json.loads(first("extra_body") or "{}"))
        except (TypeError, ValueError):  # a column of the user's own
            body = {}
        url = str(first("base_url") or "") or None
        endpoint = Endpoint(first("model_id") or model, url, first("thinking") == "on", body)
    return replace(endpoint, thinking=endpoint.thinking or reasoned)


def _looked_up(model: str, endpoint: Endpoint, log: "Log | None") -> Price | None:
    listed = list_price(endpoint.model, endpoint.base_url)
    if listed and (endpoint.base_url or not has_many_hosts(endpoint.model)):
        return listed
    # Where the host is unknown, what the log was billed says more than some host's list.
    fitted = None if log is None else _fitted(model, log)
    if fitted:
        return replace(fitted, **_limits(listed))
    return listed and replace(listed, source=listed.source + _GUESSED)


def _billed_rows(model: str, log: "Log") -> pd.DataFrame:
    table = log.table
    return table.loc[(table["model"] == model) & table["cost_usd"].notna() & ~table["failed"]]


def _fitted(model: str, log: "Log") -> Price | None:
    """The rates that best explain what the log says the model's calls cost."""
    from scipy.optimize import nnls

    rows = _billed_rows(model, log)
    if rows.empty:
        return None
    if not (charged := has_charges(rows)).all():
        rows = rows[~charged]
    cached, cost = rows["cached_input_tokens"], rows["cost_usd"].to_numpy()
    tokens = np.column_stack([rows["input_tokens"] - cached, rows["output_tokens"].fillna(0), cached]) / 1e6
    rates, _ = nnls(tokens, cost)
    per_call = 0.0
    if not np.allclose(tokens @ rates, cost, rtol=1e-3, atol=0):
        # With a constant term, the fitted costs also add up to the recorded total.
        *rates, per_call = nnls(np.column_stack([tokens, np.ones(len(rows))]), cost)[0]
    paid_in, paid_out, paid_cached = (float(f"{rate:.8g}") for rate in rates)
    return Price(
        paid_in,
        paid_out,
        paid_cached if cached.any() else None,
        float(per_call),
        source=FITTED,
    )
