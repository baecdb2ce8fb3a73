"""What drove a decision, and which features matter overall, by SHAP values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from capwise.core.arrays import Floats
from capwise.plans.plan import Plan
from capwise.policy.manifest import Manifest
from capwise.policy.rule import DecisionRule
from capwise.predict.features import PARTS, Questions, part_of
from capwise.predict.layout import Layout, Prediction
from capwise.predict.predictor import Predictor
from capwise.predict.rows import Rows
from capwise.predict.text import count_terms

if TYPE_CHECKING:  # a deployment imports this module, and never loads pandas
    import pandas as pd

_SHOWN = 5
_MAX_WORDS = 500


@runtime_checkable
class HasContributions(Protocol):
    def contributions(self, questions: Questions) -> dict[str, dict[str, Floats]]:
        """For each part of the method and each feature, [questions, arms] SHAP values in log-odds."""


@runtime_checkable
class WeighsTerms(Protocol):
    def term_effects(self, terms: Rows, model: int) -> Floats:
        """What each row of terms adds to the model's success."""


@dataclass(frozen=True)
class Explanation:
    """`features` and `words` are empty for a method without trees, or without weights on words."""

    plans: "pd.DataFrame"  # the best alternatives: plan, predicted_success, predicted_cost_usd, chosen
    features: "pd.DataFrame"  # for the first stage: part, feature, log_odds
    words: "pd.DataFrame"  # word, effect: on the first stage's model, of a word or a [part of the request]


def importance(predictor: object, questions: Questions) -> "pd.DataFrame":
    """part, feature, importance: the mean absolute SHAP value, in log-odds."""
    import pandas as pd

    rows = [
        (part, feature, np.abs(values).mean())
        for part, features in _contributions(predictor, questions).items()
        for feature, values in features.items()
    ]
    frame = pd.DataFrame(rows, columns=["part", "feature", "importance"]).astype({"importance": float})
    return frame.sort_values(["part", "importance"], ascending=[True, False], ignore_index=True)


def explain(
    manifest: Manifest,
    predictor: object,
    asked: Questions,
    prediction: Prediction,
    rule: DecisionRule,
    decision: Plan,
) -> Explanation:
    import pandas as pd

    first, models = decision.stages[0], list(dict.fromkeys(arm.model for arm in manifest.arms))
    layout, model = Layout.of(manifest.arms), models.index(first.model)
    arm = layout.at_cap(first.max_tokens or np.inf)[model]
    features = [
        (part, *largest)
        for part, named in _contributions(predictor, asked).items()
        for largest in _largest({feature: values[0, arm] for feature, values in named.items()})
    ]
    plans = pd.DataFrame(
        {
            "plan": [str(plan) for plan in manifest.plans],
            "predicted_success": prediction.success[0],
            "predicted_cost_usd": prediction.cost_usd[0],
        }
    )
    plans["chosen"] = plans["plan"] == str(decision)
    worth = rule.worth(prediction, range(len(plans)))[0]
    listed = np.isin(np.arange(len(plans)), rule.plans)
    listed[layout.top] = True
    plans = plans.iloc[np.lexsort((-worth, ~listed, ~plans["chosen"]))[: min(_SHOWN, listed.sum())]]

    words, effects = list(dict.fromkeys(asked.texts[0].lower().split()))[:_MAX_WORDS], {}
    arms = predictor.arms if isinstance(predictor, Predictor) else predictor
    if isinstance(arms, WeighsTerms):
        parts = [asked.terms.keep(part_of(asked.terms.indices) == part) for part in range(1, len(PARTS))]
        terms = Rows.stack([*parts, count_terms(words)] if words else parts)
        names = *(f"[{name}]" for name in PARTS[1:]), *words
        effects = dict(zip(names, arms.term_effects(terms, model), strict=True))
    return Explanation(
        plans.reset_index(drop=True),
        pd.DataFrame(features, columns=["part", "feature", "log_odds"]),
        pd.DataFrame(_largest(effects), columns=["word", "effect"]),
    )


def _contributions(predictor: object, questions: Questions) -> dict[str, dict[str, Floats]]:
    if isinstance(predictor, Predictor):
        return _contributions(predictor.arms, predictor.embedded(questions))
    return predictor.contributions(questions) if isinstance(predictor, HasContributions) else {}


def _largest(values: dict[str, float]) -> list[tuple[str, float]]:
    moved = ((name, float(value)) for name, value in values.items() if abs(value) > 1e-9)
    return sorted(moved, key=lambda item: -abs(item[1]))[:_SHOWN]
