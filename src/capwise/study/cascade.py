"""One plan replayed on every question of a log, beside each model alone and a perfect checker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from capwise.audit.findings import log_warnings
from capwise.core.arm import Arm
from capwise.core.arrays import Ints
from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.caps import check_caps
from capwise.outcomes.grid import Grid
from capwise.outcomes.log import Log
from capwise.outcomes.read import LogSource, read_log
from capwise.outcomes.runs import BY_TASK, by_task
from capwise.outcomes.weights import read_weights
from capwise.plans.check import Finished
from capwise.plans.expression import Expression
from capwise.plans.plan import Plan
from capwise.plans.rules import Function
from capwise.plans.spec import leaves, prepare, require_live
from capwise.policy.fixed import fixed_policy
from capwise.policy.forecast import Figures
from capwise.policy.limits import NoModel, left_out, parse_pins
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts
from capwise.policy.policy import Policy
from capwise.policy.store import NO_PINS
from capwise.pricing.prices import Prices, find_prices, price_table, price_warnings
from capwise.replay.alternatives import compare, perfect_checker
from capwise.replay.engine import Replay, replay
from capwise.replay.figures import figures_of, known_weight
from capwise.replay.inputs import require_inputs
from capwise.replay.recorded import Recorded
from capwise.replay.standing import forecast, standing
from capwise.replay.summary import ReplaySummary, summarise
from capwise.study.economics import Assumptions, Economics, economics, with_check_costs
from capwise.train.limits import LimitedGrid

_BASELINE_COVERAGE = 0.5  # a model run on fewer of the questions is not chosen as the baseline
_SUSPECT_REPLIES = 30  # a check never wrong on this many correct and this many wrong replies is suspect


@dataclass(frozen=True, kw_only=True, repr=False)
class Cascade(Displayed, ReplaySummary):
    plan: Plan
    description: str
    score_name: str  # what `accuracy` measures
    unit: str  # what is counted: a request, or a task
    baseline: str
    baseline_cost_per_conversation_usd: float
    baseline_cached_share: float
    saving: float
    saving_low: float
    saving_high: float
    accuracy_difference: float
    accuracy_difference_low: float
    accuracy_difference_high: float
    alone: pd.DataFrame  # each stage's arm, its model as recorded, and the baseline
    perfect_checker: Figures | None  # None without labels
    prices: pd.DataFrame
    economics: Economics | None
    seed: int
    grid: LimitedGrid = field(repr=False)
    replay: Replay = field(repr=False)
    free_replay: Replay = field(repr=False)  # without the checks' stated costs, which no provider bills

    @cached_property
    def policy(self) -> Policy:
        """The plan as a policy to deploy, with these figures as its forecast."""
        for stage in self.plan.stages:
            require_live(stage.check)
        grid, base = self.grid, arm_in(self.grid.log, self.baseline)
        manifest, parts = _fixed(self.plan, grid)
        expected = forecast(grid, self.free_replay, np.ones(len(grid), bool), base, self.seed)
        point = replace(manifest.point, forecast=expected)
        manifest = replace(
            manifest,
            point=point,
            ladder=(point,),
            unit=grid.log.unit,
            seed=self.seed,
            baseline=self.baseline,
            score_name=self.score_name,
        )
        return Policy(manifest, parts)

    @property
    def trace(self) -> pd.DataFrame:
        """A row per call made: question_id, model, max_tokens, served."""
        return self.replay.trace(self.grid)


def cascade(
    log: Log | LogSource,
    plan: Plan,
    prices: Prices = None,
    *,
    weights: str | Mapping[str, float] | None = None,
    baseline: str | Arm | None = None,
    assumptions: Assumptions | None = None,
    pin: Sequence[str] | None = None,
    seed: int = 0,
) -> Cascade:
    """Replay `plan`. `assumptions` adds the economics, and its check costs to every figure.

    Only the plan's models and the baseline need prices. The default baseline is the most accurate model that
    has one, as recorded; without labels it is the plan's last model.
    """
    for stage in plan.stages:
        prepare(stage.check)
    log = by_task(log if isinstance(log, Log) else read_log(log))
    if log.unit == "task" and len(plan.stages) > 1:
        raise CapwiseError(
            f"{BY_TASK} Give one --stage, or a log in which the models answered the same calls."
        )
    plan = _fitted_to(log, plan)
    mix, models = read_weights(weights, log.domains), [stage.model for stage in plan.stages]
    priced = find_prices(dict.fromkeys(models), prices, log)
    unpriced = []
    for base in _baselines(log, plan, mix) if baseline is None else [arm_in(log, baseline)]:
        try:
            priced |= find_prices([base.model], prices, log)
            break
        except CapwiseError:
            if baseline is not None:
                raise
            unpriced.append(base.model)
    doubts = list(check_caps(log, [*plan.arms, base], priced))
    # Other models' replies are never read, and their repeats make no trials.
    whole = Grid(log.take(log.table["model"].isin(priced)), priced, mix)
    own = _arms(plan, whole)
    arms = own if base.model in models else [*own, whole.arms([base.model])[-1]]
    limited = LimitedGrid(
        whole,
        arms,
        parse_pins(
            [one for one in ([pin] if isinstance(pin, str) else pin or ()) if one != NO_PINS], log.models
        ),
    )
    grid, plans, choice, diverted = _within_limits(plan, limited.filled(arms).take(limited.servable))

    free = replay(Recorded(grid), plans, choice)
    charged = with_check_costs(free, assumptions) if assumptions else free
    summary = summarise(grid, charged, seed=seed)
    alone = compare(grid, charged, list(dict.fromkeys([*plan.arms, *map(Arm, models), base])), seed=seed)
    if str(base) not in set(alone["arm"]):
        raise CapwiseError(f"The baseline {base} has no outcome on any question that the plan has.")
    (against,) = alone[alone["arm"] == str(base)].filter(regex="^(saving|accuracy_diff)").to_dict("records")
    stands = standing(grid, charged, base, (), seed)
    warnings = [*doubts, *diverted, *summary.warnings, *_outdone(plan, alone)]
    warnings += _warnings(grid, free, summary, base, assumptions)
    if unpriced:
        warnings.append(f"More accurate than the baseline, but without a price: {some(unpriced)}.")
    if unasked := len(log.table["question_id"].cat.categories) - whole.questions():
        warnings.append(f"None of these models was run on {count(unasked, 'other question')} of the log.")
    warnings += [*price_warnings(priced, log), *log_warnings(log, priced)]
    return Cascade(
        **vars(replace(summary, warnings=tuple(warnings))),
        plan=plan,
        description=plan.describe(),
        score_name=log.score_name,
        unit=log.unit,
        baseline=str(base),
        baseline_cost_per_conversation_usd=stands.baseline_cost_per_conversation_usd,
        baseline_cached_share=stands.baseline_cached_share,
        **{str(name): value for name, value in against.items()},
        alone=alone,
        perfect_checker=figures_of(grid, perfect_checker(grid, free), seed) if grid.log.labelled else None,
        prices=price_table(priced),
        economics=economics(grid, free, base, assumptions, seed=seed) if assumptions else None,
        seed=seed,
        grid=grid,
        replay=charged,
        free_replay=free,
    )


def arm_in(log: Log, named: str | Arm) -> Arm:
    """A name such as claude-3-opus@20240229 is a model, not a cap, if the log says so."""
    arm = Arm.parse(str(named), log.models)
    log.require_model(arm.model)
    return arm


def _fitted_to(log: Log, plan: Plan) -> Plan:
    stages = []
    for stage in plan.stages:
        arm = arm_in(log, stage.arm)
        require_inputs(stage.check, log)
        stages.append(replace(stage, model=arm.model, max_tokens=arm.cap))
    return Plan(tuple(stages))


def _arms(plan: Plan, grid: Grid) -> list[Arm]:
    """With each model's largest cap among them, a smaller one is known as derived, live as it is here."""
    largest = [grid.arms([stage.model])[-1] for stage in plan.stages]
    return list(fixed_policy(plan, grid.prices or {}, largest)[0].arms)


