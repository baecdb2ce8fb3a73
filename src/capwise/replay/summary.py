"""Everything reported about a replay, whether all questions got one plan or each got its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from capwise.answers.thinking import visible
from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.wording import count, some
from capwise.outcomes.grid import Grid
from capwise.outcomes.kinds import PASS_SCORE, Kind
from capwise.plans.plan import Stage
from capwise.policy.forecast import Figures
from capwise.replay.engine import Replay
from capwise.replay.excerpts import excerpts, shortened
from capwise.replay.figures import Tally, counted_weight, own_weight
from capwise.replay.inputs import check_warnings
from capwise.replay.intervals import ratio

_SAMPLES, _SAMPLES_A_DOMAIN = 200, 10
_SAMPLE_CHARS = 600
_MAX_ERRORS = 20
_REPLY_KINDS = (Kind.CORRECT, Kind.WRONG, Kind.UNPARSED, Kind.TRUNCATED)


@dataclass(frozen=True, kw_only=True)
class ReplaySummary(Figures):
    questions_left_out: int  # some stage has no outcome for them
    derived_calls: int
    unknown_calls: int
    estimated_calls: int  # their tokens, and so their cost, are estimated
    outcomes: pd.DataFrame  # kind, questions: of the reply served, or the last one if none was
    stages: pd.DataFrame  # a row for each position, arm and check
    domains: pd.DataFrame  # domain, share, and the fields of Figures
    silent_failure_samples: pd.DataFrame
    check_errors: pd.DataFrame  # error, replies
    warnings: tuple[str, ...]


def summarise(grid: Grid, replay: Replay, *, seed: int = 0, familiar: Bools | None = None) -> ReplaySummary:
    """Questions that lack an outcome for some stage of their plan are left out of every figure."""
    weight, known = counted_weight(grid, replay), np.flatnonzero(replay.known)
    tally = Tally(grid, replay, seed, familiar)
    figures = tally.figures(known, weight[known])
    kinds = np.where(
        _imputed(grid, replay), -1, replay.gather(lambda stage: _kinds(grid, stage.arm), np.int8(-1))
    )
    stages = _stages(grid, replay, weight, kinds)
    left_out = grid.questions() - figures["questions"]
    errors = pd.DataFrame(replay.check_errors.most_common(_MAX_ERRORS), columns=["error", "replies"])
    return ReplaySummary(
        **figures,
        questions_left_out=left_out,
        derived_calls=int(stages["derived_calls"].sum()),
        unknown_calls=int(stages["unknown_calls"].sum()),
        estimated_calls=int(stages["estimated_calls"].sum()),
        outcomes=_outcomes(grid, replay, weight, kinds),
        stages=stages,
        domains=_domains(grid, known, weight, tally),
        silent_failure_samples=_samples(grid, replay, seed),
        check_errors=errors,
        warnings=tuple(_warnings(grid, replay, stages, left_out)),
    )


def _imputed(grid: Grid, replay: Replay) -> Bools:
    """Trials whose calls are estimates: they count in means, but as no kind of reply."""
    return np.asarray(replay.gather(lambda stage: grid.imputed(stage.arm), False).any(axis=0))


def _kinds(grid: Grid, arm: Arm) -> Ints:
    """Without labels a finished reply has no kind, which is -1."""
    cells = grid.cells(arm)
    return np.where(cells.truncated, Kind.TRUNCATED, grid.log.kinds[cells.row] if grid.log.labelled else -1)


def _kind_totals(kinds: Ints, weight: Floats, *, graded: bool) -> dict[str, float]:
    totals = np.bincount(kinds + 1, weight, len(Kind) + 1)[1:].astype(float)
    return {
        kind.name.lower(): float(totals[kind]) if graded or kind is Kind.TRUNCATED else np.nan
        for kind in _REPLY_KINDS
    }


def _outcomes(grid: Grid, replay: Replay, weight: Floats, kinds: Ints) -> pd.DataFrame:
    known, served = np.flatnonzero(replay.known), np.asarray(replay.served.any(axis=0))
    position = np.where(served, replay.served.argmax(axis=0), replay.called.sum(axis=0) - 1)
    last = kinds[position[known], known]
    last[replay.withheld[known]] = Kind.FAILED  # a rejected tool call ends in an error
    failed = np.zeros(len(grid), bool)
    for index in np.unique(replay.choice[~replay.known]):
        for arm in replay.plans[index].arms:
            failed |= (replay.choice == index) & grid.failed(arm)
    totals = _kind_totals(last, weight[known], graded=grid.log.labelled)
    totals["failed"] = grid.questions(failed) + float(weight @ replay.withheld)
    if replay.refitted:  # as many are correct as were out of fold
        own = (replay.stage_score * replay.served).sum(axis=0)
        flattered = float(weight[known] @ ((own - replay.score)[known] * (last >= 0)))
        moved = float(np.clip(flattered, -totals["wrong"], totals["correct"]))
        totals["correct"], totals["wrong"] = totals["correct"] - moved, totals["wrong"] + moved
    return pd.DataFrame({"kind": list(totals), "questions": list(totals.values())})


def _stages(grid: Grid, replay: Replay, weight: Floats, kinds: Ints) -> pd.DataFrame:
    plans_with: dict[tuple[int, Stage], list[int]] = {}
    for index in np.unique(replay.choice):
        for position, stage in enumerate(replay.plans[index].stages):
            plans_with.setdefault((position, stage), []).append(index)
    estimated = grid.log.table["tokens_estimated"].to_numpy(bool)
    went_on = np.vstack([replay.called[1:], np.zeros(len(grid), bool)])
    # A fitted policy's own stages were chosen for their labels, and no fold has just these stages.
    graded, rows = grid.log.labelled and not replay.refitted, []
    for (position, stage), plans in sorted(plans_with.items(), key=lambda item: item[0][0]):
        cells, planned = grid.cells(stage.arm), np.isin(replay.choice, plans)
        trials = np.flatnonzero(planned & replay.called[position])
        at, share = (position, trials), weight[trials]
        accepted, rejected = share * replay.accepted[at], share * (replay.finished[at] & ~replay.accepted[at])
        labelled = 1.0 if graded else np.nan  # also where the stage was never reached
        score = replay.stage_score[at] * labelled
        failed = planned & grid.failed(stage.arm)
        rows.append(
            {
                "stage": position + 1,
                "model": stage.model,
                "max_tokens": stage.max_tokens,
                "check": stage.check.describe(),
                "calls": share.sum(),
                "accepted": accepted.sum(),
                "escalated": share @ went_on[at],
                "escalation_rate": float(ratio(share @ went_on[at], share.sum())),
                "silent_failures": accepted @ (1 - score) * labelled,
                "false_rejections": rejected @ score * labelled,
                "catch_rate": float(ratio(rejected @ (1 - score), (accepted + rejected) @ (1 - score))),
                "false_rejection_rate": float(ratio(rejected @ score, (accepted + rejected) @ score)),
                "spend_usd": share @ replay.stage_cost_usd[at],
                **_kind_totals(kinds[at], share, graded=graded),
                "failed": grid.questions(failed),
                "missing": grid.questions(planned & (~cells.present | grid.imputed(stage.arm)) & ~failed),
                "derived_calls": _whole(share @ replay.derived[at]),
                "unknown_calls": _whole(share @ replay.unknown[at]),
                "estimated_calls": _whole(share @ estimated[cells.row[trials]]),
            }
        )
    return pd.DataFrame(rows).astype({"max_tokens": "Int64"})


def _whole(calls: Any) -> int:
    """Rounded up, so that one repeat among several is still reported."""
    return math.ceil(round(float(calls), 6))


def _domains(grid: Grid, known: Ints, weight: Floats, tally: Tally) -> pd.DataFrame:
    """Within a domain the traffic mix plays no part, so one without traffic still has figures."""
    rows = []
    for code, trials in pd.Series(known).groupby(grid.domain[known]):
        inside = trials.to_numpy()
        figures = tally.figures(inside, own_weight(grid, inside))
        share = weight[inside].sum() / weight.sum()
        rows.append({"domain": grid.domains[int(str(code))], "share": share, **figures})
    return pd.DataFrame(rows)


def _samples(grid: Grid, replay: Replay, seed: int) -> pd.DataFrame:
    log = grid.log
    trial, position = np.nonzero(
        (replay.accepted & (replay.stage_score < PASS_SCORE) & ~_imputed(grid, replay)).T
    )
    shuffled = pd.DataFrame({"domain": grid.domain[trial], "group": grid.group[trial]})
    # Repeats, copies of a text and the two sides of a mix are one group, which is shown once.
    distinct = shuffled.sample(frac=1, random_state=seed).drop_duplicates("group")
    # The domains take turns, so that a large one cannot hide what goes wrong in a small one.
    turn = distinct.groupby("domain").cumcount()
    picked = np.sort(turn[turn < _SAMPLES_A_DOMAIN].sort_values(kind="stable").index[:_SAMPLES])
    trial, position = trial[picked], position[picked]
    stages = [replay.plans[plan].stages[at] for plan, at in zip(replay.choice[trial], position, strict=True)]
    rows = [grid.cells(stage.arm).row[one] for stage, one in zip(stages, trial, strict=True)]

    # Reading these rows alone keeps the rest of the log's text on disk.
    read, order = np.unique(np.array(rows, np.intp), return_inverse=True)
    few = log.take(np.bincount(read, minlength=len(log.table)) > 0) if rows else None

    def texts(name: str) -> list[Any]:
        column = few.column(name) if few else None
        return [None if column is None or pd.isna(column.iloc[at]) else column.iloc[at] for at in order]

    # Some of each domain's other questions show what preamble even a lone sample has.
    neighbours = pd.Series(grid.domain).groupby(grid.domain).head(_SAMPLES_A_DOMAIN).index.to_numpy()
    samples = log.table[["question_id", "domain", "model"]].iloc[rows].astype("str").reset_index(drop=True)
    return samples.assign(
        stage=position + 1,
        check=[stage.check.describe() for stage in stages],
        question=excerpts(grid.texts(trial), _SAMPLE_CHARS, grid.texts(neighbours)),
        response=[response and _end(visible(response)) for response in texts("response")],
        reference=[reference and shortened(reference, _SAMPLE_CHARS) for reference in texts("reference")],
    )


def _end(text: str) -> str:
    """Where a reply states its answer."""
    return text if len(text) <= _SAMPLE_CHARS else f"...{text[-_SAMPLE_CHARS:]}"


def _warnings(grid: Grid, replay: Replay, stages: pd.DataFrame, left_out: int) -> Iterator[str]:
    yield from check_warnings(replay.check_errors)
    later = (stage for at in np.unique(replay.choice[replay.known]) for stage in replay.plans[at].stages[1:])
    if grid.log.label_kind == "consensus" and any(stage.check.reads_earlier() for stage in later):
        yield (
            "A check compares replies, and so do these labels: a mistake that the models share passes both. "
            "Expect more silent failures and a larger drop than shown, and confirm them with a judge."
        )
    if left_out:
        lacking = stages.loc[stages["failed"] + stages["missing"] > 0, "model"].unique()
        yield (
            f"Left out of every figure: {count(left_out, 'question')} with a failed or missing call "
            f"of {some(lacking)}."
        )
    if unknown := int(stages["unknown_calls"].sum()):
        models = stages.loc[stages["unknown_calls"] > 0, "model"].unique()
        yield (
            f"The outcome of {count(unknown, 'call')} of {some(models)} is unknown, since the recorded reply "
            "was cut at a smaller cap: scored as truncated, and billed for the recorded tokens only."
        )
