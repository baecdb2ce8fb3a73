"""The one engine that scores fixed arms, routers, cascades and routed cascades on recorded outcomes."""

import operator
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.outcomes.grid import Grid
from capwise.plans.check import Check, Finished, Verdict, error_line, judge
from capwise.plans.expression import Expression
from capwise.plans.plan import Plan, Stage
from capwise.plans.rules import AnyOf, Combined, Matches, PatternTimeout, TextRule
from capwise.plans.schema import Schema
from capwise.replay import cache
from capwise.replay.inputs import lacks
from capwise.replay.recorded import Recorded
from capwise.replay.samples import require_samples, with_samples

_MAX_TIMEOUTS = 3  # a pattern that runs out of time on every reply would hang the run a second at a time
# So would one that stays just inside its time-out. The user's own functions may take what they like.
_GRACE_S, _EACH_REPLY_S = 10.0, 0.02
_RAISED_OR_UNASKED, _REJECTED, _ACCEPTED = range(3)
_FLAGS = ("called", "finished", "accepted", "truncated", "derived", "unknown", "tool_call")
_AMOUNTS = ("score", "cost_usd", "latency_s", "input_tokens", "cached_tokens")  # of `Cells`, and of a stage

SCORE, SILENT_FAILURE, FALSE_REJECTION, CORRECT_REPLIES = range(4)  # the rows of `Replay.grades`


@dataclass(frozen=True)
class Replay:
    """Every call of a replay, as [stages, trials] arrays that are zero where no call was made."""

    plans: tuple[
        Plan, ...
    ]  # `with_samples`, so that each stage's arm gives the cells that it was replayed on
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
    tool_call: Bools
    stage_score: Floats
    stage_cost_usd: Floats
    stage_latency_s: Floats
    stage_input_tokens: Floats
    stage_cached_tokens: Floats
    check_errors: Counter[str]
    check_time_s: float = 0.0  # measured, in all checks but `finished`
    # In place of the `grades` of these calls: estimates where outcomes are missing, or out-of-fold ones.
    stated_grades: Floats | None = None
    refitted: bool = False  # its plans were chosen on this log, so the labels of its calls flatter them

    @cached_property
    def grades(self) -> Floats:
        """[(SCORE, SILENT_FAILURE, FALSE_REJECTION, CORRECT_REPLIES), trials]: all that rests on labels."""
        if self.stated_grades is not None:
            return self.stated_grades
        score = self.stage_score
        by_stage = (
            score * self.served,
            self.stage_silent_failure,
            self.stage_false_rejection,
            score * self.finished,
        )
        return np.array([_total(values) for values in by_stage])

    @cached_property
    def served(self) -> Bools:
        """The accepted reply, or else the last finished text: a rejected tool call is never served."""
        served, unserved = self.accepted.copy(), ~self.accepted.any(axis=0)
        text = self.finished & ~self.tool_call
        for position in reversed(range(len(served))):
            served[position] |= text[position] & unserved
            unserved &= ~text[position]
        return served

    @property
    def withheld(self) -> Bools:
        """[trials]: all that finished were rejected tool calls, so the client gets an error."""
        return np.asarray(self.finished.any(axis=0) & ~self.served.any(axis=0))

    @property
    def score(self) -> Floats:
        score: Floats = self.grades[SCORE]
        return score

    @property
    def cost_usd(self) -> Floats:
        return _total(self.stage_cost_usd)

    @property
    def latency_s(self) -> Floats:
        return _total(self.stage_latency_s)

    @property
    def escalated(self) -> Bools:
        return np.asarray(self.called[1:].any(axis=0))

    @property
    def exhausted(self) -> Bools:
        return self.known & ~np.asarray(self.accepted.any(axis=0))

    @property
    def stage_silent_failure(self) -> Floats:
        """Accepted and not correct. A fractional score counts by the part that it misses."""
        return self.accepted * (1 - self.stage_score)

    @property
    def stage_false_rejection(self) -> Floats:
        """Rejected and correct, so never a reply that did not finish."""
        return (self.finished & ~self.accepted) * self.stage_score

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The fields whose last axis is the trials."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: one for name, one in values.items() if isinstance(one, np.ndarray)}

    def stages(self) -> Iterator[tuple[int, Stage, Ints]]:
        """Each stage of each plan in use: its position, and the known trials that got its plan."""
        for index, trials in _by_plan(self.choice):
            known = np.arange(len(self.known))[trials][self.known[trials]]
            for position, stage in enumerate(self.plans[index].stages):
                yield position, stage, known

    def gather(self, of_stage: Callable[[Stage], Any], fill: Any = 0.0) -> NDArray[Any]:
        """[stages, trials] of `of_stage`'s scalars or [trials] values, whether or not the call was made."""
        values = np.full(self.called.shape, fill)
        for position, stage, trials in self.stages():
            values[position, trials] = np.broadcast_to(of_stage(stage), self.known.shape)[trials]
        return values

    def trace(self, grid: Grid) -> pd.DataFrame:
        """A row per call made, in order."""
        trial, position = np.nonzero(self.called.T)
        arms = list(dict.fromkeys(arm for plan in self.plans for arm in plan.arms))
        arm = self.gather(lambda stage: arms.index(stage.arm), 0)[position, trial]
        return pd.DataFrame(
            {
                "question_id": grid.question_ids()[trial],
                "model": pd.array([one.model for one in arms], "str").take(arm),
                "max_tokens": pd.array([one.cap for one in arms], "Int64").take(arm),
                "served": self.served[position, trial],
            }
        )


