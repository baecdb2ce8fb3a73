"""Two arms as they would serve: behind a check, and as the first stage of a cascade."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from capwise.audit.curves import arm_figures, cell_kinds
from capwise.audit.sample import Sample, Z, overall
from capwise.audit.selection import Run
from capwise.core.arrays import Bools, Floats
from capwise.outcomes.grid import Grid
from capwise.outcomes.kinds import Kind
from capwise.plans.check import Check
from capwise.plans.plan import Plan, Stage
from capwise.replay.engine import Replay, replay
from capwise.replay.intervals import Bootstrap, interval, ratio, weighted_quantile
from capwise.replay.recorded import Recorded

ROLES = ("baseline", "candidate")


@dataclass(frozen=True)
class Tryout:
    """What became of one arm's replies. All [trials]."""

    run: Run
    score: Floats
    finished: Bools
    usable: Bools  # finished, with an answer that can be read
    silent_failure: Floats
    rejected: Bools
    latency_s: Floats
    check_errors: Counter[str]
    whole: Replay  # with the fallback behind it, if there is one


def try_out(recorded: Recorded, run: Run, check: Check, fallback: Run | None) -> Tryout:
    grid, first = recorded.grid, Stage(run.arm.model, run.cap, check)
    cells = grid.cells(run.arm)
    alone = whole = replay(recorded, Plan((first,)))
    if fallback is not None:
        whole = replay(recorded, Plan((first, Stage(fallback.arm.model, fallback.cap))))
    return Tryout(
        run=run,
        score=cells.score,
        finished=alone.finished[0],
        usable=alone.finished[0] & (cell_kinds(grid, run.arm.model, cells) != Kind.UNPARSED),
        silent_failure=alone.stage_silent_failure[0],
        rejected=~alone.accepted[0],
        latency_s=cells.latency_s,
        check_errors=alone.check_errors,
        whole=whole,
    )


def median(name: str, grid: Grid, values: Floats, where: Bools) -> dict[str, float]:
    """With the distribution-free interval from order statistics, unbounded if the sample is too small."""
    known = where & np.isfinite(values)
    reach = Z / 2 / np.sqrt(max(len(np.unique(grid.group[known])), 1))
    middle, low, high = (
        weighted_quantile(values, grid.weight * known, float(np.clip(share, 0, 1)))
        for share in (0.5, 0.5 - reach, 0.5 + reach)
    )
    if reach > 0.4 and known.any():  # under seven questions, even the extremes hardly bracket the median
        low, high = 0.0, np.inf
    return {name: middle, f"{name}_low": low, f"{name}_high": high}


def arm_rows(grid: Grid, sample: Sample, tryouts: tuple[Tryout, Tryout], paired: Bools) -> pd.DataFrame:
    """Each arm alone, on the questions that both have."""
    rows = []
    for role, tryout in zip(ROLES, tryouts, strict=True):
        cells = replace(grid.cells(tryout.run.arm), present=paired)
        figures = arm_figures(grid, sample, tryout.run.arm.model, cells)
        counts = {
            "finished": tryout.finished,
            "usable": tryout.usable,
            "silent_failures": tryout.silent_failure,
        }
        figures |= {name: sample.total(values * paired) for name, values in counts.items()}
        latency = median("median_latency_s", grid, tryout.latency_s, paired)
        rows.append({"role": role, "arm": str(tryout.run), **overall(figures), **latency})
    return pd.DataFrame(rows)


def cost_per_success(grid: Grid, tryouts: tuple[Tryout, Tryout], seed: int) -> tuple[Floats, Floats]:
    """[1 + draws] for each arm's whole plan, on the same resamples. Spend without a success is infinite."""
    known = tryouts[0].whole.known & tryouts[1].whole.known
    bootstrap = Bootstrap(grid.group, grid.weight, seed)

    def draws(whole: Replay) -> Floats:
        cost, successes = (bootstrap.means(values, known) for values in (whole.cost_usd, whole.score))
        return np.where((successes == 0) & (cost > 0), np.inf, ratio(cost, successes))

    return draws(tryouts[0].whole), draws(tryouts[1].whole)


def cascade_rows(
    grid: Grid, sample: Sample, tryouts: tuple[Tryout, Tryout], costs: tuple[Floats, Floats]
) -> pd.DataFrame:
    """Each arm with the fallback behind it. Silent failures and false rejections are the first stage's."""
    known = tryouts[0].whole.known & tryouts[1].whole.known
    rows = []
    for role, tryout, cost in zip(ROLES, tryouts, costs, strict=True):
        whole = tryout.whole
        rescue = np.where(known, grid.cells(whole.plans[0].arms[-1]).score, 0.0)
        counts = {
            "questions": known,
            "successes": whole.score,
            "silent_failures": tryout.silent_failure,
            "silent_failures_fallback_right": ~tryout.rejected * np.maximum(rescue - tryout.score, 0),
            "false_rejections": whole.stage_false_rejection[0],
            "exhausted": whole.exhausted,
        }
        figures = {name: sample.total(np.where(known, values, 0.0)) for name, values in counts.items()}
        figures |= sample.share("accuracy", whole.score, known)
        figures |= sample.share("escalation_rate", whole.escalated, known)
        figures |= sample.mean("cost_usd", whole.cost_usd, known)
        row = {"role": role, "arm": str(tryout.run), **overall(figures)}
        row |= interval("cost_per_success_usd", cost)
        rows.append(row | median("median_latency_s", grid, whole.latency_s, known))
    return pd.DataFrame(rows)
