"""The one engine that scores fixed arms, routers, cascades and routed cascades on recorded outcomes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.outcomes.arm import Arm
from capwise.outcomes.grid import Bools, Floats, Grid, Ints
from capwise.plans.check import Check, Verdict, judge
from capwise.plans.plan import Plan
from capwise.plans.recorded import Recorded


@dataclass(frozen=True)
class Replay:
    """Every call of a replay, as [stages, trials] arrays that are zero where no call was made."""

    plans: tuple[Plan, ...]
    choice: Ints  # [trials]: the plan that each trial got
    # [trials]: every stage of that plan has an outcome. Keeping trials that merely never reached the missing
    # stage would keep the easy ones only. The others make no calls and must be left out of every figure.
    known: Bools
    called: Bools
    finished: Bools
    accepted: Bools
    truncated: Bools
    derived: Bools
    unknown: Bools
    stage_score: Floats
    stage_cost_usd: Floats
    stage_latency_s: Floats
    check_errors: Counter[str]

    @cached_property
    def served(self) -> Bools:
        """The accepted reply, or else the last finished one: either way, the last to finish."""
        served = self.finished.copy()
        for position in range(1, len(served)):
            served[:position] &= ~self.finished[position]
        return served

    @property
    def score(self) -> Floats:
        return _total(self.stage_score * self.served)

    @property
    def cost_usd(self) -> Floats:
        return _total(self.stage_cost_usd)

    @property
    def latency_s(self) -> Floats:
        return _total(self.stage_latency_s)

    @property
    def escalated(self) -> Bools:
        return _total(self.called[1:]) > 0

    @property
    def exhausted(self) -> Bools:
        return self.known & (_total(self.accepted) == 0)

    @property
    def stage_silent_failure(self) -> Floats:
        """Accepted and not correct. A fractional score counts by the part that it misses."""
        return self.accepted * (1 - self.stage_score)

    @property
    def stage_false_rejection(self) -> Floats:
        """Rejected and correct, so never a reply that did not finish."""
        return (self.finished & ~self.accepted) * self.stage_score

    def trace(self, grid: Grid) -> pd.DataFrame:
        """A row per call made, in order."""
        trial, position = np.nonzero(self.called.T)
        stages = [self.plans[plan].stages[at] for plan, at in zip(self.choice[trial], position, strict=True)]
        return pd.DataFrame(
            {
                "question_id": grid.question_ids()[trial],
                "model": [stage.model for stage in stages],
                "max_tokens": pd.array([stage.max_tokens for stage in stages], "Int64"),
                "served": self.served[position, trial],
            }
        )


def _total(per_stage: NDArray[Any]) -> Floats:
    total: Floats = per_stage.sum(axis=0)
    return total


def replay(recorded: Recorded, plans: Plan | Sequence[Plan], choice: Ints | None = None) -> Replay:
    """Run one plan on every trial, or on each trial the plan that `choice` indexes."""
    grid = recorded.grid
    plans = (plans,) if isinstance(plans, Plan) else tuple(plans)
    choice = np.zeros(len(grid), np.intp) if choice is None else choice
    used = np.flatnonzero(np.bincount(choice))
    shape = max(len(plans[index].stages) for index in used), len(grid)
    flags = ("called", "finished", "accepted", "truncated", "derived", "unknown")
    arrays: dict[str, Any] = {name: np.zeros(shape, bool) for name in flags}
    arrays |= {f"stage_{name}": np.zeros(shape) for name in ("score", "cost_usd", "latency_s")}
    result = Replay(plans, choice, np.zeros(len(grid), bool), check_errors=Counter(), **arrays)
    for index in used:
        plan = plans[index]
        known = np.logical_and.reduce([choice == index, *(grid.cells(arm).present for arm in plan.arms)])
        result.known[known] = True
        trials = np.flatnonzero(known)
        for position, stage in enumerate(plan.stages):
            cells = grid.cells(stage.arm)
            finished = recorded.finished(stage.arm)[trials]
            result.called[position][trials] = True
            result.finished[position][trials] = finished
            for name in ("truncated", "derived", "unknown"):
                arrays[name][position][trials] = getattr(cells, name)[trials]
            for name in ("score", "cost_usd", "latency_s"):
                arrays[f"stage_{name}"][position][trials] = getattr(cells, name)[trials]
            judged, arms = trials[finished], plan.arms[: position + 1]
            passed = verdicts(recorded, stage.check, arms, judged, result.check_errors)
            result.accepted[position][judged] = passed
            trials = trials[~result.accepted[position][trials]]
    return result


def verdicts(
    recorded: Recorded, check: Check, arms: Sequence[Arm], trials: Ints, errors: Counter[str]
) -> Bools:
    """Whether `check` accepts the last arm's reply in trials where it finished. Counts what it raised."""
    at_once = check.accepts_all(recorded, arms, trials)
    if at_once is not None:
        return at_once | recorded.tool_call(arms[-1])[trials]
    accepted = np.zeros(len(trials), bool)
    replies = (recorded.replies(arm, trials) for arm in arms)
    for at, (question, *earlier, reply) in enumerate(zip(recorded.grid.texts(trials), *replies, strict=True)):
        verdict, error = judge(check, question, reply, earlier)
        accepted[at] = verdict is Verdict.ACCEPTED
        if verdict is Verdict.RAISED:
            errors[error] += 1
    return accepted
