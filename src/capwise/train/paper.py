"""Fitting the recipe of arXiv 2608.12150."""

import numpy as np
from scipy.special import logit
from sklearn.decomposition import PCA

from capwise.predict.paper import DIMENSIONS, Paper
from capwise.predict.predictor import Estimates
from capwise.train.examples import Examples, Split, by_halves
from capwise.train.trees import boost

_ROUNDS = 100  # the default of XGBoost's classifier


def fit_paper(examples: Examples, split: Split) -> tuple[Paper, Estimates]:
    return by_halves(
        split,
        lambda part: _fit(examples, part),
        lambda paper, trials: paper.predict(examples.questions[trials]),
    )


def fit_paper_once(examples: Examples, split: Split, *, with_cap: bool = True) -> tuple[Paper, Estimates]:
    """A third of the fits, where only the test trials' estimates are read."""
    paper = _fit(examples, split, with_cap)
    return paper, paper.predict(examples.questions)


def _fit(examples: Examples, split: Split, with_cap: bool = True) -> Paper:
    layout, weight, questions = examples.layout, split.weight + 1e-9, examples.questions[split.train]
    embeddings = questions.embeddings
    reduced = PCA(min(DIMENSIONS, *embeddings.shape), svd_solver="covariance_eigh").fit(embeddings)
    axes = np.zeros((embeddings.shape[1], DIMENSIONS), np.float32)
    axes[:, : reduced.n_components_] = reduced.components_.T
    log_cap = np.log2(np.minimum(layout.cap, 2.0**30)) * with_cap
    tokens = split.mean(examples.output_tokens)
    shape = Paper(layout, reduced.mean_, axes, log_cap, (), np.empty(0), tokens)
    classifiers, margins = [], []
    for model in range(len(examples.models)):
        own = np.ix_(split.train, layout.model == model)
        score, observed = examples.label[own], examples.observed[own].ravel()
        margins.append(logit(examples.score[own].mean().clip(1e-4, 1 - 1e-4)))
        weights = np.repeat(weight, score.shape[1]) * observed + 1e-12
        rows = shape.features(questions, model), score.ravel(), weights
        classifiers.append(boost(*rows, np.full(score.size, margins[-1]), _ROUNDS, {}))
    return Paper(layout, reduced.mean_, axes, log_cap, tuple(classifiers), np.array(margins), tokens)
