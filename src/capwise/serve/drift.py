"""Whether an observed figure has left its forecast, allowing for the noise in both."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from capwise.core.arrays import Floats, Ints

Verdict = Literal["ok", "drift", "better", "too few", "no forecast"]

MIN_CONVERSATIONS = 30
_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval, from `n` questions or conversations."""

    value: float
    low: float
    high: float
    n: int


UNKNOWN = Estimate(math.nan, math.nan, math.nan, 0)


def share(value: float, n: float) -> Estimate:
    """With Wilson's interval, which keeps a width at 0% and 100%."""
    if not n or math.isnan(value):
        return UNKNOWN
    spread = _Z * math.sqrt(max(value * (1 - value), 0) / n + (_Z / n / 2) ** 2)
    centre, scale = value + _Z**2 / n / 2, 1 + _Z**2 / n
    low, high = (centre - spread) / scale, (centre + spread) / scale
    return Estimate(value, max(0.0, min(low, value)), min(1.0, max(high, value)), round(n))


def mean(values: Floats, conversations: Ints, forecast: Estimate = UNKNOWN) -> Estimate:
    """Never narrower than the forecast's spread implies: a short log may not have met a dear request yet."""
    if not len(values):
        return UNKNOWN
    own = _Z * float(np.std(values, ddof=1)) if len(values) > 1 else math.nan
    implied = (forecast.high - forecast.low) / 2 * math.sqrt(forecast.n)
    value = float(np.mean(values))
    margin = float(np.fmax(own, implied)) / math.sqrt(_effective_count(values, conversations))
    return Estimate(value, float(np.maximum(value - margin, 0)), value + margin, int(conversations.max()) + 1)


def rate(values: Floats, conversations: Ints) -> Estimate:
    """The mean of values from 0 to 1."""
    if not len(values):
        return UNKNOWN
    estimate = share(float(values.mean()), _effective_count(values, conversations))
    return replace(estimate, n=int(conversations.max()) + 1)


def _effective_count(values: Floats, conversations: Ints) -> float:
    """How many independent values would say as much. `conversations` numbers each value's, from 0."""
    sizes = np.bincount(conversations)
    if len(sizes) == 1 or np.ptp(values) == 0:  # nothing shows that a conversation's values ever differ
        return len(values) ** 2 / float(np.sum(sizes**2))
    totals = np.bincount(conversations, values - values.mean())
    design_effect = len(sizes) * np.var(totals, ddof=1) / (len(values) * np.var(values, ddof=1))
    return len(values) / max(float(design_effect), 1.0)


def verdict(observed: Estimate, forecast: Estimate, *, tolerance: float, good: int, figures: int) -> Verdict:
    """Drift when the whole interval of the difference lies beyond `tolerance`.

    The two intervals are combined as in Newcombe's method, and widened (Bonferroni) so that all `figures`
    together raise a false alarm at most 5% of the time. `good` is the sign of a welcome change, or 0.
    """
    if math.isnan(forecast.value):
        return "no forecast"
    if observed.n < MIN_CONVERSATIONS:
        return "too few"
    difference = observed.value - forecast.value
    above, below = (observed, forecast) if difference > 0 else (forecast, observed)
    noise = math.hypot(above.value - above.low, below.high - below.value)
    if not abs(difference) - noise * NormalDist().inv_cdf(1 - 0.025 / figures) / _Z > tolerance:
        return "ok"
    return "better" if difference * good > 0 else "drift"
