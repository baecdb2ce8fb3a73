"""How much of a policy's saving rests on caps that the log was not run at, and what others might save."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capwise.core.arm import Arm
from capwise.outcomes.grid import Grid
from capwise.plans.plan import Plan, Stage
from capwise.policy.forecast import Standing
from capwise.policy.objective import DEFAULT_DROP_POINTS
from capwise.replay.engine import with_cache
from capwise.replay.intervals import ratio
from capwise.replay.mixing import chosen
from capwise.replay.samples import with_samples
from capwise.study.choosing import chosen_replays
from capwise.study.prepare import Job
from capwise.study.rule import Choice

_VERIFIED = "100"  # questions: enough to show a cap that the provider treats otherwise


@dataclass(frozen=True)
class DerivedCaps:
    """Caps that the log was not run at: what they do is worked out from longer replies."""

    arms: tuple[str, ...]
    share_of_saving: float  # NaN if there is no saving
    saving_without: float  # the same plans, each model under its log's cap or none
    accuracy_difference_without: float
    verify_command: str


def derived_caps(choice: Choice, standing: Standing) -> DerivedCaps | None:
    job, candidates = choice.job, choice.fitted.candidates
    policy, runs = chosen_replays(choice)
    top = {arm.model: arm for arm in job.examples.arms}
    used = {Arm(arm.model, arm.cap) for run in runs for plan in run.plans for arm in plan.arms} - {
        *top.values(),
        job.baseline,
    }
    if not (arms := {arm for arm in used if job.grid.cells(arm).derived.any()}):
        return None
    gained = added_usd = 0.0
    for share, rule in policy:
        plan, capped = candidates.choice(rule), candidates.replay(rule)
        lifted = {
            at: candidates.verdicts.replay(_lifted(candidates.plans[at], arms, top))
            for at in set(plan.tolist())
        }
        whole = with_cache(job.grid, chosen(lifted, plan))
        gained += share * float(job.examples.mean(whole.score - capped.score))
        added_usd += share * float(job.examples.mean(whole.cost_usd - capped.cost_usd))
    lost = float(ratio(added_usd, standing.baseline_cost_usd))
    named = sorted(arms, key=lambda arm: (arm.model, arm.cap))
    return DerivedCaps(
        tuple(map(str, named)),
        float(np.clip(lost / standing.saving, 0, 1)) if standing.saving > 0 else np.nan,
        standing.saving - lost,
        standing.accuracy_difference + gained,
        verify_command(job.grid, named),
    )


def untested_caps(job: Job) -> Iterator[str]:
    """For each model whose derived caps were left out: the one that might save most, and how to test it."""
    grid, points = job.grid.logged, job.objective.max_drop_points
    limit = (DEFAULT_DROP_POINTS if points is None else points) / 100
    for top in (job.examples.arms[at] for at in job.examples.layout.top):
        whole = grid.cells(top)
        weight = grid.weight * whole.present
        for arm in (arm for arm in job.untested if arm.model == top.model):  # smallest cap first
            drop = np.average(grid.score(top) - grid.score(arm), weights=weight)
            saving = 1 - ratio(*(weight @ np.nan_to_num(one.cost_usd) for one in (grid.cells(arm), whole)))
            if drop <= limit and saving >= 0.01:
                yield (
                    f"A cap of {arm.cap:,} might cut the cost of {arm.model} by {saving:.0%}, for "
                    f"{100 * drop:z.1f} points. It is not used, since this model ends its thinking early "
                    "under a cap, and the log has no run at that one. "
                    f"Test it with `{verify_command(grid, [arm])}`. "
                    "If it holds, set the model's cap_effect to ends_thinking in the price list."
                )
                break


def verify_command(grid: Grid, arms: Sequence[Arm]) -> str:
    """The largest cap is called, and real calls at the smaller ones are set beside what it predicts."""
    models, (source, *others) = dict.fromkeys(arm.model for arm in arms), grid.log.sources
    largest = max(arm.cap or 0 for arm in (*arms, *grid.arms(list(models))))
    # A model that was run without a cap is called at one that cut none of its replies.
    caps = {*(arm.cap for arm in arms), max(grid.ceiling(model) or 2 * largest for model in models)}
    words = ["capwise", "collect", "QUESTIONS" if others or not source.file else source.file]
    words += ["--config", "models.toml", *(word for model in models for word in ("--model", model))]
    words += ["--caps", ",".join(map(str, sorted(filter(None, caps))))]
    return shlex.join([*words, "--sample", _VERIFIED, "--verify", _VERIFIED, "--out", "verify.parquet"])


def _lifted(plan: Plan, arms: Collection[Arm], top: dict[str, Arm]) -> Plan:
    """With each of these arms at its model's largest cap."""
    stages: list[Stage] = []
    for stage, asked in zip(plan.stages, with_samples(plan).arms, strict=True):
        arm = top[stage.model] if stage.arm in arms else stage.arm
        if asked.sample:  # asking again is another reply under any cap
            stages.append(replace(stage, max_tokens=arm.cap))
            continue
        # A retry under a larger cap takes the place of the call just before it, or is not needed.
        if stages and stages[-1].arm == arm:
            stages.pop()
        if all(earlier.arm != arm for earlier in stages):
            stages.append(replace(stage, max_tokens=arm.cap))
    return Plan(tuple(stages))
