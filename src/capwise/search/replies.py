"""What rule checks make of a log's replies, worked out once for the thousands of plans that share them."""

import copy
import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools
from capwise.plans.check import Agrees, Check, Finished
from capwise.plans.obeys import ObeysRequest, constrains
from capwise.plans.rules import Logprob
from capwise.plans.spec import CheckLike, as_check, require_live, split_checks
from capwise.predict.accept import Evidence
from capwise.replay.engine import verdicts
from capwise.replay.inputs import check_warnings, require_inputs
from capwise.train.examples import Examples

_JUDGING = threading.Lock()  # folds run in threads, and a user's function need not be safe in them
_FITTED = ("learned", "logprob")  # checks whose thresholds the search sets


class Replies:
    """Arrays cover the whole log. No label is read, so all folds share them."""

    def __init__(
        self, examples: Examples, rules: Sequence[Check], *, learned: bool, logprob: bool = False
    ) -> None:
        self.examples, self.rules, self.logprob = examples, tuple(rules), logprob
        self._accepted: dict[tuple[Check, tuple[int, ...] | tuple[Arm, ...]], Bools] = {}
        # Arms whose caps were derived from the same run have the same replies: the largest speaks for all.
        rows = [examples.grid.cells(arm).row.tobytes() for arm in examples.arms]
        largest = {row: arm for arm, row in enumerate(rows)}
        self.source, sources = [largest[row] for row in rows], list(largest.values())
        self.usable: Bools = np.column_stack([examples.recorded.usable(arm) for arm in examples.arms])
        self.reads_text = np.zeros(len(examples.models), bool)
        self.evidence: dict[int, Evidence] = {}
        if learned:
            self._read_evidence(sources)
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
    def of(cls, examples: Examples, given: Sequence[CheckLike] | None) -> "Replies":
        """With the checks of `--checks`, or else all that the log has something for."""
        log = examples.grid.log
        if not given:
            rules: list[Check] = [Agrees()] if {"response", "answer", "tool_calls"} & set(log.columns) else []
            if "request" in log.table and any(map(constrains, examples.recorded.requests)):
                rules.append(ObeysRequest())
            return cls(examples, rules, learned=True, logprob=not np.isnan(log.logprob).all())
        named: list[CheckLike] = []
        for item in [given] if isinstance(given, str | Check) or callable(given) else given:
            named += split_checks(item, _FITTED) if isinstance(item, str) else [item]
        rules = [as_check(one) for one in named if one not in _FITTED]
        for rule in (*rules, *([Logprob(0)] if "logprob" in named else ())):
            require_inputs(rule, log)
            require_live(rule)
        rules = [rule for rule in dict.fromkeys(rules) if not isinstance(rule, Finished)]
        return cls(examples, rules, learned="learned" in named, logprob="logprob" in named)

    def reading(self, examples: Examples) -> "Replies":
        """For the same trials under another scope, in which the learned check sees other questions."""
        other = copy.copy(self)
        other.examples = examples
        if self.evidence:
            other._read_evidence(list(self.evidence))
        return other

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

    def accepted_of_samples(self, check: Check, arms: tuple[Arm, ...]) -> Bools:
        """`accepted`, for arms that may be later samples, which have no index among the examples' own."""
        if not check.reads_earlier():
            arms = arms[-1:]
        if (check, arms) not in self._accepted:
            recorded = self.examples.recorded
            with _JUDGING:
                accepted = recorded.usable(arms[-1]).copy()
                accepted[accepted] = verdicts(recorded, check, arms, np.flatnonzero(accepted), self._errors)
            self._accepted[check, arms] = accepted
        return self._accepted[check, arms]

    def _read_evidence(self, sources: Sequence[int]) -> None:
        examples, everyone = self.examples, np.arange(len(self.examples))
        replies = [list(examples.recorded.replies(examples.arms[arm], everyone)) for arm in sources]
        models = examples.layout.model[list(sources)]
        has_text = [any(one.text or one.tool_calls for one in some) for some in replies]
        np.logical_or.at(self.reads_text, models, has_text)
        self.evidence = {
            arm: Evidence.of(some, examples.questions.terms, self.reads_text[model])
            for arm, some, model in zip(sources, replies, models, strict=True)
        }
