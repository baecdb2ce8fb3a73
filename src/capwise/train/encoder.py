"""Fitting the ridge and the neighbours that read a question's wording."""

import numpy as np
from scipy import sparse

from capwise.core.arrays import Floats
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
from capwise.train.examples import Examples, Split
from capwise.train.linear import beside, csr, sparse_ridge
from capwise.train.peers import best_setting, neighbours, ridges
from capwise.train.vocabulary import fit_vocabulary

_ALPHA = 5.0  # on rows of unit length. The stack rescales the scores, so anything from 2 to 15 does as well.
# A mean of a few neighbours is not shrunk as a ridge is, and its noise would drown the ridge in their sum.
_NEIGHBOUR_SCALE = 1 / 3
_LEAST_SPREAD = 0.2  # so that the few errors of a model that is nearly always right are not blown up
_MAX_SHARING = 200  # the ridge learns commoner terms well, and leaving them out keeps neighbours linear
_CHUNK = 2000  # questions whose similarities are held at once


def fit_encoder(examples: Examples, split: Split) -> tuple[Encoder, Encoding]:
    """The encoder, and every trial's encoding from a version of it that never saw the trial."""
    questions, train, top = examples.questions, split.train, examples.layout.top
    group = examples.grid.group
    vocabulary, familiarity, familiar = fit_vocabulary(examples, split)
    weighed = vocabulary.weigh(questions.terms)
    words = csr(weighed)
    centre, spread = questions.statistics[train].mean(axis=0), questions.statistics[train].std(axis=0) + 1e-3
    statistics = standardise(questions.statistics, centre, spread)

    targets = np.hstack([examples.score[:, top], np.log1p(examples.output_tokens[:, top])])
    targets -= split.mean(targets)
    targets = (targets / np.maximum(targets[train].std(axis=0), _LEAST_SPREAD)).astype(np.float32)
    features = beside(words, STATISTICS_SCALE * statistics)
    versions = sparse_ridge(features[train], targets[train], split.fold_weight, _ALPHA)

    sharing = weighed[train].frequency(group[train])
    postings = (words[train] * (sharing <= _MAX_SHARING).astype(np.float32)).T.tocsr()
    postings.eliminate_zeros()
    outcomes = (np.c_[_NEIGHBOUR_SCALE * targets[train], np.ones(len(train))] * split.weight[:, None]).astype(
        np.float32
    )
    parts = [split.unseen(features, versions), _neighbours(words, postings, outcomes, split)]
    kinds = (ridges, neighbours) if questions.embeddings.size else ()
    on_embeddings = [best_setting(kind, examples, split)(targets) for kind in kinds]
    scores = scores_of(parts + [fitted for _, fitted in on_embeddings])
    overall = overall_of(scores)
    overall_spread = overall[train].std(axis=0) + 1e-3

    stored = Rows(postings.data, postings.indices, postings.indptr, len(train))
    regressions = tuple(regression for regression, _ in on_embeddings)
    encoder = Encoder(
        vocabulary,
        centre,
        spread,
        versions[-1].copy(),
        stored,
        outcomes,
        overall_spread,
        familiarity,
        regressions,
    )
    return encoder, Encoding(scores, statistics, overall / overall_spread, familiar)


def _neighbours(
    words: sparse.csr_array, postings: sparse.csr_array, outcomes: Floats, split: Split
) -> Floats:
    """As the encoder finds them, but many at once, and none in the question's own fold.

    Leaving out only the question would give its label away: among like texts, the mean of all the others
    is lower exactly where it was right, and trees learn to read that.
    """
    sums = np.empty((words.shape[0], outcomes.shape[1]), np.float32)
    for fold in np.unique(split.fold):
        own, others = np.flatnonzero(split.fold == fold), split.inner != fold
        seen, their_outcomes = postings[:, others], outcomes[others]
        for rows in np.split(own, range(_CHUNK, len(own), _CHUNK)):
            similar = words[rows] @ seen
            similar.data *= similar.data * similar.data
            sums[rows] = similar @ their_outcomes
    return neighbour_mean(sums)
