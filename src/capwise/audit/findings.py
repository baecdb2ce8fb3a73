"""An audit's result, and the warnings drawn from it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pandas as pd

from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.cautions import MEASURES_THE_CAP, cautions, ceiling_warning
from capwise.outcomes.log import Log

_NOTABLE = 0.01
_FRAGILE_SHIFT = 0.1
# The reader's warnings that put a model's whole score in doubt.
_GRAVE = (
    "Exactly 0%",
    "The served model",
    "More than one",
    "The thinking",
    "These differ",
)


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Displayed):
    """Tidy frames. A missing `domain` means all domains together; a missing `cap` means as recorded.

    Frames that need labels are empty for a log without them. docs/audit.md describes them.
    """

    questions: int
    labelled: bool
    models: pd.DataFrame  # per model: its rows by kind
    recorded: pd.DataFrame  # per model and domain, from each question's longest run
    curves: pd.DataFrame  # the same figures per cap, up to each model's ceiling
    leaders: pd.DataFrame  # per cap and domain
    reversals: pd.DataFrame
    patterns: pd.DataFrame  # per model
    non_monotone_overlap: pd.DataFrame  # per pair of models that were both run at several caps
    complementarity: pd.DataFrame  # per cap
    overlap: pd.DataFrame  # per cap and pair of models
    ceilings: pd.DataFrame  # per model
    truncations: pd.DataFrame  # per model
    loops: pd.DataFrame  # per model
    composites: pd.DataFrame  # per weighting and model
    weight_shifts: pd.DataFrame  # per weighting
    domains: pd.DataFrame
    prices: pd.DataFrame
    warnings: tuple[str, ...] = ()
    score_name: str = "accuracy"
    unit: str = "request"  # what `questions` counts: a request, or a task
    notes: tuple[str, ...] = ()  # how the figures were made

    def truncation_unseen(self) -> tuple[str, ...]:
        """The models whose rows record nothing that could show a cut."""
        models = pooled(self.recorded).merge(self.truncations[["model", "no_finish_reason"]])
        unseen = models["output_tokens"].isna() & (models["no_finish_reason"] >= models["questions"])
        return tuple(models["model"][unseen])

    def truncated_over(self, rate: float) -> tuple[str, ...]:
        """The models that are cut, or empty with no reason given, on more than this share of questions."""
        if not 0 <= rate <= 1:
            raise CapwiseError(f"--fail-on-truncation must be a share such as 0.05 or 5%, not {rate:g}.")
        if unseen := self.truncation_unseen():
            raise CapwiseError(
                f"Truncation cannot be seen for {some(unseen)}: "
                "the log has no finish_reason, output_tokens or response there."
            )
        models = pooled(self.recorded).merge(self.ceilings, on="model")
        return tuple(
            models["model"][(models["truncation_rate"] + models["share_maybe_cut"]).round(12) > rate]
        )


def pooled(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows for all domains together."""
    return frame[frame["domain"].isna()]


def sensitivity(detectable_difference: float) -> str:
    """What a tie leaves open."""
    if detectable_difference >= 1:
        return "too few questions to tell"
    return f"this sample could detect {detectable_difference * 100:.1f} points"


def log_warnings(log: Log, models: Collection[str]) -> list[str]:
    """The log's warnings as they stand for these models alone."""
    if set(log.models) <= set(models):
        return list(log.warnings)
    ceilings = [ceiling for ceiling in log.ceilings if ceiling.model in models]
    ceilings.sort(key=lambda ceiling: -ceiling.share)
    of_all = set(cautions(log.table, log.ceilings))
    own = cautions(log.take(log.table["model"].isin(models)).table, ceilings)
    return own + [warning for warning in log.warnings if warning not in of_all]


def ranked_warnings(audit: Audit, log: Log) -> list[str]:
    """The audit's warnings and the log's, by the share of a score that each puts in doubt."""
    empty = audit.ceilings["share_maybe_cut"].fillna(0).max()
    doubts = [
        *((1.0, warning) for warning in log.warnings if warning.startswith(_GRAVE)),
        # A probable ceiling may be none, and so counts for half.
        *((one.share / (1 + (one.kind == "probable")), ceiling_warning(one)) for one in log.ceilings),
        *((empty, warning) for warning in _empty_replies(log)),
        *_truncation(audit),
        *_ranking(audit),
        *_noise(audit),
        *((0.0, warning) for warning in log.warnings),
    ]
    return list(dict.fromkeys(warning for _, warning in sorted(doubts, key=lambda doubt: -doubt[0])))


def _empty_replies(log: Log) -> list[str]:
    """The reader warns of replies with no text. Those that are only thinking show once the text is read."""
    said = [warning for warning in log.warnings if warning.startswith("The reply is empty")]
    if said or not log.maybe_cut.any():
        return said
    rows = count(int(log.maybe_cut.sum()), "row")
    return [f"The reply is empty but for its thinking, with no finish reason, in {rows}: it may be cut."]


