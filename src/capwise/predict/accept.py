"""The learned check: how likely a reply is right, and whether asking on is worth its price."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Reply, Verdict, judge
from capwise.plans.obeys import ObeysRequest
from capwise.predict.predictor import RIGHT, Difficulty
from capwise.predict.rows import Rows
from capwise.predict.text import count_terms
from capwise.predict.trees import expit
from capwise.predict.vocabulary import Vocabulary

_TAIL = 500  # characters: where a reply concludes, or hedges
_HEAD = 300  # characters: where a free-text reply states its point
_SUREST = 1e-3  # log-probabilities nearer to 0 than this are told apart only by rounding
_RUNS = re.compile(r"(?P<letters>[^\W\d]+)|\d")


@dataclass(frozen=True, eq=False)
class Evidence:
    """What can be seen in one model's replies without a label, a row each."""

    terms: Rows
    gist: Rows  # the answer's terms that the question does not have
    key: NDArray[np.object_]
    # [replies, (log of its tokens, certainty)]. Certainty is the log-probability on a scale that spreads
    # out the many replies near 0, and NaN without one.
    amounts: Floats
    flaws: Floats  # [replies, (no answer, disobeys its request)]
    _alike: dict["Evidence", tuple[Bools, Floats]] = field(default_factory=dict)

    @classmethod
    def of(cls, replies: Sequence[Reply], asked: Rows, reads_text: bool) -> "Evidence":
        said = [_said(reply) if reads_text else ("", reply.answer) for reply in replies]
        gist = count_terms([(text if answer is None else answer)[:_HEAD] for text, answer in said])
        tokens, logprob = np.array([(reply.output_tokens, reply.logprob) for reply in replies], float).T
        disobeys = [
            reads_text and judge(ObeysRequest(), "", one, ())[0] is Verdict.REJECTED for one in replies
        ]
        return cls(
            count_terms([f"{text[-_TAIL:]} {_shape(answer)}" for text, answer in said]),
            gist.keep(~gist.within(asked)),
            np.array([reply.agreement_key for reply in replies], object),
            np.column_stack([np.log1p(np.nan_to_num(tokens)), -np.log(_SUREST - np.minimum(logprob, 0))]),
            np.column_stack([[answer is None for _, answer in said], disobeys]),
        )

    def __getitem__(self, rows: Ints) -> "Evidence":
        return Evidence(
            self.terms[rows], self.gist[rows], self.key[rows], self.amounts[rows], self.flaws[rows]
        )

    def likeness(self, other: "Evidence") -> tuple[Bools, Floats]:
        """Whether replies agree, and the share of the shorter one's gist that the other has too."""
        if other not in self._alike:  # the search asks many times, for every pair of models
            fewest = np.maximum(np.minimum(self.gist.sizes, other.gist.sizes), 1)
            overlap = self.gist.sum(self.gist.within(other.gist)) / fewest
            self._alike[other] = (self.key == other.key) & (self.key != ""), overlap
        return self._alike[other]


def _said(reply: Reply) -> tuple[str, str | None]:
    """Its text and its answer. A tool call is read as its name and arguments."""
    if reply.tool_calls:
        calls = (f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}" for call in reply.tool_calls)
        return " ".join(calls), None
    return (reply.text or "").strip(), reply.answer


def _shape(answer: str | None) -> str:
    """An answer's form as one word, the same for 3.75 and 1.25: odd forms are often wrong."""
    form = "" if answer is None else _RUNS.sub(lambda run: "a" if run["letters"] else "9", answer[:40])
    return "shape" + "".join(chr(97 + ord(character) % 26) for character in form[:8])


@dataclass(frozen=True)
class Reading:
    """One model's replies, each judged on its own."""

    model: int
    evidence: Evidence
    amounts: Floats  # the evidence's, standardised, and 0 where missing or unused
    log_odds: Floats


