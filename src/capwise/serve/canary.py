"""The rollout's question: does the policy lose no more to the baseline than its limit allows?"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from capwise.serve.sequential import Interval, Sample, cost_ratio, score_difference

Verdict = Literal["within", "worse", "undecided"]
LimitSource = Literal["policy", "tolerance", "both"]

_MAX_LABELS = 10_000_000


@dataclass(frozen=True)
class Canary:
    """Each conversation counts once. Intervals are 95% confidence sequences, so they hold at every look."""

    verdict: Verdict
    limit_points: float
    limit_source: LimitSource  # "both" if only some conversations were served under a limit
    drop_points: float  # the baseline's success less the policy's
    drop_points_low: float
    drop_points_high: float
    policy_labels: int
    baseline_labels: int
    # If both groups go on as they are. None once decided, if a group has none, or if no number would do.
    more_labels: int | None
    saving: float  # the share of the baseline's cost per conversation
    saving_low: float
    saving_high: float


def judge_canary(conversations: pd.DataFrame, tolerance_points: float) -> Canary | None:
    """None unless both groups have served. `tolerance_points` stands in where there was no limit."""
    own, baseline = (conversations[conversations["group"] == group] for group in ("policy", "baseline"))
    if own.empty or baseline.empty:
        return None
    limits = own["limit_points"]
    source: LimitSource = "tolerance" if limits.isna().all() else "both" if limits.isna().any() else "policy"
    # Points with different limits promise their mean between them. Rounding drops the mean's own error.
    limit_points = round(float(limits.fillna(tolerance_points).mean()), 9)

    own_scores, baseline_scores = (Sample.of(part["correct"].to_numpy(float)) for part in (own, baseline))
    drop = score_difference(baseline_scores, own_scores)
    found = verdict(drop, limit_points / 100)
    more = more_labels(own_scores, baseline_scores, limit_points / 100) if found == "undecided" else None
    ratio = cost_ratio(*(Sample.of(part["cost_usd"].to_numpy(float)) for part in (own, baseline)))
    return Canary(
        verdict=found,
        limit_points=limit_points,
        limit_source=source,
        drop_points=100 * drop.value,
        drop_points_low=100 * drop.low,
        drop_points_high=100 * drop.high,
        policy_labels=int(own_scores.count),
        baseline_labels=int(baseline_scores.count),
        more_labels=more,
        saving=1 - ratio.value,
        saving_low=1 - ratio.high,
        saving_high=1 - ratio.low,
    )


def verdict(drop: Interval, limit: float) -> Verdict:
    if drop.low > limit:
        return "worse"
    return "within" if drop.high <= limit else "undecided"


def more_labels(own: Sample, baseline: Sample, limit: float) -> int | None:
    """How many more would decide, to two figures, if the groups kept their success and their shares."""
    if not own.count or not baseline.count:
        return None
    labels = own.count + baseline.count
    for more in np.geomspace(1, _MAX_LABELS, 500):
        growth = 1 + more / labels
        grown = (replace(group, count=group.count * growth) for group in (baseline, own))
        if verdict(score_difference(*grown), limit) != "undecided":
            return int(float(f"{np.ceil(more):.2g}"))
    return None
