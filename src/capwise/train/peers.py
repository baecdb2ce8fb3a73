"""Fitting the published routers, as their papers describe them. Each picks its setting on the inner folds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.cluster import kmeans_plusplus

from capwise.core.arrays import Floats, Ints
from capwise.predict.peers import Nearest, Peer, Regression, Ridge
from capwise.predict.predictor import Estimates
from capwise.predict.rows import Rows
from capwise.predict.vocabulary import Vocabulary
from capwise.replay.folds import CrossFit
from capwise.replay.frontier import exchange_rates
from capwise.train.accelerated import k_means
from capwise.train.examples import Examples
from capwise.train.linear import csr, ridge

Points = Any  # [trials, features]: a SciPy matrix of words, or an array of embeddings
# A regression at one setting. From [trials, targets]: its fit on all, and every trial's without its fold.
Setting = Callable[[Floats], tuple[Regression, Floats]]
Settings = Callable[[Points, Vocabulary | None, Examples], Iterator[Setting]]

# Each range is wide enough that the logs of docs/benchmarks.md seldom pick its ends.
_NEIGHBOURS = (5, 10, 25, 50, 100, 200, 400, 800)
_CLUSTERS, _NEAREST_CLUSTERS = (2, 4, 8, 16, 32, 64, 128), (1, 4)
_ALPHAS = (0.3, 1, 3, 10, 30, 100)
_RATES = 10  # exchange rates at which a setting is judged: about two to each factor of ten
_AT_ONCE = 2**22  # similarities held in memory


def fit_peer(settings: Settings, examples: Examples) -> tuple[Peer, Estimates]:
    """At the setting whose choices among the models earn most."""
    top, billing = examples.layout.top, examples.billing.among(examples.layout.top)
    score, spent = examples.score[:, top], examples.cost_usd[:, top]
    rates = exchange_rates(examples.mean(spent), _RATES)[:, None, None]

    def earned(fit: Setting) -> float:
        success, tokens = np.hsplit(
            fit(np.c_[score, examples.output_tokens[:, top]].astype(np.float32))[1], 2
        )
        choice = (success - rates * billing.cost_usd(examples.questions.tokens, tokens.clip(0))).argmax(
            axis=2
        )
        return float(
            examples.mean(np.take_along_axis(score - rates * spent, choice[..., None], 2).sum((0, 2)))
        )

    fit = max(_on_features(settings, examples), key=earned)
    regression, fitted = fit(np.c_[examples.score, examples.output_tokens].astype(np.float32))
    return Peer(regression), Estimates.of(*np.hsplit(fitted, 2))


def best_setting(settings: Settings, examples: Examples) -> Setting:
    """For a learner that will be stacked, and so shrunk, later: the one that best tells the models apart."""
    score = examples.score[:, examples.layout.top].astype(np.float32)
    return min(
        _on_features(settings, examples), key=lambda fit: examples.mean((fit(score)[1] - score).var(1))
    )


def _on_features(settings: Settings, examples: Examples) -> Iterator[Setting]:
    questions = examples.questions
    if questions.embeddings.size:
        return settings(questions.embeddings, None, examples)
    return settings(csr(examples.vocabulary.weigh(questions.terms)), examples.vocabulary, examples)


def neighbours(points: Points, vocabulary: Vocabulary | None, examples: Examples) -> Iterator[Setting]:
    """RouterBench and CARROT: the mean over the k nearest questions."""
    known: Points = points.T.tocsr() if vocabulary else points.T.copy()
    stored = Rows(known.data, known.indices, known.indptr, known.shape[1]) if vocabulary else known
    # Questions that share no word tie, and a tie must fall the same way when the policy runs.
    offset = 1e-6 * np.random.default_rng(examples.seed).random(len(examples), np.float32)
    most = min(_NEIGHBOURS[-1], *(len(seen) for seen, _ in examples.divisions))

    def nearest(seen: Ints, held: Ints) -> Ints:
        return seen[_nearest(points[held], known[:, seen], offset[seen], most)].astype(np.int32)

    order = CrossFit.of(examples.divisions, lambda seen: seen).predict(nearest)

    def fit(count: int, targets: Floats) -> tuple[Regression, Floats]:
        return Nearest(vocabulary, stored, offset, targets, count), _mean_of(targets, order[:, :count])

    return (partial(fit, count) for count in sorted({min(count, most) for count in _NEIGHBOURS}))


def clusters(points: Points, vocabulary: Vocabulary | None, examples: Examples) -> Iterator[Setting]:
    """Avengers-Pro: the mean over the nearest clusters of k-means, which reads no outcome."""

    def fit(centres: Floats, offset: Floats, order: Ints, targets: Floats) -> tuple[Regression, Floats]:
        def means(trials: Ints) -> Floats:
            # An empty cluster is like the whole log.
            shares = ((order[trials, 0] == np.arange(len(offset))[:, None]) + 1e-9) * (
                examples.weight[trials] + 1e-9
            )
            return np.asarray(shares @ targets[trials] / shares.sum(axis=1, keepdims=True), np.float32)

        fitted = CrossFit.of(examples.divisions, means).predict(lambda own, held: _mean_of(own, order[held]))
        return Nearest(vocabulary, centres, offset, means(np.arange(len(order))), order.shape[1]), fitted

    distinct = len(np.unique((points @ np.random.default_rng(0).random(points.shape[1])).round(4)))
    for count in sorted({min(count, max(distinct // 2, 1)) for count in _CLUSTERS}):
        centres = _centres(points, count, examples.seed)
        offset = -(centres**2).sum(axis=0) / 2
        order = np.argsort(-(points @ centres + offset), axis=1)
        yield from (partial(fit, centres, offset, order[:, :nearest]) for nearest in _NEAREST_CLUSTERS)


def ridges(points: Points, vocabulary: Vocabulary | None, examples: Examples) -> Iterator[Setting]:
    """R2-Router: a regression for each model and cap."""
    # Embeddings share a large common part, which would stand in for the intercept. Words share little.
    centre = np.zeros(points.shape[1], np.float32) if vocabulary else examples.mean(points).astype(np.float32)
    points, weight = points if vocabulary else points - centre, examples.weight

    def fit(alpha: float, targets: Floats) -> tuple[Regression, Floats]:
        mean = examples.mean(targets).astype(np.float32)
        centred = targets - mean
        by_fold = CrossFit.of(
            examples.divisions, lambda seen: ridge(points[seen], centred[seen], weight[seen], alpha)
        )
        final = np.mean(by_fold.fits, axis=0)
        fitted = by_fold.predict(lambda weights, held: points[held] @ weights)
        return Ridge(vocabulary, final, mean - centre @ final), fitted + mean

    return (partial(fit, alpha) for alpha in _ALPHAS)


def _nearest(points: Points, known: Points, offset: Floats, count: int) -> Ints:
    """For each point, the columns of `known` with the largest product, largest first.

    intelex's search is no faster for so many neighbours, and on real embeddings it gave indices out of range.
    """
    order, step = [], max(_AT_ONCE // len(offset), 1)
    for start in range(0, points.shape[0], step):
        product = points[start : start + step] @ known
        distance = -(product.toarray() if sparse.issparse(product) else product) - offset
        nearest = np.argpartition(distance, count - 1, axis=1)[:, :count]
        order.append(np.take_along_axis(nearest, np.take_along_axis(distance, nearest, 1).argsort(1), 1))
    return np.concatenate(order)


def _mean_of(values: Floats, rows: Ints) -> Floats:
    """For each line of `rows`, the mean of those rows of `values`."""
    count = rows.shape[1]
    cells = np.full(rows.size, 1 / count, np.float32), rows.ravel(), np.arange(0, rows.size + 1, count)
    mean: Floats = sparse.csr_array(cells, (len(rows), len(values))) @ values
    return mean


def _centres(points: Points, count: int, seed: int) -> Floats:
    """[features, clusters]."""
    start = kmeans_plusplus(points, count, random_state=seed)[0]  # the same with and without oneDAL
    return np.ascontiguousarray(np.unique(k_means(points, start, rounds=30), axis=0).T, np.float32)
