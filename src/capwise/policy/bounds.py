"""One-sided bounds on what a policy loses, and the share of requests that it can take within a limit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist

from capwise.policy.objective import Objective


@dataclass(frozen=True)
class Loss:
    """The mean of something that is at most 1 for a request, such as the drop from the baseline."""

    mean: float
    error: float  # its standard error
    samples: float  # the independent ones that it rests on

    def bound(self, confidence: float) -> float:
        """Wilson's score bound: the largest true mean that is within z of its own standard errors.

        That mean's variance is taken as the sample's, with enough of it moved to a loss of 1 to give that
        mean. For values of 0 and 1 this is Wilson's very bound. Unlike a plain standard error it does not
        vanish when no loss was seen: none in 100 is bounded at 1.6 points, with 90% confidence.
        """
        z_squared, headroom = NormalDist().inv_cdf(confidence) ** 2, 1 - self.mean
        if headroom <= 0 or not self.samples:
            return 1.0
        variance = self.samples * self.error**2
        # The margin m solves: samples * m^2 = z^2 * (variance + m * (headroom - variance / headroom) - m^2).
        a = self.samples + z_squared
        b = z_squared * (headroom - variance / headroom)
        c = z_squared * variance
        return self.mean + (b + math.sqrt(b * b + 4 * a * c)) / (2 * a)

    def with_more_data(self, factor: float) -> "Loss":
        """If `factor` times as many requests showed the same."""
        return replace(self, error=self.error / math.sqrt(factor), samples=self.samples * factor)


# By the names of `Objective.limit`. One that is absent is exactly 0, as is the baseline's drop from itself.
Losses = Mapping[str, Loss]


def largest_share(own: Losses, rest: Losses, objective: Objective) -> float | None:
    """Of the requests, for a policy with `own` losses, when the others have those of `rest`.

    Beside the baseline, that is min(1, limit / bound). None if no share keeps within every limit.
    """
    least, most = 0.0, 1.0
    for name in {*own, *rest}:
        if (limit := objective.limit(name)) is None:
            continue
        with_all, with_none = (
            losses[name].bound(objective.confidence) if name in losses else 0.0 for losses in (own, rest)
        )
        if with_all > with_none:
            most = min(most, (limit - with_none) / (with_all - with_none))
        elif with_none > limit:
            least = max(least, (with_none - limit) / max(with_none - with_all, 1e-12))
    return most if least <= most else None
