"""What else the saved policy offers: other budgets, other limits, and what more data would buy."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.policy.ladder import OperatingPoint, cheapest_within
from capwise.policy.objective import DEFAULT_DROP_POINTS, DROP
from capwise.policy.policy import Policy
from capwise.policy.rule import Mix
from capwise.study.rule import Choice, budget_ladder, cost_usd

_OTHER_LIMITS = (0.5, 1.0, 2.0, 3.0, 5.0, 10.0)  # points
_MORE_DATA = 4  # times the log, which halves a standard error


@dataclass(frozen=True)
class MoreData:
    """What the rule would save if so many labelled requests showed what the log's do."""

    questions: int
    saving: float


def more_data(choice: Choice, saving: float) -> MoreData | None:
    job, have = choice.job, choice.job.grid.questions()
    if job.budget_usd is not None:
        return None
    questions = int(float(f"{_MORE_DATA * have:.1e}"))
    baseline, *points = (
        replace(
            point, losses={name: one.with_more_data(questions / have) for name, one in point.losses.items()}
        )
        for point in (choice.baseline, *(choice.points[at] for at in choice.for_limit))
    )
    if (found := cheapest_within(points, baseline, job.objective)) is None:
        return None
    at, share = found
    assert baseline.forecast
    then_usd = share * cost_usd(points[at]) + (1 - share) * cost_usd(baseline)
    then = 1 - then_usd / (baseline.forecast.baseline_cost_usd or np.nan)
    return MoreData(questions, then) if then >= saving + 0.01 else None


def drop_bound(choice: Choice, at: int, share: float, confidence: float | None = None) -> float:
    """Of a point with so many of the requests, when the baseline has the rest."""
    parts = (share, choice.points[at]), (1 - share, choice.baseline)
    confidence = confidence or choice.job.objective.confidence
    return sum(
        own * point.losses[DROP].bound(confidence) for own, point in parts if own and DROP in point.losses
    )


def drop_risk(choice: Choice) -> float:
    """One less the highest confidence at which the chosen point keeps the limit. Over a half, it says 0.5."""
    assert choice.chosen
    points = choice.job.objective.max_drop_points
    limit = (DEFAULT_DROP_POINTS if points is None else points) / 100 + 1e-9
    risks = (percent / 100 for percent in range(50))
    return next(
        (one for one in risks if drop_bound(choice, *choice.chosen, 1 - max(one, 1e-3)) <= limit), 0.5
    )


def ladder_table(choice: Choice, policy: Policy) -> pd.DataFrame:
    assert choice.chosen
    offered = zip(budget_ladder(choice), policy.ladder, strict=True)
    rows = [row for pick, point in offered if not (row := _row(choice, point, *pick))["chosen"]]
    table = pd.DataFrame([*rows, _row(choice, policy.at(), *choice.chosen)])
    return table.assign(budget_usd_per_1000=1000 * table["cost_usd"]).sort_values(
        "cost_usd", ignore_index=True
    )


def at_limits(policy: Policy) -> dict[float, Policy]:
    """The policy at its own limit, and at each other that it can keep. One without bounds keeps none."""
    own, found = [] if policy.max_drop_points is None else [policy.max_drop_points], {}
    for limit in (*own, *_OTHER_LIMITS):
        with suppress(CapwiseError):
            found[limit] = policy.within(limit)
    return found


def limits_table(choice: Choice, policy: Policy) -> pd.DataFrame:
    """Limits that lead to one point are given once: as the policy's own, or else the tightest."""
    objective, rows = choice.job.objective, dict[tuple[int, float], dict[str, Any]]()
    points = [choice.points[at] for at in choice.for_limit]
    for limit, limited in at_limits(policy).items():
        asked = replace(objective, budget_usd_per_1000=None, max_drop_points=limit)
        if found := cheapest_within(points, choice.baseline, asked):
            at, share = choice.for_limit[found[0]], found[1]
            row = _row(choice, limited.at(), at, share) | {"max_drop_points": limit}
            rows.setdefault((at, share), row)
    return pd.DataFrame(sorted(rows.values(), key=lambda row: row["cost_usd"]))


def buffered_share(point: OperatingPoint) -> float:
    """Only a plan's last stage is streamed, so the reply of any longer plan starts late."""
    return float(np.dot(point.shares, [len(plan.stages) > 1 for plan in point.plans]))


def plan_rows(point: OperatingPoint) -> list[dict[str, Any]]:
    plans = sorted(zip(point.plans, point.shares, strict=True), key=lambda one: -one[1])
    return [{"plan": str(plan), "description": plan.describe(), "share": share} for plan, share in plans]


def _row(choice: Choice, point: OperatingPoint, at: int, share: float) -> dict[str, Any]:
    assert point.forecast
    policy = tuple((share * own, rule) for own, rule in choice.fitted.policies[at])
    return {
        "chosen": (at, share) == choice.chosen or share == 0 == (choice.chosen or (0, 1))[1],
        "family": point.family,
        "description": point.description,
        **vars(point.forecast),
        "policy_share": share,
        "drop_bound": drop_bound(choice, at, share),
        "buffered_share": buffered_share(point),
        "plans": plan_rows(point),
        "model_cost_usd": _model_costs(choice, (*policy, (1 - share, choice.fitted.baseline))),
    }


def _model_costs(choice: Choice, policy: Mix) -> dict[str, float]:
    """The mean that a request pays each model."""
    costs, weight = Counter[str](), choice.job.grid.weight / choice.job.grid.weight.sum()
    for share, rule in (part for part in policy if part[0]):
        run = choice.fitted.candidates.replay(rule)
        for position, stage, trials in run.stages():
            costs.update({stage.model: share * float(weight[trials] @ run.stage_cost_usd[position, trials])})
    return dict(costs)
