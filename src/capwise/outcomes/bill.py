"""What a log's calls cost when they are replayed."""

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.core.price import Price
from capwise.outcomes.log import Log


def call_costs(
    log: Log, price: Price, rows: Ints, output_tokens: Floats, cached_tokens: Floats, written_tokens: Floats
) -> Floats:
    """The cost of each of `rows`, with the output that a cap leaves and the cache that its model has then."""
    input_tokens = log.table["input_tokens"].to_numpy()[rows]
    return np.asarray(price.cost_usd(input_tokens, output_tokens, cached_tokens, written_tokens), float)
