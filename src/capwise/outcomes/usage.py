"""Token counts: what was billed where the log says so, and a marked estimate where it does not."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.tokens import estimate_tokens
from capwise.core.usage import CHARGES, service_tier, whole_counts
from capwise.core.wording import count, some
from capwise.outcomes.store import Store
from capwise.readers.parts import COUNTS
from capwise.readers.requests import stored_request

_NO_TEXT = ("tool_calls", "length", "error")
_SIDES = ("input", "output")
_PROVIDERS_TIERS = ("flex", "priority", "fast", "scale")


def recorded(table: pd.DataFrame, store: Store, name: str) -> NDArray[np.bool_]:
    """Rows whose text was kept, so that a blank there is an empty reply and not an unknown one.

    A reply that is audio or a picture is not empty, and what it says is unknown.
    """
    if name not in store.columns:
        return np.zeros(len(table), bool)
    lengths = store.lengths(name)
    media = (table.filter(["output_audio_tokens", "output_image_tokens"]) > 0).any(axis="columns").to_numpy()
    if "reply_media" in store.columns:
        media = media | (store.lengths("reply_media") > 0)
    text: NDArray[np.bool_] = ~media | (lengths > 0)
    models = table["model"].cat.codes.to_numpy(np.int64)
    pairs = models * len(table["domain"].cat.categories) + table["domain"].cat.codes.to_numpy()
    known: NDArray[np.bool_] = (lengths > 0) | ((lengths == 0) & _any_in_group(models, lengths > 0))
    # CSV cannot tell the two apart. An empty reply is not correct, so a blank that is shows text left out.
    blank = (lengths < 0) & store.has(name) & ~store.exact()
    right = (table["correct"] > 0).to_numpy() & ~table["finish_reason"].isin(_NO_TEXT).to_numpy()
    blank &= _any_in_group(pairs, lengths > 0) & ~_any_in_group(pairs, blank & right & text)
    return (known | blank) & text


def _any_in_group(groups: NDArray[np.integer], rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.isin(groups, np.unique(groups[rows]))


def settle_usage(table: pd.DataFrame, store: Store) -> tuple[NDArray[np.bool_], list[str]]:
    """Fill the table's token columns. Returns the rows whose output tokens are estimates, and warnings."""
    warnings = _settle_counts(table)
    if "service_tier" in store.columns:
        table["billed_tier"] = _billed_tiers(store)

    # No call is free: zero usage means that the server did not count.
    uncounted = (table["output_tokens"] == 0) & ~(table["input_tokens"] > 0) & ~table["failed"]
    uncounted &= ~table["tokens_estimated"]
    if uncounted.any():
        table.loc[uncounted, ["input_tokens", "output_tokens"]] = np.nan
        table.loc[uncounted & (table["cost_usd"] == 0), "cost_usd"] = np.nan
        # Where a model has no usage at all, the column is a placeholder and says nothing about one call.
        unknown = (
            uncounted
            & table["finish_reason"].isna()
            & _any_in_group(table["model"].cat.codes.to_numpy(), (table["output_tokens"] > 0).to_numpy())
        )
        if unknown.any():
            table["failed"] |= unknown
            table.loc[unknown, "finish_reason"] = "error"
            rows = count(int(unknown.sum()), "row")
            warnings.append(f"No finish reason and zero usage in {rows}: counted as failed calls.")

    flagged, only = table["tokens_estimated"].to_numpy(), table.get("estimated_only")
    input_estimated, estimated = (flagged & np.asarray(only != other) for other in ("output", "input"))
    missing = table["output_tokens"].isna().to_numpy()
    if missing.any() and "response" in store.columns:
        missing = missing & recorded(table, store, "response")
        missing &= ~table["failed"].to_numpy() | (store.lengths("response") > 0)
        thinking = store.map("reasoning", _estimates, missing).to_numpy()
        if "reasoning_tokens" in table:
            thinking = np.fmax(thinking, table["reasoning_tokens"][missing].to_numpy())
        written = sum(store.map(name, _estimates, missing).to_numpy() for name in ("response", "tool_calls"))
        # A reply that was cut spent its cap, however little of it shows. No cap and no text is unknown.
        cut = (table["finish_reason"] == "length").to_numpy()[missing]
        spent = np.fmax(
            table["max_tokens"].to_numpy()[missing], np.where(written + thinking, written + thinking, np.nan)
        )
        table.loc[missing, "output_tokens"] = np.where(cut, spent, written + thinking)
        estimated |= missing

    if (missing := table["input_tokens"].isna().to_numpy()).any():
        asked = table["request" if "request" in table else "question"].cat
        codes, distinct = pd.factorize(asked.codes.to_numpy()[missing])
        texts = asked.categories.take(distinct)
        counts = (
            [stored_request(text).input_tokens for text in texts] if "request" in table else _estimates(texts)
        )
        tokens = table["input_tokens"].to_numpy(copy=True)
        cached = (table["cached_input_tokens"] + table.get("cache_write_tokens", 0)).to_numpy()
        tokens[missing] = np.fmax(np.asarray(counts)[codes], cached[missing])
        table["input_tokens"] = tokens
        input_estimated |= missing & ~table["failed"].to_numpy()
    table["tokens_estimated"] = input_estimated | estimated
    if (one_side := input_estimated != estimated).any():
        table["estimated_only"] = pd.Categorical.from_codes(
            np.where(one_side, estimated, -1), pd.Index(_SIDES)
        )
    return estimated, warnings


