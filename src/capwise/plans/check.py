"""What a check sees and how its verdict is reached, the same in a replay and live."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from capwise.answers.extract import canonical, extract_answer, normalise_text
from capwise.answers.thinking import visible
from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Ints
from capwise.core.completion import Completion, as_dict, first_choice
from capwise.core.request import Request

if TYPE_CHECKING:
    from capwise.replay.recorded import Recorded

LABELS = frozenset({"correct", "reference"})
# The columns of an outcome that are known of a live reply too, and so can be read by a check.
LIVE_COLUMNS = (
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "finish_reason",
    "latency_s",
    "logprob",
)


class Missing(LookupError):
    """A check needs something that a reply came without. That is a rejection, which is reported."""

    def __init__(self, what: str, model: str) -> None:
        super().__init__(f"{what} of {model}")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any  # parsed; None if they are not JSON, as when the call was cut

    @classmethod
    def all_in(cls, listed: object) -> tuple["ToolCall", ...]:
        """From a message's `tool_calls`."""
        return tuple(map(cls._read, listed)) if isinstance(listed, list) else ()

    @classmethod
    def _read(cls, call: object) -> "ToolCall":
        function = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            return cls("", None)
        name, arguments = str(function.get("name")), function.get("arguments")
        if not isinstance(arguments, str):  # parsed by a server or a log already, or a custom tool's input
            return cls(name, function.get("input", {}) if arguments is None else arguments)
        try:
            return cls(name, strict_json(arguments.strip() or "{}"))
        except ValueError:
            return cls(name, None)


