"""The one interface behind every method, and the step from its arms to plans of several stages."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.billing import Billing
from capwise.predict.embeddings import Embedder
from capwise.predict.features import Questions
from capwise.predict.layout import Layout, Prediction
from capwise.predict.vocabulary import Familiarity, Vocabulary

RIGHT, LENGTH = range(2)

# Nine centres over easy to hard and short to long, so that a ridge can bend.
_CENTRES = np.array([(right, length) for right in (-1.5, 0, 1.5) for length in (-1.5, 0, 1.5)], np.float32)


@dataclass(frozen=True)
class Estimates:
    success: Floats  # [questions, arms]: the chance of a reply that finishes and is right
    output_tokens: Floats  # [questions, arms]
    familiar: Bools  # [questions]: like those that it learned from, as far as the method can tell

    @classmethod
    def of(cls, success: Floats, output_tokens: Floats) -> "Estimates":
        """For a method that cannot tell what is unfamiliar. `output_tokens` may be [arms]."""
        tokens = np.broadcast_to(output_tokens.clip(0), success.shape)
        return cls(success.clip(0, 1), tokens, np.ones(len(success), bool))

    def __getitem__(self, rows: Ints) -> "Estimates":
        return Estimates(self.success[rows], self.output_tokens[rows], self.familiar[rows])

    def of_models(self, layout: Layout) -> Floats:
        """[questions, (RIGHT, LENGTH), models], at each model's largest cap."""
        return np.stack([self.success[:, layout.top], np.log1p(self.output_tokens[:, layout.top])], axis=1)


class ArmPredictor(Protocol):
    """What a method fits. It knows nothing of plans, prices or budgets."""

    def predict(self, questions: Questions) -> Estimates: ...


@dataclass(frozen=True)
class Difficulty:
    """How much likelier and longer than usual each model's reply should be, in standard deviations."""

    scores: Floats  # [questions, (RIGHT, LENGTH), models]
    overall: Floats  # [questions, (RIGHT, LENGTH)]: the mean over models

    @classmethod
    def of(cls, scores: Floats, centre: Floats, spread: Floats) -> "Difficulty":
        scores = np.minimum(np.maximum((scores - centre) / spread, -6), 6).astype(np.float32)
        return cls(scores, scores.sum(axis=2) / scores.shape[2])


def smooth_basis(overall: Floats) -> Floats:
    """[questions, basis]: 1, the standardised [questions, (RIGHT, LENGTH)] values, and bumps over them."""
    bumps = np.exp(-((overall[:, None] - _CENTRES) ** 2).sum(axis=2) / 2)
    return np.concatenate([np.ones((len(bumps), 1)), overall, 1.5 * bumps], axis=1, dtype=np.float32)


@dataclass(frozen=True)
class Predictor:
    """A plan's success is that of the arms that serve its replies, and what its checks add to that. A ridge
    on the question's difficulty predicts the addition, and how far along the plan the question will get.
    """

    layout: Layout
    arms: ArmPredictor
    embedder: Embedder | None
    centre: Floats  # [(RIGHT, LENGTH), models]
    spread: Floats  # [(RIGHT, LENGTH), 1]
    weights: Floats  # [basis, (added success, reaches stage 2, reaches stage 3), plans]
    served: Floats  # [arms, plans]: the share of a plan's replies that each arm gives
    stage_arm: Ints  # [stages, plans]
    stage_scale: Floats  # [later stages, plans]: questions that get this far cost more than most
    vocabulary: Vocabulary | None = None
    familiarity: Familiarity | None = None

    def predict(self, questions: Questions, billing: Billing) -> Prediction:
        estimates = self.estimate(questions)
        return self.extend(estimates, billing.cost_usd(questions.tokens, estimates.output_tokens))

    def estimate(self, questions: Questions) -> Estimates:
        estimates = self.arms.predict(self.embedded(questions))
        if self.vocabulary and self.familiarity:
            return replace(estimates, familiar=self.familiarity.of(self.vocabulary, questions.terms))
        return estimates

    def extend(self, estimates: Estimates, arm_cost_usd: Floats) -> Prediction:
        """From arms to plans."""
        basis = smooth_basis(self.difficulty_of(estimates).overall)
        linear = basis @ self.weights.reshape(len(self.weights), -1)
        linear = linear.reshape(len(linear), 3, -1)
        success = estimates.success.astype(np.float32) @ self.served + linear[:, 0]
        stages = arm_cost_usd.astype(np.float32)[:, self.stage_arm]
        later = np.minimum(np.maximum(linear[:, 1:], 0), 1) * stages[:, 1:] * self.stage_scale
        cost = stages[:, 0] + later[:, 0] + later[:, 1]
        return Prediction(np.minimum(np.maximum(success, 0), 1), cost, estimates.familiar)

    def difficulty(self, questions: Questions) -> Difficulty:
        return self.difficulty_of(self.arms.predict(self.embedded(questions)))

    def embedded(self, questions: Questions) -> Questions:
        if self.embedder is None or questions.embeddings.size:
            return questions
        return replace(questions, embeddings=self.embedder.embed(questions.texts))

    def select(self, plans: Ints) -> "Predictor":
        """For these plans only, which begin with all the arms."""
        names = ("weights", "served", "stage_arm", "stage_scale")
        kept: dict[str, Any] = {name: np.ascontiguousarray(getattr(self, name)[..., plans]) for name in names}
        return replace(self, **kept)

    def difficulty_of(self, estimates: Estimates) -> Difficulty:
        return Difficulty.of(estimates.of_models(self.layout), self.centre, self.spread)
