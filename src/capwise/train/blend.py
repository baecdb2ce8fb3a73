"""Fitting the default method."""

import numpy as np
from scipy.optimize import nnls

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.blend import Blend, at_caps, stack_inputs
from capwise.predict.predictor import Estimates
from capwise.replay.folds import CrossFit
from capwise.train.encoder import fit_encoder
from capwise.train.examples import Examples
from capwise.train.hazard import fit_hazard
from capwise.train.linear import ridge

_CURVE_ALPHA = 100.0  # questions' worth of belief that difficulty costs every model alike
_STACK_PRECISION = 10.0  # a learner's weight is about a third, until the log shows otherwise


def fit_blend(examples: Examples) -> tuple[Blend, Estimates]:
    layout = examples.layout
    encoder, encoding = fit_encoder(examples)
    hazard, trees = fit_hazard(examples, encoding)
    inputs = stack_inputs(encoding, trees, layout)
    weights, right = _stack(inputs, encoding.scores.shape[1] + 1, examples)
    success, average = at_caps(right, trees, layout), examples.mean(examples.score)
    scale = average / np.maximum(examples.mean(success), 1e-9)
    blend = Blend(layout, encoder, hazard, weights, scale, average, _runs(examples))
    return blend, blend.calibrate(success, trees.output_tokens, encoding.familiar)


def _stack(inputs: Floats, learners: int, examples: Examples) -> tuple[Floats, Floats]:
    """Weights from the inputs to each model's success, and what they make of each trial's held-out inputs.

    A learner has two weights, shared by all models: one for how hard it finds the question, and one for who
    it thinks is best at it. So a few hundred questions can settle them, and a learner that is only noise
    gets none, which leaves each model's average. One more learner is each model's own curve over difficulty.
    """
    score, weight = examples.score[:, examples.layout.top], examples.weight
    models, average = score.shape[1], examples.mean(score)
    first = learners * models  # the basis begins here, with its constant
    centre, target = examples.mean(inputs), score - average
    basis = (inputs - centre)[:, first:]
    curves = CrossFit.of(
        examples.divisions, lambda seen: ridge(basis[seen], target[seen], weight[seen], _CURVE_ALPHA)
    )
    by_curves = curves.predict(lambda weights, held: basis[held] @ weights)
    said = np.hstack([(inputs - centre)[:, :first], by_curves]).reshape(len(score), -1, models)

    common = np.full((models, models), 1 / models)
    mixing = np.zeros((learners + 1, models, models))
    for part in common, np.eye(models) - common:
        shares = _shares(said @ part, target @ part, weight)
        mixing += shares[:, None, None] * part
    weights = np.vstack([*mixing[:-1], np.mean(curves.fits, axis=0) @ mixing[-1]])
    weights[first] = average - centre @ weights
    return weights, average + said.reshape(len(said), -1) @ np.vstack(list(mixing))


def _shares(said: Floats, target: Floats, weight: Floats) -> Floats:
    """Non-negative least squares from [trials, learners, models] to [trials, models], with a ridge."""
    rows, weight = said.transpose(1, 0, 2).reshape(said.shape[1], -1), np.repeat(weight, said.shape[2])
    noise = np.average(target.ravel() ** 2, weights=weight) + 1e-9
    root = np.linalg.cholesky((rows * weight) @ rows.T + _STACK_PRECISION * noise * np.eye(len(rows)))
    shares: Floats = nnls(root.T, np.linalg.solve(root, (rows * weight) @ target.ravel()))[0]
    return shares


def _runs(examples: Examples) -> Ints:
    """A run ends with its model, or where recorded outcomes are significantly worse than at the cap below."""
    change = np.diff(examples.score, axis=1, prepend=0)
    mean = examples.mean(change)
    error = np.sqrt(examples.mean((change - mean) ** 2) / examples.grid.questions())
    starts: Bools = (np.diff(examples.layout.model, prepend=-1) > 0) | (mean < -1.96 * error - 1e-9)
    return np.cumsum(starts)