def _fixed(plan: Plan, grid: LimitedGrid) -> tuple[Manifest, Parts]:
    manifest, parts = fixed_policy(plan, grid.prices or {}, _arms(plan, grid))
    return replace(manifest, pins=grid.pins), replace(parts, billing=grid.billing(manifest.arms))


def _within_limits(plan: Plan, grid: LimitedGrid) -> tuple[LimitedGrid, list[Plan], Ints, list[str]]:
    """A request that a stage's model cannot take gets what the saved policy would give it, if anything."""
    policy, choice, plans = Policy(*_fixed(plan, grid)), np.zeros(len(grid), np.intp), {plan: 0}
    barred, refusals = np.flatnonzero(~grid.allowed(plan.arms).all(axis=1)), []
    for trial, request in zip(barred, grid.requests(barred), strict=True):
        try:
            choice[trial] = plans.setdefault(Plan(policy.route(request).stages), len(plans))
        except NoModel as error:
            choice[trial] = -1
            refusals.append(error)
    warnings = list(grid.warnings)
    if diverted := grid.questions(choice > 0):
        warnings.append(
            f"Limits or pins keep {count(diverted, 'request')} from a model of the plan. The figures send "
            f"them to {' or '.join(map(str, list(plans)[1:]))} alone, as the saved policy does."
        )
    if refusals:
        warnings.append(left_out(grid.questions(choice < 0), refusals[0], of=grid.questions()))
        grid, choice = grid.take(choice >= 0), choice[choice >= 0]
    return grid, list(plans), choice, warnings


