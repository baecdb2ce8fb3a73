"""The learned check as a check, which a replay and a live request run like any other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, get_args

import numpy as np

from capwise.core.arrays import Floats
from capwise.core.request import Request
from capwise.plans.check import Check, Missing, Reply
from capwise.predict.accept import AcceptRule, Evidence, Reading, likeliest
from capwise.predict.features import Questions
from capwise.predict.predictor import Difficulty

Measure = Literal["confidence", "advantage"]
MEASURES: tuple[Measure, ...] = get_args(Measure)


class Assesses(Protocol):
    @property
    def reads_tool_calls(self) -> bool: ...

    def assess(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> Floats: ...

    def likeliest(self, question: str, replies: Sequence[Reply]) -> int: ...

    def reads_logprob(self, model: str) -> bool: ...


@dataclass(frozen=True)
class Assessor:
    models: tuple[str, ...]
    read_difficulty: Callable[[Questions], Difficulty]
    rule: AcceptRule
    read_request: Callable[[Request], Questions]
    reads_tool_calls = True

    def assess(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> Floats:
        """The `MEASURES` of a reply, given the one just before it if another model finished that."""
        if reply.logprob is None and not reply.tool_call and self.reads_logprob(reply.model):
            raise Missing("the logprob", reply.model)
        before = [one for one in earlier[-1:] if one.finished and one.model != reply.model]
        difficulty, (own, *heard) = self._read(question, [reply, *before])
        return self.rule.assess(own, heard[0] if heard else None, difficulty)[:, 0]

    def likeliest(self, question: str, replies: Sequence[Reply]) -> int:
        readings = self._read(question, replies)[1]
        worth = [[self.rule.worth(a, None if a is b else b) for b in readings] for a in readings]
        return int(likeliest(np.array(worth), np.array([[reply.usable] for reply in replies]))[0])

    def reads_logprob(self, model: str) -> bool:
        return bool(self.rule.reads_logprob[self.models.index(model)])

    def _read(self, question: str, replies: Sequence[Reply]) -> tuple[Difficulty, list[Reading]]:
        asked = self.read_request(replies[0].request or Request.of(question))
        difficulty, readings = self.read_difficulty(asked), []
        for reply in replies:
            model = self.models.index(reply.model)
            evidence = Evidence.of([reply], asked.terms, reads_text=self.rule.reads_text[model])
            readings.append(self.rule.read(model, evidence, difficulty))
        return difficulty, readings


@dataclass(frozen=True)
class Learned(Check):
    measure: Measure
    threshold: float
    likeliest: bool = False  # on accepting, serve the likeliest right of the replies so far
    assessor: Assesses | None = field(default=None, repr=False, compare=False)  # given by the policy
    kind: Literal["learned"] = field(default="learned", kw_only=True)

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        if self == LIKELIEST:
            return True
        if self.assessor is None:
            raise ValueError("a learned check runs only as part of its policy")
        measures = self.assessor.assess(question, reply, earlier)
        return bool(measures[MEASURES.index(self.measure)] >= self.threshold)

    def picks(self) -> bool:
        return self.likeliest

    def pick(self, question: str, replies: Sequence[Reply]) -> int:
        if self.likeliest and self.assessor is not None:
            return self.assessor.likeliest(question, replies)
        return len(replies) - 1

    def reads_tool_calls(self) -> bool:
        return self.assessor is not None and self.assessor.reads_tool_calls

    def reads_earlier(self) -> bool:
        return True

    def reads_logprob(self, model: str, *, earlier: bool) -> bool:
        return self.assessor is not None and self.assessor.reads_logprob(model)

    def describe(self) -> str:
        if self.likeliest:
            return "the likeliest right of the replies"
        return f"its learned {self.measure} is at least {self.threshold:g}"


LIKELIEST = Learned("confidence", 0.0, likeliest=True)  # it accepts any reply, and then picks
