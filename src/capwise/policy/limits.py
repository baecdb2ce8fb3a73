"""Which models may be given a request. Routing, failover, fitting and the forecast all ask here."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.request import InvalidParameter, Request, folded, parsed
from capwise.core.usage import service_tier
from capwise.core.wording import count, some
from capwise.predict.billing import Billing
from capwise.predict.features import metadata_key, metadata_text

# Each is a field of a `Price`, and is False for a model that refuses such requests.
NEEDS = {"tools": "tools", "images": "images", "json_schema": "JSON schemas"}

_IMAGES = {"image_url", "input_image", "image"}
_REPLY_COUNTS = ("n", "best_of", "candidate_count", "num_generations", "num_return_sequences")


class NoModel(CapwiseError):
    """No model may be given this request. `code` is for an API's error body."""

    def __init__(self, message: str, code: str = "no_model_allowed") -> None:
        super().__init__(message)
        self.code = code


def left_out(requests: int, first: NoModel, *, of: int) -> str:
    """The warning for a file's requests that no model can take. If that is all of them, it is an error."""
    if requests == of:
        raise first
    return f"Left out: {count(requests, 'request')} that no model can take. The first: {first}"


@dataclass(frozen=True)
class Pin:
    """Requests whose metadata has this key and value, in any case, go only to these models."""

    key: str
    value: str
    models: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> "Pin":
        """Read KEY=VALUE:MODEL,MODEL. A value or a model's name may hold a colon too."""
        key, _, rest = text.partition("=")
        colons = [at for at, character in enumerate(rest) if character == ":"]
        readings = [(rest[:at].strip(), [one.strip() for one in rest[at + 1 :].split(",")]) for at in colons]
        if not (metadata_key(key) and readings and readings[0][0] and any(readings[0][1])):
            raise CapwiseError(f"--pin takes KEY=VALUE:MODEL,..., such as region=eu:small, not {text!r}.")
        for value, models in readings:
            if any(models) and all(model in known for model in models if model):
                return cls(metadata_key(key), value, tuple(filter(None, models)))
        unknown = next(model for model in readings[0][1] if model and model not in known)
        raise CapwiseError(f"--pin {text} names {unknown!r}, and the models are {some(known, 8)}.")

    def holds(self, request: Request) -> bool:
        """In any spelling and at any depth, since a pin that is missed is a leak."""
        key, value = folded(self.key), folded(metadata_text(self.value))
        unread = folded(request.metadata.get("", ""))  # metadata that is no object, such as "site=oslo"
        if key in unread and value in unread:
            return True
        waiting: list[tuple[object, bool]] = [(request.metadata, False)]
        while waiting:
            given, under_key = waiting.pop()
            if under_key and folded(metadata_text(given)) == value:
                return True
            if isinstance(given := parsed(given), Mapping):
                waiting += [(v, under_key or metadata_key(folded(k)) == key) for k, v in given.items()]
            elif isinstance(given, list | tuple):
                waiting += [(item, under_key) for item in given]
        return False

    def describe(self) -> str:
        return f"Requests with metadata.{self.key} = {self.value} go only to {', '.join(self.models)}."


def parse_pins(given: Sequence[str] | None, models: Collection[str]) -> tuple[Pin, ...]:
    return tuple(Pin.parse(text, models) for text in ([given] if isinstance(given, str) else given or ()))


def pinned_models(pins: Sequence[Pin], request: Request) -> list[str] | None:
    """Those that every pin on the request allows. None if it has no pin."""
    holding = [set(pin.models) for pin in pins if pin.holds(request)]
    return sorted(set.intersection(*holding)) if holding else None


def dropped_pins(old: Sequence[Pin], new: Sequence[Pin]) -> list[Pin]:
    """Those of `old` whose requests `new` would let go to some other model."""

    def kept(pin: Pin) -> bool:
        request = Request({"metadata": {pin.key: pin.value}})
        before, after = pinned_models(old, request), pinned_models(new, request)
        return after is not None and set(after) <= set(before or ())

    return [pin for pin in old if not kept(pin)]


def require_billable(body: Mapping[str, Any], prices: Mapping[str, Price]) -> None:
    """Refuse what would multiply the bill without showing in it."""
    for name in _REPLY_COUNTS:
        if body.get(name) not in (None, 1):
            raise InvalidParameter(name, "must be 1, since a plan pays for, checks and serves one reply")
    if body.get("speed") not in (None, "standard"):
        raise InvalidParameter("speed", "is billed at rates that a price list does not hold")
    tier = service_tier(body.get("service_tier"))
    if unpriced := [model for model, price in prices.items() if price.at_tier(tier) is None]:
        fault = f"cannot be billed, since the price list has no row for {some(unpriced)} at that tier"
        raise InvalidParameter("service_tier", fault)


def needs(request: Request) -> list[str]:
    """Those of `NEEDS` that the request has."""
    has = request.tools, _IMAGES.intersection(request.attachments), request.response_format == "json_schema"
    return [name for name, present in zip(NEEDS, has, strict=True) if present]


@dataclass(frozen=True)
class Limits:
    arms: Sequence[Arm]
    prices: Mapping[str, Price]
    billing: Billing
    pins: Sequence[Pin] = ()

    def allowed(self, requests: Sequence[Request], tokens: Floats) -> Bools:
        """[requests, arms]. `tokens` are those of the requests' `Questions`."""
        allowed = self.billing.fits(tokens)
        for row, request in enumerate(requests if self._restricts else ()):
            if barred := self.barred(request):
                allowed[row] &= [arm.model not in barred for arm in self.arms]
        return allowed

    def barred(self, request: Request) -> dict[str, str]:
        """The models that may not have the request under any cap, each with the reason."""
        reasons: dict[str, str] = {}
        for need in needs(request):
            refusing = (model for model, price in self.prices.items() if getattr(price, need) is False)
            reasons |= dict.fromkeys(refusing, f"cannot take {NEEDS[need]}")
        for pin in self.pins:
            if pin.holds(request):
                others = (model for model in self.prices if model not in pin.models)
                reasons |= dict.fromkeys(others, f"ruled out by the pin on {pin.key}={pin.value}")
        return reasons

    def refusal(self, request: Request) -> NoModel:
        """The error for a request that no model can take."""
        size = f"of about {request.input_tokens:,} tokens"
        if not (barred := self.barred(request)):
            message = f"The request, {size}, overflows the context window of every model in the policy."
            return NoModel(message, "context_length_exceeded")
        models: dict[str, list[str]] = {}
        for model in dict.fromkeys(arm.model for arm in self.arms):
            reason = barred.get(model, f"too small a context window for a request {size}")
            models.setdefault(reason, []).append(model)
        causes = "; ".join(f"{some(named)}: {reason}" for reason, named in models.items())
        return NoModel(f"No model in the policy can take this request ({causes}).")

    @cached_property
    def _restricts(self) -> bool:
        refuses = (getattr(price, need) is False for price in self.prices.values() for need in NEEDS)
        return bool(self.pins) or any(refuses)
