"""One live request: its plan, failover to other plans, and its record. Drivers supply only the calls."""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from capwise.core.arm import Arm
from capwise.core.completion import Completion
from capwise.core.names import same_snapshot
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.core.usage import service_tier
from capwise.plans.check import Verdict
from capwise.plans.flow import FINISHED, Attempt, Flow, Judging, Status, Step, Steps, is_cut
from capwise.plans.plan import Plan
from capwise.policy.breaker import Breaker
from capwise.policy.decisions import VERSION, Call, Record, hashed_id, known, logged_id, total_cost_usd
from capwise.policy.routing import Chosen, Routing

CHECK_TIMEOUT_S = 10.0

# Threads start as they are needed. The loop's own few would all be taken by a handful of slow checks.
_judges = ThreadPoolExecutor(256, "capwise-check")
_logger = logging.getLogger("capwise")


class Run:
    """Drive it once, with `follow` or `afollow`. All that it holds is right also after a cancellation."""

    def __init__(
        self,
        policy: Routing,
        request: Request,
        plan: Plan,
        fallbacks: Iterable[Plan] = (),
        *,
        breaker: Breaker,
        prices: Mapping[str, Price] | None = None,
        distrust_stop: bool = False,
        session: str | None = None,
    ) -> None:
        """`fallbacks` is read only when calls fail, and only models with `prices` are called from it."""
        self.id = f"cw-{uuid.uuid4().hex}"
        self.conversation_id = conversation_of(policy, request, session)
        self.client = hashed_id(sender(request, session) or self.conversation_id)  # for the breaker
        self.streaming = False  # a driver sets it once the client has part of a reply: no other can follow
        self._policy, self._plan, self._fallbacks, self._breaker = policy, plan, fallbacks, breaker
        self._prices, self._distrust_stop = prices or policy.prices, distrust_stop
        self._flow = Flow(request, self._cut)
        self._time, self._started = datetime.now(UTC), time.perf_counter()
        self._fallback: Plan | None = None
        self._resting: list[str] = []
        self._ended = False

    def follow(self, call: Callable[[Step], Completion]) -> None:
        steps = self._steps()
        step = _send(steps, None)
        while step is not None:
            step = _send(steps, self._noted(step, call(step)) if isinstance(step, Step) else step())

    async def afollow(
        self, call: Callable[[Step], Awaitable[Completion]], so_far: Callable[[], Completion] | None = None
    ) -> None:
        """`so_far` says what a call that is cancelled has used. Without it, that is taken as the prompt."""
        steps = self._steps()
        step = _send(steps, None)
        while step is not None:
            if not isinstance(step, Step):
                step = _send(steps, await _in_thread(step))
                continue
            started = time.perf_counter()
            try:
                completion = await call(step)
            except asyncio.CancelledError:
                prompt = Completion(input_tokens=self._flow.request.input_tokens, tokens_estimated=True)
                self._abandon(step, so_far() if so_far else prompt, time.perf_counter() - started)
                raise
            step = _send(steps, self._noted(step, completion))

    @property
    def attempts(self) -> list[Attempt]:
        return self._flow.attempts

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(Call.of(attempt, self._prices[attempt.step.arm.model]) for attempt in self.attempts)

    @property
    def least_cost_usd(self) -> float:
        """For a budget, which must count something: a call whose cost is unknown counts by its tokens."""
        return sum(one.completion.cost_usd(self._prices[one.step.arm.model]) for one in self.attempts)

    def outcome(self) -> tuple[Status, Attempt | None]:
        """The status, and the reply to serve."""
        return self._flow.outcome(only_last=self.streaming) if self._ended else ("cancelled", None)

    @property
    def retry_after_s(self) -> float | None:
        """How soon the first of the models that asked for a wait will take a call again."""
        models = (*self._resting, *(attempt.step.arm.model for attempt in self.attempts))
        asked = (attempt.completion.retry_after_s for attempt in self.attempts)
        # A short wait may have run out already, and a 429 should still carry it.
        return min(filter(None, map(self._breaker.retry_after_s, models)), default=None) or min(
            filter(None, asked), default=None
        )

    def record(self, decision: Chosen | None, **fields: Any) -> Record:
        """`decision` is what the policy chose, whichever plan was run. `fields` are the driver's own."""
        (status, served), calls = self.outcome(), self.calls
        own: dict[str, Any] = {"group": "policy", "stream": False} | fields
        if own.get("operating_point") is None:  # a budget's points keep no limit
            own |= {"max_drop_points": self._policy.max_drop_points, "confidence": self._policy.confidence}
        return Record(
            version=VERSION,
            request_id=self.id,
            conversation_id=self.conversation_id,
            time=self._time,
            policy_id=self._policy.id,
            plan=str(decision) if decision else None,
            plan_id=decision.id if decision else None,
            predicted_success=known(decision.predicted_success) if decision else None,
            predicted_cost_usd=known(decision.predicted_cost_usd) if decision else None,
            familiar=decision.familiar if decision else None,
            client_max_tokens=self._flow.client_cap,
            status=status,
            model=served.step.arm.model if served else None,
            max_tokens=served.step.arm.cap if served else None,
            failover=bool(self._resting) or any(call.result == "failed" for call in calls[:-1]),
            fallback_plan_id=self._fallback.id if self._fallback else None,
            resting=tuple(self._resting),
            cost_usd=known(total_cost_usd(calls)),
            cost_estimated=any(call.cost_estimated for call in calls),
            latency_s=round(time.perf_counter() - self._started, 6),
            calls=calls,
            **own,
        )

    def _steps(self) -> Steps:
        yield from self._flow.follow(self._plan, self._admitted)
        if self._stranded(self._plan):
            for plan in self._fallbacks:
                made = len(self.attempts)
                yield from self._flow.follow(plan, lambda arm: self._untried(arm) and self._admitted(arm))
                if len(self.attempts) > made:
                    self._fallback = plan
                    if not self._stranded(plan):
                        break
        if not self.attempts:  # every model rests: a call that may fail beats none, unless a server said no
            yield from self._flow.follow(self._plan, lambda arm: not self._breaker.retry_after_s(arm.model))
        self._ended = True
        for attempt in self.attempts:
            model = attempt.step.arm.model
            if attempt.step.logprobs and attempt.result in FINISHED and attempt.completion.logprob is None:
                _logger.warning("%r sent no logprobs, which a check of its plan needs.", model)
            elif attempt.result == "raised":
                _logger.warning(
                    "The check on %r raised %s, which counts as a rejection.", model, attempt.error
                )

    def _stranded(self, plan: Plan) -> bool:
        """No reply was accepted, and the model that the plan ends on was not heard."""
        if self._flow.accepted or self.streaming:
            return False
        own = [attempt for attempt in self.attempts if attempt.step.arm.model == plan.stages[-1].model]
        return not own or own[-1].result == "failed" or plan.stages[-1].model in self._resting

    def _admitted(self, arm: Arm) -> bool:
        admitted = self._breaker.admits(arm.model, self.client)
        if not admitted and arm.model not in self._resting:
            self._resting.append(arm.model)
        return admitted

    def _untried(self, arm: Arm) -> bool:
        """In a failover a model is asked again only if its reply was cut, and then under a larger cap."""
        return arm.model in self._prices and all(
            attempt.result == "truncated" and (attempt.step.arm.cap or math.inf) < (arm.cap or math.inf)
            for attempt in self.attempts
            if attempt.step.arm.model == arm.model
        )

    def _abandon(self, step: Step, so_far: Completion, waited_s: float) -> None:
        self.attempts.append(Attempt(step, at_asked_tier(so_far, self._flow.request), "cancelled"))
        if not so_far.output_tokens:
            self._breaker.abandoned(step.arm.model, waited_s, self.client)

    def _noted(self, step: Step, completion: Completion) -> Completion:
        model, served = step.arm.model, completion.served_model
        completion = at_asked_tier(completion, self._flow.request)
        self._breaker.observe(model, completion, self.client)
        if unpriced := self._prices[model].unpriced(completion.usage, model):
            _warn_once(self._breaker, unpriced)
        if completion.failed:
            _logger.warning("A call to %r failed: %s.", model, Call.error_code(completion))
        fitted = self._policy.served_models.get(model)
        if served and fitted and not any(same_snapshot(name, served) for name in fitted):
            message = f"{model!r} was answered by {served!r}, and the policy was fitted on {fitted[0]!r}."
            _warn_once(self._breaker, message)
        return completion

    def _cut(self, arm: Arm, completion: Completion) -> bool:
        fitted = self._policy.prices.get(arm.model, self._prices[arm.model])
        derived = arm.is_derived(self._policy.arms) and not self._distrust_stop
        return is_cut(arm, completion, fitted.cap_effect, derived=derived)


