"""From the rule's choice to a policy that stands without its training data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.wording import rounded_up
from capwise.policy.ladder import StoredPoint
from capwise.policy.manifest import Manifest
from capwise.policy.objective import DOMAIN_DROP, DROP, SILENT, SLOW
from capwise.policy.parts import Parts
from capwise.policy.policy import Policy
from capwise.policy.rule import Mix
from capwise.predict.learned import Learned
from capwise.replay.engine import Replay
from capwise.study.prepare import Job
from capwise.study.rule import (
    Choice,
    Study,
    accuracy,
    apply_rule,
    budget_ladder,
    cost_usd,
    stated_replays,
    stored_point,
)
from capwise.train.parallel import Progress


def choose(scopes: Sequence[Job], progress: Progress, study: Study | None = None) -> Choice:
    """The rule is applied in each scope that the log allows. Of equals, the first stands."""
    choices = [apply_rule(job, progress, study) for job in scopes]
    met = [choice for choice in choices if choice.chosen]
    if not met:
        raise _unmet(choices[0])
    if scopes[0].budget_usd is None:
        return min(met, key=lambda choice: cost_usd(chosen_point(choice)))
    return max(met, key=lambda choice: accuracy(chosen_point(choice)))


def chosen_replays(choice: Choice) -> tuple[Mix, list[Replay]]:
    """The chosen policy with the baseline's share, and a replay of each of its rules."""
    assert choice.chosen
    (at, share), fitted = choice.chosen, choice.fitted
    policy = fitted.policies[at] if share else ()
    runs = stated_replays(fitted.candidates, policy, choice.outcomes.grades[at])
    policy = tuple((share * own, rule) for own, rule in policy)
    if share < 1:
        return (*policy, (1 - share, fitted.baseline)), [*runs, fitted.candidates.replay(fitted.baseline)]
    return policy, runs


def chosen_point(choice: Choice) -> StoredPoint:
    return stored_point(choice.job, choice.fitted.candidates, *chosen_replays(choice))


def policy_of(choice: Choice) -> Policy:
    job, candidates = choice.job, choice.fitted.candidates
    examples, own = job.examples, chosen_point(choice)
    ladder, limited = budget_ladder(choice).values(), [choice.points[at] for at in choice.for_limit]
    listed = (plan for point in (*ladder, *limited, own) for _, rule in point.rules for plan in rule.listed)
    kept = sorted({*range(len(examples.arms)), *listed})

    def among_kept(point: StoredPoint) -> StoredPoint:
        rules = tuple((share, rule.among(kept)) for share, rule in point.rules)
        return replace(
            point, rules=rules, shares={kept.index(plan): one for plan, one in point.shares.items()}
        )

    manifest = Manifest(
        method=job.method.name,
        arms=examples.arms,
        plans=tuple(candidates.plans[plan] for plan in kept),
        point=among_kept(own),
        ladder=tuple(map(among_kept, ladder)),
        limited_ladder=tuple(map(among_kept, limited)),
        baseline_point=among_kept(choice.baseline),
        prices={model: (job.grid.prices or {})[model] for model in examples.models},
        pins=job.grid.pins,
        served_models=_served_models(job.grid.log.table),
        objective=job.objective,
        data_digest=job.data_digest,
        seed=job.seed,
        baseline=str(job.baseline),
        score_name=job.grid.log.score_name,
        unit=job.grid.log.unit,
        notes=job.notes,
    )
    learned = any(isinstance(stage.check, Learned) for plan in manifest.plans for stage in plan.stages)
    accept = candidates.verdicts.rule if learned else None
    predictor = candidates.predictor.select(np.array(kept))
    return Policy(manifest, Parts(examples.billing, predictor, accept, job.grid.route_on, job.scope))


def _served_models(table: pd.DataFrame) -> dict[str, tuple[str, ...]]:
    if "served_model" not in table:
        return {}
    pairs = table[["model", "served_model"]].drop_duplicates().dropna().astype(str)
    return {str(model): tuple(sorted(names)) for model, names in pairs.groupby("model")["served_model"]}


def _unmet(choice: Choice) -> CapwiseError:
    """It names the point that misses the fewest limits, and those by least."""
    job = choice.job
    ladder = choice.for_limit if job.budget_usd is None else choice.for_budget
    points = [choice.baseline, *(choice.points[at] for at in ladder)]
    missed = min(
        (dict(_missed(job, point)) for point in points), key=lambda one: (len(one), sum(one.values()))
    )
    goal = job.objective.describe(job.grid.log.score_name, job.grid.log.unit)
    flags = " ".join(f"{flag} {rounded_up(value, 3)}" for flag, value in missed.items())
    instead = " in place of --max-drop" * (job.budget_usd is None and "--budget" in missed)
    remedy = f"the nearest feasible request is {flags}{instead}" if missed else "none is shown to save"
    if not job.can_call_baseline:
        remedy += f". Adding {job.baseline.model} to --models lets it take the requests in doubt"
    return CapwiseError(f"No policy can be {goal}: {remedy}.")


def _missed(job: Job, point: StoredPoint) -> Iterator[tuple[str, float]]:
    """Each flag that the point does not keep, with the value at which it would."""
    objective, forecast = job.objective, point.forecast
    assert forecast
    if forecast.cost_usd > (forecast.baseline_cost_usd if job.budget_usd is None else job.budget_usd):
        yield "--budget", 1000 * forecast.cost_usd
    bounds = {name: loss.bound(objective.confidence) for name, loss in point.losses.items()}
    for name, bound in sorted(({DROP: 0.0} | bounds).items(), key=lambda item: item[1]):
        if (limit := objective.limit(name)) is None or bound <= limit:
            continue
        if name == SLOW:
            yield "--max-p95", forecast.p95_latency_s_high
        elif name == SILENT:
            yield "--max-silent", bound
        else:
            yield "--max-domain-drop" if name.startswith(DOMAIN_DROP) else "--max-drop", 100 * bound
