"""The gateway's routes."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from capwise.core.request import InvalidParameter, smaller_cap
from capwise.endpoints.session import open_session
from capwise.policy.decisions import known
from capwise.policy.limits import NoModel
from capwise.policy.run import conversation_of
from capwise.serve.chat import read_chat, require_model
from capwise.serve.deploying import MODEL_NAME
from capwise.serve.gateway.access import unauthorised
from capwise.serve.gateway.completions import SESSION, Completions
from capwise.serve.gateway.feedback import keep_feedback, read_feedback
from capwise.serve.gateway.mirror import Mirror
from capwise.serve.gateway.state import Gateway
from capwise.serve.gateway.wire import json_response, read_body
from capwise.serve.refusal import Refusal


def create_app(gateway: Gateway) -> Starlette:
    metrics, mirror = gateway.metrics, Mirror(gateway)
    token, max_body_bytes = gateway.deployment.token, gateway.deployment.settings.max_body_mib << 20
    no_auth = gateway.deployment.settings.no_auth
    listing = {"id": MODEL_NAME, "object": "model", "created": int(time.time()), "owned_by": "capwise"}

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with open_session() as gateway.session:
            yield
            await mirror.finish()

    async def models(request: Request) -> Response:
        return json_response({"object": "list", "data": [listing]})

    async def model(request: Request) -> Response:
        require_model(request.path_params["name"])
        return json_response(listing)

    async def route(request: Request) -> Response:
        body, deployment = await read_body(request, max_body_bytes), gateway.deployment
        if "messages" not in body:
            if not isinstance(body.get("question"), str):
                raise InvalidParameter("question", "must be text, unless 'messages' is given")
            body["messages"] = [{"role": "user", "content": body["question"]}]
        chat = read_chat(body | {"model": MODEL_NAME}, deployment.prices)
        conversation_id = conversation_of(deployment.policy, chat.request, request.headers.get(SESSION))
        grant = gateway.ledger.offer(deployment.controller, chat.request, conversation_id, keep=False)
        decision = next(deployment.choices.decisions(chat.request, grant.point if grant else None))
        stages = [
            {
                "model": s.model,
                "max_tokens": smaller_cap(s.max_tokens, chat.cap),
                "accept_if": s.check.describe(),
            }
            for s in decision.stages
        ]
        return json_response(
            {
                "policy_id": deployment.policy.id,
                "stages": stages,
                "predicted_success": known(decision.predicted_success),
                "predicted_cost_usd": known(decision.predicted_cost_usd),
                "familiar": decision.familiar,
                "note": decision.note,
            }
        )

    async def feedback(request: Request) -> Response:
        label = read_feedback(await read_body(request, max_body_bytes), gateway.deployment)
        keep_feedback(label, gateway.deployment)
        metrics.feedback.inc()
        return json_response({"status": "ok"})

    async def health(request: Request) -> Response:
        return json_response({"status": "ok", "policy_id": gateway.deployment.policy.id})

    async def scrape(request: Request) -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    def refusing(refusal: Refusal) -> Response:
        metrics.refusals.labels(refusal.code).inc()
        return json_response(refusal.body(), refusal.status, refusal.headers)

    async def handle(request: Request, error: Exception) -> Response:
        return refusing(_as_refusal(error, request.scope["path"]))

    def guard(app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            refusal = unauthorised(scope, token, no_auth=no_auth) if scope["type"] == "http" else None
            await (refusing(refusal) if refusal else app)(scope, receive, send)

        return guarded

    return Starlette(
        routes=[
            Route("/v1/chat/completions", Completions(gateway, mirror), methods=["POST"]),
            Route("/v1/models", models),
            Route("/v1/models/{name:path}", model),
            Route("/route", route, methods=["POST"]),
            Route("/feedback", feedback, methods=["POST"]),
            Route("/health", health),
            Route("/metrics", scrape),
        ],
        middleware=[Middleware(guard)],
        exception_handlers=dict.fromkeys(
            (Refusal, InvalidParameter, NoModel, HTTPException, ClientDisconnect, Exception), handle
        ),
        lifespan=lifespan,
    )


def _as_refusal(error: Exception, path: str) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InvalidParameter):
        return Refusal(400, "invalid_value", str(error), param=error.param)
    if isinstance(error, NoModel):
        return Refusal(400, error.code, str(error), param="messages")
    if isinstance(error, HTTPException):
        message = f"{error.detail}. Chat requests go to POST /v1/chat/completions."
        if path.removeprefix("/v1").startswith(("/responses", "/messages")):
            message += " For this API, run the policy in LiteLLM's proxy: see `capwise export --litellm`."
        return Refusal(error.status_code, "unknown_url", message, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return Refusal(400, "incomplete_body", "The connection closed before the body was complete.")
    return Refusal(500, "internal_error", "The gateway failed; its standard error has the cause.")