def conversation_of(policy: Routing, request: Request, session: str | None = None) -> str:
    """The id that all calls of a conversation have in the logs.

    Only one that the client gave as such is kept as it is. A session or a user may be a cookie or an address,
    so those go into a hash with the opening, where they tell apart chats that open alike.
    """
    if named := request.named_conversation:
        return logged_id(named)
    return hashed_id(f"{policy.opening(request).draw} {sender(request, session)}")


def sender(request: Request, session: str | None = None) -> str:
    """The session or the user, if the client names one."""
    return str(session or request.body.get("user") or request.body.get("safety_identifier") or "")


def at_asked_tier(completion: Completion, request: Request) -> Completion:
    """A reply is billed at the service tier that it names, or else at the one that was asked for."""
    asked = service_tier(request.body.get("service_tier"))
    if asked is None or (completion.body or {}).get("service_tier"):
        return completion
    return replace(completion, charges={"service_tier": asked, **completion.charges})


@lru_cache(maxsize=1024)
def _warn_once(breaker: Breaker, message: str) -> None:
    """For each `breaker`, which lasts as long as the policy is served."""
    _logger.warning("%s", message)


def _send(steps: Steps, answer: object) -> Step | Judging | None:
    try:
        return steps.send(answer)
    except StopIteration:
        return None


async def _in_thread(judging: Judging) -> tuple[Verdict, str]:
    """So that a slow check holds up its own request only."""
    verdict = asyncio.get_running_loop().run_in_executor(_judges, copy_context().run, judging)
    try:
        return await asyncio.wait_for(verdict, CHECK_TIMEOUT_S)
    except TimeoutError:
        return Verdict.RAISED, "TimeoutError"
