"""The part of a policy that people can read: policy.json."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import PlainValidator

from capwise.core.arm import Arm
from capwise.core.files import validate
from capwise.core.price import Price
from capwise.plans.check import Check
from capwise.plans.plan import Plan, Stage
from capwise.plans.spec import check_from_data
from capwise.policy.ladder import StoredPoint
from capwise.policy.limits import Pin
from capwise.policy.objective import Objective
from capwise.predict.learned import Learned, Measure


def _stage(data: dict[str, object]) -> Stage:
    check = data["check"]
    built: Check
    if isinstance(check, dict) and check.get("kind") == "learned":
        fields = check["measure"], check["threshold"], check.get("likeliest", False)
        built = Learned(*validate(tuple[Measure, float, bool], fields, "check"))
    else:
        built = check_from_data(check, "check")
    arm = validate(Arm, {"model": data["model"], "cap": data["max_tokens"]}, "stage")
    return Stage(arm.model, arm.cap, built)


@dataclass(frozen=True)
class Manifest:
    method: str  # "fixed" for a plan written by hand
    arms: tuple[Arm, ...]
    # Each arm alone, in order, and then other plans: the columns of a prediction.
    plans: tuple[Annotated[Plan, PlainValidator(lambda data: Plan(tuple(map(_stage, data["stages"]))))], ...]
    point: StoredPoint  # where the objective is met
    ladder: tuple[StoredPoint, ...]  # for a budget, cheapest first
    prices: dict[str, Price]
    # For a limit on the drop: the ladder with the baseline for unfamiliar requests, and the baseline alone.
    limited_ladder: tuple[StoredPoint, ...] = ()
    baseline_point: StoredPoint | None = None
    pins: tuple[Pin, ...] = ()
    served_models: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as the log's servers named them
    objective: Objective | None = None
    data_digest: str | None = None
    seed: int | None = None
    baseline: str | None = None
    score_name: str = "accuracy"  # what the log's labels measure
    unit: Literal["request", "task"] = "request"  # what its forecasts count
    notes: tuple[str, ...] = ()
