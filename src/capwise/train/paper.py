"""Fitting the recipe of arXiv 2608.12150."""

from functools import partial

import numpy as np
from scipy.special import logit
from sklearn.decomposition import PCA

from capwise.core.arrays import Ints
from capwise.predict.paper import DIMENSIONS, Paper
from capwise.predict.predictor import Estimates
from capwise.train.examples import Examples, cross_fitted
from capwise.train.trees import boost

_ROUNDS = 100  # the default of XGBoost's classifier


def fit_paper(examples: Examples) -> tuple[Paper, Estimates]:
    return cross_fitted(
        examples, partial(_fit, examples), lambda paper, held: paper.predict(examples.questions[held])
    )


def fit_without_cap(examples: Examples) -> Paper:
    """The paper's ablation."""
    return _fit(examples, np.arange(len(examples)), with_cap=False)


def _fit(examples: Examples, trials: Ints, with_cap: bool = True) -> Paper:
    layout, weight, questions = examples.layout, examples.weight[trials] + 1e-9, examples.questions[trials]
    embeddings = questions.embeddings
    reduced = PCA(min(DIMENSIONS, *embeddings.shape), svd_solver="covariance_eigh").fit(embeddings)
    axes = np.zeros((embeddings.shape[1], DIMENSIONS), np.float32)
    axes[:, : reduced.n_components_] = reduced.components_.T
    log_cap = np.log2(np.minimum(layout.cap, 2.0**30)) * with_cap
    tokens = examples.mean(examples.output_tokens)
    shape = Paper(layout, reduced.mean_, axes, log_cap, (), np.empty(0), tokens)
    classifiers, margins = [], []
    for model in range(len(examples.models)):
        own = np.ix_(trials, layout.model == model)
        score, observed = examples.label[own], examples.own[own].ravel()
        margins.append(logit(examples.score[own].mean().clip(1e-4, 1 - 1e-4)))
        weights = np.repeat(weight, score.shape[1]) * observed + 1e-12
        rows = shape.features(questions, model), score.ravel(), weights
        classifiers.append(boost(*rows, np.full(score.size, margins[-1]), _ROUNDS, {}))
    return Paper(layout, reduced.mean_, axes, log_cap, tuple(classifiers), np.array(margins), tokens)
