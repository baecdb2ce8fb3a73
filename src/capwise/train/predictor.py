"""From a method's estimates for arms to predictions for a shortlist of plans."""

from dataclasses import replace

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.predictor import Difficulty, Estimates, Predictor, smooth_basis
from capwise.train.examples import Examples
from capwise.train.familiarity import fit_familiarity
from capwise.train.linear import ridge_with_intercept
from capwise.train.methods import Method

_ALPHA = 200.0  # questions' worth of belief that a plan's checks do the same on every question


class FittedMethod:
    """Learns about arms once. `estimates` are cross-fitted: each trial's come from a fit without its fold."""

    def __init__(self, method: Method, examples: Examples) -> None:
        self._examples, self._embedder = examples, method.embedder
        self._arms, estimates = method.learn(examples)
        self._familiarity, familiar = fit_familiarity(examples)
        self.estimates = estimates = replace(_levelled(examples, estimates), familiar=familiar)
        scores = estimates.of_models(examples.layout)
        self._centre = examples.mean(scores.reshape(len(scores), -1)).reshape(2, -1)
        self._spread = np.sqrt(examples.mean((scores - self._centre).mean(axis=2) ** 2))[:, None] + 1e-3
        self.difficulty = Difficulty.of(scores, self._centre, self._spread)

    def predictor(
        self, stage_arm: Ints, score: Floats, called: Bools, served: Floats, stage_cost_usd: Floats
    ) -> Predictor:
        """For plans that begin with each arm alone.

        `score` is [trials, plans] and `called` [trials, stages, plans]. The others are [stages, plans]: each
        stage's arm, the share of the trials that it serves, and its mean cost.
        """
        examples, arms, plans = self._examples, len(self._examples.arms), score.shape[1]
        by_arm = np.zeros((arms, plans), np.float32)
        np.add.at(by_arm, (stage_arm, np.arange(plans)), served / np.maximum(served.sum(axis=0), 1e-9))
        by_arm[:, :arms] = np.eye(arms)

        added = score - score[:, :arms] @ by_arm
        reached = called[:, 1:].reshape(len(score), -1)
        basis = smooth_basis(self.difficulty.overall)
        weights = ridge_with_intercept(basis, np.hstack([added, reached]), examples.weight, _ALPHA)

        arm_cost = examples.billing.cost_usd(examples.questions.tokens, self.estimates.output_tokens)
        reach = (basis @ weights[:, plans:]).reshape(len(basis), -1, plans).clip(0, 1)
        expected = [examples.mean(reach[:, at] * arm_cost[:, arm]) for at, arm in enumerate(stage_arm[1:])]
        return Predictor(
            examples.layout,
            self._arms,
            self._embedder,
            self._centre,
            self._spread,
            weights.reshape(len(weights), -1, plans).astype(np.float32),
            by_arm,
            stage_arm,
            (stage_cost_usd[1:] / np.maximum(expected, 1e-18)).astype(np.float32),
            examples.vocabulary,
            self._familiarity,
        )


def _levelled(examples: Examples, estimates: Estimates) -> Estimates:
    """With each arm's mean the same in every fold.

    The saved predictor has one mean. Where requests differ little, the folds' chance differences would decide
    who gets which plan, and the saved policy would spend nothing like what it was tuned to.
    """
    success, tokens = estimates.success.copy(), estimates.output_tokens.copy()
    for _, held in examples.divisions:
        success[held] += estimates.success.mean(axis=0) - success[held].mean(axis=0)
        tokens[held] *= estimates.output_tokens.mean(axis=0) / np.maximum(tokens[held].mean(axis=0), 1e-9)
    return Estimates.of(success, tokens)
