"""From predicted tokens to dollars, and whether a request fits a model's context window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.price import Price
from capwise.core.request import Request, clean_question
from capwise.core.size import text_size


@dataclass(frozen=True)
class Billing:
    """Arrays are [arms]. Billed input is a line in the estimated tokens: a prompt template adds to it."""

    input_base: Floats
    input_slope: Floats
    usd_per_call: Floats
    usd_per_input: Floats
    usd_per_output: Floats
    room: Floats  # for input: the context window less the cap
    # The part of `input_base` that the log was billed for and did not keep, such as a system prompt.
    unlogged_tokens: float = 0.0
    attachment_tokens: float = 0.0  # what an image or a file adds, as far as the log shows
    tiers: Floats | None = None  # [tiers, (above input tokens, usd per input, usd per output), arms]

    @classmethod
    def of(cls, arms: Sequence[Arm], prices: Mapping[str, Price], inputs: Floats | None = None) -> "Billing":
        """`inputs` is [(base, slope, cached share), arms]; without it, input is as estimated."""
        base, slope, cached = (
            np.repeat([[0.0], [1.0], [0.0]], len(arms), axis=1) if inputs is None else inputs
        )
        priced = [prices[arm.model] for arm in arms]
        rates = np.zeros((1 + max(len(price.tiers) for price in priced), 3, len(arms)))
        rates[:, 0] = np.inf
        for arm, (price, share) in enumerate(zip(priced, cached, strict=True)):
            for tier, above in enumerate([0, *(one.above_input_tokens for one in price.tiers)]):
                size = above + 1
                prompt = price.cost_usd(size, 0, share * size)
                per_output = (price.cost_usd(size, 1e6, share * size) - prompt) / 1e6
                rates[tier, :, arm] = above, (prompt - price.usd_per_call) / size, per_output
        per_call = np.array([price.usd_per_call for price in priced], float)
        windows = np.array([price.context_window or np.inf for price in priced])
        room = windows - [arm.cap or 0 for arm in arms]
        tiers = rates[1:] if len(rates) > 1 else None
        return cls(base, slope, per_call, rates[0, 1], rates[0, 2], room, tiers=tiers)

    def among(self, arms: Ints) -> "Billing":
        held = {name: one[..., arms] for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        return replace(self, **held)  # type: ignore[arg-type]

    def estimate(self, request: Request) -> float:
        """The request's tokens with its attachments, less those that `input_base` already stands for."""
        tokens: float = request.size
        if self.unlogged_tokens and (len(request.messages) > 1 or request.tools):
            tokens = max(tokens - self.unlogged_tokens, text_size(clean_question(request.question)))
        return tokens + self.attachment_tokens * len(request.attachments)

    def input_tokens(self, estimate: Floats) -> Floats:
        """[questions, arms]."""
        return np.maximum(self.input_base + self.input_slope * estimate[:, None], 1)

    def cost_usd(self, estimate: Floats, output_tokens: Floats) -> Floats:
        tokens, per_input, per_output = self.input_tokens(estimate), self.usd_per_input, self.usd_per_output
        for above, *rates in () if self.tiers is None else self.tiers:
            per_input = np.where(tokens > above, rates[0], per_input)
            per_output = np.where(tokens > above, rates[1], per_output)
        return self.usd_per_call + per_input * tokens + per_output * output_tokens

    def fits(self, estimate: Floats) -> Bools:
        """By the larger of the two counts of input, to be safe."""
        return np.maximum(self.input_tokens(estimate), estimate[:, None]) <= self.room
