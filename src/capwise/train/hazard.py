"""Fitting the trees that predict whether a reply finishes under each cap."""

import numpy as np
from scipy.special import logit

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.encoder import Encoding
from capwise.predict.hazard import Hazard, features_of
from capwise.predict.predictor import Estimates
from capwise.train.accelerated import margin
from capwise.train.examples import Examples, cross_fitted
from capwise.train.trees import boost

# Shallow and strongly penalised, since labels are noisy and the features are already predictions.
_SETTINGS = {"max_depth": 4, "eta": 0.5, "min_child_weight": 8, "lambda": 20, "max_bin": 32}
_ROUNDS = 10  # twice as many, at a lower rate, earn nothing
_MAX_ROWS = 150_000  # bounds the time on a large log
_PRIOR = 5  # replies' worth of the model's own accuracy, added to each cap's


def fit_hazard(examples: Examples, encoding: Encoding) -> tuple[Hazard, Estimates]:
    """The model, and what `predict` gives each trial from a fit without its fold."""
    layout = examples.layout
    longest = layout.top[layout.model]  # [arms]: each model's longest run stands for all of its caps
    length, score = examples.output_tokens[:, longest], examples.label[:, longest]
    observed = examples.own[:, longest]
    done = observed & examples.finished[:, longest] & (length <= layout.cap)
    first = np.diff(layout.model, prepend=-1) > 0
    reached = observed & (~np.roll(done, 1, axis=1) | first)
    ends_here = done & reached
    usual = examples.mean(np.log2(1 + length))
    log_cap = np.log2(np.minimum(layout.cap, 2.0**30))
    traits = np.column_stack(
        [log_cap, log_cap - usual, examples.mean(examples.score[:, longest]), usual]
    ).astype(np.float32)
    features = features_of(encoding, layout, traits)
    billed = np.minimum(length, layout.cap)

    def fit(seen: Ints) -> Hazard:
        weight, trials = np.zeros(len(examples)), np.zeros(len(examples), bool)
        weight[seen], trials[seen] = examples.weight[seen], True

        def mean(values: Floats | Bools, where: Bools, prior: Floats | float, strength: float) -> Floats:
            result: Floats = (weight @ (values * where) + strength * prior) / (weight @ where + strength)
            return result

        trial, arm = np.nonzero(reached & trials[:, None])
        if not len(trial):  # none of these trials was observed
            trial, arm = np.nonzero(trials[:, None])
        keep = np.sort(np.random.default_rng(examples.seed).permutation(len(trial))[:_MAX_ROWS])
        at = trial[keep], arm[keep]
        accuracy = mean(score, done[:, longest], 0.5, 0.1)
        margins = logit([mean(ends_here, reached, 0.5, 0.1), mean(score, ends_here, accuracy, _PRIOR)])
        cap = np.where(np.isfinite(layout.cap), layout.cap, 0)
        return Hazard(
            boost(
                features[at], ends_here[at] * 1.0, weight[at[0]] + 1e-9, margins[0, at[1]], _ROUNDS, _SETTINGS
            ),
            traits,
            margins,
            np.array([mean(billed, ends_here, 0.75 * cap, 1e-6), mean(billed, observed & ~done, cap, 1e-6)]),
        )

    return cross_fitted(
        examples, fit, lambda hazard, trials: hazard.estimate(features[trials], layout, margin)
    )
