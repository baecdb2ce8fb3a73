"""Fitting the ridge and the neighbours that read a question's wording."""

import numpy as np
from scipy import sparse

from capwise.core.arrays import Floats, Ints
from capwise.predict.encoder import (
    STATISTICS_SCALE,
    Encoder,
    Encoding,
    neighbour_mean,
    overall_of,
    scores_of,
    standardise,
)
from capwise.predict.rows import Rows
from capwise.replay.folds import CrossFit
from capwise.train.examples import Examples
from capwise.train.linear import beside, csr, ridge
from capwise.train.peers import best_setting, neighbours, ridges

_ALPHA = 5.0  # on rows of unit length. The stack rescales the scores, so anything from 2 to 15 does as well.
# A mean of a few neighbours is not shrunk as a ridge is, and its noise would drown the ridge in their sum.
_NEIGHBOUR_SCALE = 1 / 3
_LEAST_SPREAD = 0.2  # so that the few errors of a model that is nearly always right are not blown up
_MAX_SHARING = 200  # the ridge learns commoner terms well, and leaving them out keeps neighbours linear
_CHUNK = 2000  # questions whose similarities are held at once


def fit_encoder(examples: Examples) -> tuple[Encoder, Encoding]:
    """The encoder, and every trial's encoding by one that was fitted without its fold."""
    top, first, decision = examples.layout.top, examples.first, examples.decision
    targets = np.hstack([examples.score[:, top], np.log1p(examples.output_tokens[:, top])])
    targets -= examples.mean(targets)
    targets = (targets / np.maximum(targets.std(axis=0), _LEAST_SPREAD)).astype(np.float32)

    # Trials of one decision read alike, so they are one row, with their mean target and their summed weight.
    questions = examples.questions[first]
    of_trials = sparse.csr_array((examples.weight + 1e-9, (decision, np.arange(len(decision)))))
    weight = of_trials.sum(axis=1)
    means = (of_trials @ targets / weight[:, None]).astype(np.float32)
    divisions = [(np.unique(decision[seen]), np.unique(decision[held])) for seen, held in examples.divisions]

    weighed = examples.vocabulary.weigh(questions.terms)
    words = csr(weighed)
    centre, spread = questions.statistics.mean(axis=0), questions.statistics.std(axis=0) + 1e-3
    statistics = standardise(questions.statistics, centre, spread)
    features = beside(words, STATISTICS_SCALE * statistics)
    ridges_by_fold = CrossFit.of(
        divisions, lambda seen: ridge(features[seen], means[seen], weight[seen], _ALPHA)
    )

    rare = weighed.frequency(examples.grid.group[first]) <= _MAX_SHARING
    postings = (words * rare.astype(np.float32)).T.tocsr()
    postings.eliminate_zeros()
    outcomes = (np.c_[_NEIGHBOUR_SCALE * means, np.ones(len(means))] * weight[:, None]).astype(np.float32)

    def by_neighbours(seen: Ints, held: Ints) -> Floats:
        return _neighbours(words[held], postings[:, seen], outcomes[seen])

    parts = [
        ridges_by_fold.predict(lambda weights, held: features[held] @ weights)[decision],
        CrossFit.of(divisions, lambda seen: seen).predict(by_neighbours)[decision],
    ]
    kinds = (ridges, neighbours) if questions.embeddings.size else ()
    on_embeddings = [best_setting(kind, examples)(targets) for kind in kinds]
    scores = scores_of(parts + [fitted for _, fitted in on_embeddings])
    overall = overall_of(scores)
    overall_spread = overall.std(axis=0) + 1e-3
    encoder = Encoder(
        examples.vocabulary,
        centre,
        spread,
        np.mean(ridges_by_fold.fits, axis=0),  # so that its scores have the spread of held-out ones
        Rows(postings.data, postings.indices, postings.indptr, len(first)),
        outcomes,
        overall_spread,
        tuple(regression for regression, _ in on_embeddings),
    )
    return encoder, Encoding(
        scores, statistics[decision], overall / overall_spread, np.ones(len(scores), bool)
    )


def _neighbours(words: sparse.csr_array, postings: sparse.csr_array, outcomes: Floats) -> Floats:
    """As the encoder finds them, but many at once."""
    sums = []
    for start in range(0, words.shape[0], _CHUNK):
        similar = words[start : start + _CHUNK] @ postings
        similar.data *= similar.data * similar.data
        sums.append(similar @ outcomes)
    return neighbour_mean(np.concatenate(sums))
