"""What a model's calls cost, what it can take, and what its provider does with a cap."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from capwise.core.errors import CapwiseError
from capwise.core.files import OPTIONAL
from capwise.core.finish import CapEffect
from capwise.core.usage import Usage

REQUIRED_RATES = ("input_usd_per_mtok", "output_usd_per_mtok")
# The rates that may change with the prompt's length.
RATES = (
    *REQUIRED_RATES,
    *("cached_input_usd_per_mtok", "cache_write_usd_per_mtok", "cache_write_1h_usd_per_mtok"),
)
# Counts of a `Usage` whose cost is unknown without a rate of their own: the rate, and what it pays for.
MEDIA_RATES = {
    "input_audio_tokens": ("input_audio_usd_per_mtok", "audio input"),
    "cached_audio_tokens": ("cached_audio_usd_per_mtok", "cached audio input"),
    "output_audio_tokens": ("output_audio_usd_per_mtok", "audio output"),
    "output_image_tokens": ("output_image_usd_per_mtok", "image output"),
}
FEES = {
    "web_searches": ("usd_per_web_search", "web searches"),
    "file_searches": ("usd_per_file_search", "file searches"),
    "hosted_tool_calls": ("usd_per_hosted_tool_call", "hosted tools such as a code interpreter"),
}
_TOKEN_RATES = (*RATES, *(rate for rate, _ in MEDIA_RATES.values()))
AMOUNTS = (*_TOKEN_RATES, "usd_per_call", *(rate for rate, _ in FEES.values()))
LIMITS = ("context_window", "tools", "images", "json_schema", "cap_effect", "min_cap")


@dataclass(frozen=True)
class Tier:
    """The rates for every token of a call whose prompt is longer than `above_input_tokens`."""

    above_input_tokens: int
    input_usd_per_mtok: float
    output_usd_per_mtok: float
    cached_input_usd_per_mtok: float | None = None
    cache_write_usd_per_mtok: float | None = None
    cache_write_1h_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True)
class Price:
    """A cache rate of None is the input rate, or twice that for an hour-long write.

    Any other rate of None is unknown. So is a limit of None, which rules nothing out.
    """

    input_usd_per_mtok: float
    output_usd_per_mtok: float
    cached_input_usd_per_mtok: float | None = None
    usd_per_call: float = 0.0
    context_window: int | None = None
    source: str = ""
    cache_write_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    tiers: tuple[Tier, ...] = field(default=(), metadata=OPTIONAL)  # by rising length
    tools: bool | None = field(default=None, metadata=OPTIONAL)
    images: bool | None = field(default=None, metadata=OPTIONAL)
    json_schema: bool | None = field(default=None, metadata=OPTIONAL)
    cap_effect: CapEffect | None = field(default=None, metadata=OPTIONAL)
    min_cap: int | None = field(default=None, metadata=OPTIONAL)  # the provider refuses a smaller one
    # `cap_effect` is what the provider is known for, and not the user's word.
    cap_effect_assumed: bool | None = field(default=None, metadata=OPTIONAL, compare=False)
    cache_write_1h_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    input_audio_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    cached_audio_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    output_audio_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    output_image_usd_per_mtok: float | None = field(default=None, metadata=OPTIONAL)
    usd_per_web_search: float | None = field(default=None, metadata=OPTIONAL)
    usd_per_file_search: float | None = field(default=None, metadata=OPTIONAL)
    usd_per_hosted_tool_call: float | None = field(default=None, metadata=OPTIONAL)
    # The token rates of other service tiers, each a price with a `service_tier`. Fees are the same in all.
    service_tiers: tuple["Price", ...] = field(default=(), metadata=OPTIONAL)
    service_tier: str | None = field(default=None, metadata=OPTIONAL)
    warnings: tuple[str, ...] = field(default=(), repr=False, compare=False)  # from reading its price list

    def __post_init__(self) -> None:
        amounts = [(name, getattr(rates, name, None)) for rates in (self, *self.tiers) for name in AMOUNTS]
        for name, amount in amounts:
            if amount is not None and not 0 <= amount < math.inf:
                raise CapwiseError(f"A price's {name} must be a number from 0 up, not {amount}.")
        lengths = [tier.above_input_tokens for tier in self.tiers]
        if lengths != sorted(set(lengths)):
            raise CapwiseError(f"A price's tiers must rise in above_input_tokens, not go {lengths}.")

    def cuts_at(self, cap: int) -> bool:
        """Whether the provider takes this cap, and a reply that is longer comes back as cut."""
        return self.cap_effect not in ("sets_thinking", "visible_only") and cap >= (self.min_cap or 1)

    def rebilled(self, rates: "Price") -> "Price":
        """Other rates with these limits: a new price list changes a policy's bill, and not its rules."""
        return replace(rates, **{name: getattr(self, name) for name in LIMITS})

    def scaled(self, factor: float) -> "Price":
        """Every token rate times `factor`."""

        def times(rates: Price | Tier) -> dict[str, Any]:
            known = ((name, getattr(rates, name, None)) for name in _TOKEN_RATES)
            return {name: rate * factor for name, rate in known if rate is not None}

        tiers = tuple(replace(tier, **times(tier)) for tier in self.tiers)
        services = tuple(service.scaled(factor) for service in self.service_tiers)
        return replace(self, **times(self), tiers=tiers, service_tiers=services)

    def at_tier(self, service_tier: str | None) -> "Price | None":
        """The token rates of a service tier, if they are known. None names the standard tier."""
        if service_tier is None:
            return self
        return next((price for price in self.service_tiers if price.service_tier == service_tier), None)

    def bill(self, usage: Usage) -> float | None:
        """What one call cost: the server's own figure, or else by these rates. None if `unpriced`."""
        if usage.cost_usd is not None:
            return usage.cost_usd
        cost = float(self.charge(usage.columns(), usage.service_tier))
        return None if math.isnan(cost) else cost

    def unpriced(self, usage: Usage, model: str) -> str | None:
        """If a call's cost is unknown, a sentence that names each charge and how to price it."""
        if usage.cost_usd is not None:
            return None
        if (rates := self.at_tier(usage.service_tier)) is None:
            return (
                f"The cost of {model} is unknown, with no rate for its service tier "
                f"{usage.service_tier!r}: add a row with that service_tier to the price list."
            )
        lacking = [
            charge
            for owner, charges in ((rates, MEDIA_RATES), (self, FEES))
            for count, charge in charges.items()
            if getattr(usage, count) and getattr(owner, charge[0]) is None
        ]
        if not lacking:
            return None
        names, charges = (" and ".join(words) for words in zip(*lacking, strict=True))
        return f"The cost of {model} is unknown, with no rate for its {charges}: add {names} to its price."

    def charge(self, counts: Mapping[str, Any], service_tier: str | None = None) -> Any:
        """The cost of `Usage`'s counts, as numbers or arrays. NaN where a charge has no rate."""
        if (rates := self.at_tier(service_tier)) is None:
            return counts.get("input_tokens", 0) * math.nan
        media = {name: counts.get(name, 0) for name in MEDIA_RATES}
        text = {
            "input_tokens": counts.get("input_tokens", 0) - media["input_audio_tokens"],
            "output_tokens": counts.get("output_tokens", 0)
            - (media["output_audio_tokens"] + media["output_image_tokens"]),
            "cached_input_tokens": counts.get("cached_input_tokens", 0) - media["cached_audio_tokens"],
        }
        text = {name: np.maximum(tokens, 0) for name, tokens in text.items()}
        media["input_audio_tokens"] = np.maximum(
            media["input_audio_tokens"] - media["cached_audio_tokens"], 0
        )
        writes = {name: counts.get(name, 0) for name in ("cache_write_tokens", "cache_write_1h_tokens")}
        cost = rates._text_cost(counts.get("input_tokens", 0), **text, **writes) + self.usd_per_call
        for name, (rate, _) in MEDIA_RATES.items():
            cost = cost + _times(media[name], getattr(rates, rate)) / 1e6
        for name, (fee, _) in FEES.items():
            cost = cost + _times(counts.get(name, 0), getattr(self, fee))
        return cost

    @overload
    def cost_usd(
        self,
        input_tokens: float,
        output_tokens: float,
        cached_input_tokens: float = 0,
        cache_write_tokens: float = 0,
    ) -> float: ...
    @overload
    def cost_usd(
        self,
        input_tokens: ArrayLike,
        output_tokens: ArrayLike,
        cached_input_tokens: ArrayLike = 0,
        cache_write_tokens: ArrayLike = 0,
    ) -> NDArray[np.float64]: ...
    def cost_usd(
        self, input_tokens: Any, output_tokens: Any, cached_input_tokens: Any = 0, cache_write_tokens: Any = 0
    ) -> Any:
        """The cost of a call of text. Input includes the cache's tokens, and output the reasoning."""
        cache = cached_input_tokens, cache_write_tokens
        return self._text_cost(input_tokens, input_tokens, output_tokens, *cache) + self.usd_per_call

    def _text_cost(
        self,
        prompt_length: Any,
        input_tokens: Any,
        output_tokens: Any,
        cached_input_tokens: Any,
        cache_write_tokens: Any,
        cache_write_1h_tokens: Any = 0,
    ) -> Any:
        def at(rates: Price | Tier) -> Any:
            plain, hour = rates.input_usd_per_mtok, rates.cache_write_1h_usd_per_mtok
            cost = input_tokens * plain + output_tokens * rates.output_usd_per_mtok
            for tokens, rate in (
                (cached_input_tokens, rates.cached_input_usd_per_mtok),
                (cache_write_tokens - cache_write_1h_tokens, rates.cache_write_usd_per_mtok),
                (cache_write_1h_tokens, 2 * plain if hour is None else hour),
            ):
                if rate is not None:
                    cost = cost - tokens * (plain - rate)
            return cost

        cost = at(self)
        for tier in self.tiers:
            cost = cost + (prompt_length > tier.above_input_tokens) * (at(tier) - cost)
        return cost / 1e6


def _times(count: Any, rate: float | None) -> Any:
    return np.where(count > 0, math.nan, 0.0) if rate is None else count * rate