def _total(per_stage: NDArray[Any]) -> Floats:
    total: Floats = per_stage.sum(axis=0)
    return total


def _by_plan(choice: Ints) -> list[tuple[int, Ints | slice]]:
    """The trials of each plan in use. A slice spares copying every array when there is only one."""
    if not len(choice) or choice.min() == choice.max():
        return [(int(choice[0]) if len(choice) else 0, slice(None))]
    order = np.argsort(choice, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(choice[order])) + 1)
    return [(int(choice[part[0]]), part) for part in parts]


def replay(recorded: Recorded, plans: Plan | Sequence[Plan], choice: Ints | None = None) -> Replay:
    """Run one plan on every trial, or on each trial the plan that `choice` indexes."""
    for plan in [plans] if isinstance(plans, Plan) else plans:
        require_samples(recorded.grid, plan)
    return with_cache(recorded.grid, as_logged(recorded, plans, choice))


def with_cache(grid: Grid, run: Replay) -> Replay:
    """A replay `as_logged`, with each call billed by what its model has seen of the conversation."""
    if not run.stage_cached_tokens.any():
        return run
    arms = list(dict.fromkeys(arm for plan in run.plans for arm in plan.arms))
    stage_arm = np.where(run.called, run.gather(lambda stage: arms.index(stage.arm), -1), -1)
    cost_usd, cached_tokens = run.stage_cost_usd.copy(), run.stage_cached_tokens.copy()
    for index, arm in enumerate(arms):
        of_model = np.isin(stage_arm, [at for at, other in enumerate(arms) if other.model == arm.model])
        cells = grid.cells(arm)
        cached = cache.cached_tokens(grid, arm, np.asarray(of_model.any(axis=0)), of_model[0])
        # Asked again in the same request, the model has just seen it, as the log's had seen most of it.
        first_asked = (stage_arm == index) & (of_model.cumsum(axis=0) == 1)
        cost_usd += np.where(first_asked, cache.cost_usd(cells, cached) - cells.cost_usd, 0)
        cached_tokens = np.where(first_asked, cached, cached_tokens)
    return replace(run, stage_cost_usd=cost_usd, stage_cached_tokens=cached_tokens)


def as_logged(recorded: Recorded, plans: Plan | Sequence[Plan], choice: Ints | None = None) -> Replay:
    """`replay`, with the cached tokens that the log has for each call."""
    size, errors = len(recorded.grid), Counter[str]()
    plans = tuple(map(with_samples, [plans] if isinstance(plans, Plan) else plans))
    used = [(0, slice(None))] if choice is None else _by_plan(choice)
    runs = [_run(recorded, plans[index], trials, errors) for index, trials in used]
    flags, amounts, _ = runs[0]
    if len(runs) > 1:
        stages = max(len(plans[index].stages) for index, _ in used)
        flags, amounts = np.zeros((len(flags), stages, size), bool), np.zeros((len(amounts), stages, size))
        for (_, trials), (some_flags, some_amounts, _) in zip(used, runs, strict=True):
            flags[:, : some_flags.shape[1], trials] = some_flags
            amounts[:, : some_flags.shape[1], trials] = some_amounts
    return Replay(
        plans,
        np.zeros(size, np.intp) if choice is None else choice,
        known=flags[0, 0],
        check_errors=errors,
        check_time_s=sum(check_time_s for _, _, check_time_s in runs),
        **dict(zip(_FLAGS, flags, strict=True)),
        **{f"stage_{name}": values for name, values in zip(_AMOUNTS, amounts, strict=True)},
    )


