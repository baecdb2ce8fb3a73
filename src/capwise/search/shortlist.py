"""The plans that a policy may choose from: the arms, the best cascades, and what each did in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capwise.core.arrays import Bools, Floats
from capwise.plans.check import Agrees
from capwise.plans.plan import Plan
from capwise.policy.objective import Objective
from capwise.predict.layout import MAX_STAGES
from capwise.predict.learned import Learned
from capwise.replay.cache import cold_cost_usd
from capwise.replay.engine import with_cache
from capwise.replay.losses import within_own_limits
from capwise.search.cascades import Costs, search
from capwise.search.retries import asks_again, retries
from capwise.search.verdicts import Verdicts
from capwise.train.examples import Examples, filled

_LEAST_SAVING = 0.1  # by a cap, on the model's next larger one: closer caps only fit noise
_CONFIDENCES = (0.5, 0.7, 0.8, 0.9, 0.95)  # each about halves the silent failures that the last lets by


@dataclass(frozen=True)
class Shortlist:
    plans: tuple[Plan, ...]  # each arm alone, in order, and then the others
    offered: Bools  # [plans]
    score: Floats  # [trials, plans], as is the cost
    cost_usd: Floats
    called: Bools  # [trials, MAX_STAGES, plans]
    served: Floats  # [MAX_STAGES, plans]: means over the trials, as are the stages' costs
    stage_cost_usd: Floats

    @classmethod
    def of(cls, verdicts: Verdicts, max_stages: int, objective: Objective) -> "Shortlist":
        examples = verdicts.examples
        usable = usable_arms(examples, objective)
        arms = [Plan.single(arm) for arm in examples.arms]
        found = [plan for plan, kept in zip(arms, usable, strict=True) if kept]
        if max_stages > 1:
            for costs in _costs(examples, objective):
                found += search(verdicts, usable, costs, max_stages)
            found += retries(verdicts, usable, max_stages)
        # Where nothing keeps within the limits, the nearest must still be found, to name it.
        offered = list(_within_limits(verdicts, found, objective)) or found
        plans = tuple(dict.fromkeys([*arms, *offered]))

        score, cost_usd = np.zeros((2, len(examples), len(plans)), order="F")
        called = np.zeros((len(examples), MAX_STAGES, len(plans)), bool)
        served, stage_cost_usd = np.zeros((2, MAX_STAGES, len(plans)))
        for index, plan in enumerate(plans):
            run, stages = with_cache(examples.grid, verdicts.replay(plan)), len(plan.stages)
            score[:, index], cost_usd[:, index], called[:, :stages, index] = (
                run.score,
                run.cost_usd,
                run.called.T,
            )
            served[:stages, index] = examples.mean(run.served.T)
            stage_cost_usd[:stages, index] = examples.mean(run.stage_cost_usd.T)
        listed = set(offered)
        return cls(
            plans,
            np.array([plan in listed for plan in plans]),
            score,
            cost_usd,
            called,
            served,
            stage_cost_usd,
        )


def usable_arms(examples: Examples, objective: Objective) -> Bools:
    """[arms]. A smaller cap must pay: by a tenth of the cost or the time, or by what it gets right.

    It must also let most replies finish. A cap that leaves requests no room in the context is passed over.
    """
    layout, allowed = examples.layout, examples.mean(examples.allowed)
    accuracy, finished = (
        examples.mean(examples.score),
        examples.mean(filled(1.0 * examples.finished, examples.present)),
    )
    amounts = [examples.mean(costs.first) for costs in _costs(examples, objective)]
    usable = np.zeros(len(examples.arms), bool)
    for model in range(len(examples.models)):
        own = np.flatnonzero((layout.model == model) & examples.present.any(axis=0) & (allowed > 0))
        larger = None
        for arm in own[allowed[own] >= 0.99 * allowed[own].max(initial=0)][::-1]:
            saves = larger is not None and any(
                one[arm] < (1 - _LEAST_SAVING) * one[larger] for one in amounts
            )
            if larger is None or accuracy[arm] > accuracy[larger] + 1e-9 or (saves and finished[arm] >= 0.5):
                usable[arm], larger = True, arm
    return usable


def _costs(examples: Examples, objective: Objective) -> list[Costs]:
    """Under a latency limit, the search is also run with time as a part, and as all, of the cost."""
    logged = examples.grid.logged
    cold = filled(np.column_stack([cold_cost_usd(logged, arm) for arm in examples.arms]), examples.present)
    costs = Costs(examples.cost_usd, cold)
    if objective.max_p95_latency_s is None:
        return [costs]
    latency_s = logged.stack(examples.arms, "latency_s")
    latency_s = filled(latency_s, examples.present & ~np.isnan(latency_s))
    as_usd = latency_s * examples.cost_usd.mean() / max(latency_s.mean(), 1e-9)
    return [costs, Costs(costs.first + as_usd, costs.later + as_usd), Costs(latency_s, latency_s)]


def _within_limits(verdicts: Verdicts, plans: Sequence[Plan], objective: Objective) -> Iterator[Plan]:
    """Those that keep to --max-silent and --max-p95 in training, with a check on the last stage if need be.

    Such a check turns a silent failure into a reply that is marked as unchecked. The mildest is taken.
    """
    examples = verdicts.examples
    for plan in plans:
        if objective.max_silent_failure_rate is None and objective.max_p95_latency_s is None:
            yield plan
            continue
        runs = {one: verdicts.replay(one) for one in (plan, *_last_checked(verdicts, plan, objective))}
        kept = [one for one, run in runs.items() if within_own_limits(examples.grid, run, objective)]
        if kept:
            yield min(kept, key=lambda one: float(examples.mean(runs[one].exhausted)))


def _last_checked(verdicts: Verdicts, plan: Plan, objective: Objective) -> list[Plan]:
    if objective.max_silent_failure_rate is None:
        return []
    models = {verdicts.examples.models.index(stage.model) for stage in plan.stages}
    second_opinion = len(models) > 1 or asks_again(plan)
    checks = [rule for rule in verdicts.replies.rules if second_opinion or not isinstance(rule, Agrees)]
    # The learned check was not fitted on a reply that follows another of the same arm.
    if verdicts.rule is not None and models <= set(verdicts.models) and not asks_again(plan):
        checks += [Learned("confidence", threshold) for threshold in _CONFIDENCES]
    return [Plan((*plan.stages[:-1], replace(plan.stages[-1], check=check))) for check in checks]
