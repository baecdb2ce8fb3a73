"""The default method: a ridge and neighbours on the request, XGBoost on those, and a stack of them all."""

from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.encoder import Encoder, Encoding
from capwise.predict.features import Questions
from capwise.predict.hazard import Hazard
from capwise.predict.layout import Layout
from capwise.predict.predictor import RIGHT, Estimates, smooth_basis
from capwise.predict.rows import Rows

_LEAST_SLOPE = 0.02  # that at an accuracy of 98%: at 100%, log-odds have none


@dataclass(frozen=True)
class Blend:
    """The stack says how often each model is right, and the trees how much of that each cap keeps."""

    layout: Layout
    encoder: Encoder
    hazard: Hazard
    weights: Floats  # [the columns of `stack_inputs`, models]
    scale: Floats  # [arms]: moves each arm's mean to the recorded one
    average: Floats  # [arms]: that mean
    run: Ints  # [arms]: equal over caps along which success may not fall

    def predict(self, questions: Questions) -> Estimates:
        encoding = self.encoder.read(questions)
        trees = self.hazard.predict(encoding, self.layout)
        right = stack_inputs(encoding, trees, self.layout) @ self.weights
        return self.calibrate(at_caps(right, trees, self.layout), trees.output_tokens, encoding.familiar)

    def calibrate(self, success: Floats, output_tokens: Floats, familiar: Bools) -> Estimates:
        success = np.minimum(success * self.scale, 1)
        if not familiar.all():  # nothing measures how far it holds for these, so it counts for half
            success[~familiar] = (success[~familiar] + self.average) / 2
        lift = 2.0 * self.run  # keeps one running maximum from crossing between runs
        return Estimates(np.maximum.accumulate(success + lift, axis=1) - lift, output_tokens, familiar)

    def contributions(self, questions: Questions) -> dict[str, dict[str, Floats]]:
        """The stack is linear, so its SHAP values are its terms. They are put in log-odds at the average."""
        encoding, layout, learners = self.encoder.read(questions), self.layout, self.encoder.learners
        inputs = stack_inputs(encoding, self.hazard.predict(encoding, layout), layout)
        average, terms = self.average[layout.top], {}
        for at, learner in enumerate(learners):
            own = slice(at * len(average), (at + 1) * len(average))
            terms[f"success by {learner}"] = inputs[:, own] @ self.weights[own]
        terms["difficulty and length"] = inputs @ self.weights - average - sum(terms.values())
        slope = np.maximum(average * (1 - average), _LEAST_SLOPE)
        return {
            "finishes under the cap": self.hazard.contributions(encoding, layout, learners),
            "success": {name: (term / slope)[:, layout.model] for name, term in terms.items()},
        }

    def term_effects(self, terms: Rows, model: int) -> Floats:
        return self.encoder.term_effects(terms, model)


def stack_inputs(encoding: Encoding, trees: Estimates, layout: Layout) -> Floats:
    """[questions, inputs]: every model's success by each learner and by the trees, then a smooth basis."""
    learners = encoding.scores[:, :, RIGHT].reshape(len(trees.success), -1)
    return np.concatenate([learners, trees.success[:, layout.top], smooth_basis(encoding.overall)], axis=1)


def at_caps(right: Floats, trees: Estimates, layout: Layout) -> Floats:
    """From [questions, models] to [questions, arms]."""
    whole = np.maximum(trees.success[:, layout.top], 1e-9)
    success: Floats = (np.minimum(np.maximum(right, 0), 1) / whole)[:, layout.model] * trees.success
    return success
