"""What a replayed plan or policy would cost in deployment, and what would change that."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats
from capwise.core.errors import CapwiseError
from capwise.outcomes.grid import Grid
from capwise.plans.check import Finished
from capwise.replay.cache import cold_cost_usd
from capwise.replay.engine import Replay
from capwise.replay.figures import known_weight
from capwise.replay.intervals import Bootstrap, interval, ratio
from capwise.study.economics_checker import CATCH_RATES, sweep_checker
from capwise.study.economics_sensitivity import mix_sensitivity, price_sensitivity

_ROUNDING = 1e-12


@dataclass(frozen=True)
class Assumptions:
    """What a log cannot tell."""

    volume: int = 100_000  # requests a month
    check_cost_usd: float = 0.0  # for each reply checked
    check_latency_s: float = 0.0
    max_drop: float = 1.0  # points of accuracy that may be given up for a checker to pay

    def __post_init__(self) -> None:
        for flag, value in zip(
            ("--volume", "--check-cost", "--check-latency", "--max-drop"), vars(self).values(), strict=True
        ):
            if not 0 <= value <= 1e15:
                raise CapwiseError(f"{flag} must be a number from 0 to 1e15, not {value}.")


@dataclass(frozen=True)
class Economics:
    """On the questions that both the replay and the baseline have. Costs include the checks'."""

    assumptions: Assumptions
    baseline: str
    unit: str  # what `questions` and the volume count: a request, or a task
    questions: int
    monthly_spend_usd: float
    monthly_spend_usd_low: float
    monthly_spend_usd_high: float
    baseline_monthly_spend_usd: float
    baseline_monthly_spend_usd_low: float
    baseline_monthly_spend_usd_high: float
    monthly_saving_usd: float
    monthly_saving_usd_low: float
    monthly_saving_usd_high: float
    holds_first_reply: bool  # for some questions; the two rates here then count from the second stage
    escalation_rate: float
    # Above this the baseline is cheaper. Under 0: it always is. Over 1: it never is. NaN: nothing can.
    break_even_escalation_rate: float
    break_even_escalation_rate_low: float
    break_even_escalation_rate_high: float
    checks_per_question: float
    monthly_check_spend_usd: float
    break_even_check_cost_usd: float  # for each reply checked; above it the baseline is cheaper
    measured_check_time_s: float  # for each reply checked, on this machine, reading the log included
    price_sensitivity: pd.DataFrame
    mix_sensitivity: pd.DataFrame
    checker_sweep: pd.DataFrame  # empty without labels or a second stage
    checker_needed: pd.DataFrame  # for each false-rejection rate, the least catch rate that pays, or NaN


def checked(replay: Replay) -> Bools:
    """[stages, trials]: a check other than `finished` read the reply."""
    reads = replay.gather(lambda stage: not isinstance(stage.check, Finished), False)
    reads[0] &= ~_held(replay)
    result: Bools = reads & replay.finished
    return result


def with_check_costs(replay: Replay, assumptions: Assumptions) -> Replay:
    """The replay with each check's stated cost and time added to its stage."""
    ran = checked(replay)
    return replace(
        replay,
        stage_cost_usd=replay.stage_cost_usd + assumptions.check_cost_usd * ran,
        stage_latency_s=replay.stage_latency_s + assumptions.check_latency_s * ran,
    )


