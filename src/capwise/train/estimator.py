"""A user's scikit-learn estimator as a method."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor

from capwise.core.arrays import Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.predict.features import Questions
from capwise.predict.predictor import Estimates
from capwise.train.examples import Examples, cross_fitted


class Estimator(Protocol):
    """It also has `predict_proba` or `predict`."""

    def fit(self, texts: Any, y: Any, /) -> Any: ...


@dataclass(frozen=True)
class FittedEstimator:
    """A copy for each model learns whether it is right at its largest cap. Each arm keeps its own share of
    that, and its mean length.
    """

    copies: tuple[Any, ...]  # [models]
    model: Ints  # [arms], as are the next two
    kept: Floats
    output_tokens: Floats

    def predict(self, questions: Questions) -> Estimates:
        right = np.column_stack([_chance(copy, _inputs(questions)) for copy in self.copies]).clip(0, 1)
        return Estimates.of(right[:, self.model] * self.kept, self.output_tokens)


def fit_estimator(estimator: Estimator, examples: Examples) -> tuple[FittedEstimator, Estimates]:
    layout = examples.layout

    def fit(part: Ints) -> FittedEstimator:
        seen = {top: part[examples.own[part, top]] for top in layout.top}
        copies = tuple(
            _fit(estimator, _inputs(examples.questions[trials]), examples.label[trials, top])
            if len(trials)
            else DummyRegressor().fit([0], [examples.score[:, top].mean()])
            for top, trials in seen.items()
        )
        accuracy = examples.mean(examples.score)
        kept = accuracy / np.maximum(accuracy[layout.top[layout.model]], 1e-9)
        return FittedEstimator(copies, layout.model, kept, examples.mean(examples.output_tokens))

    return cross_fitted(examples, fit, lambda fitted, trials: fitted.predict(examples.questions[trials]))


def _inputs(questions: Questions) -> list[str] | Floats:
    return questions.embeddings if questions.embeddings.size else list(questions.texts)


def _fit(estimator: Estimator, inputs: list[str] | Floats, score: Floats) -> Any:
    classifies = hasattr(estimator, "predict_proba") or (
        hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    )
    # A classifier takes no partial credit, and most refuse a model that is always right.
    labels = (score >= 0.5).astype(int) if classifies else score
    if classifies and np.ptp(labels) == 0:
        return DummyRegressor().fit(inputs, score)
    copy = clone(estimator, safe=False)
    try:
        copy.fit(inputs, labels)
    except (ValueError, TypeError, AttributeError) as error:
        given = (
            "a list of texts: put a vectorizer before it in a pipeline, or pass embeddings="
            if isinstance(inputs, list)
            else "an array of embeddings, and no texts"
        )
        said = " ".join(str(error).split())[:200]
        raise CapwiseError(f"{type(estimator).__name__}.fit failed ({said}). It is given {given}.") from error
    return copy


def _chance(fitted: Any, inputs: list[str] | Floats) -> Floats:
    predict = fitted.predict_proba if hasattr(fitted, "predict_proba") else fitted.predict
    values = np.asarray(predict(inputs), float)
    if values.ndim not in (1, 2) or len(values) != len(inputs) or not np.isfinite(values).all():
        raise CapwiseError(
            f"{type(fitted).__name__}.{predict.__name__} must give a finite number for each question."
        )
    return values.reshape(len(values), -1)[:, -1]