def strict_json(text: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError as error:
        raise ValueError("nested too deeply") from error


@dataclass(frozen=True)
class Reply:
    """A model's reply as a check sees it: never the reference or the label."""

    model: str
    text: str | None  # without reasoning; None where the log kept no text
    answer: str | None
    finished: bool  # not cut and not empty
    output_tokens: float
    tool_call: bool = False
    columns: Mapping[str, Any] = field(default_factory=dict)
    tool_calls: tuple[ToolCall, ...] = ()  # empty beside `tool_call` where the log did not keep them
    logprob: float | None = None  # the mean over the answer's tokens
    refused: bool = False  # by the model, or by a content filter
    request: Request | None = field(default=None, repr=False, compare=False)  # the one that it answers

    @classmethod
    def from_completion(
        cls, request: Request, arm: Arm, completion: Completion, *, truncated: bool
    ) -> "Reply":
        """A live reply, read as a recorded one would be: one that did not finish shows nothing."""
        text, tool_call = visible(completion.text), calls_tools(completion)
        columns = {name: getattr(completion, name) for name in LIVE_COLUMNS} | {"max_tokens": arm.cap}
        if truncated or not (tool_call or completion.media or text.strip()):
            return cls(arm.model, "", None, False, completion.output_tokens, columns=columns, request=request)
        return cls(
            arm.model,
            text,
            extract_answer(completion.text),
            finished=True,
            output_tokens=completion.output_tokens,
            tool_call=tool_call,
            columns=columns,
            tool_calls=ToolCall.all_in(completion.tool_calls or _function_calls(completion)),
            logprob=completion.logprob,
            refused=completion.refused,
            request=request,
        )

    @property
    def usable(self) -> bool:
        """No check can accept a reply that is cut, empty or a refusal, or a tool call that cannot be run."""
        return self.finished and not self.refused and runnable(self.tool_calls)

    @cached_property
    def agreement_key(self) -> str:
        if not self.usable:
            return ""
        return calls_key(self.tool_calls) if self.tool_call else agreement_key(self.answer, self.text)


def calls_tools(completion: Completion) -> bool:
    return bool(completion.tool_calls) or completion.finish_reason == "tool_calls"


def _function_calls(completion: Completion) -> list[Any]:
    """Of the older `functions` API, which must not be a way past a check."""
    call = as_dict(first_choice(completion.body or {}).get("message")).get("function_call")
    return [call] if call else []


def runnable(calls: Sequence[ToolCall]) -> bool:
    return all(call.arguments is not None for call in calls)


def agreement_key(answer: str | None, text: str | None) -> str:
    """Two replies agree when their keys are equal and not empty."""
    return canonical(answer) if answer is not None else normalise_text(text or "")


def calls_key(calls: Sequence[ToolCall]) -> str:
    """Blind to ids, to the order of keys and of parallel calls, and to 2 against 2.0."""

    def whole(number: str) -> float:
        return int(value) if (value := float(number)).is_integer() else value

    each = (json.loads(json.dumps([call.name, call.arguments]), parse_float=whole) for call in calls)
    return "".join(sorted(f"\0{json.dumps(call, sort_keys=True)}" for call in each))


@dataclass(frozen=True)
class Check(ABC):
    """A rule that accepts or rejects a finished reply. Its fields are its stored form."""

    @abstractmethod
    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool: ...

    @abstractmethod
    def describe(self) -> str:
        """The condition in words, to follow "accept it if"."""

    def accepts_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Bools | None:
        """`accepts` for the last of `arms` in many trials at once, or None to be asked reply by reply."""
        return None

    def passes(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        """`accepts`, but a built-in check of text lets a tool call through: it has no answer to read."""
        unread = reply.tool_call and not self.reads_tool_calls()
        return unread or bool(self.accepts(question, reply, earlier))

    def reads_tool_calls(self) -> bool:
        return False

    def reads_earlier(self) -> bool:
        """Whether its verdict may depend on the replies of earlier stages."""
        return False

    def reads_logprob(self, model: str, *, earlier: bool) -> bool:
        """Whether it reads that of the model's reply: the one that it judges, or an `earlier` one."""
        return False

    def picks(self) -> bool:
        """Whether, on accepting a reply, it may serve an earlier one in its place."""
        return False

    def pick(self, question: str, replies: Sequence[Reply]) -> int:
        """Which usable reply to serve, once it has accepted the last."""
        return len(replies) - 1

    def pick_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Ints:
        each = zip(recorded.grid.texts(trials), *(recorded.replies(arm, trials) for arm in arms), strict=True)
        return np.array([self.pick(question, replies) for question, *replies in each], np.intp)


@dataclass(frozen=True)
class Finished(Check):
    kind: Literal["finished"] = field(default="finished", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return reply.finished

    def accepts_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Bools:
        return np.ones(len(trials), bool)

    def describe(self) -> str:
        return "it finishes"


@dataclass(frozen=True)
class Agrees(Check):
    """Accepts the answer that any earlier stage gave. At the first stage it therefore always rejects."""

    tool_calls: bool = True  # compare them too. A format 1 policy was fitted letting each through.
    kind: Literal["agrees"] = field(default="agrees", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return bool(reply.agreement_key) and any(reply.agreement_key == r.agreement_key for r in earlier)

    def accepts_all(self, recorded: "Recorded", arms: Sequence[Arm], trials: Ints) -> Bools:
        own = recorded.agreement_codes(arms[-1])[trials]
        agrees = np.zeros(len(trials), bool)
        for arm in arms[:-1]:
            agrees |= (own >= 0) & (own == recorded.agreement_codes(arm)[trials])
        return agrees

    def reads_tool_calls(self) -> bool:
        return self.tool_calls

    def reads_earlier(self) -> bool:
        return True

    def describe(self) -> str:
        return "it agrees with an earlier reply"


class Verdict(Enum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    RAISED = "raised"  # a rejection, reported apart


def error_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def judge(check: Check, question: str, reply: Reply, earlier: Sequence[Reply]) -> tuple[Verdict, str]:
    """The verdict, and the error if the check raised."""
    try:
        accepted = reply.usable and check.passes(question, reply, earlier)
    except (Exception, SystemExit) as error:
        return Verdict.RAISED, error_line(error)
    return Verdict.ACCEPTED if accepted else Verdict.REJECTED, ""
