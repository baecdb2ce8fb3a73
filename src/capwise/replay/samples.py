"""Asking again: which of the log's samples each stage of a plan takes."""

from dataclasses import dataclass, field

from capwise.core.arm import Arm, LaterSample
from capwise.core.errors import CapwiseError
from capwise.core.wording import count
from capwise.outcomes.grid import Grid
from capwise.plans.check import Agrees, Finished
from capwise.plans.expression import Expression
from capwise.plans.plan import Plan, Stage
from capwise.plans.spec import leaves


@dataclass(frozen=True)
class _LaterStage(Stage):
    sample: int = field(default=1, repr=False)  # no part of the plan's id

    @property
    def arm(self) -> Arm:
        return LaterSample(self.model, self.max_tokens, self.sample)


def with_samples(plan: Plan) -> Plan:
    """The plan as it is replayed: the arm of a stage that asks again names a later sample."""
    stages: list[Stage] = []
    for stage in plan.stages:
        taken = [earlier.arm.sample for earlier in stages if _asks_again(earlier, stage)]
        later = _LaterStage(stage.model, stage.max_tokens, stage.check, max(taken) + 1) if taken else None
        stages.append(later or stage)
    return Plan(tuple(stages))


def require_samples(grid: Grid, plan: Plan) -> None:
    """Raise if no question has as many samples as the plan takes."""
    arms = with_samples(plan).arms
    for arm in arms:
        first = Arm(arm.model, arm.cap)
        if arm.sample and not grid.cells(arm).present.any() and grid.cells(first).present.any():
            needed = 1 + max(other.sample for other in arms if other.model == arm.model)
            raise CapwiseError(
                f"To ask {first} again, the plan needs {needed} samples of a question, and the log has at "
                f"most {count(arm.sample, 'sample')}: record more with `capwise collect --repeats {needed}`."
            )


def _asks_again(earlier: Stage, stage: Stage) -> bool:
    """Under another cap it is the same recorded reply, unless that would be asked to agree with itself."""
    if earlier.model != stage.model:
        return False
    if earlier.max_tokens == stage.max_tokens:
        return True
    compares = (
        isinstance(leaf, Agrees | Expression) and leaf.reads_earlier() for leaf in leaves(stage.check)
    )
    return not isinstance(earlier.check, Finished) and any(compares)
