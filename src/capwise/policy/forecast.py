"""The figures of a replay. A forecast is those of a saved policy at one operating point."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import nan
from typing import Any

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Rates are shares of questions, and `cost_usd` is the mean for one. NaN: the log cannot tell.

    `_low` and `_high` bound a 95% interval. In the counts and `spend_usd`, a question's repeats share one
    count, scaled to the traffic mix if there is one.
    """

    questions: int
    conversations: int | None = None
    accuracy: float = nan
    accuracy_low: float = nan
    accuracy_high: float = nan
    escalation_rate: float = nan
    escalation_rate_low: float = nan
    escalation_rate_high: float = nan
    calls_per_request: float = nan
    cost_usd: float = nan
    cost_usd_low: float = nan
    cost_usd_high: float = nan
    cost_per_conversation_usd: float = nan
    cost_per_conversation_usd_low: float = nan
    cost_per_conversation_usd_high: float = nan
    cost_per_success_usd: float = nan
    cost_per_success_usd_low: float = nan
    cost_per_success_usd_high: float = nan
    cached_share: float = nan  # of the input tokens
    silent_failure_rate: float = nan
    silent_failure_rate_low: float = nan
    silent_failure_rate_high: float = nan
    false_rejection_rate: float = nan  # a share of the correct replies that checks saw
    false_rejection_rate_low: float = nan
    false_rejection_rate_high: float = nan
    exhausted_rate: float = nan
    exhausted_rate_low: float = nan
    exhausted_rate_high: float = nan
    truncation_rate: float = nan  # any call was cut
    truncation_rate_low: float = nan
    truncation_rate_high: float = nan
    unfamiliar_rate: float = nan
    unfamiliar_rate_low: float = nan
    unfamiliar_rate_high: float = nan
    mean_latency_s: float = nan
    mean_latency_s_low: float = nan
    mean_latency_s_high: float = nan
    median_latency_s: float = nan
    median_latency_s_low: float = nan
    median_latency_s_high: float = nan
    p95_latency_s: float = nan
    p95_latency_s_low: float = nan
    p95_latency_s_high: float = nan
    successes: float = nan
    escalated: float = nan
    silent_failures: float = nan
    false_rejections: float = nan
    exhausted: float = nan
    spend_usd: float = nan


@dataclass(frozen=True, kw_only=True)
class Standing:
    """Against the baseline: paired, on the questions that both have."""

    baseline: str = ""
    baseline_accuracy: float = nan
    baseline_cost_usd: float = nan
    baseline_cost_per_conversation_usd: float = nan
    baseline_cached_share: float = nan
    saving: float = nan
    saving_low: float = nan
    saving_high: float = nan
    accuracy_difference: float = nan
    accuracy_difference_low: float = nan
    accuracy_difference_high: float = nan
    # Accuracy over the fixed frontier at the same spend. Drawn in hindsight, the frontier has the advantage.
    frontier_gain: float = nan
    frontier_gain_low: float = nan
    frontier_gain_high: float = nan


@dataclass(frozen=True, kw_only=True)
class Forecast(Figures, Standing):
    """What one saved policy will do at one operating point."""


def mixed(forecasts: Sequence[Forecast], shares: Sequence[float]) -> Forecast:
    """Means are exact. Intervals err on the wide side, and latency quantiles on the high side."""
    figures: dict[str, Any] = {}
    for name in (item.name for item in fields(Forecast) if item.type is float):
        values = [getattr(forecast, name) for forecast in forecasts]
        is_quantile = name.startswith(("median", "p95"))
        figures[name] = max(values) if is_quantile else float(np.average(values, weights=shares))
    # A ratio of means is no mean of ratios: each part counts by its successes.
    successes = np.multiply(shares, [forecast.accuracy for forecast in forecasts])
    for name in (name for name in figures if name.startswith("cost_per_success") and successes.sum() > 0):
        figures[name] = float(np.average([getattr(one, name) for one in forecasts], weights=successes))
    return replace(forecasts[0], **figures)
