"""What a policy forecast for the operating points at which a log's requests were served."""

import re
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from capwise.plans.plan import Plan
from capwise.policy.forecast import Forecast, mixed
from capwise.policy.ladder import OperatingPoint
from capwise.policy.policy import Policy


def expected(policy: Policy, requests: pd.DataFrame) -> tuple[Forecast | None, dict[Plan, float]]:
    """The forecast and the plans' shares, each point weighing by the requests that it served."""
    points = list(_served_points(policy, requests))
    plans: dict[Plan, float] = defaultdict(float)
    for point, count in points:
        for plan, share in zip(point.plans, point.shares, strict=True):
            plans[plan] += share * count / len(requests)
    forecasts = [point.forecast for point, _ in points if point.forecast]
    weights = [count / len(requests) for point, count in points if point.forecast]
    return (mixed(forecasts, weights) if forecasts else None), plans


def _served_points(policy: Policy, requests: pd.DataFrame) -> Iterator[tuple[OperatingPoint, int]]:
    budgets = requests["operating_point"].dropna()
    costs = [1000 * point.forecast.cost_usd for point in policy.ladder if point.forecast]
    # Between two points of the ladder every figure is linear, so the mean budget there stands for all.
    for _, span in budgets.groupby(np.searchsorted(costs, budgets)):
        yield policy.at(float(span.mean())), len(span)
    unbudgeted = requests[requests["operating_point"].isna()]
    for _, alike in unbudgeted.groupby(["limit_points", "confidence"], dropna=False):
        limit = _unless_saved(alike["limit_points"].iloc[0], policy.max_drop_points)
        confidence = _unless_saved(alike["confidence"].iloc[0], policy.confidence)
        yield policy.within(limit, confidence).at(), len(alike)


def _unless_saved(logged: float, saved: float | None) -> float | None:
    """A policy of an older format has its own point, but no bounds to find it by."""
    return None if pd.isna(logged) or logged == saved else float(logged)


def plan_ids(requests: pd.DataFrame, plans: list[Plan]) -> pd.Series:
    """A version 1 log has only a plan's text, whose arms are fixed but whose checks may be reworded."""

    def identify(text: str) -> str:
        patterns = (" > ".join(rf"{re.escape(str(arm))}( \[.*\])?" for arm in plan.arms) for plan in plans)
        alike = [plan for plan, arms in zip(plans, patterns, strict=True) if re.fullmatch(arms, text, re.S)]
        return max(alike, key=lambda one: SequenceMatcher(None, str(one), text).ratio()).id if alike else text

    planned = requests.dropna(subset="plan")
    older = {text: identify(text) for text in planned["plan"][planned["plan_id"].isna()].unique()}
    pairs = zip(planned["plan"], planned["plan_id"], strict=True)
    return pd.Series(
        [older[text] if pd.isna(known) else known for text, known in pairs], planned.index, dtype=str
    )