def _run(
    recorded: Recorded, plan: Plan, trials: Ints | slice, errors: Counter[str]
) -> tuple[Bools, Floats, float]:
    """One plan on some trials: [_FLAGS, stages, trials], [_AMOUNTS, stages, trials] and the checks' time."""
    arms, check_time_s = plan.arms, 0.0
    stage_cells = [recorded.grid.cells(arm) for arm in arms]
    waiting = reduce(operator.and_, (cells.present[trials] for cells in stage_cells))
    flags = np.empty((len(_FLAGS), len(arms), len(waiting)), bool)
    amounts = np.empty((len(_AMOUNTS), len(arms), len(waiting)))
    for position, (stage, cells) in enumerate(zip(plan.stages, stage_cells, strict=True)):
        finished = recorded.finished(arms[position])
        facts = (
            cells.present,
            finished,
            recorded.usable(arms[position]),
            cells.truncated,
            cells.derived,
            cells.unknown,
            recorded.tool_call(arms[position]),
        )
        for at, values in enumerate(facts):
            np.bitwise_and(values[trials], waiting, out=flags[at, position])
        for at, name in enumerate(_AMOUNTS):
            amounts[at, position] = np.where(waiting, getattr(cells, name)[trials], 0.0)
        accepted = flags[_FLAGS.index("accepted"), position]
        if not isinstance(stage.check, Finished):
            started, judged = time.perf_counter(), np.flatnonzero(accepted)
            among_all = judged if isinstance(trials, slice) else trials[judged]
            accepted[judged] = verdicts(recorded, stage.check, arms[: position + 1], among_all, errors)
            check_time_s += time.perf_counter() - started
        waiting = waiting & ~accepted
        if stage.check.picks():
            ended = np.flatnonzero(accepted)
            among_all = ended if isinstance(trials, slice) else trials[ended]
            accepted[ended] = False
            flags[
                _FLAGS.index("accepted"),
                stage.check.pick_all(recorded, arms[: position + 1], among_all),
                ended,
            ] = True
    return flags, amounts, check_time_s


def verdicts(
    recorded: Recorded, check: Check, arms: Sequence[Arm], trials: Ints, errors: Counter[str]
) -> Bools:
    """Whether `check` accepts the last arm's reply in trials where it is usable. Counts what it raised."""
    if isinstance(check, Combined):
        settles = isinstance(check, AnyOf)
        accepted, still_open = np.full(len(trials), settles), np.arange(len(trials))
        for part in check.checks:
            verdict = verdicts(recorded, part, arms, trials[still_open], errors)
            if settles and check.reads_tool_calls() and not part.reads_tool_calls():
                verdict &= ~recorded.tool_call(arms[-1])[trials[still_open]]  # it has no say on them
            still_open = still_open[verdict != settles]
        accepted[still_open] = not settles
        return accepted
    accepted = recorded.tool_call(arms[-1])[trials] & (not check.reads_tool_calls())
    asked = ~accepted
    for missing, lacking in lacks(check, recorded, arms):
        if lacked := int((asked & lacking[trials]).sum()):
            errors[error_line(missing)] += lacked
            asked &= ~lacking[trials]
    accepted[asked] = _read(recorded, check, arms, trials[asked], errors)
    return accepted


def _read(recorded: Recorded, check: Check, arms: Sequence[Arm], trials: Ints, errors: Counter[str]) -> Bools:
    at_once = check.accepts_all(recorded, arms, trials)
    if at_once is not None:
        return at_once
    if not isinstance(check, TextRule):
        return np.asarray(_judge_each(recorded, check, arms, trials, errors) == _ACCEPTED)
    memory, row = recorded.memory(check), recorded.grid.cells(arms[-1]).row[trials]
    # A reply on which the check raised is asked again, so that this replay counts the error too.
    if len(ask := np.flatnonzero(memory[row] == _RAISED_OR_UNASKED)):
        memory[row[ask]] = _judge_each(recorded, check, arms[-1:], trials[ask], errors)
    remembered: Bools = memory[row] == _ACCEPTED
    return remembered


def _judge_each(
    recorded: Recorded, check: Check, arms: Sequence[Arm], trials: Ints, errors: Counter[str]
) -> Ints:
    codes, timeouts, started = np.zeros(len(trials), np.int8), 0, time.thread_time()
    bounded = isinstance(check, Matches | Schema | Expression)
    replies = (recorded.replies(arm, trials) for arm in arms)
    for at, (question, *earlier, reply) in enumerate(zip(recorded.grid.texts(trials), *replies, strict=True)):
        if bounded and (spent_s := time.thread_time() - started) > _GRACE_S + _EACH_REPLY_S * at:
            raise CapwiseError(
                f"Checking that {check.describe()} took {spent_s:.0f} s on {at:,} replies: simplify it."
            )
        verdict, error = judge(check, question, reply, earlier)
        if verdict is not Verdict.RAISED:
            codes[at] = _ACCEPTED if verdict is Verdict.ACCEPTED else _REJECTED
            continue
        errors[error] += 1
        kind, _, message = error.partition(": ")
        timeouts += kind == PatternTimeout.__name__
        if timeouts > _MAX_TIMEOUTS:
            raise CapwiseError(f"{message} Stopped after {timeouts} such replies.")
    return codes
