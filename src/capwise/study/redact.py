"""A study that can be shared: its figures, without a word of the log's requests and replies."""

from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from capwise.replay.inputs import QUOTES_ERROR
from capwise.replay.summary import ReplaySummary

if TYPE_CHECKING:
    from capwise.study.whole import Study

Summary = TypeVar("Summary", bound=ReplaySummary)


def without_text(study: "Study") -> "Study":
    """Names of models and domains stay."""
    nothing = study.profiles["plan"].map(lambda _: ())
    return replace(
        study,
        has_text=False,
        fit=replace(study.fit, held_out=_summary(study.fit.held_out), warnings=_said(study.fit.warnings)),
        cascade=study.cascade and _summary(study.cascade),
        profiles=study.profiles.assign(words=nothing, examples=nothing),
        warnings=_said(study.warnings),
    )


def _summary(summary: Summary) -> Summary:
    return replace(
        summary,
        silent_failure_samples=summary.silent_failure_samples.iloc[:0],
        check_errors=summary.check_errors.assign(error=summary.check_errors["error"].map(_kind)),
        warnings=_said(summary.warnings),
    )


def _kind(error: str) -> str:
    """The message of what a check raised may quote the reply."""
    return error.partition(":")[0]


def _said(warnings: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(warning.partition(QUOTES_ERROR)[0] for warning in warnings)
