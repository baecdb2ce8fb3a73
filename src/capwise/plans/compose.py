"""A plan as users write one: stages and checks in flags, or a TOML file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.files import read_toml, validate
from capwise.plans.check import Finished
from capwise.plans.plan import Plan, Stage
from capwise.plans.spec import CheckLike, as_check, check_from_data

_VERSION = 1


def compose_plan(
    stages: Sequence[str | Arm],
    checks: Sequence[CheckLike] | CheckLike = (),
    *,
    accept_last: bool = False,
) -> Plan:
    """One check applies to every stage; several go to the stages in order.

    With `accept_last` the last stage needs only to finish, and takes none of `checks`.
    """
    if not stages:
        raise CapwiseError("A cascade needs stages: give --stage MODEL@CAP for each, or --plan FILE.toml.")
    listed = [checks] if isinstance(checks, str) or not isinstance(checks, Iterable) else checks
    parsed = [as_check(check) for check in listed] or [Finished()]
    checked = len(stages) - accept_last
    if len(parsed) not in (1, checked):
        raise CapwiseError(
            f"There are {len(parsed)} checks for {checked} checked stages: give --check once for all, "
            "or once for each (--accept-last leaves the last stage out)."
        )
    per_stage = (parsed * checked)[:checked] + [Finished()] * accept_last
    arms = [Arm.parse(stage) if isinstance(stage, str) else stage for stage in stages]
    return Plan(tuple(Stage(arm.model, arm.cap, check) for arm, check in zip(arms, per_stage, strict=True)))


class _StageTable(BaseModel, extra="forbid", strict=True):
    model: str
    max_tokens: int | None = Field(None, ge=1)
    check: Any = None


class _PlanFile(BaseModel, extra="forbid"):
    version: int = _VERSION
    check: Any = "finished"  # for stages without one of their own
    stages: list[dict[str, Any]] = Field(min_length=1)


def read_plan(path: Path) -> Plan:
    """Files that its checks name are looked for beside it."""
    data = read_toml(path, dict[str, Any])
    if data.get("version", _VERSION) != _VERSION:
        raise CapwiseError(f"{path} has version {data['version']!r}; this capwise reads version {_VERSION}.")
    written = validate(_PlanFile, data, path)
    default = check_from_data(written.check, path, folder=path.parent)
    stages = []
    for number, table in enumerate(written.stages, 1):
        source = f"{path}, stage {number}"
        stage = validate(_StageTable, table, source)
        arm = Arm(stage.model, stage.max_tokens) if stage.max_tokens else Arm.parse(stage.model)
        check = default if stage.check is None else check_from_data(stage.check, source, folder=path.parent)
        stages.append(Stage(arm.model, arm.cap, check))
    return Plan(tuple(stages))
