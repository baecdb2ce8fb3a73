"""What the user asks of a policy."""

import math
from dataclasses import dataclass

from capwise.core.errors import CapwiseError

DEFAULT_DROP_POINTS, DEFAULT_CONFIDENCE = 1.0, 0.9
# What a limit may be set on. Each domain's drop is named by DOMAIN_DROP and the domain.
DROP, DOMAIN_DROP, SILENT, SLOW = "drop", "drop in ", "silent failures", "slow requests"


@dataclass(frozen=True)
class Objective:
    """The cheapest policy within some points of the baseline, or the most accurate within a budget."""

    budget_usd_per_1000: float | None = None
    max_drop_points: float | None = None
    confidence: float = DEFAULT_CONFIDENCE  # that each limit holds
    max_silent_failure_rate: float | None = None
    max_p95_latency_s: float | None = None
    max_domain_drop_points: float | None = None  # in each domain of the log

    def __post_init__(self) -> None:
        if self.budget_usd_per_1000 is not None and self.max_drop_points is not None:
            raise CapwiseError("Give --budget or --max-drop, not both.")
        if self.budget_usd_per_1000 is None and self.max_drop_points is None:
            object.__setattr__(self, "max_drop_points", DEFAULT_DROP_POINTS)
        for flag, value, low, high, meaning in (
            ("--budget", self.budget_usd_per_1000, 0, 1e12, "dollars per 1,000 requests, from 0 up"),
            ("--max-drop", self.max_drop_points, -100, 100, "points of accuracy, at most 100"),
            ("--max-domain-drop", self.max_domain_drop_points, 0, 100, "points of accuracy, from 0 to 100"),
            ("--confidence", self.confidence, 0.5, 0.9999, "a share from 0.5 to 0.9999, such as 0.95"),
            ("--max-silent", self.max_silent_failure_rate, 0, 1, "a share from 0 to 1, such as 0.05"),
            ("--max-p95", self.max_p95_latency_s, 0, math.inf, "seconds, from 0 up"),
        ):
            if value is not None and not low <= value <= high:
                raise CapwiseError(f"{flag} takes {meaning}, not {value:g}.")

    def limit(self, loss: str) -> float | None:
        """As a share of the requests. None if there is no limit on that loss."""
        if loss == SILENT:
            return self.max_silent_failure_rate
        if loss == SLOW:
            return None if self.max_p95_latency_s is None else 0.05
        points = self.max_drop_points if loss == DROP else self.max_domain_drop_points
        return None if points is None else points / 100

    def describe(self, score_name: str = "accuracy", unit: str = "request") -> str:
        limits = []
        if self.max_drop_points is None:
            best = "most accurate" if score_name == "accuracy" else f"highest in {score_name}"
            goal = f"the {best} within ${self.budget_usd_per_1000:g} per 1,000 {unit}s"
        else:
            goal = f"the cheapest within {in_points(self.max_drop_points)} of the baseline"
        if self.max_domain_drop_points is not None:
            limits.append(f"within {in_points(self.max_domain_drop_points)} of the baseline in each domain")
        if self.max_silent_failure_rate is not None:
            limits.append(f"with at most {self.max_silent_failure_rate * 100:g}% silent failures")
        if self.max_p95_latency_s is not None:
            limits.append(f"with p95 latency at most {self.max_p95_latency_s:g} s")
        if limits or self.max_drop_points is not None:
            limits.append(f"at {self.confidence * 100:g}% confidence")
        return ", ".join([goal, *limits])


def in_points(points: float) -> str:
    return f"{points:g} point{'' if points == 1 else 's'}"
