"""Limits on reply length that no column records, found in the shape of one model's lengths."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

_MAX_SHARE_ABOVE = 0.01
_PILE_RATIO = 5  # times the replies at each length just below
_CROWD_RATIO = 1.5  # times the replies in the emptiest band below
_CROWD_SIGMAS = 4
_BAND = 0.1  # of the longest ordinary length


@dataclass(frozen=True)
class Ceiling:
    """`replies` of a model end at or around `tokens`.

    Only an `inferred` ceiling makes them truncated. A `probable` one is blurred, usually by estimated
    tokens. A `runaway` thought up to the model's own limit and still answered.
    """

    model: str
    kind: Literal["inferred", "probable", "runaway"]
    tokens: int
    replies: int
    share: float


def find_pile(tokens: NDArray[np.float64], correct: NDArray[np.float64]) -> int | None:
    """The exact length at which replies were cut, if they pile up at one that at most 1% exceed."""
    lengths, counts = np.unique(tokens, return_counts=True)
    above = len(tokens) - counts.cumsum()
    candidates = np.flatnonzero(above <= _MAX_SHARE_ABOVE * len(tokens))
    if len(candidates) == 0:
        return None
    at = candidates[counts[candidates].argmax()]
    length = int(lengths[at])
    # Against lengths that occur, since some servers count thinking in steps of 64.
    near = counts[:at][lengths[:at] >= 0.75 * length]
    ratio = 3 if length >= 256 and length.bit_count() == 1 else _PILE_RATIO
    if length < 16 or counts[at] < ratio * (near.mean() if len(near) else 1):
        return None
    # Answers of a fixed form pile up too. Cut replies end a spread of lengths, or else they score badly.
    if length >= 64 and at >= 10:
        return length
    labelled = ~np.isnan(correct)
    pile, rest = correct[labelled & (tokens == length)], correct[labelled & (tokens != length)]
    return length if len(pile) and pile.mean() < (rest.mean() / 2 if len(rest) else 0.05) else None


def find_crowd(tokens: NDArray[np.float64]) -> NDArray[np.bool_] | None:
    """The replies in a hump at the far end of the lengths, where a tail should only thin out."""
    if len(tokens) == 0:
        return None
    ordered = np.sort(tokens)
    median, top = np.quantile(ordered, [0.5, 0.995], method="lower")
    if top < 64 or median > 0.6 * top:
        return None
    ends = np.arange(top * 1.02, median + _BAND * top, -0.02 * top)
    counts = np.searchsorted(ordered, ends, "right") - np.searchsorted(ordered, ends - _BAND * top, "right")
    peak = int(counts[ends >= 0.8 * top].argmax())
    high, low = counts[peak], counts[peak:].min()
    if high < _CROWD_RATIO * low or high - low < _CROWD_SIGMAS * np.sqrt(high + low):
        return None
    crowd: NDArray[np.bool_] = tokens > ends[peak] - _BAND * top
    return crowd
