"""Token counts: what was billed where the log says so, and a marked estimate where it does not."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.tokens import estimate_tokens
from capwise.core.wording import count
from capwise.outcomes.store import Store
from capwise.readers.requests import stored_request

_NO_TEXT = ("tool_calls", "length", "error")


def recorded(table: pd.DataFrame, store: Store, name: str) -> NDArray[np.bool_]:
    """Rows whose text was kept, so that a blank there is an empty reply and not an unknown one."""
    if name not in store.columns:
        return np.zeros(len(table), bool)
    lengths = store.lengths(name)
    models = table["model"].cat.codes.to_numpy(np.int64)
    pairs = models * len(table["domain"].cat.categories) + table["domain"].cat.codes.to_numpy()
    known: NDArray[np.bool_] = (lengths > 0) | ((lengths == 0) & _any_in_group(models, lengths > 0))
    # CSV cannot tell the two apart. An empty reply is not correct, so a blank that is shows text left out.
    blank = (lengths < 0) & store.has(name) & ~store.exact()
    right = (table["correct"] > 0).to_numpy() & ~table["finish_reason"].isin(_NO_TEXT).to_numpy()
    return known | (blank & _any_in_group(pairs, lengths > 0) & ~_any_in_group(pairs, blank & right))


def _any_in_group(groups: NDArray[np.integer], rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.isin(groups, np.unique(groups[rows]))


def settle_usage(table: pd.DataFrame, store: Store) -> tuple[NDArray[np.bool_], list[str]]:
    """Fill the table's token columns. Returns the rows whose output tokens are estimates, and warnings."""
    warnings = []
    if "total_tokens" in table:
        # Some servers count thinking in the total alone.
        rest = (table.pop("total_tokens") - table["input_tokens"]).where(lambda tokens: tokens >= 0)
        table["output_tokens"] = np.fmax(table["output_tokens"], rest)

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

    estimated = table["tokens_estimated"].to_numpy(copy=True)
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
    table["tokens_estimated"] = estimated

    if (missing := table["input_tokens"].isna().to_numpy()).any():
        asked = table["request" if "request" in table else "question"].cat
        codes, distinct = pd.factorize(asked.codes.to_numpy()[missing])
        texts = asked.categories.take(distinct)
        counts = (
            [stored_request(text).input_tokens for text in texts] if "request" in table else _estimates(texts)
        )
        tokens = table["input_tokens"].to_numpy(copy=True)
        tokens[missing] = np.asarray(counts)[codes]
        table["input_tokens"] = tokens
        table["tokens_estimated"] |= missing & ~table["failed"]

    table["cached_input_tokens"] = cached = table["cached_input_tokens"].fillna(0.0)
    if "cache_write_tokens" in table:
        table["cache_write_tokens"] = table["cache_write_tokens"].fillna(0.0)
        cached = cached + table["cache_write_tokens"]
    if (apart := cached > table["input_tokens"]).any():
        table.loc[apart, "input_tokens"] += cached[apart]
        warnings.append(
            f"More cached than input tokens in {count(int(apart.sum()), 'row')}: the two are added up there."
        )
    return estimated, warnings


def _estimates(texts: pd.Series | pd.Index) -> pd.Series:
    return pd.Series([estimate_tokens(text.strip()) for text in texts.fillna("")], dtype=float)
