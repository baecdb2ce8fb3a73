"""What the wording of a question says about each model: how often it is right, and how long it runs."""

from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Bools, Floats
from capwise.predict.features import Questions
from capwise.predict.peers import Regression
from capwise.predict.rows import Rows
from capwise.predict.vocabulary import Familiarity, Vocabulary

STATISTICS_SCALE = 0.1  # ten statistics beside a row of text that has length 1
_PRIOR_WEIGHT = 1e-2  # one neighbour at a similarity of about 0.2
_CHUNK = 64  # questions whose similarities to all training trials are held at once


@dataclass(frozen=True)
class Encoding:
    """Targets are standardised, so 0 means "like the average question"."""

    scores: Floats  # [questions, learners, (RIGHT, LENGTH), models]
    statistics: Floats  # [questions, STATISTICS], standardised
    overall: Floats  # [questions, (RIGHT, LENGTH)]: over all models, standardised
    familiar: Bools


@dataclass(frozen=True)
class Encoder:
    """A ridge picks up topics, and neighbours small families of questions. With embeddings, one more of each
    knows a paraphrase for what it is.
    """

    vocabulary: Vocabulary
    centre: Floats  # [STATISTICS]
    spread: Floats
    weights: Floats  # [columns + STATISTICS, ridges * 2 * models]
    postings: Rows  # [columns, training trials]
    outcomes: Floats  # [training trials, 2 * models + 1]: the targets and 1, times the trial's weight
    overall_spread: Floats  # [2]
    on_embeddings: tuple[Regression, ...]
    familiarity: Familiarity | None = None  # where the predictor has none of its own

    @property
    def learners(self) -> tuple[str, ...]:
        ridges = self.weights.shape[1] // (self.outcomes.shape[1] - 1)  # some stored policies have two
        embedded = ("ridge on embeddings", "neighbours by embeddings")[: len(self.on_embeddings)]
        return *("ridge", "strong ridge")[:ridges], "neighbours", *embedded

    def read(self, questions: Questions) -> Encoding:
        words = self.vocabulary.weigh(questions.terms)
        statistics = standardise(questions.statistics, self.centre, self.spread)
        columns = words.width
        ridges = words @ self.weights[:columns] + (STATISTICS_SCALE * statistics) @ self.weights[columns:]
        parts = [ridges, _neighbours(words, self.postings, self.outcomes)]
        parts += [regression.regress(questions) for regression in self.on_embeddings]
        scores = scores_of(parts)
        familiar = np.ones(len(scores), bool)
        if self.familiarity:
            familiar = self.familiarity.of(self.vocabulary, questions.terms)
        return Encoding(scores, statistics, overall_of(scores) / self.overall_spread, familiar)

    def term_effects(self, terms: Rows, model: int) -> Floats:
        """What each row's terms add to the model's success, in the ridge."""
        return (self.vocabulary.weigh(terms) @ self.weights)[:, model]


def standardise(statistics: Floats, centre: Floats, spread: Floats) -> Floats:
    return np.minimum(np.maximum((statistics - centre) / spread, -4), 4)


def _neighbours(words: Rows, postings: Rows, outcomes: Floats) -> Floats:
    """Training outcomes averaged by similarity cubed."""
    if len(words) > _CHUNK:
        chunks = np.split(np.arange(len(words)), range(_CHUNK, len(words), _CHUNK))
        return np.concatenate([_neighbours(words[rows], postings, outcomes) for rows in chunks])
    similar = words.similarity(postings)
    return neighbour_mean((similar * similar * similar) @ outcomes)


def neighbour_mean(total: Floats) -> Floats:
    mean: Floats = total[:, :-1] / (total[:, -1:] + _PRIOR_WEIGHT)
    return mean


def scores_of(parts: list[Floats]) -> Floats:
    """Rounded, since a mean of a few labels often lies right on a tree's threshold, and the order in which
    it was summed must not decide the side.
    """
    scores: Floats = (np.concatenate(parts, axis=1) * 4096).round() / 4096
    return scores.reshape(len(scores), -1, 2, parts[-1].shape[1] // 2)


def overall_of(scores: Floats) -> Floats:
    overall: Floats = scores.sum(axis=(1, 3))
    return overall
