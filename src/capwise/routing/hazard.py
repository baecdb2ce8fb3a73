"""Reply length as a censored quantity: one XGBoost model for "finishes under this cap, having passed the
last", and one for "right, given that it finishes there", both shared by all models.

Summing over caps gives a success chance that cannot fall with the cap, and the tokens to expect.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from capwise.outcomes.grid import Bools, Floats
from capwise.routing.examples import Examples, Layout, Split
from capwise.routing.signals import LEARNERS, Signals
from capwise.routing.text import STATISTICS
from capwise.routing.trees import Trees

FEATURES = (
    *(f"{target} by {learner}" for learner in LEARNERS for target in ("success", "length")),
    *("success of all models", "length of all models", *STATISTICS),
    *("log2(cap)", "cap over the model's usual length", "the model's accuracy", "the model's usual length"),
)

_SETTINGS = {"max_depth": 4, "eta": 0.2, "min_child_weight": 8, "lambda": 20, "max_bin": 32}
_FINISH_ROUNDS, _RIGHT_ROUNDS = 30, 20
_MAX_ROWS = 150_000
_PRIOR = 5  # replies' worth of the model's own accuracy, added to each cap's


@dataclass(frozen=True)
class Hazard:
    finishes: Trees
    right: Trees
    traits: Floats  # [arms, 4]: the last of FEATURES
    margins: Floats  # [(finishes, right), arms]: log-odds that ignore the question
    tokens: Floats  # [(finished here, cut here), arms]: mean output tokens

    def features(self, signals: Signals, layout: Layout) -> Floats:
        return _features(signals, layout, self.traits)

    def predict(self, signals: Signals, layout: Layout, *, serving: bool = False) -> tuple[Floats, Floats]:
        """Success chance and output tokens, each as [questions, arms]."""
        return self._predict(self.features(signals, layout), layout, serving)

    def _predict(self, features: Floats, layout: Layout, serving: bool = False) -> tuple[Floats, Floats]:
        rows, shape = features.reshape(-1, len(FEATURES)), features.shape[:2]
        odds = np.exp(self.finishes.margin(rows, serving=serving).reshape(shape) + self.margins[0])
        right = expit(self.right.margin(rows, serving=serving).reshape(shape) + self.margins[1])
        running = np.exp(-np.log1p(odds) @ layout.up_to)
        ends_here = running * odds
        tokens = (ends_here * self.tokens[0]) @ layout.up_to + running * self.tokens[1]
        return (ends_here * right) @ layout.up_to, tokens


def fit_hazard(examples: Examples, split: Split, signals: Signals) -> tuple[Hazard, Floats, Floats]:
    """The model, and what `predict` gives each trial from a version that never saw it."""
    layout = examples.layout
    longest = layout.top[layout.model]  # [arms]: each model's longest run stands for all of its caps
    length, score = examples.output_tokens[:, longest], examples.score[:, longest]
    done = examples.finished[:, longest] & (length <= layout.cap)
    first = np.diff(layout.model, prepend=-1) > 0
    reached = ~np.roll(done, 1, axis=1) | first
    ends_here = done & reached
    usual = split.mean(np.log2(1 + length))
    log_cap = np.log2(np.minimum(layout.cap, 2.0**30))
    traits = np.column_stack([log_cap, log_cap - usual, split.mean(score), usual]).astype(np.float32)
    features = _features(signals, layout, traits)
    billed = np.minimum(length, layout.cap)

    def fit(trials: Bools) -> Hazard:
        weight = np.zeros(len(examples))
        weight[split.train] = split.weight
        weight *= trials

        def mean(values: Floats | Bools, where: Bools, prior: Floats | float, strength: float) -> Floats:
            result: Floats = (weight @ (values * where) + strength * prior) / (weight @ where + strength)
            return result

        def boost(target: Floats | Bools, where: Bools, margin: Floats, rounds: int) -> Trees:
            trial, arm = np.nonzero(where & trials[:, None])
            if not len(trial):  # nothing ever finished
                trial, arm = np.nonzero(trials[:, None])
            keep = np.random.default_rng(split.seed).permutation(len(trial))[:_MAX_ROWS]
            at = trial[np.sort(keep)], arm[np.sort(keep)]
            return Trees.fit(
                features[at], target[at] * 1.0, weight[at[0]] + 1e-9, margin[at[1]], rounds, _SETTINGS
            )

        accuracy = mean(score, done[:, longest], 0.5, 0.1)
        margins = logit([mean(ends_here, reached, 0.5, 0.1), mean(score, ends_here, accuracy, _PRIOR)])
        cap = np.where(np.isfinite(layout.cap), layout.cap, 0)
        return Hazard(
            boost(ends_here, reached, margins[0], _FINISH_ROUNDS),
            boost(score, ends_here, margins[1], _RIGHT_ROUNDS),
            traits,
            margins,
            np.array([mean(billed, ends_here, 0.75 * cap, 1e-6), mean(billed, ~done, cap, 1e-6)]),
        )

    # Two halves stand in for the inner folds: together they cost one more fit, not four.
    training = np.zeros(len(examples), bool)
    training[split.train] = True
    half = split.fold % 2 == 0
    hazard = fit(training)
    success, tokens = np.empty_like(score), np.empty_like(score)
    for version, trials in (
        (fit(training & half), training & ~half),
        (fit(training & ~half), training & half),
        (hazard, ~training),
    ):
        if trials.any():
            success[trials], tokens[trials] = version._predict(features[trials], layout)
    return hazard, success, tokens


def _features(signals: Signals, layout: Layout, traits: Floats) -> Floats:
    """[questions, arms, FEATURES]."""
    count, own = len(signals.scores), 2 * len(LEARNERS)
    features = np.empty((count, len(traits), len(FEATURES)), np.float32)
    features[:, :, :own] = signals.scores.reshape(count, own, -1).transpose(0, 2, 1)[:, layout.model]
    features[:, :, own : own + 2] = signals.overall[:, None]
    features[:, :, own + 2 : -traits.shape[1]] = signals.statistics[:, None]
    features[:, :, -traits.shape[1] :] = traits
    return features
