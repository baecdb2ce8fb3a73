"""Checks that read one reply, call the user's function, or combine other checks."""

import dis
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal

from capwise.answers.functions import load_function
from capwise.answers.loops import LOOP_THRESHOLD, loop_score
from capwise.answers.patterns import compile_pattern, search
from capwise.answers.values import read_choice, read_number
from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Ints
from capwise.core.errors import CapwiseError
from capwise.plans.check import Check, Missing, Reply, ToolCall

if TYPE_CHECKING:
    from capwise.replay.recorded import Recorded

compiled = lru_cache(maxsize=4096)(compile_pattern)  # bounded, since requests bring patterns of their own


class PatternTimeout(Exception):
    """A regular expression ran out of time: a rejection, but a replay gives up after a few."""


def found(pattern: str, text: str) -> bool:
    regex = compiled(pattern)
    try:
        return search(regex, text) is not None
    except CapwiseError as error:
        raise PatternTimeout(error) from error


def text_of(reply: Reply) -> str:
    if reply.text is None:
        raise Missing("the text", reply.model)
    return reply.text


def calls_of(reply: Reply) -> tuple[ToolCall, ...]:
    if reply.tool_call and not reply.tool_calls:
        raise Missing("the tool calls", reply.model)
    return reply.tool_calls


def said(reply: Reply) -> str:
    """What a number or a choice is read from: the text, or the log's answer where it kept no text."""
    return (reply.answer or "") if reply.text is None else reply.text


