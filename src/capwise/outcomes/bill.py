"""What a log's calls cost when they are replayed."""

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.core.price import Price
from capwise.outcomes.log import Log
from capwise.pricing.charges import row_costs


def call_costs(
    log: Log, price: Price, rows: Ints, output_tokens: Floats, cached_tokens: Floats, written_tokens: Floats
) -> Floats:
    """The cost of each of `rows`, with the output that a cap leaves and the cache that its model has then.

    If one cost is unknown all are NaN, so that no mean leaves it out: `unknown_costs` says why. A row of -1
    is no call, and its cost means nothing.
    """
    called = rows >= 0
    replayed = {
        "output_tokens": output_tokens,
        "cached_input_tokens": cached_tokens,
        "cache_write_tokens": written_tokens,
    }
    replayed = {name: np.broadcast_to(tokens, rows.shape)[called] * 1.0 for name, tokens in replayed.items()}
    costs = np.zeros(len(rows))
    costs[called] = row_costs(price, log.billed.take(rows[called]), **replayed)
    return np.full(len(rows), np.nan) if np.isnan(costs).any() else costs
