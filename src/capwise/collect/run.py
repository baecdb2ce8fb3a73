"""Collecting outcomes: call, save, grade, and write the table."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from capwise.collect import judge
from capwise.collect.calls import Call, Caller, Progress, Stop, no_price, why_unpriced
from capwise.collect.dry_run import DryRun, Estimate, logged_replies
from capwise.collect.earlier import read_earlier
from capwise.collect.grading import Grading
from capwise.collect.job import Job, as_if_cold, reply_columns, settings_row
from capwise.collect.journal import Journal, journal_path, writing
from capwise.collect.tally import tally
from capwise.collect.verify import (
    SpotCheck,
    Verification,
    choose_checks,
    compare,
    refused_calls,
    spot_check_warnings,
)
from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.files import WriteError
from capwise.core.finish import CapEffect
from capwise.core.wording import count, some
from capwise.endpoints.config import Config, known_prices
from capwise.outcomes.caps import cap_notes
from capwise.outcomes.read import read_log, require_parquet_name, write_table

# A local server batches the calls to one model, and is slow to switch between models.
_BLOCK = 64


@dataclass(frozen=True)
class Collected:
    """`calls_made` and `spend_usd` are this run's, retries, spot checks and the judge included.

    `rows` counts this job's outcomes, and `kept` those of other models that the table already had.
    """

    out: Path | None
    journal: Path
    rows: int
    kept: int
    score_name: str
    missing: int
    reused: int
    calls_made: int
    spend_usd: float | None
    price_sources: tuple[str, ...]
    arms: pd.DataFrame
    verification: Verification | None
    stop: Stop | None
    reason: str | None
    warnings: tuple[str, ...]


class Collection:
    """A job with its graders and prices, checked before anything is paid for."""

    def __init__(
        self,
        job: Job,
        config: Config,
        *,
        graders: Sequence[str] = (),
        prices: Path | None = None,
        verify: int = 0,
    ) -> None:
        if verify and not job.derived_caps:
            raise CapwiseError("--verify checks derived caps: give two or more --caps, without --sweep.")
        self._job = job
        self._verify = verify
        self._grading = Grading(graders, config, job.questions.table, default_auto=True)
        self._models = {**job.models, **self._grading.models}
        self._prices = known_prices(self._models, prices)

    def dry_run(self, out: Path | None, journal_file: Path | None = None) -> DryRun:
        """Count and price the calls that the journal lacks. Needs no key, and writes nothing."""
        job, questions = self._job, self._job.questions
        calls = job.calls()
        calls += _extra_calls(choose_checks(calls, job.derived_caps, self._verify))
        path = journal_file or (out and journal_path(out))
        journal = Journal(path) if path else None
        own_replies = logged_replies(questions.path) if questions.replies is None else questions.replies
        estimate = Estimate(self._prices, journal, [own_replies, logged_replies(out)])
        for call in calls:
            saved = journal.reply(call.key) if journal and journal.has_finished(call.key) else None
            estimate.add(call, saved=saved is not None)
            judging = self._grading.judge_call_at_most(call, saved)
            if judging and journal and saved:
                judging = judge.next_try(judging, journal)
                estimate.add(judging, saved=journal.has_finished(judging.key))
            elif judging:
                estimate.add(judging, saved=False, judging=call)
        unpriced = [no_price(name) for name in self._models if name not in self._prices]
        return estimate.total(job.called_caps, job.derived_caps, [*job.warnings, *unpriced])

    def run(
        self,
        out: Path,
        *,
        journal_file: Path | None = None,
        concurrency: int = 4,
        max_spend_usd: float | None = None,
        saved_only: bool = False,
        progress: Progress | None = None,
    ) -> Collected:
        """Make the calls that the journal lacks, and write every outcome there is, however the run ends."""
        require_parquet_name(out)
        path = journal_file or journal_path(out)
        inputs = [*self._job.questions.files, out, path]
        # Under a limit, the money should end on questions that every model has answered.
        calls = self._job.calls(_BLOCK if max_spend_usd is None else 1)
        checks = choose_checks(calls, self._job.derived_caps, self._verify)
        with nullcontext(Journal(path)) if saved_only else writing(path, inputs) as journal:
            earlier = read_earlier(out, self._job, journal)
            caller = Caller(
                journal,
                self._prices,
                concurrency=0 if saved_only else concurrency,
                max_spend_usd=max_spend_usd,
                progress=progress,
            )
            reused = sum(journal.has_finished(call.key) for call in calls)
            warnings = [
                *self._job.warnings,
                *_journal_warnings(journal, calls + _extra_calls(checks), earlier.kept),
            ]
            caller.prepare(self._models if reused < len(calls) else {})
            caller.run(calls)
            caller.run(_extra_calls(checks), "Verifying")
            answered = [(call, reply) for call in calls if (reply := journal.reply(call.key))]
            arms, verification, score_name = pd.DataFrame(), None, "accuracy"
            if answered:
                cold = list(as_if_cold(answered, journal))
                rows = [self._row(call, reply) | {"time": journal.time(call.key)} for call, reply in cold]
                table = self._job.with_questions(rows)
                table, said = self._graded(table, caller, progress)
                verification = self._verification(checks, caller)
                table = earlier.joined(table)
                log = read_log(table, grade=False)
                asked = log.take(log.table["model"].isin(self._job.models))
                arms = tally(asked, self._job.derived_caps, self._prices)
                if self._job.derived_caps:
                    warnings += cap_notes(asked, self._prices)
                score_name = log.score_name
                warnings += [*said, *earlier.warnings(table[len(earlier.kept) :], out), *log.warnings]
                warnings += (self._unpriced(cold) | caller.unpriced).values()
                warnings += [*_reply_warnings(answered), *spot_check_warnings(checks, journal, verification)]
        stop, reason = caller.stop, caller.reason
        usable = any(not reply.failed for _, reply in answered)
        if not usable and stop is None:
            stop = "error"
            reason = (
                f"Every call failed. {answered[0][1].error}" if answered else f"{path} has no such replies."
            )
        # A mistyped key or address must not replace a good table with one of failures.
        written = bool(answered) and (usable or not out.exists())
        if written:
            try:
                write_table(table, out, inputs=inputs)
            except WriteError as error:
                raise CapwiseError(f"{error} Saved replies are still in {path}.") from error
        return Collected(
            out=out if written else None,
            journal=path,
            rows=len(answered),
            kept=len(earlier.kept),
            score_name=score_name,
            missing=len(calls) - len(answered),
            reused=reused,
            calls_made=caller.calls_made,
            spend_usd=None if caller.unpriced else caller.spent_usd,
            price_sources=tuple(sorted({price.source for price in self._prices.values()})),
            arms=arms,
            verification=verification,
            stop=stop,
            reason=reason,
            warnings=tuple(warnings if usable else ()),
        )

    def _unpriced(self, answered: Sequence[tuple[Call, Completion]]) -> dict[str, str]:
        priced = ((call.name, reply, self._prices.get(call.name)) for call, reply in answered)
        return {
            name: why_unpriced(name, reply, price)
            for name, reply, price in priced
            if reply.bill(price) is None
        }

    def _row(self, call: Call, reply: Completion) -> dict[str, object]:
        row = settings_row(call) | reply_columns(reply, self._prices.get(call.name))
        # An answer that the provider forced is graded all the same: the replay knows to count it as cut.
        return {
            **row,
            "truncated": reply.truncated(call.cap) and reply.truncated(call.cap, self._effect(call)),
        }

    def _effect(self, call: Call) -> CapEffect | None:
        price = self._prices.get(call.name)
        return price.cap_effect if price else call.model.cap_effect

    def _graded(
        self, table: pd.DataFrame, caller: Caller, progress: Progress | None = None
    ) -> tuple[pd.DataFrame, list[str]]:
        truncated, failed = table["truncated"].to_numpy(bool), table["error"].notna().to_numpy()
        graded, warnings = self._grading.apply(table, truncated, failed, caller, progress)
        unused = [name for name in graded.columns if name != "response" and graded[name].isna().all()]
        return graded.drop(columns=["truncated", *unused]), warnings

    def _verification(self, checks: Sequence[SpotCheck], caller: Caller) -> Verification | None:
        journal = caller.journal
        trios = [(check.recorded, check.real, check.again) for check in checks]
        trios = [trio for trio in trios if all(journal.has_finished(call.key) for call in trio)]
        pairs = [(call, reply) for trio in trios for call in trio if (reply := journal.reply(call.key))]
        refused = len(refused_calls(checks, journal))
        if not pairs:
            return Verification(0, 0, 0, 0, 0, 1.0, refused) if refused else None
        rows = pd.DataFrame([self._row(*pair) for pair in pairs])
        table = rows.merge(self._job.questions.table, on="question_id", how="left")
        graded, _ = self._graded(table, caller)
        caps, effects = [real.cap for _, real, _ in trios], [self._effect(real) for _, real, _ in trios]
        return replace(compare(caps, effects, [reply for _, reply in pairs], graded), refused=refused)


def _extra_calls(checks: Sequence[SpotCheck]) -> list[Call]:
    return [call for check in checks for call in (check.real, check.again)]


def _journal_warnings(journal: Journal, calls: Sequence[Call], kept: pd.DataFrame) -> Iterator[str]:
    if journal.damaged_lines:
        yield f"Skipped {count(journal.damaged_lines, 'damaged line')} in {journal.path.name}."
    keys = {call.key for call in calls}
    elsewhere = {judge.NAME, *kept.get("model", ())}
    unused = [
        e for e in journal.entries if e.key not in keys and e.model not in elsewhere and not e.reply.failed
    ]
    if unused:
        models = some(sorted({entry.model for entry in unused}))
        yield (
            f"The table leaves out {count(len(unused), 'saved reply')} of {models}, "
            f"made with other questions, caps or settings and still in {journal.path.name}."
        )


def _reply_warnings(answered: Sequence[tuple[Call, Completion]]) -> Iterator[str]:
    errors = {call.name: reply.error for call, reply in answered if reply.failed}
    for name, error in errors.items():
        yield f"Run the command again to retry the failed calls of {name}. The last one: {error}"
    asked = {call.name for call, reply in answered if call.chat.get("logprobs") and not reply.failed}
    if silent := asked - {call.name for call, reply in answered if reply.logprob is not None}:
        yield f"{some(sorted(silent))} sent no log-probabilities, so no check can use them."
    ignored = {
        call.name
        for call, reply in answered
        if call.model.thinking is False and (reply.reasoning or reply.reasoning_tokens)
    }
    if ignored:
        yield f"Thinking is off for {some(sorted(ignored))}, yet replies reason: check thinking_field."