def economics(
    grid: Grid, replay: Replay, baseline: Arm, assumptions: Assumptions | None = None, *, seed: int = 0
) -> Economics:
    """`replay` is as the engine gave it: the checks' costs are added here."""
    assumptions = assumptions or Assumptions()
    base, volume = grid.cells(baseline), assumptions.volume
    shared = replay.known & base.present
    if not shared.any():
        raise CapwiseError(f"The baseline {baseline} has no outcome on any question of the replay.")
    weight = known_weight(grid, shared)
    bootstrap = Bootstrap(grid.group[shared], weight[shared], seed)

    def means(values: Floats | Bools) -> Floats:
        return bootstrap.means(values[shared])

    def monthly(name: str, cost_usd: Floats) -> dict[str, float]:
        """Uncertain because the log is a sample, and because a month is one too."""
        mean = bootstrap.costs(cost_usd[shared])
        spread = math.sqrt(volume * means((cost_usd - mean[0]) ** 2)[0])
        noise = np.append(0.0, np.random.default_rng(seed).normal(0, 1, len(mean) - 1)) * spread
        floor = 0.0 if (cost_usd[shared] >= 0).all() else -np.inf
        return interval(name, np.maximum(volume * mean + noise, floor))

    charged, runs = with_check_costs(replay, assumptions), checked(replay).sum(axis=0)
    cost_usd, base_score = charged.cost_usd, grid.score(baseline)
    base_cost = means(base.cost_usd)
    escalated, break_even = _break_even(grid, charged, base_cost, means)

    runs_per_question = float(means(runs)[0])
    check_usd = assumptions.check_cost_usd * runs_per_question
    sweep = _judged(
        sweep_checker(grid, replay, weight, assumptions.check_cost_usd),
        means(base_score)[0],
        base_cost[0],
        assumptions.max_drop,
    )[: None if grid.log.labelled and len(replay.called) > 1 else 0]
    scores = (replay.score, base_score) if grid.log.labelled else (np.full(len(grid), np.nan),) * 2
    return Economics(
        assumptions=assumptions,
        baseline=str(baseline),
        unit=grid.log.unit,
        questions=grid.questions(shared),
        **monthly("monthly_spend_usd", cost_usd),
        **monthly("baseline_monthly_spend_usd", base.cost_usd),
        **monthly("monthly_saving_usd", base.cost_usd - cost_usd),
        holds_first_reply=bool(_held(replay).any()),
        escalation_rate=float(escalated[0]),
        **interval("break_even_escalation_rate", break_even),
        checks_per_question=runs_per_question,
        monthly_check_spend_usd=volume * check_usd,
        break_even_check_cost_usd=float(ratio(base_cost[0] - means(replay.cost_usd)[0], runs_per_question)),
        measured_check_time_s=float(ratio(replay.check_time_s or np.nan, runs.sum())),
        price_sensitivity=price_sensitivity(grid, replay, baseline, weight, check_usd),
        mix_sensitivity=mix_sensitivity(grid, shared, weight, (cost_usd, base.cost_usd), scores),
        checker_sweep=sweep[sweep["catch_rate"].isin(CATCH_RATES[::10])].reset_index(drop=True),
        checker_needed=_needed(sweep),
    )


def _held(replay: Replay) -> Bools:
    held: Bools = np.array([plan.holds_first_reply for plan in replay.plans])[replay.choice] & replay.known
    return held


def _break_even(
    grid: Grid, replay: Replay, base_usd: Floats, means: Callable[[Any], Floats]
) -> tuple[Floats, Floats]:
    """The share that go past the stages every question gets, and the share at which the baseline is matched.

    Fewer escalations save what the present ones cost. More cost what the next stage would on the others.
    """
    position, certain = np.arange(len(replay.called))[:, None], 1 + _held(replay)
    following = replay.gather(lambda stage: True, False) & (position == certain)
    went = (following & replay.called).any(axis=0)
    stayed = following.any(axis=0) & ~went
    unmade_usd = replay.gather(lambda stage: cold_cost_usd(grid, stage.arm))
    made_usd = replay.gather(lambda stage: grid.cells(stage.arm).cost_usd)
    next_usd = (np.where(replay.called, made_usd, unmade_usd) * following).sum(axis=0)
    escalated, added_usd = means(went), means((replay.stage_cost_usd * (position >= certain)).sum(axis=0))
    knock_on = np.nan_to_num(ratio(added_usd, means(next_usd * went)), nan=1.0)  # later stages and checks
    fewer_usd, more_usd = (
        ratio(added_usd, escalated),
        knock_on * ratio(means(next_usd * stayed), means(stayed)),
    )
    saving_usd = base_usd - means(replay.cost_usd)
    each_usd = np.where(np.isnan(fewer_usd) | ((saving_usd > 0) & ~np.isnan(more_usd)), more_usd, fewer_usd)
    return escalated, escalated + ratio(saving_usd, each_usd)


def _judged(sweep: pd.DataFrame, base_accuracy: float, base_cost_usd: float, max_drop: float) -> pd.DataFrame:
    """A checker pays if it is cheaper than the baseline, and at most `max_drop` points less accurate."""
    difference, saving = sweep["accuracy"] - base_accuracy, 1 - ratio(sweep["cost_usd"], base_cost_usd)
    pays = (saving > _ROUNDING) & (difference >= -max_drop / 100 - _ROUNDING)
    return sweep.assign(accuracy_difference=difference, saving=saving, pays=pays)


def _needed(sweep: pd.DataFrame) -> pd.DataFrame:
    least = sweep[sweep["pays"]].groupby("false_rejection_rate").first().drop(columns="pays")
    return least.reindex(sweep["false_rejection_rate"].unique()).reset_index()
