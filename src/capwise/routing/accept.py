"""The learned accept rule: how likely a finished reply is right, and whether asking on is worth its price."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from capwise.answers.loops import loop_score
from capwise.outcomes.grid import Bools, Floats, Ints
from capwise.plans.check import Reply
from capwise.routing.examples import Examples, Split
from capwise.routing.linear import logistic, moments, ridge, sparse_ridge
from capwise.routing.signals import LIGHT, NEIGHBOURS, RIGHT, STRONG, Signals
from capwise.routing.text import Vocabulary, count_terms

_TAIL = 500  # characters: where a reply concludes, or hedges
_HEAD = 300  # characters: where a free-text reply states its point
_TEXT_ALPHA, _ALPHA = 5.0, 3.0
_ALONE, _AFTER = 11, 15  # features of a reply on its own, and after an earlier one
_RUNS = re.compile(r"(?P<letters>[^\W\d]+)|\d")


@dataclass(frozen=True)
class Evidence:
    """What a gateway can see in one model's replies, a row each."""

    terms: sparse.csr_array
    gist: sparse.csr_array  # the answer's terms that the question does not have
    key: NDArray[np.object_]
    log_tokens: Floats
    flaws: Floats  # [replies, (loop score, no answer)]

    @classmethod
    def of(cls, replies: Sequence[Reply], asked: sparse.csr_array, reads_text: bool) -> "Evidence":
        texts = [(reply.text or "").strip() if reads_text else "" for reply in replies]
        pairs = [(text, reply.answer) for text, reply in zip(texts, replies, strict=True)]
        gist = count_terms([(text if answer is None else answer)[:_HEAD] for text, answer in pairs]).sign()
        return cls(
            count_terms([f"{text[-_TAIL:]} {_shape(answer)}" for text, answer in pairs]),
            gist - gist.multiply(asked.sign()),
            np.array([reply.agreement_key for reply in replies], object),
            np.log1p(np.nan_to_num([reply.output_tokens for reply in replies])),
            np.array([(loop_score(text), answer is None) for text, answer in pairs], float),
        )


def _shape(answer: str | None) -> str:
    """An answer's form as one word, the same for 3.75 and 1.25: odd forms are often wrong."""
    form = "" if answer is None else _RUNS.sub(lambda run: "a" if run["letters"] else "9", answer[:40])
    return "shape" + "".join(chr(97 + ord(character) % 26) for character in form[:8])


@dataclass(frozen=True)
class Reading:
    """One model's replies, each judged on its own."""

    model: int
    evidence: Evidence
    length: Floats  # standardised
    log_odds: Floats


@dataclass(frozen=True)
class AcceptRule:
    """The versions axis is that of a `Split`; a saved rule keeps only the last.

    An earlier reply is indexed by its model, or by -1 for none. The rival is the most accurate model not
    yet heard, and stands for whatever the plan would ask next.
    """

    reads_text: Bools  # [models]: the log had the text, so the rule was not fitted on lengths alone
    vocabulary: Vocabulary
    lengths: Floats  # [models, (mean, spread)]
    text: Floats  # [versions, models, columns + 2]
    alone: Floats  # [versions, models, _ALONE]
    after: Floats  # [versions, earlier, models, (right, rival right, rival's log cost), _AFTER]
    rival: Ints  # [earlier, models]

    def final(self) -> "AcceptRule":
        return replace(self, text=self.text[-1:], alone=self.alone[-1:], after=self.after[-1:])

    def read(self, model: int, evidence: Evidence, signals: Signals, version: Ints) -> Reading:
        features = self._alone(model, evidence, signals, version, self._words(model, evidence, signals))
        log_odds = np.einsum("if,if->i", features, self.alone[version, model])
        return Reading(model, evidence, self._length(model, evidence), log_odds)

    def assess(self, own: Reading, earlier: Reading | None, signals: Signals, version: Ints) -> Floats:
        """[(confidence, advantage), replies].

        Confidence is the chance that the reply is right. Advantage is that less the rival's chance, over
        what the rival would cost here as a multiple of its usual cost.
        """
        weights = self.after[:, -1 if earlier is None else earlier.model, own.model]
        heads = np.einsum("if,ihf->hi", self._after(own, earlier, signals), weights[version])
        confidence = expit(heads[0])
        return np.array([confidence, (confidence - expit(heads[1])) / np.exp(heads[2].clip(-3, 3))])

    def _length(self, model: int, evidence: Evidence) -> Floats:
        length: Floats = ((evidence.log_tokens - self.lengths[model, 0]) / self.lengths[model, 1]).clip(-4, 4)
        return length

    def _words(self, model: int, evidence: Evidence, signals: Signals) -> sparse.csr_array:
        """With what is known without the words, so that they are credited only with the rest."""
        known = np.column_stack([signals.scores[:, LIGHT, RIGHT, model], self._length(model, evidence)])
        extra = sparse.csr_array((0.3 * known).astype(np.float32))
        return sparse.hstack([self.vocabulary.weigh(evidence.terms), extra], format="csr")

    def _alone(
        self, model: int, evidence: Evidence, signals: Signals, version: Ints, words: sparse.csr_array
    ) -> Floats:
        length = self._length(model, evidence)
        wording = (words @ self.text[:, model].T)[np.arange(len(version)), version]
        question = signals.scores[:, LIGHT, :, model], signals.scores[:, NEIGHBOURS, RIGHT, model]
        reply = length, length**2 / 2, evidence.flaws, 3 * wording
        return np.column_stack([np.ones(len(length)), *question, signals.overall, *reply])

    def _after(self, own: Reading, earlier: Reading | None, signals: Signals) -> Floats:
        pair = np.zeros((len(own.length), 5))
        if earlier is not None:
            mine, theirs = own.evidence, earlier.evidence
            agree = (mine.key == theirs.key) & (mine.key != "")
            fewest = np.minimum(np.diff(mine.gist.indptr), np.diff(theirs.gist.indptr))
            overlap = np.diff(mine.gist.multiply(theirs.gist).indptr) / np.maximum(fewest, 1)
            pair = np.column_stack(
                [earlier.log_odds, earlier.length, agree, agree * earlier.log_odds, overlap]
            )
        rival = signals.scores[..., self.rival[-1 if earlier is None else earlier.model, own.model]]
        reply = own.log_odds, own.length, own.length**2 / 2
        question = signals.overall, rival[:, LIGHT], 3 * rival[:, STRONG]
        return np.column_stack([np.ones(len(pair)), *reply, pair, *question])


