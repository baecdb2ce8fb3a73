"""The recipe of arXiv 2608.12150: one XGBoost classifier a model, on the cap, six text statistics and
MiniLM embeddings reduced to 20 dimensions. It predicts no cost, so each arm's mean output is used.
"""

from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Floats
from capwise.predict.features import Questions
from capwise.predict.layout import Layout
from capwise.predict.predictor import Estimates
from capwise.predict.text import STATISTICS
from capwise.predict.trees import Trees, expit

_STATISTICS, DIMENSIONS = 6, 20  # as the paper has them
FEATURES = ("log2(cap)", *STATISTICS[:_STATISTICS], *(f"embedding {at + 1}" for at in range(DIMENSIONS)))


@dataclass(frozen=True)
class Paper:
    layout: Layout
    centre: Floats  # [dimensions]
    axes: Floats  # [dimensions, DIMENSIONS]
    log_cap: Floats  # [arms]; all zero in the ablation without the cap
    classifiers: tuple[Trees, ...]
    margins: Floats  # [models]
    output_tokens: Floats  # [arms]

    def predict(self, questions: Questions) -> Estimates:
        margins = [
            trees.margin(self.features(questions, model)).reshape(len(questions.texts), -1)
            for model, trees in enumerate(self.classifiers)
        ]
        return Estimates.of(expit(np.hstack(margins) + self.margins[self.layout.model]), self.output_tokens)

    def contributions(self, questions: Questions) -> dict[str, dict[str, Floats]]:
        shape = len(FEATURES), len(questions.texts), -1
        values = [
            trees.contributions(self.features(questions, model)).T.reshape(shape)
            for model, trees in enumerate(self.classifiers)
        ]
        return {"success": dict(zip(FEATURES, np.concatenate(values, axis=2), strict=True))}

    def features(self, questions: Questions, model: int) -> Floats:
        """[questions * the model's caps, FEATURES]."""
        reduced = (questions.embeddings - self.centre) @ self.axes
        question = np.hstack([questions.statistics[:, :_STATISTICS], reduced])
        caps = self.log_cap[self.layout.model == model]
        columns = np.tile(caps, len(question)), np.repeat(question, len(caps), axis=0)
        return np.column_stack(columns).astype(np.float32)
