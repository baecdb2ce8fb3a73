"""The recipe of arXiv 2608.12150: one XGBoost classifier a model, on the cap, six text statistics and
MiniLM embeddings reduced to 20 dimensions. It predicts no cost, so each arm's mean output is used.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from sklearn.decomposition import PCA

from capwise.outcomes.grid import Bools, Floats, Ints
from capwise.routing.billing import Billing
from capwise.routing.embeddings import embed
from capwise.routing.examples import Examples, Layout, Split
from capwise.routing.menu import Prediction
from capwise.routing.text import STATISTICS, Questions
from capwise.routing.trees import Trees

_STATISTICS, _DIMENSIONS, _ROUNDS = 6, 20, 100
FEATURES = ("log2(cap)", *STATISTICS[:_STATISTICS], *(f"embedding {at + 1}" for at in range(_DIMENSIONS)))


@dataclass(frozen=True)
class Paper:
    layout: Layout
    centre: Floats  # [384]
    axes: Floats  # [384, _DIMENSIONS]
    log_cap: Floats  # [arms]; all zero in the ablation without the cap
    classifiers: tuple[Trees, ...]
    margins: Floats  # [models]
    output_tokens: Floats  # [arms]

    def predict(self, questions: Questions, billing: Billing) -> Prediction:
        success = self.success(questions.statistics, embed(questions.texts))
        cost = billing.cost_usd(questions.tokens, self.output_tokens)
        return Prediction(success, cost, np.ones(len(success), bool))

    def select(self, plans: Ints) -> "Paper":
        return self

    def success(self, statistics: Floats, embeddings: Floats) -> Floats:
        margins = [
            trees.margin(self.features(statistics, embeddings, model)).reshape(len(statistics), -1)
            for model, trees in enumerate(self.classifiers)
        ]
        success: Floats = expit(np.hstack(margins) + self.margins[self.layout.model])
        return success

    def features(self, statistics: Floats, embeddings: Floats, model: int) -> Floats:
        """[questions * the model's caps, FEATURES]."""
        question = np.hstack([statistics[:, :_STATISTICS], (embeddings - self.centre) @ self.axes])
        caps = self.log_cap[self.layout.model == model]
        columns = np.tile(caps, len(question)), np.repeat(question, len(caps), axis=0)
        return np.column_stack(columns).astype(np.float32)


def fit_paper(examples: Examples, trials: Bools | Ints, *, with_cap: bool = True) -> Paper:
    layout, weight = examples.layout, examples.weight[trials] + 1e-9
    statistics, embeddings = examples.questions.statistics[trials], examples.embeddings[trials]
    reduced = PCA(min(_DIMENSIONS, len(weight)), svd_solver="covariance_eigh").fit(embeddings)
    axes = np.zeros((embeddings.shape[1], _DIMENSIONS), np.float32)
    axes[:, : reduced.n_components_] = reduced.components_.T
    log_cap = np.log2(np.minimum(layout.cap, 2.0**30)) * with_cap
    tokens = np.average(examples.output_tokens[trials], axis=0, weights=weight)
    shape = Paper(layout, reduced.mean_, axes, log_cap, (), np.empty(0), tokens)
    classifiers, margins = [], []
    for model in range(len(examples.models)):
        score = examples.score[trials][:, layout.model == model]
        margins.append(logit(score.mean().clip(1e-4, 1 - 1e-4)))
        rows = shape.features(statistics, embeddings, model), score.ravel(), np.repeat(weight, score.shape[1])
        classifiers.append(Trees.fit(*rows, np.full(score.size, margins[-1]), _ROUNDS, {}))
    return Paper(layout, reduced.mean_, axes, log_cap, tuple(classifiers), np.array(margins), tokens)


def learn_paper(examples: Examples, split: Split, billing: Billing) -> tuple[Paper, Prediction]:
    """The predictor, and each trial's prediction by a version that never saw it."""
    training = np.isin(np.arange(len(examples)), split.train)
    half = split.fold % 2 == 0
    paper, success = fit_paper(examples, training), np.empty_like(examples.score)
    for version, trials in (
        (fit_paper(examples, training & half), training & ~half),
        (fit_paper(examples, training & ~half), training & half),
        (paper, ~training),
    ):
        if trials.any():
            success[trials] = version.success(
                examples.questions.statistics[trials], examples.embeddings[trials]
            )
    cost = billing.cost_usd(examples.questions.tokens, paper.output_tokens)
    return paper, Prediction(success, cost, np.ones(len(examples), bool))
