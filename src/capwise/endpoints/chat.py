"""Chat requests: what a model is sent, and how many tokens that is."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from capwise.core.history import Message, adapt_history
from capwise.core.request import CAP_FIELDS, Request, content_text, input_texts
from capwise.endpoints.config import ModelConfig

# A chat template wraps each message, and may add a system prompt of its own.
_TEMPLATE_TOKENS = 80
_MESSAGE_TOKENS = 8
_ATTACHMENT_TOKENS = 5_000
# A client's settings that shape a reply or its bill. Logs mix them with fields that no server would take.
_PARAMETERS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "parallel_tool_calls"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "verbosity", "modalities"),
    *("reasoning_effort", "enable_thinking", "service_tier", "prompt_cache_key", "prompt_cache_retention"),
)
# Under these names, a log may also hold the reply's text.
_OBJECT_PARAMETERS = (
    *("reasoning", "thinking", "chat_template_kwargs", "output_config"),
    *("audio", "prediction", "cache_control", "web_search_options"),
)


def client_parameters(body: Mapping[str, Any]) -> dict[str, Any]:
    """What to send again beside a logged request's content. Its model, cap, user and metadata are not."""
    objects = {name: body[name] for name in _OBJECT_PARAMETERS if isinstance(body.get(name), dict)}
    return {name: body[name] for name in _PARAMETERS if body.get(name) is not None} | objects


def build_request(model: ModelConfig, chat: Mapping[str, Any], cap: int | None) -> dict[str, Any]:
    """The body that asks `model` a chat request. The model's settings win; the rest passes through."""
    body = {key: value for key, value in chat.items() if key not in (*CAP_FIELDS, "stream", "stream_options")}
    history = adapt_history(chat["messages"], model.model, model.host)
    body |= {"model": model.model, "messages": _prompted(model, history)}
    if body.get("n") in (1, None):  # some servers refuse even the default
        body.pop("n", None)
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if model.seed is not None:
        body["seed"] = model.seed
    if model.thinking is not None:
        body[model.thinking_field] = {
            "chat_template_kwargs": {"enable_thinking": model.thinking},
            "reasoning_effort": "medium" if model.thinking else "none",
            "reasoning": {"enabled": model.thinking},
            "thinking": {"type": "enabled" if model.thinking else "disabled"},
        }[model.thinking_field]
    for key, value in model.extra_body.items():
        both_tables = isinstance(value, dict) and isinstance(body.get(key), dict)
        body[key] = body[key] | value if both_tables else value
    if cap is not None:
        body[model.cap_field or "max_tokens"] = cap
    return {key: value for key, value in body.items() if key not in model.drop_params}


def most_input_tokens(body: Mapping[str, Any]) -> int:
    """An upper bound for text, since a token is at least a byte. An image or a file gets an allowance."""
    text = sum(len(text.encode(errors="replace")) + _MESSAGE_TOKENS for text in input_texts(body))
    return _TEMPLATE_TOKENS + text + len(Request(body).attachments) * _ATTACHMENT_TOKENS


def attached_parts(message: Message) -> list[dict[str, Any]]:
    parts = message["content"] if isinstance(message.get("content"), list) else []
    return [part for part in parts if part.get("text") is None and part.get("refusal") is None]


def digest(value: object) -> str:
    """A stable hash of a JSON value. Journals store these, so the recipe must not change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _prompted(model: ModelConfig, messages: Sequence[Message]) -> list[Message]:
    result = list(messages)
    users = [position for position, message in enumerate(result) if message.get("role") == "user"]
    if users and model.prompt != "{question}":
        last = result[users[-1]]
        content: object = model.prompt.replace("{question}", content_text(last.get("content")))
        if isinstance(last.get("content"), list):
            content = [{"type": "text", "text": content}, *attached_parts(last)]
        result[users[-1]] = {**last, "content": content}
    if model.system:
        system = model.system
        if result and result[0].get("role") == "system":  # many chat templates take only one
            system += "\n\n" + content_text(result.pop(0).get("content"))
        result.insert(0, {"role": "system", "content": system})
    return result