def fit_accept_rule(
    examples: Examples, split: Split, signals: Signals, evidence: Mapping[int, Evidence], reads_text: Bools
) -> AcceptRule:
    """Fit on each model's longest run. `evidence` has the models that cascades may use."""
    top, train, count, versions = examples.layout.top, split.train, len(examples.models), len(split.sees)
    score, finished = examples.score[train][:, top], examples.finished[train][:, top]
    cost = examples.cost_usd[train][:, top]
    log_cost = np.log(cost + 0.01 * cost.mean(axis=0) + 1e-12)
    ranked = np.argsort(-split.weight @ score, kind="stable")
    vocabulary = Vocabulary.fit(sparse.vstack([one.terms[train] for one in evidence.values()]))
    rule = AcceptRule(
        reads_text,
        vocabulary,
        lengths=np.ones((count, 2)),
        text=np.zeros((versions, count, len(vocabulary.idf) + 2), np.float32),
        alone=np.zeros((versions, count, _ALONE)),
        after=np.zeros((versions, count + 1, count, 3, _AFTER)),
        rival=np.array(
            [
                [next((other for other in ranked if other not in (before, own)), own) for own in range(count)]
                for before in [*range(count), -1]
            ]
        ),
    )
    readings = {}
    for model, seen in evidence.items():
        sees = split.sees * finished[:, model]
        lengths = seen.log_tokens[train]
        rule.lengths[model] = lengths.mean(), lengths.std() + 0.05
        words = rule._words(model, seen, signals)
        target = _centred(score[:, [model]], sees)[0] / max(score[:, model].std(), 0.2)
        rule.text[:, model] = sparse_ridge(words[train], target, sees, _TEXT_ALPHA)[:, :, 0].T
        features = rule._alone(model, seen, signals, split.fold, words)
        rule.alone[:, model] = _fit_heads(features[train], [score[:, model]], None, sees)[:, 0]
        log_odds = np.einsum("if,if->i", features, rule.alone[split.fold, model])
        readings[model] = Reading(model, seen, rule._length(model, seen), log_odds)
    for model, own in readings.items():
        for before in (-1, *(other for other in readings if other != model)):
            sees = split.sees * finished[:, model] * (1 if before < 0 else finished[:, before])
            rival = rule.rival[before, model]
            features = rule._after(own, readings.get(before), signals)[train]
            chances = [score[:, model], score[:, rival] * (rival != model)]
            rule.after[:, before, model] = _fit_heads(features, chances, log_cost[:, [rival]], sees)
    return rule


def _centred(values: Floats, sees: Floats) -> tuple[Floats, Floats]:
    centre = sees[-1] @ values / max(sees[-1].sum(), 1e-9)
    return values - centre, centre


def _fit_heads(features: Floats, chances: Sequence[Floats], amount: Floats | None, sees: Floats) -> Floats:
    """[versions, heads, features]. Fitted on centred features, so one that never varied gets no weight."""
    centred, centre = _centred(features, sees)
    centred[:, 0], centre[0] = 1, 0
    heads: list[Any] = [logistic(centred, chance, sees, _ALPHA) for chance in chances]
    if amount is not None:
        gram, cross = moments(centred, _centred(amount, sees)[0], sees[-1:])
        heads.append(np.tile(ridge(gram, cross, np.full(len(centre), _ALPHA))[:, :, 0], (len(sees), 1)))
    weights = np.stack(heads, axis=1)
    # One base rate for all versions. Where there is little signal, differences in it would decide which
    # side of a threshold a reply falls on, and the saved rule would not escalate as its versions did.
    weights[:, :, 0] = weights[-1, :, 0]
    weights[:, :, 0] -= weights @ centre
    return weights
