"""What one call of a conversation will cost, by what its models have seen.

A predictor reads only a prefix, so it gives the cost of the conversation's mean call. This puts the call's
own input in the place of that mean. It keeps no state: the call before is the start of the same request.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Floats, Ints
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.predict.billing import Billing


def previous_call(request: Request) -> Request | None:
    """The request that the last assistant message answered."""
    replies = [at for at, message in enumerate(request.messages) if message["role"] == "assistant" and at]
    return _start(request, replies[-1]) if replies else None


@dataclass(frozen=True)
class CallCost:
    arms: Sequence[Arm]
    prices: Mapping[str, Price]
    billing: Billing
    stage_arm: Ints  # [stages, plans]

    def of(self, request: Request, mean_tokens: float, mean_usd: Floats, warm_model: str | None) -> Floats:
        """[plans], as is `mean_usd`, which was predicted for a call of `mean_tokens`.

        `warm_model` answered the call before. Any other, and any later stage, has seen only what all
        conversations share: the system prompt and the tools.
        """
        estimate, before = self.billing.estimate, previous_call(request)
        roles = [message["role"] for message in request.messages]
        shared = estimate(_start(request, roles.index("user") if "user" in roles else 0))
        tokens, seen = estimate(request), estimate(before) if before else shared

        # Each is [arms]. The first plans are the arms alone.
        no_output = np.zeros((1, len(self.arms)))
        mean_input = self.billing.cost_usd(np.array([mean_tokens]), no_output)[0]
        output = np.maximum(mean_usd[: len(self.arms)] - mean_input, 0)
        cold, warm = output + self._input_usd(tokens, shared), output + self._input_usd(tokens, seen)
        mean_cold = output + self._input_usd(mean_tokens, shared)
        as_first = np.where([arm.model == warm_model for arm in self.arms], warm, cold)
        growth = np.divide(cold, mean_cold, out=np.ones(len(cold)), where=mean_cold > 0)

        first, second = self.stage_arm[:2]
        cost_usd: Floats = as_first[first] + np.maximum(mean_usd - mean_usd[first], 0) * growth[second]
        return cost_usd

    def _input_usd(self, tokens: float, seen: float) -> Floats:
        """[arms]. A model that had no cache in the log gets none."""
        billed, share = self.billing.input_tokens(np.array([tokens]))[0], min(seen / max(tokens, 1), 1)
        costs = []
        for arm, size, mean_rate in zip(self.arms, billed, self.billing.usd_per_input, strict=True):
            price = self.prices[arm.model]
            cached = not np.isclose(mean_rate * 1e6, price.input_usd_per_mtok)
            costs.append(price.cost_usd(size, 0, cached * share * size, cached * (1 - share) * size))
        return np.array(costs)


def _start(request: Request, end: int) -> Request:
    return Request({**request.body, "messages": request.messages[:end]})
