"""The chat completions endpoint: decide, make the calls that the plan asks for, record it, answer."""

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from functools import partial

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from capwise.core.completion import Completion
from capwise.endpoints.client import Exchange
from capwise.plans.flow import Step
from capwise.policy.decisions import keep_record
from capwise.policy.limits import NoModel
from capwise.policy.run import Run, conversation_of
from capwise.serve.chat import Chat, read_chat
from capwise.serve.gateway.deployment import Deployment
from capwise.serve.gateway.mirror import Mirror
from capwise.serve.gateway.state import Gateway
from capwise.serve.gateway.wire import read_body, send_part
from capwise.serve.respond import Responder

SESSION = "x-capwise-session"


class Completions:
    """An ASGI application rather than a function, since it decides only mid-way whether to stream."""

    def __init__(self, gateway: Gateway, mirror: Mirror) -> None:
        self._gateway, self._mirror = gateway, mirror

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, request = self._gateway, Request(scope, receive)
        body = await read_body(request, gateway.deployment.settings.max_body_mib << 20)
        deployment, session = gateway.deployment, request.headers.get(SESSION)
        policy, settings, controller = deployment.policy, deployment.settings, deployment.controller
        chat = read_chat(body, deployment.prices)
        baseline = deployment.baseline_for(chat, session)
        grant = gateway.ledger.offer(controller, chat.request, conversation_of(policy, chat.request, session))
        point = grant.point if grant else None
        decision, decisions = None, deployment.choices.decisions(chat.request, point)
        try:
            plan = decision = next(decisions)
        except NoModel:
            if baseline is None:
                raise
        run = Run(
            policy,
            chat.request,
            baseline or plan,
            () if baseline else decisions,
            breaker=deployment.breaker,
            prices=deployment.prices,
            distrust_stop=settings.distrust_stop,
            session=session,
        )
        group = "baseline" if baseline else "policy"
        responder = Responder(partial(send_part, send), chat, run, {"group": group, "policy": policy.id})
        calls = _Calls(gateway, deployment, chat, responder)

        booked = (controller, grant) if controller and grant and not baseline else None
        if booked:
            gateway.ledger.book(*booked)
        try:
            await _until_client_leaves(run.afollow(calls.make, calls.so_far), receive)
        finally:  # whatever happened, the calls were made
            answered = run.outcome()[1] is not None
            uncounted = gateway.ledger.settle(*booked, run.least_cost_usd, answered=answered) if booked else 0
            record = run.record(
                decision,
                group=group,
                stream=chat.stream,
                operating_point=point,
                over_budget=bool(grant and grant.over),
                uncounted_usd=uncounted,
                messages=chat.request.messages if settings.log_prompts else None,
            )
            gateway.metrics.count(record)
            if not keep_record(settings.log, record):
                gateway.metrics.log_errors.inc()
        if record.status != "cancelled":
            await responder.finish(record)
        self._mirror.offer(deployment, chat, run, record)


async def _until_client_leaves(calls: Coroutine[None, None, None], receive: Receive) -> None:
    work = asyncio.create_task(calls)
    departure = asyncio.ensure_future(receive())  # after the body, all that can come is a disconnect
    departure.add_done_callback(lambda _: work.cancel())
    try:
        await work
    except asyncio.CancelledError:
        if not departure.done():
            raise
    finally:
        departure.cancel()


class _Calls:
    """One request's calls. That of a plan's last stage is streamed to a client that wants a stream."""

    _exchange: Exchange

    def __init__(self, gateway: Gateway, deployment: Deployment, chat: Chat, responder: Responder) -> None:
        self._gateway, self._deployment, self._chat, self._responder = gateway, deployment, chat, responder

    async def make(self, step: Step) -> Completion:
        upstream = self._gateway.upstream(self._deployment, step.arm.model)
        body = self._deployment.body_for(self._chat.request, step.arm, logprobs=step.logprobs)
        relay = partial(self._responder.relay, step) if self._chat.stream and step.last else None
        self._exchange = Exchange(upstream, body, relay=relay, watch=self._deployment.settings.abort_loops)
        reply = await self._exchange.run()
        fitted_on = self._deployment.policy.served_models
        upstream.inspect(reply, step.arm.cap, by_name=step.arm.model not in fitted_on)
        return replace(reply, finish_reason="loop", fault=None) if self._exchange.looping else reply

    def so_far(self) -> Completion:
        return self._exchange.so_far()
