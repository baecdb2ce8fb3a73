"""Whether a log holds what a check reads, and what to say where it does not."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools
from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.log import Log
from capwise.plans.check import Agrees, Check, Missing
from capwise.plans.expression import ANSWER_NAMES, TEXT_NAMES, Expression
from capwise.plans.obeys import ObeysRequest
from capwise.plans.rules import Choice, HasAnswer, InRange, Logprob, Matches, NoLoop
from capwise.plans.schema import Schema
from capwise.plans.spec import leaves
from capwise.replay.recorded import Recorded, readable_columns

QUOTES_ERROR = " Most often: "  # what follows may hold a reply's text, and is left out of a shared report
_ERROR_CHARS = 200


def require_inputs(check: Check, log: Log) -> None:
    """Raise if the log lacks the text or the columns that the check reads."""
    has = {*log.columns, *log.table.columns}
    for leaf in leaves(check):
        lacking = None
        if isinstance(leaf, NoLoop | Matches | Schema) or _names(leaf) & TEXT_NAMES:
            lacking = None if "response" in has else "a `response` column"
        elif _reads_answer(leaf):
            enough = {"response", "answer", *(["tool_calls"] if leaf.reads_tool_calls() else [])}
            lacking = None if enough & has else "a `response` or `answer` column"
        elif isinstance(leaf, ObeysRequest):
            lacking = None if "request" in has else "a `request` column"
        elif isinstance(leaf, Logprob) and np.isnan(log.logprob).all():
            lacking = "a `logprob` column: see collect --logprobs"
        if isinstance(leaf, Expression) and (absent := leaf.columns.difference(readable_columns(log))):
            lacking = f"a column `{min(absent)}` (a check can read {', '.join(readable_columns(log))})"
        if lacking:
            raise CapwiseError(f"To check that {leaf.describe()}, the log needs {lacking}.")


def lacks(leaf: Check, recorded: Recorded, arms: Sequence[Arm]) -> Iterator[tuple[Missing, Bools]]:
    """Trials that the check cannot judge, where it would otherwise reject them without a word."""
    arm = arms[-1]
    if isinstance(leaf, Logprob):
        yield Missing("the logprob", arm.model), np.isnan(recorded.logprob(arm))
    elif _reads_answer(leaf):
        lacking, calls = recorded.unrecorded(arm), recorded.tool_call(arm)
        yield Missing("the text", arm.model), lacking & ~calls
        if isinstance(leaf, Agrees):
            yield Missing("the tool calls", arm.model), lacking & calls


def check_warnings(errors: Counter[str]) -> Iterator[str]:
    """For what checks raised in a replay."""
    prefix = f"{Missing.__name__}: "
    missing = Counter({error: times for error, times in errors.items() if error.startswith(prefix)})
    if missing:
        each = (f"{error.removeprefix(prefix)} in {times:,}" for error, times in missing.most_common())
        yield (
            f"A check lacks what it reads in {count(missing.total(), 'row')} of the log, "
            f"each counted as a rejection: {some(each)}."
        )
    if raised := errors - missing:
        yield (
            f"A check raised {count(raised.total(), 'time')}, each counted as a rejection."
            f"{QUOTES_ERROR}{raised.most_common(1)[0][0][:_ERROR_CHARS]}"
        )


def _names(leaf: Check) -> frozenset[str]:
    return leaf.names if isinstance(leaf, Expression) else frozenset()


def _reads_answer(leaf: Check) -> bool:
    return isinstance(leaf, HasAnswer | Agrees | InRange | Choice) or bool(_names(leaf) & ANSWER_NAMES)