def estimated_note(table: pd.DataFrame) -> list[str]:
    """Which token counts of which models are estimates, among some rows of an outcome table."""
    rows = table.filter(["model", "tokens_estimated", "estimated_only"])[~table["failed"]]
    found: dict[str, list[str]] = {}
    for model, own in rows.groupby("model", observed=True):
        estimated = own[own["tokens_estimated"]]
        if len(estimated):
            only = list(estimated["estimated_only"].unique()) if "estimated_only" in own else []
            one_side = len(only) == 1 and only[0] in _SIDES
            columns = " and ".join(f"{side}_tokens" for side in (only if one_side else _SIDES))
            part = f" ({len(estimated):,} of {count(len(own), 'row')})"
            share = part if len(estimated) < len(own) else ""
            found.setdefault(columns, []).append(f"{model}{share}")
    return [
        f"{columns} are estimated for {some(models, 20)}, and so are the "
        f"{'costs' if columns == 'input_tokens' else 'costs and derived caps'} there."
        for columns, models in found.items()
    ]


def _settle_counts(table: pd.DataFrame) -> list[str]:
    """Make the input and the output whole, and a part that is not given 0."""
    for name in table.columns.intersection(["cached_input_tokens", "cache_write_tokens", *CHARGES]):
        table[name] = table[name].fillna(0.0)
    if "cache_write_1h_tokens" in table:
        table["cache_write_tokens"] = np.fmax(
            table.get("cache_write_tokens", 0), table["cache_write_1h_tokens"]
        )
    cached = table["cached_input_tokens"] + table.get("cache_write_tokens", 0)
    apart = cached > table["input_tokens"]
    if "total_tokens" in table or apart.any():
        counts = {name: table[name].to_numpy() for name in COUNTS if name in table}
        table["input_tokens"], table["output_tokens"] = whole_counts(counts)
    if "total_tokens" in table:
        apart &= table.pop("total_tokens").isna()
    said = f"More cached than input tokens in {count(int(apart.sum()), 'row')}: the two are added up there."
    return [said] if apart.any() else []


def _billed_tiers(store: Store) -> pd.Series:
    """Before version 3, a table's `service_tier` could be the user's own, such as a customer's."""
    tiers = store.map("service_tier", lambda names: names.map(service_tier).astype("str"))
    return tiers.mask(store.older_than(3) & ~tiers.isin(_PROVIDERS_TIERS)).astype("category")


def _estimates(texts: pd.Series | pd.Index) -> pd.Series:
    return pd.Series([estimate_tokens(text.strip()) for text in texts.fillna("")], dtype=float)
