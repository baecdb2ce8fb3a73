"""A gateway's decision log, set against its baseline and against what its policy forecast."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Literal

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.plans.plan import Plan
from capwise.policy.forecast import Forecast
from capwise.policy.policy import Policy
from capwise.serve import drift
from capwise.serve.canary import Canary, judge_canary
from capwise.serve.cautions import cautions
from capwise.serve.drift import UNKNOWN, Estimate, Verdict
from capwise.serve.expected import expected, plan_ids
from capwise.serve.logged import Traffic, read_traffic

Unit = Literal["share", "usd", "s"]

# Each figure: its column in the table of requests, its unit, and the sign of a welcome change (0: none is).
_FIGURES: dict[str, tuple[str, Unit, int]] = {
    "cost_usd": ("cost_usd", "usd", 0),
    "accuracy": ("correct", "share", 1),
    "escalation_rate": ("escalated", "share", 0),
    "truncation_rate": ("truncated", "share", -1),
    "exhausted_rate": ("exhausted", "share", -1),
    "unfamiliar_rate": ("unfamiliar", "share", -1),
    "error_rate": ("failed", "share", -1),
    "mean_latency_s": ("latency_s", "s", -1),
}
_OF_GROUPS = ("cost_usd", "accuracy", "error_rate", "mean_latency_s")
_BY_CONVERSATION = {"cost_per_conversation_usd": "cost_usd", "conversation_accuracy": "accuracy"}
_OF_TASKS = ("cost_usd", "accuracy", "mean_latency_s")  # what a fit on agents' runs forecasts for a whole run


@dataclass(frozen=True)
class Figure:
    name: str
    unit: Unit
    requests: int
    observed: float
    observed_low: float
    observed_high: float
    forecast: float
    forecast_low: float
    forecast_high: float
    verdict: Verdict


@dataclass(frozen=True)
class Monitoring:
    canary: Canary | None  # None unless both the policy and the baseline have served
    policy_id: str
    requests: int
    policy_requests: int
    conversations: int
    first: str
    last: str
    spend_usd: float  # NaN if any request's cost is unknown
    known_spend_usd: float
    unknown_cost_requests: int
    estimated_spend_usd: float  # the part of `known_spend_usd` that no server reported
    cached_share: float  # of the input tokens
    drift: bool
    figures: tuple[Figure, ...]
    plans: tuple[Figure, ...]  # each plan's share of the policy's choices
    groups: pd.DataFrame  # the policy's and the baseline's requests side by side
    # The policy's own prediction for the baseline's requests, a mean per request. It is not a measurement.
    shadow_predicted_cost_usd: float
    warnings: tuple[str, ...]
    score_name: str = "accuracy"  # what the forecast of that figure measures
    unit: str = "request"  # what the cost, success and latency of `figures` count: a request or a task

    @property
    def alarm(self) -> bool:
        return self.drift or (self.canary is not None and self.canary.verdict == "worse")


def monitor(
    policy: Policy,
    logs: Sequence[Path],
    *,
    labels: Path | pd.DataFrame | None = None,
    since: datetime | None = None,
    tolerance_points: float = 2.0,
    mix_tolerance_points: float = 5.0,
    cost_tolerance: float = 0.1,
    latency_tolerance: float = 0.25,
) -> Monitoring:
    """Shares may move by `tolerance_points`, and cost and latency by their share of the forecast.

    `tolerance_points` is also the canary's limit, for requests that were served under none.

    A plan's share has a wider tolerance: it was counted on the training questions, and among plans of
    nearly equal worth, new questions from the same source fall a little differently.
    """
    given = tolerance_points, mix_tolerance_points, cost_tolerance, latency_tolerance
    if not all(0 <= value < math.inf for value in given):
        raise CapwiseError("A tolerance must be a number from 0 up.")
    warnings: list[str] = []
    traffic = read_traffic(logs, policy, since, labels, warnings)
    requests = traffic.requests
    forecast, plans = expected(policy, requests)
    if forecast and policy.score_name == "agreement":
        if requests["correct"].notna().any():
            warnings.append(
                "The policy forecasts agreement among models, which labels cannot confirm or refute."
            )
        forecast = replace(forecast, accuracy=math.nan)
    own, baseline = (requests[requests["group"] == group] for group in ("policy", "baseline"))
    tolerances = {"share": tolerance_points / 100, "usd": cost_tolerance, "s": latency_tolerance}
    measures = [_measure(name, traffic, forecast, policy.unit) for name in _FIGURES]
    of_plans = _plan_measures(requests, plans, forecast)
    compared = max(sum(measure.is_comparable for measure in (*measures, *of_plans)), 1)
    figures = tuple(measure.judged(tolerances[measure.unit], compared) for measure in measures)
    plan_figures = tuple(measure.judged(mix_tolerance_points / 100, compared) for measure in of_plans)

    return Monitoring(
        canary=judge_canary(traffic.conversations, tolerance_points),
        policy_id=policy.id,
        requests=len(requests),
        policy_requests=len(own),
        conversations=requests["conversation"].nunique(),
        first=requests["time"].min().isoformat(timespec="seconds"),
        last=requests["time"].max().isoformat(timespec="seconds"),
        spend_usd=float(requests["spend_usd"].sum(skipna=False)),
        known_spend_usd=float(requests["spend_usd"].sum(min_count=1)),
        unknown_cost_requests=int(requests["spend_usd"].isna().sum()),
        estimated_spend_usd=float(requests["estimated_usd"][requests["spend_usd"].notna()].sum()),
        cached_share=_cached_share(requests),
        drift=any(figure.verdict == "drift" for figure in (*figures, *plan_figures)),
        figures=figures,
        plans=plan_figures,
        groups=_groups(traffic),
        shadow_predicted_cost_usd=float(baseline["predicted_cost_usd"].mean()),
        warnings=(*warnings, *cautions(policy, requests)),
        score_name=policy.score_name,
        unit=policy.unit,
    )


@dataclass(frozen=True)
class _Measure:
    """A figure before its verdict, which depends on how many others are compared."""

    name: str
    unit: Unit
    good: int
    count: int
    seen: Estimate
    forecast: Estimate

    @property
    def is_comparable(self) -> bool:
        return self.seen.n >= drift.MIN_CONVERSATIONS and self.forecast.n > 0

    def judged(self, tolerance: float, compared: int) -> Figure:
        seen, forecast = self.seen, self.forecast
        allowed = tolerance if self.unit == "share" else tolerance * forecast.value
        verdict = drift.verdict(seen, forecast, tolerance=allowed, good=self.good, figures=compared)
        numbers = seen.value, seen.low, seen.high, forecast.value, forecast.low, forecast.high
        return Figure(self.name, self.unit, self.count, *numbers, verdict)


def _measure(name: str, traffic: Traffic, forecast: Forecast | None, counted: str) -> _Measure:
    column, unit, good = _FIGURES[name]
    table = traffic.conversations if counted == "task" and name in _OF_TASKS else traffic.requests
    if column != "unfamiliar":  # the policy reads every question, also those that the baseline answers
        table = table[table["group"] == "policy"]
    promised = _forecast(forecast, name)
    seen = _estimate(table[column], table["conversation"], unit, promised)
    return _Measure(name, unit, good, int(table[column].count()), seen, promised)


def _plan_measures(
    requests: pd.DataFrame, plans: dict[Plan, float], forecast: Forecast | None
) -> list[_Measure]:
    chosen = plan_ids(requests, list(plans))
    measures = []
    for plan, share in sorted(plans.items(), key=lambda item: -item[1]):
        promised = drift.share(share, forecast.questions) if forecast else UNKNOWN
        seen = _estimate(chosen == plan.id, requests["conversation"], "share")
        measures.append(_Measure(str(plan), "share", 0, len(chosen), seen, promised))
    return measures


def _forecast(forecast: Forecast | None, name: str) -> Estimate:
    if name == "error_rate":
        return Estimate(0.0, 0.0, 0.0, 1)  # a replay assumes that every call comes back
    if forecast is None:
        return UNKNOWN
    value, low, high = (getattr(forecast, name + end) for end in ("", "_low", "_high"))
    if math.isnan(value):
        return UNKNOWN
    if _FIGURES[name][1] == "share" and low == high:  # resampling gives no width to what never happened
        return drift.share(value, forecast.questions)
    return Estimate(value, low, high, forecast.questions)


def _estimate(
    column: pd.Series, conversation: pd.Series, unit: Unit, promised: Estimate = UNKNOWN
) -> Estimate:
    known = column.dropna()
    values, numbered = known.to_numpy(float), pd.factorize(conversation.loc[known.index])[0]
    return drift.rate(values, numbered) if unit == "share" else drift.mean(values, numbered, promised)


def _groups(traffic: Traffic) -> pd.DataFrame:
    rows = []
    for group, requests in traffic.requests.groupby("group"):
        conversations = traffic.conversations[traffic.conversations["group"] == group]
        row: dict[str, object] = {
            "group": group,
            "requests": len(requests),
            "conversations": len(conversations),
        }
        sources = [(name, name, requests) for name in _OF_GROUPS]
        sources += [(name, figure, conversations) for name, figure in _BY_CONVERSATION.items()]
        for name, figure, table in sources:
            column, unit, _ = _FIGURES[figure]
            seen = _estimate(table[column], table["conversation"], unit)
            row |= {name: seen.value, f"{name}_low": seen.low, f"{name}_high": seen.high}
        rows.append(row | {"cached_share": _cached_share(requests)})
    return pd.DataFrame(rows)


def _cached_share(requests: pd.DataFrame) -> float:
    sent = requests["input_tokens"].sum()
    return float(requests["cached_input_tokens"].sum() / sent) if sent else math.nan
