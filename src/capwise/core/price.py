"""What a model's calls cost, what it can take, and what its provider does with a cap."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from capwise.core.errors import CapwiseError
from capwise.core.files import OPTIONAL
from capwise.core.finish import CapEffect

REQUIRED_RATES = ("input_usd_per_mtok", "output_usd_per_mtok")
RATES = (*REQUIRED_RATES, "cached_input_usd_per_mtok", "cache_write_usd_per_mtok")
LIMITS = ("context_window", "tools", "images", "json_schema", "cap_effect", "min_cap")


@dataclass(frozen=True)
class Tier:
    """The rates for every token of a call whose prompt is longer than `above_input_tokens`."""

    above_input_tokens: int
    input_usd_per_mtok: float
    output_usd_per_mtok: float
    cached_input_usd_per_mtok: float | None = None
    cache_write_usd_per_mtok: float | None = None


@dataclass(frozen=True)
class Price:
    """A cache rate of None is the input rate. A limit of None is unknown, and rules nothing out."""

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

    def __post_init__(self) -> None:
        amounts = [(name, getattr(rates, name)) for rates in (self, *self.tiers) for name in RATES]
        for name, amount in (*amounts, ("usd_per_call", self.usd_per_call)):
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
            return {name: rate * factor for name in RATES if (rate := getattr(rates, name)) is not None}

        return replace(self, **times(self), tiers=tuple(replace(tier, **times(tier)) for tier in self.tiers))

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
        """The cost of a call. Input includes what the cache read and wrote, and output the reasoning."""

        def at(rates: Price | Tier) -> Any:
            cost = input_tokens * rates.input_usd_per_mtok + output_tokens * rates.output_usd_per_mtok
            for tokens, rate in (
                (cached_input_tokens, rates.cached_input_usd_per_mtok),
                (cache_write_tokens, rates.cache_write_usd_per_mtok),
            ):
                if rate is not None:
                    cost = cost - tokens * (rates.input_usd_per_mtok - rate)
            return cost

        cost = at(self)
        for tier in self.tiers:
            cost = cost + (input_tokens > tier.above_input_tokens) * (at(tier) - cost)
        return cost / 1e6 + self.usd_per_call
