"""Truncations told apart: loops, which no larger cap would finish, and unfinished work, which one might."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from capwise.answers.loops import LOOP_THRESHOLD, loop_score
from capwise.core.arrays import Floats
from capwise.core.price import Price
from capwise.outcomes.log import Log
from capwise.pricing.prices import row_costs
from capwise.replay.intervals import ratio


def loop_scores(log: Log) -> Floats:
    """Per row, the loop score of a truncated reply; NaN for the others and where no text was kept."""
    scores, cut = np.full(len(log.table), np.nan), log.table["truncated"]
    if cut.any():
        # Taking these rows alone keeps the rest of the log's text on disk.
        columns = map(log.take(cut).column, ("reasoning", "response"))
        parts = [column.fillna("") for column in columns if column is not None]
        for row, *pieces in zip(np.flatnonzero(cut), *parts, strict=True):
            if text := " ".join(pieces).strip():
                scores[row] = loop_score(text)
    return scores


def count_loops(log: Log, scores: Floats, prices: Mapping[str, Price]) -> pd.DataFrame:
    """Per model, over all its recorded calls. `unread` are truncations without text to judge."""
    table = log.table
    rows = []
    for model in log.models:
        own = ((table["model"] == model) & ~table["failed"]).to_numpy()
        cut, score = table["truncated"].to_numpy()[own], scores[own]
        loop = score > LOOP_THRESHOLD
        tokens = table["output_tokens"][own].fillna(0.0).to_numpy()
        cost = row_costs(prices[model], table[own]) if model in prices else np.full(len(cut), np.nan)
        # With no cut reply to read, the spend on loops is unknown rather than nothing.
        judged = np.nan if cut.any() and np.isnan(score).all() else 1.0
        rows.append(
            {
                "model": model,
                "truncated": int(cut.sum()),
                "loops": int(loop.sum()),
                "unfinished": int((score <= LOOP_THRESHOLD).sum()),
                "unread": int((cut & np.isnan(score)).sum()),
                "loop_output_token_share": judged * float(ratio(tokens @ loop, tokens.sum())),
                "loop_cost_usd": judged * float(cost @ loop),
                "loop_cost_share": judged * float(ratio(cost @ loop, cost.sum())),
            }
        )
    return pd.DataFrame(rows)
