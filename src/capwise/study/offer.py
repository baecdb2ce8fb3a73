"""The arms that a fit may use, and the trials that it learns from."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.caps import is_untested
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.weights import read_weights
from capwise.policy.limits import parse_pins
from capwise.policy.store import NO_PINS
from capwise.predict.features import metadata_key
from capwise.pricing.prices import Prices, find_prices, price_warnings
from capwise.study.cascade import arm_in
from capwise.study.options import Options
from capwise.train.limits import LimitedGrid

MIN_QUESTIONS, FEW_QUESTIONS = 20, 200
_LEAST_ANSWERED = 30  # questions: on fewer, a weak model is too often right every time


@dataclass(frozen=True)
class Offer:
    grid: LimitedGrid
    arms: list[Arm]
    baseline: Arm | None  # if the user named one
    untested: list[Arm]
    sampled: bool
    warnings: list[str]


def offered_arms(whole: Log, log: Log, prices: Prices, options: Options) -> Offer:
    """`log` is the `whole` one, or a sample of it."""
    models = sorted(set(options.get("models") or log.models))
    for model in models:
        log.require_model(model)
    baseline = arm_in(log, named) if (named := options.get("baseline")) else None
    priced = find_prices(dict.fromkeys([*models, *([baseline.model] if baseline else [])]), prices, log)
    everything = Grid(log, priced, read_weights(options.get("weights"), whole.domains))
    offered = everything.arms(models, options.get("caps"))
    untested = [
        arm for arm in offered if is_untested(log, arm, priced[arm.model], everything.ceiling(arm.model))
    ]
    offered = [arm for arm in offered if arm not in untested]
    beside = []
    if baseline and baseline.model not in models:
        beside = [baseline]
    elif baseline and baseline.cap and baseline.cap < (everything.ceiling(baseline.model) or math.inf):
        offered = sorted({*offered, baseline}, key=lambda arm: (arm.model, arm.cap or math.inf))
    given = [pin] if isinstance(pin := options.get("pin"), str) else list(pin or ())
    pins = parse_pins([pin for pin in given if pin != NO_PINS], models)
    limited = LimitedGrid(
        everything, [*offered, *beside], pins, _route_on(options.get("route_on"), everything)
    )
    if NO_PINS not in given:
        _require_pins(limited, models)
    grid, arms, warnings = _usable(limited, offered, baseline)
    return Offer(grid, arms, baseline, untested, whole is not log, [*warnings, *price_warnings(priced, log)])


def _require_pins(grid: LimitedGrid, models: Sequence[str]) -> None:
    """Rows that were served under a pin say so, and a policy fitted on them must keep it."""
    if (column := grid.log.column("allowed_models")) is None:
        return
    listed = column.groupby(grid.log.table["question_id"].cat.codes).first().reindex(grid.question)
    for model in models:
        ruled_out = listed.map(lambda text, model=model: model not in json.loads(text), na_action="ignore")
        if leaking := grid.questions(ruled_out.eq(True).to_numpy() & ~grid.barred(model)):
            raise CapwiseError(
                f"The log's allowed_models keeps {count(leaking, 'request')} from {model}, and no --pin "
                f"does: give the pin that they were served under, or --pin {NO_PINS} to drop it."
            )


def _route_on(given: Sequence[str] | None, grid: Grid) -> list[str]:
    names = [given] if isinstance(given, str) else given or ()
    keys = list(dict.fromkeys(metadata_key(key) for name in names for key in name.split(",")))
    found = {key for request in (grid.requests(route_on=keys) if keys else ()) for key in request.metadata}
    if absent := [key for key in keys if key not in found]:
        raise CapwiseError(
            f"--route-on {absent[0]}: the log has no such column, and no request has it in its metadata."
        )
    return keys


def _usable(
    grid: LimitedGrid, offered: list[Arm], baseline: Arm | None
) -> tuple[LimitedGrid, list[Arm], list[str]]:
    """The arms with enough outcomes to learn from, on the questions that have an outcome of any of them."""
    warnings, models = list(grid.warnings), list(dict.fromkeys(arm.model for arm in offered))
    own = {arm: grid.cells(arm, keep=False).present & ~grid.barred(arm.model) for arm in offered}
    answered = {arm: len(np.unique(grid.group[trials])) for arm, trials in own.items()}
    if (most := max(answered.values())) < MIN_QUESTIONS:
        raise grid.log.lacking(
            f"Fitting needs {MIN_QUESTIONS} different questions that a model has answered, and the log has "
            f"{most}: collect more."
        )
    least = min(_LEAST_ANSWERED, math.ceil(most / 2))
    arms = [arm for arm in offered if answered[arm] >= least]
    if sparse := [model for model in models if all(arm.model != model for arm in arms)]:
        warnings.append(f"Left out, for having outcomes on under {least} questions: {some(sparse)}.")
    kept = np.logical_or.reduce([own[arm] for arm in arms])
    if lost := grid.questions(grid.servable) - grid.questions(kept):
        warnings.append(f"Left out: {count(lost, 'question')} with no outcome of any model.")
    grid = grid.filled(arms).take(kept)
    if baseline and grid.questions(grid.cells(baseline).present) < least:
        raise CapwiseError(f"The baseline {baseline} has outcomes on under {least} questions: collect more.")
    if (groups := len(np.unique(grid.group))) < FEW_QUESTIONS:
        chats = groups < len(np.unique(grid.request))
        unit = "task" if grid.log.calls else "conversation" if chats else "question"
        warnings.append(f"With {count(groups, unit)}, only large differences can be told from noise.")
    if len({arm.model for arm in arms}) == 1:
        warnings.append("With one model, only its cap can be chosen.")
    return grid, arms, warnings