def _baselines(log: Log, plan: Plan, mix: Mapping[str, float] | None) -> list[Arm]:
    """Models as recorded, most accurate first. The plan's last model is always among them, and wins ties."""
    last, grid = Arm(plan.stages[-1].model), Grid(log, weights=mix)
    own = grid.cells(last)
    if not log.labelled or not own.present.any():
        return [last]
    # Paired with that model, since models may have been run on different questions.
    leads = {last: 0.0}
    for arm in map(Arm, log.models):
        cells = grid.cells(arm, keep=False)
        shared = own.present & cells.present
        if shared.sum() >= _BASELINE_COVERAGE * own.present.sum():
            difference = (cells.score - own.score)[shared]
            leads[arm] = round(np.average(difference, weights=known_weight(grid, shared)[shared]), 12)
    return sorted(leads, key=lambda arm: -leads[arm])


def _outdone(plan: Plan, alone: pd.DataFrame) -> Iterator[str]:
    better = alone[(alone["saving"] < 0) & (alone["accuracy_difference"] <= 0)]
    if len(better) and len(plan.stages) > 1:
        arm = better.sort_values("cost_usd")["arm"].iloc[0]
        yield f"This cascade does not pay: {arm} alone costs less, and is at least as accurate."


def _warnings(
    grid: Grid, result: Replay, summary: ReplaySummary, baseline: Arm, assumptions: Assumptions | None
) -> Iterator[str]:
    stages = result.plans[0].stages
    # At each position, the plan's own stage comes before any that requests were diverted to.
    for stage, row in zip(stages, summary.stages.drop_duplicates("stage").to_dict("records"), strict=False):
        held = row["stage"] == 1 and result.plans[0].holds_first_reply
        if row["calls"] > row["truncated"] and not row["accepted"] and not held:
            yield f"Stage {row['stage']} accepts no reply: make sure that its check fits the replies."
        flawless = row["catch_rate"] == 1 and row["false_rejection_rate"] == 0
        if (
            flawless
            and min(row["correct"], row["wrong"]) >= _SUSPECT_REPLIES
            and any(isinstance(leaf, Expression | Function) for leaf in leaves(stage.check))
        ):
            yield f"The check at stage {row['stage']} is never wrong: does it read a copy of the label?"
    for (first, one), (second, other) in combinations(enumerate(stages), 2):
        both = result.finished[first] & result.finished[second]
        if both.any() and (grid.cells(one.arm).row == grid.cells(other.arm).row)[both].all():
            yield (
                f"Stages {first + 1} and {second + 1} replay the same recorded reply of {one.model}, so "
                "asking again changes nothing. To take another of the log's samples, give both the same cap."
            )
    for arm in dict.fromkeys([*(stage.arm for stage in stages), baseline]):
        ceiling = grid.ceiling(arm.model)
        if arm.cap and ceiling and arm.cap > ceiling and grid.cells(arm).unknown[result.known].any():
            yield f"{arm} is above {ceiling:,}, the largest cap that this model was run at."
    stated = assumptions and (assumptions.check_cost_usd or assumptions.check_latency_s)
    if stated and all(isinstance(stage.check, Finished) for stage in stages):
        yield "`finished` is free and instant: the check's stated cost applies only to the imagined checker."
