"""One request's way through a plan, with no I/O: it says which call to make next, and is sent the reply."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

from capwise.core.arm import Arm
from capwise.core.completion import Completion
from capwise.core.finish import CapEffect, was_cut
from capwise.core.request import Request, client_cap, smaller_cap
from capwise.plans.check import Agrees, Check, Finished, Reply, Verdict, calls_tools, judge
from capwise.plans.plan import Plan

Result = Literal[
    "accepted", "rejected", "raised", "refused", "truncated", "loop", "empty", "failed", "cancelled"
]
FINISHED: tuple[Result, ...] = ("accepted", "rejected", "raised", "refused")
Status = Literal["accepted", "exhausted", "failed", "cancelled"]


@dataclass(frozen=True)
class Step:
    """A call to make. It is answered with a `Completion`, whose finish reason is "loop" if it was aborted."""

    arm: Arm  # under the client's own cap, where that is smaller
    last: bool  # no check can put another reply in its place, so it may be streamed
    logprobs: bool  # a check reads them
    checks_tool_calls: bool = False  # so the client must not be sent one before the verdict


# A check that may be slow. It is answered with what it returns, so a driver can run it in a thread.
Judging: TypeAlias = Callable[[], tuple[Verdict, str]]
Steps: TypeAlias = Generator[Step | Judging, Any, None]


@dataclass(frozen=True)
class Attempt:
    step: Step
    completion: Completion
    result: Result
    error: str | None = None  # the class of what the check raised: its message may quote the reply

    @property
    def withheld(self) -> bool:
        """A client runs any tool call that it gets: so none that was rejected, or cut before its check."""
        unaccepted = self.result in FINISHED or self.step.checks_tool_calls
        return calls_tools(self.completion) and self.result not in ("accepted", "failed") and unaccepted


def is_cut(arm: Arm, completion: Completion, effect: CapEffect | None = None, *, derived: bool) -> bool:
    """A tool call that fills its cap is cut under any cap: one more call may have been coming."""
    may_fit = derived and not calls_tools(completion)
    counted = None if completion.tokens_estimated else completion.output_tokens
    return was_cut(completion.finish_reason, counted, arm.cap, effect, derived=may_fit)


class Flow:
    """`attempts` holds every call made so far, also when the flow is left half-way."""

    def __init__(self, request: Request, cut: Callable[[Arm, Completion], bool]) -> None:
        self.attempts: list[Attempt] = []
        self.request, self.client_cap = request, client_cap(request.body)
        self._cut = cut

    def follow(self, plan: Plan, may_call: Callable[[Arm], bool] = lambda arm: True) -> Steps:
        """Try stages until one's reply is accepted."""
        heard: dict[int, Reply] = {}  # by their place in `attempts`
        for position, stage in enumerate(plan.stages):
            arm = Arm(stage.model, smaller_cap(stage.max_tokens, self.client_cap))
            just_cut = any(one.step.arm == arm and one.result == "truncated" for one in self.attempts)
            if just_cut and arm != stage.arm and stage.arm not in plan.arms[:position]:
                continue  # the client's cap has made this the very call that was just cut
            if not may_call(arm):
                continue
            last = position == len(plan.stages) - 1 and not stage.check.picks()
            step = Step(arm, last, plan.needs_logprob(position), stage.check.reads_tool_calls())
            completion: Completion = yield step
            # It is paid for from here on, also if the flow is left during its check.
            self.attempts.append(Attempt(step, completion, "failed" if completion.failed else "cancelled"))
            if completion.failed:
                continue
            cut = completion.finish_reason == "loop" or self._cut(arm, completion)
            heard[len(self.attempts) - 1] = reply = Reply.from_completion(
                self.request, arm, completion, truncated=cut
            )
            if cut:
                self._settle("loop" if completion.finish_reason == "loop" else "truncated")
            elif reply.refused or not reply.finished:
                self._settle("refused" if reply.finished else "empty")
            else:
                yield from self._check(stage.check, heard)
            if self.accepted:
                return

    @property
    def accepted(self) -> bool:
        return any(attempt.result == "accepted" for attempt in self.attempts)

    def outcome(self, *, only_last: bool = False) -> tuple[Status, Attempt | None]:
        """The reply to serve: the accepted one, else the last finished text, else the last, cut as it is."""
        attempts = self.attempts[-1:] if only_last else self.attempts
        for results in (("accepted",), FINISHED):
            for attempt in reversed(attempts):
                if attempt.result in results and not attempt.withheld:
                    return "accepted" if attempt.result == "accepted" else "exhausted", attempt
        if not attempts or attempts[-1].result == "failed" or any(one.withheld for one in attempts):
            return "failed", None
        return "exhausted", attempts[-1]

    def _check(self, check: Check, heard: Mapping[int, Reply]) -> Steps:
        question, replies = self.request.question, tuple(heard.values())
        judging = partial(judge, check, question, replies[-1], replies[:-1])
        verdict, error = judging() if isinstance(check, Finished | Agrees) else (yield judging)
        if verdict is Verdict.ACCEPTED:
            self._settle("rejected")
            self._settle("accepted", at=list(heard)[check.pick(question, replies)])
        else:
            self._settle(verdict.value, error.partition(":")[0] or None)

    def _settle(self, result: Result, error: str | None = None, at: int = -1) -> None:
        self.attempts[at] = replace(self.attempts[at], result=result, error=error)