def _truncation(audit: Audit) -> Iterator[tuple[float, str]]:
    models = pooled(audit.recorded).merge(audit.ceilings, on="model")
    cut = models[(models["truncation_rate"] >= _NOTABLE) & (models["ceiling_source"] != "inferred")]
    if len(cut):
        cut = cut.sort_values("truncation_rate", ascending=False)
        shares = (f"{row['model']} ({row['truncation_rate']:.1%})" for _, row in cut.iterrows())
        measures = (
            audit.labelled and (cut["cap_matters"] & (cut["truncation_rate"] >= MEASURES_THE_CAP)).any()
        )
        meaning = ", so scores partly measure the cap" if measures else ""
        yield cut["truncation_rate"].max(), f"Replies are truncated for {some(shares, 2)}{meaning}."
    if audit.labelled and models["common_accuracy"].notna().any():
        leader, finisher = (models.nlargest(1, view).iloc[0] for view in ("accuracy", "common_accuracy"))
        if (gap := finisher["common_accuracy"] - leader["common_accuracy"]) >= _NOTABLE:
            yield (
                gap,
                f"On the {finisher['common']:,.0f} questions that every model finished, "
                f"{finisher['model']} is ahead of {leader['model']}.",
            )
    wasteful = audit.loops[audit.loops["loop_output_token_share"] >= MEASURES_THE_CAP]
    if len(wasteful):
        wasteful = wasteful.sort_values("loop_output_token_share", ascending=False)
        shares = (f"{row['model']} ({row['loop_output_token_share']:.0%})" for _, row in wasteful.iterrows())
        yield _NOTABLE, f"Loops take much of the output of {some(shares, 2)}."
    failed = audit.models["failed"] / audit.models["n"]
    if failed.max() >= MEASURES_THE_CAP:
        names = some(audit.models["model"][failed >= MEASURES_THE_CAP])
        yield failed.max(), f"Up to {failed.max():.0%} of the outcomes of {names} are missing, not scored."


def _ranking(audit: Audit) -> Iterator[tuple[float, str]]:
    reversals = pooled(audit.reversals)
    if len(reversals):
        first = reversals.iloc[0]
        more = f" ({count(len(reversals), 'reversal')} in all)" if len(reversals) > 1 else ""
        # Below a large ceiling: a reversal bears on a choice of cap, and leaves the recorded scores standing.
        yield (
            min(first["gap"], first["later_gap"], MEASURES_THE_CAP if first["changes_leader"] else _NOTABLE),
            f"The ranking depends on the cap: {first['ahead']} beats {first['overtaker']} "
            f"at {first['cap']:,} and loses to it at {first['later_cap']:,}{more}.",
        )
    asked = pooled(audit.recorded)[["questions", "failed"]].sum(axis="columns")
    if asked.min() < asked.max() or asked.max() < audit.questions:
        yield (
            1 - asked.min() / audit.questions,
            f"The models were not all asked the same questions (as few as {asked.min():,.0f} of "
            f"{audit.questions:,}): only the paired tests compare like with like.",
        )
    if len(pooled(audit.leaders)) and (last := pooled(audit.leaders).iloc[-1])["tie"]:
        yield (
            MEASURES_THE_CAP,
            f"The lead is a tie: {last['leader']} with {some(last['tied_with'], 2)}; "
            f"{sensitivity(last['detectable_difference'])}.",
        )
    shifts = audit.weight_shifts
    if shifts["leader"].nunique() > 1:
        leaders = (f"{row['leader']} ({row['weighting']})" for _, row in shifts.iterrows())
        yield MEASURES_THE_CAP, f"The leader depends on the domain weights: {some(leaders)}."
    elif (shifts["weight_shift"] < _FRAGILE_SHIFT).any():
        least = shifts.sort_values("weight_shift").iloc[0]
        if least["weight_shift"] > 0:  # at 0 the scores are equal, which is reported as a tie
            yield (
                _NOTABLE,
                f"Moving {least['weight_shift']:.1%} of the weight to {least['towards']} "
                f"would put {least['challenger']} in the lead.",
            )
    if audit.domains["saturated"].any():
        names = some(audit.domains["domain"][audit.domains["saturated"]])
        yield 0.0, f"Saturated, so separating no models: {names}."


def _noise(audit: Audit) -> Iterator[tuple[float, str]]:
    flips = audit.patterns[audit.patterns["repeat_flip_rate"] >= _NOTABLE]
    if len(flips):
        worst = flips["repeat_flip_rate"].max()
        yield (
            min(worst, MEASURES_THE_CAP),
            f"Repeats under one cap flip up to {worst:.0%} of answers, for {some(flips['model'])}.",
        )
    lost = audit.patterns[audit.patterns["non_monotone"] >= _NOTABLE]
    if len(lost):
        worst = lost["non_monotone"].max()
        yield (
            min(worst, MEASURES_THE_CAP),
            f"A larger cap loses the right answer on up to {worst:.0%} of questions: {some(lost['model'])}.",
        )
