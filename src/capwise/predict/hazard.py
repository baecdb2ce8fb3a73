"""Reply length as a censored quantity: one XGBoost model, shared by all models, for "finishes under this cap,
having passed the last".

Summing over caps gives a success chance that cannot fall with the cap, and the tokens to expect.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from capwise.core.arrays import Floats
from capwise.predict.encoder import Encoding
from capwise.predict.layout import Layout
from capwise.predict.predictor import Estimates
from capwise.predict.text import STATISTICS
from capwise.predict.trees import Trees, expit

_SHARED = (
    *("success of all models", "length of all models", *STATISTICS),
    *("log2(cap)", "cap over the model's usual length", "the model's accuracy", "the model's usual length"),
)


@dataclass(frozen=True)
class Hazard:
    finishes: Trees
    traits: Floats  # [arms, 4]: the last of the features
    margins: Floats  # [(finishes here, right if it does), arms]: log-odds that ignore the question
    tokens: Floats  # [(finished here, cut here), arms]: mean output tokens
    right: Trees | None = None  # added to the second margin. Only some stored policies have it.

    def predict(self, encoding: Encoding, layout: Layout) -> Estimates:
        return self.estimate(features_of(encoding, layout, self.traits), layout)

    def contributions(self, encoding: Encoding, layout: Layout, learners: Sequence[str]) -> dict[str, Floats]:
        names = [f"{target} by {one}" for one in learners for target in ("success", "length")] + list(_SHARED)
        values = self.finishes.contributions(
            features_of(encoding, layout, self.traits).reshape(-1, len(names))
        )
        return dict(zip(names, values.T.reshape(len(names), -1, len(self.traits)), strict=True))

    def estimate(
        self, features: Floats, layout: Layout, margin: Callable[[Trees, Floats], Floats] = Trees.margin
    ) -> Estimates:
        rows, shape = features.reshape(-1, features.shape[2]), features.shape[:2]
        odds = np.exp(margin(self.finishes, rows).reshape(shape) + self.margins[0])
        right = expit(self.margins[1] + (self.right.margin(rows).reshape(shape) if self.right else 0))
        running = np.exp(-np.log1p(odds) @ layout.up_to)
        ends_here = running * odds
        tokens = (ends_here * self.tokens[0]) @ layout.up_to + running * self.tokens[1]
        return Estimates((ends_here * right) @ layout.up_to, tokens, np.ones(len(tokens), bool))


def features_of(encoding: Encoding, layout: Layout, traits: Floats) -> Floats:
    """[questions, arms, features]."""
    count, own = len(encoding.scores), 2 * encoding.scores.shape[1]
    features = np.empty((count, len(traits), own + len(_SHARED)), np.float32)
    features[:, :, :own] = encoding.scores.reshape(count, own, -1).transpose(0, 2, 1)[:, layout.model]
    features[:, :, own : own + 2] = encoding.overall[:, None]
    features[:, :, own + 2 : -traits.shape[1]] = encoding.statistics[:, None]
    features[:, :, -traits.shape[1] :] = traits
    return features
