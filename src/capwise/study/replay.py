"""Score a saved policy on another log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Ints
from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log
from capwise.outcomes.runs import BY_TASK, by_task
from capwise.outcomes.weights import read_weights
from capwise.plans.plan import Plan
from capwise.policy.forecast import Forecast, Standing
from capwise.policy.ladder import budget_warnings
from capwise.policy.limits import NoModel, Pin, left_out
from capwise.policy.policy import Policy, at_limit
from capwise.pricing.prices import Prices, find_prices, price_table, price_warnings, require_known_costs
from capwise.replay.engine import Replay, replay
from capwise.replay.frontier import most_accurate
from capwise.replay.inputs import require_inputs
from capwise.replay.recorded import Recorded
from capwise.replay.standing import standing
from capwise.replay.summary import ReplaySummary, summarise
from capwise.study.cascade import arm_in
from capwise.train.limits import LimitedGrid
from capwise.train.parallel import Progress, quiet

_LEAST_COVERAGE = 0.5
_MANY_UNFAMILIAR = 0.15


@dataclass(frozen=True, kw_only=True, repr=False)
class PolicyReplay(Displayed, ReplaySummary):
    policy_id: str
    unit: str  # what is counted: a request, or a task
    description: str
    score_name: str  # what `accuracy` measures in this log
    forecast: Forecast | None  # what the policy stated for this operating point
    standing: Standing | None  # None without labels
    prices: pd.DataFrame
    grid: Grid = field(repr=False)
    replay: Replay = field(repr=False)

    @property
    def trace(self) -> pd.DataFrame:
        """A row per call made: question_id, model, max_tokens, served."""
        return self.replay.trace(self.grid)


def replay_policy(
    policy: Policy,
    log: Log | LogSource,
    prices: Prices = None,
    *,
    cap: int | None = None,
    budget: float | None = None,
    max_drop: float | None = None,
    confidence: float | None = None,
    weights: str | Mapping[str, float] | None = None,
    baseline: str | None = None,
    seed: int = 0,
    progress: Progress = quiet,
) -> PolicyReplay:
    """Route each question as the gateway would, and run its plan on the recorded replies.

    `budget`, or `max_drop` and `confidence`, pick a point on its ladder. It decides by its own prices;
    `prices` changes only the bill. The baseline is its own, if the log has that model.
    """
    policy = at_limit(policy, max_drop, confidence, budget=budget, cap=cap)
    policy.require_runnable()
    log = by_task(log if isinstance(log, Log) else read_log(log))
    given = arm_in(log, baseline) if baseline else None
    if not given and policy.baseline and policy.baseline.model in set(log.models) & set(policy.prices):
        given = policy.baseline
    known = {model: price for model, price in policy.prices.items() if model in log.models}
    wanted = dict.fromkeys([*known, *([given.model] if given else [])])
    found = find_prices([model for model in wanted if prices is not None or model not in known], prices, log)
    priced = known | {
        model: known[model].rebilled(new) if model in known else new for model, new in found.items()
    }
    require_known_costs(priced, log)
    grid = Grid(log, priced, read_weights(weights, log.domains))
    grid, plans, choice, familiar, refusals = _decide(policy, grid, cap, budget, progress)
    stages = [stage for plan in plans for stage in plan.stages]
    if absent := dict.fromkeys(stage.model for stage in stages if stage.model not in log.models):
        raise CapwiseError(f"The policy calls {some(absent)}, of which this log has no outcomes.")
    for stage in stages:
        require_inputs(stage.check, log)
    if log.unit == "task" and (
        policy.decides_each != "conversation" or any(len(one.stages) > 1 for one in plans)
    ):
        raise CapwiseError(f"This policy may change model within a run. {BY_TASK}")
    progress("Replaying", 0, 1)
    result = replay(Recorded(grid), plans, choice)
    summary = summarise(grid, result, seed=seed, familiar=familiar)
    unfamiliar = summary.unfamiliar_rate
    warnings = [
        *refusals,
        *budget_warnings(policy.ladder, budget),
        *summary.warnings,
        *price_warnings(priced, log),
        *log.warnings,
    ]
    if unfamiliar > _MANY_UNFAMILIAR:
        warnings.insert(
            0, f"{unfamiliar:.0%} of the questions are unlike those that the policy was fitted on."
        )
    if log.digest == policy.data_digest:
        warnings.insert(
            0, "The policy was fitted on this very log, so these figures flatter it: use those of fit."
        )
    return PolicyReplay(
        **vars(replace(summary, warnings=tuple(warnings))),
        policy_id=policy.id,
        unit=log.unit,
        description=policy.at(budget).description
        if cap is None
        else f"Ask the model most likely to succeed at {cap:,} tokens.",
        score_name=log.score_name,
        forecast=policy.at(budget).forecast if cap is None else None,
        standing=_standing(grid, result, given, policy.pins, seed) if log.labelled else None,
        prices=price_table(priced),
        grid=grid,
        replay=result,
    )


def _decide(
    policy: Policy, grid: Grid, cap: int | None, budget: float | None, progress: Progress
) -> tuple[Grid, list[Plan], Ints, Bools, list[str]]:
    """One request at a time, by the very call that the gateway makes, so that rounding cannot part them.

    The grid is without the requests that no model can take, which the warnings name.
    """
    requests = grid.requests(route_on=policy.metadata_keys)
    distinct, plans, refusals = dict.fromkeys(requests), dict[Plan, int](), []
    decided = {}
    for position, request in enumerate(distinct):
        if position % 100 == 0:
            progress("Routing", position, len(distinct))
        try:
            decision = policy.route(request, cap=cap, budget=budget)
            decided[request] = plans.setdefault(Plan(decision.stages), len(plans)), decision.familiar
        except NoModel as error:
            refusals.append(error)
    warnings = [
        f"The log has no {key}, as a column or in any request's metadata, and the policy decides by it."
        for key in policy.metadata_keys
        if not any(key in request.metadata for request in distinct)
    ]
    if refusals:
        warnings.append(left_out(len(refusals), refusals[0], of=len(distinct)))
        grid = grid.take(np.array([request in decided for request in requests]))
    choice, familiar = np.array([decided[request] for request in requests if request in decided]).T
    return grid, list(plans), choice, familiar.astype(bool), warnings


def _standing(
    grid: Grid, result: Replay, baseline: Arm | None, pins: Sequence[Pin], seed: int
) -> Standing | None:
    offered = grid.arms(list(grid.prices or ()))
    grid = LimitedGrid(grid, offered, pins).filled(offered)
    enough = _LEAST_COVERAGE * result.known.sum()
    arms = [arm for arm in offered if grid.cells(arm).present[result.known].sum() >= enough]
    shared = result.known & grid.stack([*arms, *([baseline] if baseline else [])], "present").all(axis=1)
    if not shared.any():
        return None
    tops = list({arm.model: arm for arm in arms}.values())
    scores = np.column_stack([grid.score(arm) for arm in tops])
    means = (grid.weight[shared] @ values[shared] for values in (scores, grid.stack(tops, "cost_usd")))
    best = tops[most_accurate(*means)]
    return standing(grid, result, baseline or best, arms, seed)