@dataclass(frozen=True)
class AcceptRule:
    """Linear models on the features below.

    An earlier reply is indexed by its model, or by -1 for none. The rival is the most accurate model not
    yet heard, and stands for whatever the plan would ask next.
    """

    reads_text: Bools  # [models]: the log had the text, so the rule was not fitted on lengths alone
    reads_logprob: Bools  # [models]
    vocabulary: Vocabulary
    scales: Floats  # [models, (mean, spread), amounts]
    text: Floats  # [models, columns + `known`]
    alone: Floats  # [models, `alone_features`]
    after: Floats  # [earlier, models, (right, rival right, rival's log cost), `after_features`]
    rival: Ints  # [earlier, models]
    # Weights for a plan that ends by serving the likeliest of its replies.
    merit: Floats | None = None
    support: Floats | None = None

    def read(self, model: int, evidence: Evidence, difficulty: Difficulty) -> Reading:
        own = unjudged(model, evidence, self.scales[model], reads_logprob=self.reads_logprob[model])
        words, text = self.vocabulary.weigh(evidence.terms), self.text[model]
        wording = (
            words.sum(words.data * text.take(words.indices)) + known(own, difficulty) @ text[words.width :]
        )
        return replace(own, log_odds=alone_features(own, difficulty, wording) @ self.alone[model])

    def assess(self, own: Reading, earlier: Reading | None, difficulty: Difficulty) -> Floats:
        """[(confidence, advantage), replies].

        Confidence is the chance that the reply is right. Advantage is that less the rival's chance, over
        what the rival would cost here as a multiple of its usual cost.
        """
        pair = -1 if earlier is None else earlier.model, own.model
        features = after_features(own, earlier, difficulty, self.rival[pair])
        heads = self.after[pair] @ features.T
        confidence = expit(heads[0])
        return np.array([confidence, (confidence - expit(heads[1])) / np.exp(heads[2].clip(-3, 3))])

    def worth(self, own: Reading, other: Reading | None) -> Floats:
        """A reply's own merit, or the support that another gives it. See `likeliest`."""
        assert self.merit is not None
        assert self.support is not None
        if other is None:
            which = np.broadcast_to(
                np.arange(len(self.scales)) == own.model, (len(own.log_odds), len(self.scales))
            )
            return np.asarray(np.column_stack([which, own.log_odds, own.amounts]) @ self.merit)
        agree, overlap = own.evidence.likeness(other.evidence)
        return np.asarray(np.column_stack([agree, agree * expit(other.log_odds), overlap]) @ self.support)


def likeliest(worth: Floats, usable: Bools) -> Ints:
    """Per trial, the usable reply whose merit and support add up to most; of equals, the latest.

    `worth` is [replies, replies, trials], with merit on the diagonal, and `usable` is [replies, trials].
    """
    picked, most = np.zeros(usable.shape[1], np.intp), np.full(usable.shape[1], -np.inf)
    for at, total in enumerate((worth * usable).sum(axis=1)):
        better = usable[at] & (total >= most)
        picked, most = np.maximum(picked, at * better), np.where(better, total, most)
    return picked


def unjudged(model: int, evidence: Evidence, scale: Floats, *, reads_logprob: bool) -> Reading:
    amounts = np.nan_to_num((evidence.amounts - scale[0]) / scale[1]).clip(-4, 4) * [1, reads_logprob]
    return Reading(model, evidence, amounts, np.zeros(len(amounts)))


def known(own: Reading, difficulty: Difficulty) -> Floats:
    """Fitted beside the words, at about one word's weight, so that those are credited only with the rest."""
    return 0.3 * np.column_stack([difficulty.scores[:, RIGHT, own.model] / 3, own.amounts])


def alone_features(own: Reading, difficulty: Difficulty, wording: Floats) -> Floats:
    """`wording` is what the ridge on the reply's last words says."""
    question = difficulty.scores[:, :, own.model], difficulty.overall
    # A ridge's scores are shrunk to about a third of the other features' spread.
    reply = own.amounts, own.amounts**2 / 2, own.evidence.flaws, 3 * wording
    return np.column_stack([np.ones(len(wording)), *question, *reply])


AGREES = 8  # the column of `after_features` that says whether the two replies agree


def after_features(own: Reading, earlier: Reading | None, difficulty: Difficulty, rival: int) -> Floats:
    pair = np.zeros((len(own.log_odds), 6))
    if earlier is not None:
        agree, overlap = own.evidence.likeness(earlier.evidence)
        pair = np.column_stack([earlier.log_odds, earlier.amounts, agree, agree * earlier.log_odds, overlap])
    reply = own.log_odds, own.amounts, own.amounts[:, 0] ** 2 / 2
    return np.column_stack(
        [np.ones(len(pair)), *reply, pair, difficulty.overall, difficulty.scores[..., rival]]
    )
