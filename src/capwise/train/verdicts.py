"""Each check's verdict on every trial, worked out once for the thousands of plans that share it."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Agrees, Check, Finished, Reply
from capwise.plans.obeys import ObeysRequest, constrains
from capwise.plans.plan import Plan
from capwise.plans.rules import Logprob
from capwise.plans.spec import parse_check, require_live, split_checks
from capwise.predict.accept import AcceptRule, Evidence, Reading, likeliest
from capwise.predict.learned import LIKELIEST, MEASURES, Learned
from capwise.predict.predictor import Difficulty
from capwise.replay.engine import Replay, verdicts
from capwise.replay.inputs import check_warnings, require_inputs
from capwise.replay.recorded import Recorded
from capwise.train.accept import fit_accept_rule
from capwise.train.examples import Examples, Split

_JUDGING = threading.Lock()  # folds run in threads, and a user's function need not be safe in them
_FITTED = ("learned", "logprob")  # checks whose thresholds the search sets


class Replies:
    """What checks make of the recorded replies. No label is read, so all folds share it."""

    def __init__(
        self, examples: Examples, rules: Sequence[Check], *, learned: bool, logprob: bool = False
    ) -> None:
        self.examples, self.rules, self.logprob = examples, tuple(rules), logprob
        self._accepted: dict[tuple[Check, tuple[int, ...]], Bools] = {}
        # Arms whose caps were derived from the same run have the same replies: the largest speaks for all.
        rows = [examples.grid.cells(arm).row.tobytes() for arm in examples.arms]
        largest = {row: arm for arm, row in enumerate(rows)}
        self.source, sources = [largest[row] for row in rows], list(largest.values())
        self.usable: Bools = np.column_stack([examples.recorded.usable(arm) for arm in examples.arms])
        self.reads_text = np.zeros(len(examples.models), bool)
        self.evidence: dict[int, Evidence] = {}
        if learned:
            everyone = np.arange(len(examples))
            replies = [list(examples.recorded.replies(examples.arms[arm], everyone)) for arm in sources]
            models = examples.layout.model[sources]
            np.logical_or.at(
                self.reads_text, models, [any(one.text or one.tool_calls for one in some) for some in replies]
            )
            self.evidence = {
                arm: Evidence.of(some, examples.questions.terms, self.reads_text[model])
                for arm, some, model in zip(sources, replies, models, strict=True)
            }
        # A rule that raises on every reply is never chosen, so only the search can tell the user of it.
        self._errors = Counter[str]()
        for rule in self.rules:
            for arm in sources:
                self.accepted(rule, (arm,))
            alone, self._errors = self._errors, Counter()
            for arm, before in zip(sources, [*sources[1:], sources[0]], strict=True):
                self.accepted(rule, (before, arm))
            self._errors |= alone
        self.warnings = tuple(check_warnings(self._errors))

    @classmethod
    def of(cls, examples: Examples, given: Sequence[str | Check] | None) -> "Replies":
        """With the checks of `--checks`, or else all that the log has something for."""
        log = examples.grid.log
        if not given:
            rules: list[Check] = [Agrees()] if {"response", "answer", "tool_calls"} & set(log.columns) else []
            if "request" in log.table and any(map(constrains, examples.recorded.requests)):
                rules.append(ObeysRequest())
            return cls(examples, rules, learned=True, logprob=not np.isnan(log.logprob).all())
        named: list[str | Check] = []
        for item in [given] if isinstance(given, str | Check) else given:
            named += split_checks(item, _FITTED) if isinstance(item, str) else [item]
        rules = [parse_check(one) if isinstance(one, str) else one for one in named if one not in _FITTED]
        for rule in (*rules, *([Logprob(0)] if "logprob" in named else ())):
            require_inputs(rule, log)
            require_live(rule)
        rules = [rule for rule in dict.fromkeys(rules) if not isinstance(rule, Finished)]
        return cls(examples, rules, learned="learned" in named, logprob="logprob" in named)

    def accepted(self, check: Check, arms: tuple[int, ...]) -> Bools:
        """The replay's verdicts on the last of `arms`, after the others."""
        if not check.reads_earlier():
            arms = arms[-1:]
        if (check, arms) not in self._accepted:
            examples, sources = self.examples, tuple(self.source[arm] for arm in arms)
            accepted = self.usable[:, arms[-1]].copy()
            unasked = accepted
            if sources != arms:
                known = self.accepted(check, sources)
                # Where the earlier replies finished too, the check has seen these very replies.
                same = examples.finished[:, arms].all(axis=1) & (not examples.recorded.cap_was_read)
                unasked, accepted = accepted & ~same, accepted & known
            with _JUDGING:
                named, trials = [examples.arms[arm] for arm in arms], np.flatnonzero(unasked)
                accepted[trials] = verdicts(examples.recorded, check, named, trials, self._errors)
            self._accepted[check, arms] = accepted
        return self._accepted[check, arms]


