"""A policy as a provider in LiteLLM's proxy. It is imported only there, where both packages are installed."""

import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy._types import ProxyException

from capwise.core.errors import CapwiseError
from capwise.core.files import read_text, validate
from capwise.core.request import Request, client_cap, require_messages
from capwise.endpoints.config import Config
from capwise.policy.breaker import Breaker
from capwise.policy.decisions import start_log
from capwise.policy.policy import Policy
from capwise.serve.deploying import MODEL_NAME, Choices, require_servable, serving_prices
from capwise.serve.litellm.export import PROVIDED_MODEL, PROVIDER
from capwise.serve.litellm.served import Exported, Served


class PolicyHook(CustomLogger, litellm.CustomLLM):  # type: ignore[misc]
    """Answers requests for the model `capwise`. Each stage is a call to the proxy's own router."""

    def __init__(
        self,
        folder: Path,
        *,
        log: str | None = None,
        allow_python: bool = False,
        max_drop: float | None = None,
        confidence: float | None = None,
    ) -> None:
        """`folder` is one that `capwise export --litellm` wrote."""
        super().__init__()
        policy = Policy.load(folder / "policy", allow_python=allow_python).within(max_drop, confidence)
        settings = folder / "models.json"
        require_servable(policy, policy.plans)
        models = validate(Config, json.loads(read_text(settings)), settings).models
        prices, path = serving_prices(policy, models, None), Path(log).absolute() if log else None
        if path:
            start_log(path)
        self._exported = Exported(policy, models, prices, Choices(policy, prices, models), Breaker(), path)
        litellm.custom_provider_map.append({"provider": PROVIDER, "custom_handler": self})
        litellm.utils.custom_llm_setup()
        if policy.metadata_keys:
            _keep_metadata_sent_as_text()

    async def acompletion(self, **call: Any) -> litellm.ModelResponse:
        return await self._serve(call, stream=False).whole()

    def astreaming(self, **call: Any) -> AsyncIterator[litellm.ModelResponseStream]:
        return self._serve(call, stream=True).chunks()

    async def async_pre_call_hook(
        self, user_api_key_dict: object, cache: object, data: dict[str, Any], call_type: str
    ) -> dict[str, Any]:
        if data.get("model") != MODEL_NAME:
            return data
        listed = proxy_server.llm_router.get_model_list(MODEL_NAME) or ()
        try:
            if call_type in ("acompletion", "completion"):
                require_messages(data)
                client_cap(data)
            elif call_type not in ("aresponses", "anthropic_messages"):
                raise CapwiseError(f"The model {MODEL_NAME} serves chat completions only.")
            if not any(entry["litellm_params"]["model"] == PROVIDED_MODEL for entry in listed):
                raise CapwiseError(f"The entry {MODEL_NAME} needs `model: {PROVIDED_MODEL}`, as exported.")
        except CapwiseError as error:
            raise ProxyException(str(error), "invalid_request_error", None, 400) from error
        return data

    async def async_post_call_response_headers_hook(
        self, data: dict[str, Any], **_: object
    ) -> dict[str, str]:
        """LiteLLM puts the client's alias in the reply's `model`, so the choice goes in headers."""
        served = getattr(data.get("litellm_logging_obj"), "capwise", None)
        return dict(await served.headers()) if served else {}

    def _serve(self, call: dict[str, Any], *, stream: bool) -> Served:
        served = Served(self._exported, call, stream=stream)
        call["logging_obj"].capwise = served  # the one object that the headers hook is given too
        return served


def _keep_metadata_sent_as_text() -> None:
    """LiteLLM's chat route discards it before any hook runs, and a pin with it."""
    name = "read_request_body" if hasattr(proxy_server, "read_request_body") else "_read_request_body"
    read = getattr(proxy_server, name)

    async def read_with_metadata(*arguments: Any, **named: Any) -> Any:
        body = await read(*arguments, **named)
        if isinstance(body, dict) and body.get("model") == MODEL_NAME and body.get("metadata"):
            body["metadata"] = dict(Request(body).metadata)
        return body

    setattr(proxy_server, name, read_with_metadata)
