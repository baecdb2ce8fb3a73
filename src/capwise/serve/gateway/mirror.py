"""Asking every model a share of the conversations, after their clients have a reply, for a later fit."""

import asyncio
import json
import logging
from collections import OrderedDict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from capwise.collect.job import reply_columns
from capwise.core.arm import Arm
from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.request import smaller_cap
from capwise.core.wording import count
from capwise.endpoints.chat import client_parameters
from capwise.endpoints.client import Exchange
from capwise.plans.flow import Attempt
from capwise.policy.decisions import Record, append_lines
from capwise.policy.limits import pinned_models
from capwise.policy.run import Run, at_asked_tier
from capwise.readers.formats.mirror import VERSION
from capwise.readers.streams import MAX_LINE_CHARS
from capwise.serve.chat import Chat, draw
from capwise.serve.gateway.deployment import Deployment
from capwise.serve.gateway.state import Gateway

MAX_WAITING = 1000
MAX_WAITING_CHARS = 64 * 2**20
_AT_ONCE = 8  # requests, and so calls to any one model: clients need the rest of its rate limit
_MAX_REPEATS = 3  # of one call of one conversation: a try and an SDK's two retries
_REMEMBERED = 10_000

_OWN_LINES = (b'{"kind": "outcome"', b'{"kind":"feedback"')
_logger = logging.getLogger("capwise")


@dataclass(frozen=True)
class _Outcome:
    arm: Arm
    reply: Completion
    source: Literal["served", "plan", "mirror"]  # plan: a stage whose reply was not served


@dataclass(frozen=True)
class _Job:
    deployment: Deployment
    chat: Chat
    run: Run
    record: Record
    conversation_id: str | None
    path: Path


class Mirror:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._metrics = gateway, gateway.metrics
        self._waiting: dict[asyncio.Task[None], int] = {}  # and each request's size
        self._latest: dict[str, asyncio.Task[None]] = {}  # of each conversation that has a call waiting
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._repeats, self._left_out = _Recent(), _Recent()

    def offer(self, deployment: Deployment, chat: Chat, run: Run, record: Record) -> None:
        path, share = deployment.settings.outcomes, deployment.settings.mirror
        if not (path and share and record.status != "cancelled" and _paid(run)):
            return
        conversation = self._conversation(chat, run)
        if draw(f"mirror {conversation or run.id}") >= share:
            return
        size = len(json.dumps(chat.request.body))
        full = len(self._waiting) >= MAX_WAITING or sum(self._waiting.values()) + size > MAX_WAITING_CHARS
        key = conversation or run.id
        if full or key in self._left_out:  # a call after a gap would find its cache cold
            if not self._left_out:
                _logger.warning("The mirror cannot keep up, and is leaving requests out: lower --mirror.")
            self._left_out.count(key)
            self._metrics.mirrored.labels("dropped").inc()
            return
        job = _Job(deployment, chat, run, record, conversation, path)
        task = self._latest[key] = asyncio.create_task(self._complete(job, self._latest.get(key)))
        self._waiting[task] = size
        task.add_done_callback(partial(self._forget, key))

    async def finish(self) -> None:
        if self._waiting:
            left = count(len(self._waiting), "request")
            _logger.info("Waiting for the mirror to finish %s. A second signal stops it at once.", left)
        while self._waiting and not self._gateway.hurried():
            await asyncio.wait(list(self._waiting), timeout=0.1)
        if unfinished := list(self._waiting):
            _logger.warning("The mirror leaves %s unfinished.", count(len(unfinished), "request"))
            for task in unfinished:
                task.cancel()
            await asyncio.wait(unfinished)

    def _conversation(self, chat: Chat, run: Run) -> str | None:
        """None where many chats open alike and so share an id: drawing by it would mirror all, or none."""
        if chat.request.named_conversation:
            return run.conversation_id
        repeats = self._repeats.count(f"{run.conversation_id} {len(chat.request.messages)}")
        return run.conversation_id if repeats <= _MAX_REPEATS else None

    def _forget(self, key: str, task: "asyncio.Task[None]") -> None:
        del self._waiting[task]
        if self._latest.get(key) is task:
            del self._latest[key]

    async def _complete(self, job: _Job, previous: "asyncio.Task[None] | None") -> None:
        served = job.run.outcome()[1]
        outcomes = [
            _Outcome(one.step.arm, one.completion, "served" if one is served else "plan")
            for one in _paid(job.run)
        ]
        asked: dict[Arm, Completion | None] = dict.fromkeys(_unheard(job))

        async def ask(arm: Arm) -> None:
            asked[arm] = await self._ask(job, arm)

        try:
            if previous:  # in order, so that each model's cache is as warm as it would be in service
                await asyncio.wait([previous])
            async with self._turns:
                await asyncio.gather(*map(ask, asked))
        finally:  # what is paid for is kept, also when the gateway stops
            self._write(job, outcomes + [_Outcome(arm, one, "mirror") for arm, one in asked.items() if one])

    async def _ask(self, job: _Job, arm: Arm) -> Completion | None:
        deployment, request = job.deployment, job.chat.request
        if not deployment.breaker.admits(arm.model, job.run.client):
            return None
        upstream = self._gateway.upstream(deployment, arm.model)
        body = deployment.body_for(request, arm, logprobs=arm.model in deployment.logprob_models)
        reply = at_asked_tier(await Exchange(upstream, body).run(), request)
        deployment.breaker.observe(arm.model, reply, job.run.client)
        if (cost_usd := reply.bill(deployment.prices[arm.model])) is None:
            self._metrics.unpriced.labels(arm.model).inc()
        else:
            self._metrics.mirror_cost.labels(arm.model).inc(cost_usd)
        return reply

    def _write(self, job: _Job, outcomes: list[_Outcome]) -> None:
        lines = [f"{json.dumps(_row(job, outcome))}\n" for outcome in outcomes]
        try:
            if max(map(len, lines)) > MAX_LINE_CHARS:
                raise OSError("it is too large to be read again")
            append_lines(job.path, "".join(lines).encode())
        except OSError as error:
            self._metrics.mirrored.labels("lost").inc()
            _logger.error("%s lost a mirrored request: %s", job.path, error)
        else:
            self._metrics.mirrored.labels("written").inc()