@dataclass(frozen=True, eq=False)
class _Settled(Check):
    """Stands in for a check whose verdicts are known."""

    check: Check
    accepted: Bools
    picked: Ints | None

    def accepts(self, question: str, reply: Reply, earlier: Sequence[Reply]) -> bool:
        return self.check.accepts(question, reply, earlier)

    def accepts_all(self, recorded: Recorded, arms: Sequence[Arm], trials: Ints) -> Bools:
        return self.accepted[trials]

    def picks(self) -> bool:
        return self.picked is not None

    def pick_all(self, recorded: Recorded, arms: Sequence[Arm], trials: Ints) -> Ints:
        return super().pick_all(recorded, arms, trials) if self.picked is None else self.picked[trials]

    def reads_tool_calls(self) -> bool:
        return True

    def describe(self) -> str:
        return self.check.describe()


class Verdicts:
    """Verdicts under one split. A learned check judges each trial by the version that never saw it."""

    def __init__(self, replies: Replies, split: Split, difficulty: Difficulty, models: Sequence[int]) -> None:
        self.replies, self.examples, self.split = replies, replies.examples, split
        self._difficulty, self._model = difficulty, replies.examples.layout.model
        self._index = {arm: index for index, arm in enumerate(self.examples.arms)}
        self._readings: dict[int, Reading] = {}  # by source arm, as are the next two
        self._assessed: dict[tuple[int, int | None], Floats] = {}
        self._worths: dict[tuple[int, int], Floats] = {}
        self.rule: AcceptRule | None = None
        if replies.evidence:
            top = self.examples.layout.top
            evidence = {model: replies.evidence[top[model]] for model in models}
            self.rule, readings = fit_accept_rule(
                self.examples, split, difficulty, evidence, replies.reads_text
            )
            self._readings = {top[model]: reading for model, reading in readings.items()}

    def measures(self, arms: tuple[int, ...]) -> Floats:
        """[MEASURES, trials] of the last arm's replies. NaN where one lacks a logprob that the rule reads."""
        source = self.replies.source
        alone = self._assess(source[arms[-1]], None)
        if len(arms) == 1 or self._model[arms[-2]] == self._model[arms[-1]]:
            return alone
        after = self._assess(source[arms[-1]], source[arms[-2]])
        return np.where(self.examples.finished[:, arms[-2]], after, alone)

    def accepted(self, checks: Sequence[Check], arms: tuple[int, ...]) -> Bools:
        """[checks, trials]: on the last of the arms, after the others."""
        accepted, measures = np.tile(self.replies.usable[:, arms[-1]], (len(checks), 1)), None
        for row, check in zip(accepted, checks, strict=True):
            if isinstance(check, Logprob):  # thresholds differ by fold, and are not worth keeping
                row &= self.examples.recorded.logprob(self.examples.arms[arms[-1]]) >= check.threshold
            elif isinstance(check, Learned) and check != LIKELIEST:
                measures = self.measures(arms) if measures is None else measures
                row &= measures[MEASURES.index(check.measure)] >= check.threshold
            elif not isinstance(check, Finished | Learned):
                row &= self.replies.accepted(check, arms)
        return accepted

    def picked(self, arms: tuple[int, ...]) -> Ints:
        """[trials]: the place in `arms` of the likeliest reply. Nothing is picked after an unusable one."""
        sources = [self.replies.source[arm] for arm in arms]
        worth = [[self._worth(own, other) for other in sources] for own in sources]
        usable = self.replies.usable.T[list(arms)]
        return np.where(usable[-1], likeliest(np.array(worth), usable), len(arms) - 1)

    def settle(self, plan: Plan, kinds: type[Check] = Check) -> Plan:
        """The plan, with its checks of these kinds replaced by their verdicts."""
        arms, stages = tuple(self._index[arm] for arm in plan.arms), list(plan.stages)
        for at, stage in enumerate(plan.stages):
            if isinstance(check := stage.check, kinds) and not isinstance(check, Finished):
                picked = self.picked(arms[: at + 1]) if check.picks() else None
                stages[at] = replace(
                    stage, check=_Settled(check, self.accepted([check], arms[: at + 1])[0], picked)
                )
        return Plan(tuple(stages))

    def replay(self, plan: Plan) -> Replay:
        return self.examples.replay([self.settle(plan)])

    def _assess(self, arm: int, earlier: int | None) -> Floats:
        if (arm, earlier) not in self._assessed:
            own, before = self._reading(arm), None if earlier is None else self._reading(earlier)
            measures = self._fitted.assess(own, before, self._difficulty, self.split.fold)
            if self._fitted.reads_logprob[own.model]:
                recorded, named = self.examples.recorded, self.examples.arms[arm]
                measures[:, np.isnan(recorded.logprob(named)) & ~recorded.tool_call(named)] = np.nan
            self._assessed[arm, earlier] = measures
        return self._assessed[arm, earlier]

    def _worth(self, arm: int, other: int) -> Floats:
        if (arm, other) not in self._worths:
            beside = None if other == arm else self._reading(other)
            self._worths[arm, other] = self._fitted.worth(self._reading(arm), beside, self.split.fold)
        return self._worths[arm, other]

    def _reading(self, arm: int) -> Reading:
        if arm not in self._readings:
            evidence = self.replies.evidence[arm]
            self._readings[arm] = self._fitted.read(
                self._model[arm], evidence, self._difficulty, self.split.fold
            )
        return self._readings[arm]

    @property
    def _fitted(self) -> AcceptRule:
        if self.rule is None:
            raise ValueError("no check was learned")
        return self.rule
