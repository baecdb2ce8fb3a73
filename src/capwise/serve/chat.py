"""A client's request, checked before any money is spent on it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from capwise.core.price import Price
from capwise.core.request import InvalidParameter, Request, client_cap
from capwise.policy.limits import require_billable
from capwise.serve.deploying import MODEL_NAME
from capwise.serve.refusal import Refusal

MAX_METADATA_CHARS = 2**17

# With these, an upstream that is itself a proxy (LiteLLM, OpenRouter) or llama.cpp would let the client
# pick another host, key, model or cap.
_REDIRECTING = frozenset(
    {
        *("api_base", "base_url", "api_key", "custom_llm_provider", "deployment_id", "user_config"),
        *("models", "model_list", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks"),
        *("route", "provider", "preset", "extra_body", "extra_headers", "headers", "litellm_params"),
        *("router_settings_override", "n_predict"),
    }
)


@dataclass(frozen=True)
class Chat:
    request: Request
    cap: int | None
    stream: bool
    wants_usage: bool


def draw(key: str) -> float:
    """A number from 0 to 1 that a session, a user or a conversation keeps for good."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:6]) / 2**48


def read_chat(body: dict[str, Any], prices: Mapping[str, Price]) -> Chat:
    if not isinstance(body.get("model"), str):
        raise InvalidParameter("model", f"must be '{MODEL_NAME}'")
    require_model(body["model"])
    request = Request.of(body)
    if redirecting := _REDIRECTING.intersection(body):
        raise InvalidParameter(
            min(redirecting), "is not allowed: the policy chooses the endpoint, model and cap"
        )
    if len(str(body.get("metadata"))) > MAX_METADATA_CHARS:  # pins search all of it
        raise InvalidParameter("metadata", f"is over the limit of {MAX_METADATA_CHARS:,} characters")
    require_billable(body, prices)
    if not isinstance(body.get("stream"), bool | None):
        raise InvalidParameter("stream", "must be true or false")
    if not isinstance(options := body.get("stream_options") or {}, dict):
        raise InvalidParameter("stream_options", "must be an object")
    return Chat(request, client_cap(body), bool(body.get("stream")), bool(options.get("include_usage")))


def require_model(name: str) -> None:
    if name != MODEL_NAME:
        raise Refusal(404, "model_not_found", f"The only model here is '{MODEL_NAME}'.", param="model")
