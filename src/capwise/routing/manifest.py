"""The part of a policy that people can read: policy.json."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import PlainValidator

from capwise.files import validate
from capwise.outcomes.arm import Arm
from capwise.outcomes.prices import Price
from capwise.plans.plan import Plan, Stage
from capwise.plans.spec import check_from_data
from capwise.routing.forecast import Forecast
from capwise.routing.learned import Learned
from capwise.routing.objective import Objective

Method = Literal["blend", "paper", "fixed"]


def _stage(data: dict[str, object]) -> Stage:
    check = data["check"]
    if isinstance(check, dict) and check.get("kind") == "learned":
        built = Learned(validate(Learned, check, "check").measure, float(check["threshold"]))
    else:
        built = check_from_data(check, "check")  # type: ignore[assignment]
    arm = validate(Arm, {"model": data["model"], "cap": data["max_tokens"]}, "stage")
    return Stage(arm.model, arm.cap, built)


@dataclass(frozen=True)
class Entry:
    """A plan on the policy's list."""

    plan: Annotated[Plan, PlainValidator(lambda data: Plan(tuple(map(_stage, data["stages"]))))]
    # chosen: among those that a familiar question can get. reserve: only when those overflow their context
    # windows. unused: an arm that only `route --cap` picks, or the plan for unfamiliar questions alone.
    role: Literal["chosen", "reserve", "unused"]
    handicap: float = 0.0
    share: float = 0.0  # of the training questions


@dataclass(frozen=True)
class Manifest:
    method: Method
    family: str
    arms: tuple[Arm, ...]
    entries: tuple[Entry, ...]  # each arm alone, in order, and then longer plans
    safe: int  # the entry for unfamiliar questions
    success_per_usd: float  # a plan's worth is its success chance, less this times its cost
    prices: dict[str, Price]
    objective: Objective | None = None
    data_digest: str | None = None
    seed: int | None = None
    baseline: str | None = None
    held_out: dict[str, float] = field(default_factory=dict)
    forecast: Forecast | None = None
    notes: tuple[str, ...] = ()
