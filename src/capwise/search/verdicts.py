"""Every check's verdicts on some trials, the learned check's too, and the replay of a plan from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Check, Finished, Reply
from capwise.plans.plan import Plan
from capwise.plans.rules import Logprob
from capwise.predict.accept import AcceptRule, Reading
from capwise.predict.learned import MEASURES, Learned
from capwise.predict.predictor import Difficulty
from capwise.replay.engine import Replay
from capwise.replay.recorded import Recorded
from capwise.replay.samples import with_samples
from capwise.search.replies import Replies
from capwise.train.examples import Examples


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Arms are indices into the examples' own."""

    replies: Replies
    examples: Examples
    difficulty: Difficulty
    models: Sequence[int]  # those that cascades may use
    rule: AcceptRule | None = None
    readings: dict[int, Reading] = field(default_factory=dict)  # by source arm, as far as they were made
    _assessed: dict[tuple[int, int | None], Floats] = field(default_factory=dict, init=False)

    def on(self, examples: Examples, difficulty: Difficulty) -> "Verdicts":
        return replace(self, examples=examples, difficulty=difficulty, readings={})

    @cached_property
    def usable(self) -> Bools:
        """[trials, arms]: replies that a check may accept."""
        usable: Bools = self.replies.usable[self.examples.trials]
        return usable

    def measures(self, arms: tuple[int, ...]) -> Floats:
        """[MEASURES, trials] of the last arm's replies. NaN where one lacks a logprob that the rule reads."""
        source, model = self.replies.source, self.examples.layout.model
        alone = self._assess(source[arms[-1]], None)
        if len(arms) == 1 or model[arms[-2]] == model[arms[-1]]:
            return alone
        after = self._assess(source[arms[-1]], source[arms[-2]])
        return np.where(self.examples.finished[:, arms[-2]], after, alone)

    def accepted(self, checks: Sequence[Check], arms: tuple[int, ...]) -> Bools:
        """[checks, trials]: on the last of the arms, after the others."""
        accepted, measures = np.tile(self.usable[:, arms[-1]], (len(checks), 1)), None
        for row, check in zip(accepted, checks, strict=True):
            if isinstance(check, Logprob):  # thresholds differ by fold, and are not worth keeping
                row &= self.examples.recorded.logprob(self.examples.arms[arms[-1]]) >= check.threshold
            elif isinstance(check, Learned):
                measures = self.measures(arms) if measures is None else measures
                row &= measures[MEASURES.index(check.measure)] >= check.threshold
            elif not isinstance(check, Finished):
                row &= self.replies.accepted(check, arms)[self.examples.trials]
        return accepted

    def replay(self, plan: Plan) -> Replay:
        """On every trial, with the log's own cached tokens, and an estimate where an outcome is missing."""
        plan = with_samples(plan)
        stages = list(plan.stages)
        for at, stage in enumerate(plan.stages):
            if not isinstance(stage.check, Finished):
                stages[at] = replace(stage, check=_Settled(self._settle(stage.check, plan.arms[: at + 1])))
        return replace(self.examples.grid.replay(self.examples.recorded, Plan(tuple(stages))), plans=(plan,))

    def _settle(self, check: Check, arms: tuple[Arm, ...]) -> Bools:
        if any(arm.sample for arm in arms):
            return self.replies.accepted_of_samples(check, arms)[self.examples.trials]
        accepted: Bools = self.accepted([check], tuple(map(self.examples.arms.index, arms)))[0]
        return accepted

    def _assess(self, arm: int, earlier: int | None) -> Floats:
        assert self.rule is not None
        if (arm, earlier) not in self._assessed:
            own, before = self._reading(arm), None if earlier is None else self._reading(earlier)
            measures = self.rule.assess(own, before, self.difficulty)
            if self.rule.reads_logprob[own.model]:
                recorded, named = self.examples.recorded, self.examples.arms[arm]
                measures[:, np.isnan(recorded.logprob(named)) & ~recorded.tool_call(named)] = np.nan
            self._assessed[arm, earlier] = measures
        return self._assessed[arm, earlier]

    def _reading(self, arm: int) -> Reading:
        assert self.rule is not None
        if arm not in self.readings:
            evidence = self.replies.evidence[arm][self.examples.trials]
            self.readings[arm] = self.rule.read(self.examples.layout.model[arm], evidence, self.difficulty)
        return self.readings[arm]


@dataclass(frozen=True, eq=False)
class _Settled(Check):
    """Stands in for a check whose verdicts are known."""

    accepted: Bools

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        raise TypeError("a settled check is only replayed")

    def accepts_all(self, recorded: Recorded, arms: Sequence[Arm], trials: Ints) -> Bools:
        return self.accepted[trials]

    def reads_tool_calls(self) -> bool:
        return True

    def describe(self) -> str:
        return "it was accepted"