@dataclass(frozen=True)
class HasAnswer(Check):
    kind: Literal["answer"] = field(default="answer", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return reply.answer is not None

    def accepts_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Bools:
        return recorded.answered(arms[-1])[trials]

    def describe(self) -> str:
        return "it has a readable answer"


@dataclass(frozen=True)
class Logprob(Check):
    """The model's own confidence: the mean log-probability of its answer's tokens."""

    threshold: float
    kind: Literal["logprob"] = field(default="logprob", kw_only=True)

    def __post_init__(self) -> None:
        if not float("-inf") < self.threshold <= 0:
            raise CapwiseError(
                f"A log-probability is a number up to 0, such as -0.2, not {self.threshold:g}."
            )

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        if reply.logprob is None:
            raise Missing("the logprob", reply.model)
        return reply.logprob >= self.threshold

    def accepts_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Bools:
        return recorded.logprob(arms[-1])[trials] >= self.threshold

    def reads_tool_calls(self) -> bool:
        return True

    def reads_logprob(self, model: str, *, earlier: bool) -> bool:
        return not earlier

    def describe(self) -> str:
        return f"its mean log-probability is at least {self.threshold:g}"


@dataclass(frozen=True)
class TextRule(Check):
    """A check whose verdict depends on the reply's words alone, so a replay can reuse it across caps."""


@dataclass(frozen=True)
class NoLoop(TextRule):
    kind: Literal["no-loop"] = field(default="no-loop", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return loop_score(text_of(reply)) <= LOOP_THRESHOLD

    def describe(self) -> str:
        return "it has no repetition loop"


@dataclass(frozen=True)
class Matches(TextRule):
    pattern: str
    kind: Literal["regex"] = field(default="regex", kw_only=True)

    def __post_init__(self) -> None:
        if not self.pattern:
            raise CapwiseError("The regex check has no pattern: write regex:PATTERN.")
        compiled(self.pattern)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return found(self.pattern, text_of(reply))

    def describe(self) -> str:
        return f"it matches /{self.pattern}/"


@dataclass(frozen=True)
class InRange(TextRule):
    """Both ends are included, and either may be left open."""

    low: float | None = None
    high: float | None = None
    kind: Literal["range"] = field(default="range", kw_only=True)

    def __post_init__(self) -> None:
        if not all(abs(end) < float("inf") for end in (self.low, self.high) if end is not None):
            raise CapwiseError("The ends of a range must be finite: leave one out to keep it open.")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise CapwiseError(f"The range {self.low:g}..{self.high:g} is empty: put the low end first.")

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        number = read_number(said(reply))
        if number is None:
            return False
        return (self.low is None or number >= self.low) and (self.high is None or number <= self.high)

    def describe(self) -> str:
        ends = (("at least", self.low), ("at most", self.high))
        limits = " and ".join(f"{words} {end:.15g}" for words, end in ends if end is not None)
        return f"its answer is a number {limits}".rstrip()


@dataclass(frozen=True)
class Choice(TextRule):
    options: tuple[str, ...]
    kind: Literal["choice"] = field(default="choice", kw_only=True)

    def __post_init__(self) -> None:
        if not self.options or not all(option.strip() for option in self.options):
            raise CapwiseError("The choice check has an empty option: write choice:A,B,C.")

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return read_choice(said(reply), self.options) is not None

    def describe(self) -> str:
        return f"it picks one of {', '.join(self.options)}"


@dataclass(frozen=True)
class Function(Check):
    """The user's `check(question, reply, earlier)`. Its file is not run until `load` or `accepts`."""

    target: str
    kind: Literal["python"] = field(default="python", kw_only=True)

    def __post_init__(self) -> None:
        source, _, name = self.target.rpartition(":")
        if not source or not name.isidentifier():
            raise CapwiseError(f"{self.target!r} does not name a function: write python:FILE.py:NAME.")

    def load(self) -> Callable[..., Any]:
        if "_loaded" not in self.__dict__:
            self.__dict__["_loaded"] = _as_check(load_function(self.target), self.target)
        loaded: Callable[..., Any] = self.__dict__["_loaded"]
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.target,)  # a worker process loads the file for itself

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        verdict = self.load()(question, reply, earlier)
        if isinstance(verdict, tuple):  # (False, "why") is true
            raise TypeError("the function returned a tuple, not True or False")
        return bool(verdict)

    def reads_tool_calls(self) -> bool:
        return True

    def reads_earlier(self) -> bool:
        return self._mentions_earlier

    @cached_property
    def _mentions_earlier(self) -> bool:
        """False if a plain function never mentions its third argument: a search then calls it far less."""
        function = self.load()
        if not inspect.isfunction(function) or function.__code__.co_argcount < 3:
            return True
        named = (step.argval for step in dis.get_instructions(function))
        mentioned = {
            name
            for one in named
            for name in (one if isinstance(one, tuple) else (one,))
            if isinstance(name, str)
        }
        return bool(mentioned & {function.__code__.co_varnames[2], "locals", "vars", "eval"})

    def describe(self) -> str:
        return f"{self.target} accepts it"


def _as_check(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    try:
        inspect.signature(function).bind("question", "reply", "earlier")
    except (TypeError, ValueError) as error:
        raise CapwiseError(f"{name} must take (question, reply, earlier).") from error
    # Calling one of these returns an object that is always true, which would accept every reply.
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise CapwiseError(f"{name} must be a plain function that returns True or False.")
    return function


class GivenFunction(Function):
    """One that a program gave as an object. It runs like any other, but has no stored form."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__dict__["_loaded"] = _as_check(function, "A function that is a check")

    @property
    def target(self) -> str:
        raise CapwiseError(
            "A plan whose check is a function object cannot be saved: put the function in a file, "
            'and name it in the check, as in "python:checks.py:my_check".'
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GivenFunction) and other.load() is self.load()

    def __hash__(self) -> int:
        return id(self.load())

    def __repr__(self) -> str:
        return f"GivenFunction({self.load()!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return GivenFunction, (self.load(),)

    def describe(self) -> str:
        name = getattr(self.load(), "__name__", "")
        return f"{name if name.isidentifier() else 'your function'} accepts it"


class UntrustedFunction(Function):
    """One that a policy names, when it was loaded without `allow_python`. Nothing can run it."""

    def load(self) -> Callable[..., Any]:
        raise CapwiseError(
            f"This policy runs Python code ({self.target}): pass --allow-python if you trust it."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return UntrustedFunction, (self.target,)


@dataclass(frozen=True)
class Combined(Check):
    """Parts are asked in order until one settles the verdict. A part that raises has rejected."""

    checks: tuple[Check, ...]

    def __post_init__(self) -> None:
        if not self.checks:
            raise CapwiseError("all(...) and any(...) need at least one check.")

    def reads_tool_calls(self) -> bool:
        return any(check.reads_tool_calls() for check in self.checks)

    def reads_earlier(self) -> bool:
        return any(check.reads_earlier() for check in self.checks)

    def reads_logprob(self, model: str, *, earlier: bool) -> bool:
        return any(check.reads_logprob(model, earlier=earlier) for check in self.checks)

    def _joined(self, word: str) -> str:
        parts = (f"({c.describe()})" if isinstance(c, Combined) else c.describe() for c in self.checks)
        return f" {word} ".join(parts)


@dataclass(frozen=True)
class AllOf(Combined):
    kind: Literal["all"] = field(default="all", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return all(check.passes(question, reply, earlier) for check in self.checks)

    def describe(self) -> str:
        return self._joined("and")


@dataclass(frozen=True)
class AnyOf(Combined):
    """A part that cannot read a tool call has no say on it, or it would overrule those that can."""

    kind: Literal["any"] = field(default="any", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        raised = []
        for check in self.checks:
            try:
                has_say = check.reads_tool_calls() or not reply.tool_call
                if has_say and check.accepts(question, reply, earlier):
                    return True
            except (Exception, SystemExit) as error:
                raised.append(error)
        if raised:
            raise raised[0]
        return False

    def describe(self) -> str:
        return self._joined("or")
