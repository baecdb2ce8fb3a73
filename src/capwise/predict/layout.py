"""Arms and plans as the axes of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.plan import Plan


@dataclass(frozen=True)
class Layout:
    """Arms, in order of model and then of cap."""

    model: Ints  # [arms]
    cap: Floats  # [arms]; infinite for no cap

    @classmethod
    def of(cls, arms: Sequence[Arm]) -> "Layout":
        models = list(dict.fromkeys(arm.model for arm in arms))
        caps = np.array([arm.cap or np.inf for arm in arms], float)
        return cls(np.array([models.index(arm.model) for arm in arms]), caps)

    @cached_property
    def top(self) -> Ints:
        """Each model's arm with the largest cap."""
        return np.flatnonzero(np.diff(self.model, append=-1))

    @cached_property
    def up_to(self) -> Floats:
        """[arms, arms]: multiplying by it sums over the same model's caps, up to each arm's own."""
        return np.asarray(np.triu(self.model[:, None] == self.model), float)

    def at_cap(self, cap: float) -> Ints:
        """Each model's arm with the largest cap that is not over `cap`, or else its smallest."""
        within = np.bincount(self.model, self.cap <= cap).astype(int)
        arms: Ints = np.append(0, self.top[:-1] + 1) + np.maximum(within - 1, 0)
        return arms


MAX_STAGES = 3  # a fourth would multiply the search, and earned nothing steady


@dataclass(frozen=True)
class Prediction:
    """Each is [questions, plans] but `familiar`. The first plans are the arms alone, in order."""

    success: Floats
    cost_usd: Floats
    familiar: Bools


def stage_arms(plans: Sequence[Plan], arms: Sequence[Arm]) -> Ints:
    """[MAX_STAGES, plans]: each stage's arm. A shorter plan repeats its last."""
    index = {arm: position for position, arm in enumerate(arms)}
    stages = max(MAX_STAGES, *(len(plan.stages) for plan in plans))
    return np.array(
        [[index[plan.arms[min(at, len(plan.arms) - 1)]] for plan in plans] for at in range(stages)]
    )