class _Recent(OrderedDict[str, int]):
    """Counts of the keys that were seen last."""

    def count(self, key: str) -> int:
        self[key] = self.pop(key, 0) + 1
        if len(self) > _REMEMBERED:
            self.popitem(last=False)
        return self[key]


def _paid(run: Run) -> list[Attempt]:
    return [attempt for attempt in run.attempts if attempt.result not in ("failed", "loop")]


def _unheard(job: _Job) -> list[Arm]:
    """What the plan got is not bought again, unless it was cut short of what the mirror would allow."""
    paid = _paid(job.run)
    whole = {attempt.step.arm.model for attempt in paid if attempt.result != "truncated"}
    wanted = job.deployment.allowed_models(job.chat.request) - whole
    arms = [Arm(arm.model, smaller_cap(arm.cap, job.chat.cap)) for arm in job.deployment.mirrored]
    return [arm for arm in arms if arm.model in wanted and all(arm != one.step.arm for one in paid)]


def start_outcomes(path: Path) -> None:
    """Make sure that the file is the mirror's own, can be written, and is for its owner's eyes only."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with path.open("rb") as file:
            if (first := file.readline()) and not first.startswith(_OWN_LINES):
                raise CapwiseError(
                    f"{path} holds something other than mirrored outcomes: choose another --outcomes."
                )
        path.chmod(0o600)
    except OSError as error:
        raise CapwiseError(f"Cannot write --outcomes {path}: {error.strerror}.") from error


def _row(job: _Job, outcome: _Outcome) -> dict[str, Any]:
    name, deployment, request = outcome.arm.model, job.deployment, job.chat.request
    pinned, parameters = pinned_models(deployment.policy.pins, request), client_parameters(request.body)
    row = {
        "kind": "outcome",
        "version": VERSION,
        "request_id": job.record.request_id,
        "conversation_id": job.conversation_id,
        "time": job.record.time.isoformat(),
        "source": outcome.source,
        "question": request.question,
        "request": request.to_json(),
        "request_parameters": json.dumps(parameters) if parameters else None,
        "allowed_models": None if pinned is None else json.dumps(pinned),
        "model": name,
        "model_id": deployment.models[name].model,
        "max_tokens": outcome.arm.cap,
        **reply_columns(outcome.reply, deployment.prices[name]),
    }
    return {column: value for column, value in row.items() if value is not None}
