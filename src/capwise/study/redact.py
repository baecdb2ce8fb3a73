"""Figures that can be shared, without a word of the log's requests and replies."""

from dataclasses import replace
from typing import TypeVar

from capwise.replay.inputs import QUOTES_ERROR
from capwise.replay.summary import ReplaySummary

Summary = TypeVar("Summary", bound=ReplaySummary)


def redacted(summary: Summary) -> Summary:
    return replace(
        summary,
        silent_failure_samples=summary.silent_failure_samples.iloc[:0],
        check_errors=summary.check_errors.assign(error=summary.check_errors["error"].map(_kind)),
        warnings=redacted_warnings(summary.warnings),
    )


def _kind(error: str) -> str:
    """The message of what a check raised may quote the reply."""
    return error.partition(":")[0]


def redacted_warnings(warnings: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(warning.partition(QUOTES_ERROR)[0] for warning in warnings)
