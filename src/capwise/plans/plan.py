"""A plan: stages in order, each an arm and a check. The first accepted reply is served."""

import hashlib
import json
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property

from capwise.core.arm import Arm
from capwise.plans.check import Agrees, Check, Finished
from capwise.plans.rules import GivenFunction


@dataclass(frozen=True)
class Stage:
    model: str
    max_tokens: int | None  # None: no cap
    check: Check = field(default_factory=Finished)

    @property
    def arm(self) -> Arm:
        return Arm(self.model, self.max_tokens)

    @cached_property
    def _structure(self) -> str:
        return json.dumps(_structure(self), sort_keys=True)


def _structure(value: object) -> object:
    """Without fields left at their default, so that adding a field to a check changes no plan's id."""
    if isinstance(value, GivenFunction):  # it lasts only as long as this process
        return hash(value)
    if is_dataclass(value):
        given = ((f, getattr(value, f.name)) for f in fields(value) if f.repr)
        return {f.name: _structure(item) for f, item in given if f.name == "kind" or item != f.default}
    if isinstance(value, tuple):
        return [_structure(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]

    @classmethod
    def single(cls, arm: Arm) -> "Plan":
        return cls((Stage(arm.model, arm.cap),))

    @property
    def id(self) -> str:
        """A hash of the stages, whatever their wording. Logs store it, so the recipe must not change."""
        return hashlib.sha256("".join(stage._structure for stage in self.stages).encode()).hexdigest()[:12]

    def needs_logprob(self, position: int) -> bool:
        """Whether a check reads the log-probability of that stage's reply."""
        model = self.stages[position].model
        later = enumerate(self.stages[position:])
        return any(stage.check.reads_logprob(model, earlier=after > 0) for after, stage in later)

    @property
    def arms(self) -> tuple[Arm, ...]:
        return tuple(stage.arm for stage in self.stages)

    @property
    def holds_first_reply(self) -> bool:
        """The first reply is never accepted: it is there for a later one to agree with."""
        return len(self.stages) > 1 and isinstance(self.stages[0].check, Agrees)

    def __str__(self) -> str:
        return " > ".join(
            f"{stage.arm}" + ("" if isinstance(stage.check, Finished) else f" [{stage.check.describe()}]")
            for stage in self.stages
        )

    def describe(self) -> str:
        """The plan in a sentence that a person could implement."""
        sentence = ""
        for position, stage in enumerate(self.stages):
            call = f"ask {stage.model}" + (f" with max_tokens {stage.max_tokens}" if stage.max_tokens else "")
            call += " again" if stage.arm in self.arms[:position] else ""
            if position == len(self.stages) - 1 and isinstance(stage.check, Finished):
                sentence += call
            elif position == len(self.stages) - 1 and stage.check.picks():
                sentence += f"{call} and serve {stage.check.describe()}"
            elif position == 0 and self.holds_first_reply:
                sentence += f"{call} and hold its reply; then "
            else:
                sentence += f"{call} and accept the reply if {stage.check.describe()}; otherwise "
        if sentence.endswith("otherwise "):
            sentence += "serve the last finished reply, marked as unchecked"
        return f"{sentence[0].upper()}{sentence[1:]}."
