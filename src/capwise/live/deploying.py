"""What the gateway and the LiteLLM hook must do alike."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from capwise.errors import CapwiseError
from capwise.live.config import CAP_FIELDS, ModelConfig, known_prices
from capwise.outcomes.arm import MAX_CAP, Arm
from capwise.outcomes.prices import Price
from capwise.routing.policy import Policy

MODEL_NAME = "capwise"


class InvalidParameter(CapwiseError):
    def __init__(self, param: str, fault: str) -> None:
        super().__init__(f"'{param}' {fault}.")
        self.param = param


def serving_prices(
    policy: Policy, models: dict[str, ModelConfig], prices_file: Path | None
) -> dict[str, Price]:
    """Today's prices where the operator gives them, else those that the policy was fitted with."""
    stated = {name: m for name, m in models.items() if m.price or prices_file or name not in policy.prices}
    prices = {**policy.prices, **known_prices(stated, prices_file)}
    if unpriced := set(models).difference(prices):
        raise CapwiseError(f"There is no price for {min(unpriced)}: set it in --config or --prices.")
    return prices


def require_messages(body: Mapping[str, Any]) -> list[dict[str, Any]]:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        raise InvalidParameter("messages", "must be a list with at least one message")
    for position, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InvalidParameter(f"messages[{position}]", "must be an object with a role")
        content = message.get("content")
        if not (
            all(map(_is_part, content)) if isinstance(content, list) else isinstance(content, str | None)
        ):
            raise InvalidParameter(f"messages[{position}].content", "must be text or a list of content parts")
    return messages


def client_cap(body: Mapping[str, Any]) -> int | None:
    for name in CAP_FIELDS:
        if (cap := body.get(name)) is not None and (type(cap) is not int or not 1 <= cap <= MAX_CAP):
            raise InvalidParameter(name, f"must be a whole number from 1 to {MAX_CAP:,}")
    return smaller_cap(*map(body.get, CAP_FIELDS))


def smaller_cap(*caps: int | None) -> int | None:
    return min(filter(None, caps), default=None)


def header_text(text: str) -> str:
    """Percent-encoded, since a model's name may hold commas, line breaks or any script."""
    return quote(text, safe="@/:+=")


def arm_headers(arm: Arm) -> dict[str, str]:
    return {"x-capwise-model": header_text(arm.model), "x-capwise-max-tokens": str(arm.cap or "none")}


def _is_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text", ""), str)
