"""Intervals between two groups that hold however often they are looked at: 95% confidence sequences.

The boundary is the asymptotic confidence sequence of Waudby-Smith, Arbour, Sinha, Kennedy and Ramdas,
"Time-uniform central limit theory and asymptotic confidence sequences" (Annals of Statistics, 2024), which
is Robbins's normal mixture with an estimated variance. It depends on no order, so labels may come late.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtr

from capwise.core.arrays import Floats

ALPHA = 0.05
MIN_COUNT = 30  # in each group: an asymptotic sequence says nothing of its first few values
# Any choice is valid. It decides only where the sequence is narrowest, and that changes slowly.
_NARROWEST_AT = 1000  # values in each of two equal groups


@dataclass(frozen=True)
class Sample:
    count: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Floats) -> "Sample":
        """NaN is a missing value."""
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(0, math.nan, math.nan)
        return cls(len(known), float(known.mean()), float(known.var()))


@dataclass(frozen=True)
class Interval:
    """Its ends are NaN until both groups have `MIN_COUNT` values."""

    value: float
    low: float = math.nan
    high: float = math.nan


def score_difference(first: Sample, second: Sample) -> Interval:
    """The first mean less the second, of scores from 0 to 1.

    Each group has its own limits, which are joined as in Newcombe's method. A pooled standard error would
    be too small for a group that has hardly failed yet.
    """
    difference = first.mean - second.mean
    if min(first.count, second.count) < MIN_COUNT:
        return Interval(difference)
    errors = _standard_errors(first, second)
    (first_down, first_up), (second_down, second_up) = _margins(first, errors), _margins(second, errors)
    low = difference - math.hypot(first_down, second_up)
    high = difference + math.hypot(first_up, second_down)
    return Interval(difference, low, high)


def cost_ratio(first: Sample, second: Sample) -> Interval:
    """The first mean over the second, by the delta method on its logarithm."""
    ratio = first.mean / second.mean if second.mean else math.nan
    if min(first.count, second.count) < MIN_COUNT:
        return Interval(ratio)
    variance = sum(
        group.variance / group.mean**2 / (group.count - 1) for group in (first, second) if group.mean
    )
    factor = math.exp(_standard_errors(first, second) * math.sqrt(variance))
    return Interval(ratio, ratio / factor, ratio * factor)


def _standard_errors(first: Sample, second: Sample) -> float:
    """How many the boundary lies from the estimate: 3.0 or more, where a single look would take 1.96."""
    equal_size = 2 / (1 / first.count + 1 / second.count)  # two groups of this size would say as much
    at_narrowest = -2 * math.log(ALPHA) + math.log(1 - 2 * math.log(ALPHA))
    time = at_narrowest * equal_size / _NARROWEST_AT
    return math.sqrt((1 + 1 / time) * math.log((1 + time) / ALPHA**2))


def _margins(scores: Sample, errors: float) -> tuple[float, float]:
    """From the mean down and up to Jeffreys's limits, which follow the skew of a rate near 0 or 1."""
    # Scores between 0 and 1 vary less than passes and fails, so they count for more (Korn and Graubard).
    # As in Wilson's interval, errors**2 unseen values are taken to vary as much as they can.
    most = scores.mean * (1 - scores.mean)
    spread = scores.variance / most if most > 0 else 1.0
    count = scores.count * (scores.count + errors**2) / (scores.count * spread + errors**2)
    passes, fails = count * scores.mean + 0.5, count * (1 - scores.mean) + 0.5
    low, high = betaincinv(passes, fails, ndtr([-errors, errors]))
    return max(scores.mean - float(low), 0.0), max(float(high) - scores.mean, 0.0)
