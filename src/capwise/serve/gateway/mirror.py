"""Asking every model a share of the requests, after their clients have a reply, for a later fit."""

import asyncio
import json
import logging
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from capwise.collect.job import reply_columns
from capwise.core.arm import Arm
from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.request import smaller_cap
from capwise.core.wording import count
from capwise.endpoints.client import Exchange
from capwise.policy.decisions import Record, append_lines, known
from capwise.policy.run import Run
from capwise.readers.formats.mirror import VERSION
from capwise.serve.chat import Chat
from capwise.serve.gateway.deployment import Deployment
from capwise.serve.gateway.state import Gateway

MAX_WAITING = 1000
MAX_WAITING_CHARS = 64 * 2**20
_AT_ONCE = 8  # requests, and so calls to any one model: clients need the rest of its rate limit

_OWN_LINES = (b'{"kind": "outcome"', b'{"kind":"feedback"')
_logger = logging.getLogger("capwise")


@dataclass(frozen=True)
class _Outcome:
    arm: Arm
    reply: Completion
    source: Literal["served", "plan", "mirror"]  # plan: a stage whose reply was not served


class Mirror:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._metrics = gateway, gateway.metrics
        self._waiting: dict[asyncio.Task[None], int] = {}  # and each request's size
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._warned = False

    def offer(self, deployment: Deployment, chat: Chat, run: Run, record: Record) -> None:
        path, share = deployment.settings.outcomes, deployment.settings.mirror
        if not (path and share and record.model and random.random() < share):
            return
        size = len(json.dumps(chat.request.body))
        if len(self._waiting) >= MAX_WAITING or sum(self._waiting.values()) + size > MAX_WAITING_CHARS:
            self._metrics.mirrored.labels("dropped").inc()
            if not self._warned:
                _logger.warning("The mirror cannot keep up, and is leaving requests out: lower --mirror.")
            self._warned = True
            return
        task = asyncio.create_task(self._complete(deployment, chat, run, record, path))
        self._waiting[task] = size
        task.add_done_callback(self._waiting.pop)

    async def finish(self) -> None:
        if self._waiting:
            _logger.info("Waiting for the mirror to finish %s.", count(len(self._waiting), "request"))
            await asyncio.wait(list(self._waiting))

    async def _complete(
        self, deployment: Deployment, chat: Chat, run: Run, record: Record, path: Path
    ) -> None:
        # What the plan got is not bought again, unless it was cut short of what the mirror would allow.
        served = run.outcome()[1]
        paid = [attempt for attempt in run.attempts if attempt.result not in ("failed", "loop")]
        whole = {attempt.step.arm.model for attempt in paid if attempt.result != "truncated"}
        wanted = set(deployment.allowed_models(chat.request)) - whole
        arms = [Arm(arm.model, smaller_cap(arm.cap, chat.cap)) for arm in deployment.mirrored]
        arms = [arm for arm in arms if arm.model in wanted and all(arm != one.step.arm for one in paid)]
        async with self._turns:
            asked = await asyncio.gather(*(self._ask(deployment, chat, arm) for arm in arms))
        outcomes = [_Outcome(a.step.arm, a.completion, "served" if a is served else "plan") for a in paid]
        rows = (_row(deployment, chat, record, outcome) for outcome in (*outcomes, *filter(None, asked)))
        try:
            append_lines(path, "".join(f"{json.dumps(row)}\n" for row in rows).encode())
        except OSError as error:
            self._metrics.mirrored.labels("lost").inc()
            _logger.error("%s lost a mirrored request: %s", path, error)
        else:
            self._metrics.mirrored.labels("written").inc()

    async def _ask(self, deployment: Deployment, chat: Chat, arm: Arm) -> _Outcome | None:
        if not deployment.breaker.admits(arm.model):
            return None
        upstream = self._gateway.upstream(deployment, arm.model)
        body = deployment.body_for(chat.request, arm, logprobs=arm.model in deployment.logprob_models)
        reply = await Exchange(upstream, body).run()
        deployment.breaker.observe(arm.model, reply)
        if (cost_usd := known(reply.cost_usd(deployment.prices[arm.model]))) is None:
            self._metrics.unpriced.labels(arm.model).inc()
        else:
            self._metrics.mirror_cost.labels(arm.model).inc(cost_usd)
        return _Outcome(arm, reply, "mirror")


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


def _row(deployment: Deployment, chat: Chat, record: Record, outcome: _Outcome) -> dict[str, Any]:
    name = outcome.arm.model
    row = {
        "kind": "outcome",
        "version": VERSION,
        "request_id": record.request_id,
        "time": record.time.isoformat(),
        "source": outcome.source,
        "question": chat.request.question,
        "request": chat.request.to_json(),
        "model": name,
        "model_id": deployment.models[name].model,
        "max_tokens": outcome.arm.cap,
        **reply_columns(outcome.reply, deployment.prices[name]),
    }
    return {column: value for column, value in row.items() if value is not None}
