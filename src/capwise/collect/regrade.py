"""Grading a log's recorded replies again, with no new call to the models that wrote them."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from capwise.collect.calls import Caller, Progress, Stop, no_price
from capwise.collect.dry_run import DryRun, Estimate
from capwise.collect.grading import CONSENSUS, Grading
from capwise.collect.journal import Journal, journal_path, writing
from capwise.collect.judge import next_try
from capwise.collect.tally import tally
from capwise.core.errors import CapwiseError
from capwise.core.wording import count
from capwise.endpoints.config import Config, known_prices
from capwise.outcomes.kinds import PASS_SCORE
from capwise.outcomes.log import Log
from capwise.outcomes.read import read_log, require_parquet_name, write_table


@dataclass(frozen=True)
class Graded:
    """`compared` finished replies had a label before and after; `now_correct` and `now_wrong` changed."""

    out: Path | None
    rows: int
    graders: dict[str, str]
    score_name: str
    compared: int
    now_correct: int
    now_wrong: int
    arms: pd.DataFrame
    calls_made: int
    spend_usd: float | None
    stop: Stop | None
    reason: str | None
    warnings: tuple[str, ...]


def regrade(
    log: Log,
    out: Path,
    graders: Sequence[str] = (),
    config: Config | None = None,
    *,
    inputs: Sequence[Path] = (),
    prices: Path | None = None,
    concurrency: int = 4,
    max_spend_usd: float | None = None,
    progress: Progress | None = None,
) -> Graded:
    """Write `log` to `out` with new labels. A reply that is not graded keeps the label it has.

    What is written is no more open than `inputs`, the log's files.
    """
    require_parquet_name(out)
    table = log.frame()
    grading = _grading(table, graders, config)
    known = known_prices(grading.models, prices)
    truncated, failed = table["truncated"].to_numpy(), table["failed"].to_numpy()
    with writing(journal_path(out), inputs) if grading.models else nullcontext() as journal:
        caller = None
        if journal:
            caller = Caller(
                journal, known, concurrency=concurrency, max_spend_usd=max_spend_usd, progress=progress
            )
        graded, warnings = grading.apply(table, truncated, failed, caller, progress)
    before, after = table["correct"], graded["correct"]
    attempted = ~truncated & ~failed & table["domain"].isin(grading.specs)
    stop, reason = (caller.stop, caller.reason) if caller else (None, None)
    if stop is None and attempted.any() and after[attempted].isna().all():
        raise CapwiseError(f"No reply could be graded. {' '.join(warnings)}")
    if (kept := attempted & after.isna() & before.notna()).any():
        graded = graded.assign(
            correct=after.mask(kept, before), grader=graded["grader"].mask(kept, table.get("grader"))
        )
        warnings.append(f"Kept the earlier label of {count(int(kept.sum()), 'ungraded reply')}.")
    # Verdicts are in the journal; half of them must not replace a table's whole labels.
    if stop is None:
        write_table(graded, out, inputs=inputs)
    result = read_log(graded, grade=False)
    both = attempted & before.notna() & after.notna()
    return Graded(
        out=None if stop else out,
        rows=len(graded),
        graders=grading.specs,
        score_name=result.score_name,
        compared=int(both.sum()),
        now_correct=int((both & (before < PASS_SCORE) & (after >= PASS_SCORE)).sum()),
        now_wrong=int((both & (before >= PASS_SCORE) & (after < PASS_SCORE)).sum()),
        arms=tally(result),
        calls_made=caller.calls_made if caller else 0,
        spend_usd=(None if caller.unpriced else caller.spent_usd) if caller else 0.0,
        stop=stop,
        reason=reason,
        warnings=(*warnings, *(caller.unpriced.values() if caller else ()), *result.warnings),
    )


def dry_run(
    log: Log, out: Path | None, graders: Sequence[str], config: Config | None, prices: Path | None = None
) -> DryRun:
    """Count and price the judge's calls that the journal beside `out` lacks. Needs no key, writes nothing."""
    table = log.frame()
    grading = _grading(table, graders, config)
    known = known_prices(grading.models, prices)
    journal = Journal(journal_path(out)) if out else None
    estimate = Estimate(known, journal)
    for call in grading.judge_calls(table, table["truncated"].to_numpy(), table["failed"].to_numpy()):
        call = next_try(call, journal) if journal else call
        estimate.add(call, saved=bool(journal and journal.has_finished(call.key)))
    return estimate.total([], [], [no_price(name) for name in grading.models if name not in known])


def _grading(table: pd.DataFrame, graders: Sequence[str], config: Config | None) -> Grading:
    replies = ["response", "tool_calls", *(["answer"] if any(g.endswith(CONSENSUS) for g in graders) else [])]
    if table.filter(replies).isna().all(axis=None):
        raise CapwiseError("The log has no 'response' text, so there is nothing to grade.")
    config = config or Config()
    grading = Grading(graders, config, table, default_auto=not graders and not config.graders)
    if not grading.specs:
        raise CapwiseError(
            "The log has no 'reference' column: give a --grader that needs none: consensus or judge."
        )
    return grading
