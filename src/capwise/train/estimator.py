"""A user's scikit-learn estimator as a method."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from capwise.core.arrays import Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.predict.features import Questions
from capwise.predict.layout import Layout
from capwise.predict.predictor import Estimates
from capwise.train.examples import Examples, cross_fitted

# What an estimator may be given. Nothing says which it takes, so it gets the first that it does not refuse.
Form = Literal["texts", "embeddings", "a data frame", "a data frame without the question"]

_STATISTICS = (  # the columns for `predict.text.STATISTICS`
    *("log_characters", "log_words", "log_special_characters", "has_latex", "word_entropy"),
    *("log_largest_number", "log_numbers", "log_lines", "digit_share", "capital_share"),
)
_REFUSALS = (ValueError, TypeError, AttributeError, LookupError)
_QUOTED_CHARS = 160


class Estimator(Protocol):
    """It also has `predict_proba` or `predict`."""

    def fit(self, inputs: Any, y: Any, /) -> Any: ...


@dataclass(frozen=True)
class _Constant:
    """In place of a copy, for a model whose outcomes leave nothing to learn."""

    chance: float

    def predict(self, inputs: Any) -> Floats:
        return np.full(len(inputs), self.chance)


@dataclass(frozen=True)
class FittedEstimator:
    """A copy for each model learns whether it is right. Each arm keeps its mean length."""

    copies: tuple[Any, ...]  # [models]
    form: Form
    layout: Layout
    kept: Floats  # [arms]: the share of its model's chance, for a copy that does not see the cap
    output_tokens: Floats  # [arms]

    def predict(self, questions: Questions) -> Estimates:
        chances = []
        for model, copy in enumerate(self.copies):
            inputs = _inputs(self.form, questions, self.layout, model)
            chances.append(_chance(copy, inputs).reshape(len(questions.texts), -1))
        right = np.hstack(chances).clip(0, 1)
        if not _has_cap(self.form):
            right = right[:, self.layout.model] * self.kept
        return Estimates.of(right, self.output_tokens)


def fit_estimator(estimator: Estimator, examples: Examples) -> tuple[FittedEstimator, Estimates]:
    refusals, untried = [], None
    for form in _forms(examples.questions):
        try:
            fitted, estimates = cross_fitted(
                examples,
                partial(_fit, estimator, form, examples),
                lambda fold, trials: fold.predict(examples.questions[trials]),
            )
        except _REFUSALS as error:
            refusals.append(f"Given {form}: {' '.join(str(error).split())[:_QUOTED_CHARS]}")
            cause = error
            continue
        if not all(isinstance(copy, _Constant) for copy in fitted.copies):
            return fitted, estimates
        untried = untried or (fitted, estimates)  # there was nothing to learn, so it had no chance to refuse
    if untried:
        return untried
    columns = ", ".join(["question", "cap", "input_tokens", *_STATISTICS])
    lines = [f"{type(estimator).__name__} could not be fitted.", *refusals, f"The frame has {columns}."]
    raise CapwiseError("\n".join(lines)) from cause


def _forms(questions: Questions) -> Iterator[Form]:
    yield "embeddings" if questions.embeddings.size else "texts"
    yield "a data frame"
    yield "a data frame without the question"


def _has_cap(form: Form) -> bool:
    return form not in ("texts", "embeddings")


def _inputs(form: Form, questions: Questions, layout: Layout, model: int) -> Any:
    """A row for each question, or in a data frame for each question under each of the model's caps."""
    if not _has_cap(form):
        return list(questions.texts) if form == "texts" else questions.embeddings
    # Estimators refuse an infinite number, so no cap is shown as the next after the largest.
    caps = np.nan_to_num(layout.cap, posinf=2 * layout.cap[np.isfinite(layout.cap)].max(initial=1))
    caps = caps[layout.model == model]
    columns: dict[str, Any] = {"question": list(questions.texts)} if form == "a data frame" else {}
    columns |= {"input_tokens": questions.tokens}
    columns |= dict(zip(_STATISTICS, questions.statistics.T, strict=True))
    columns |= {f"embedding_{at}": values for at, values in enumerate(questions.embeddings.T)}
    rows = np.repeat(np.arange(len(questions.texts)), len(caps))
    frame = pd.DataFrame(columns).take(rows).reset_index(drop=True)
    return frame.assign(cap=np.tile(caps, len(questions.texts)))


def _fit(estimator: Estimator, form: Form, examples: Examples, trials: Ints) -> FittedEstimator:
    layout, copies = examples.layout, []
    for model, top in enumerate(layout.top):
        arms = np.flatnonzero(layout.model == model) if _has_cap(form) else np.array([top])
        answered = trials[examples.own[np.ix_(trials, arms)].any(axis=1)]
        if not len(answered):
            copies.append(_Constant(float(examples.score[:, top].mean())))
            continue
        cells = np.ix_(answered, arms)
        inputs = _inputs(form, examples.questions[answered], layout, model)
        observed = examples.own[cells].ravel()
        if _has_cap(form):
            inputs = inputs[observed].reset_index(drop=True)
        copies.append(_fit_copy(estimator, inputs, examples.label[cells].ravel()[observed]))
    accuracy = examples.mean(examples.score)
    kept = accuracy / np.maximum(accuracy[layout.top[layout.model]], 1e-9)
    return FittedEstimator(tuple(copies), form, layout, kept, examples.mean(examples.output_tokens))


def _fit_copy(estimator: Estimator, inputs: Any, score: Floats) -> Any:
    classifies = hasattr(estimator, "predict_proba") or (
        hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    )
    # A classifier takes no partial credit, and most refuse a model that is always right.
    labels = (score >= 0.5).astype(int) if classifies else score
    if classifies and np.ptp(labels) == 0:
        return _Constant(float(score.mean()))
    copy = clone(estimator, safe=False)
    copy.fit(inputs, labels)
    return copy


def _chance(fitted: Any, inputs: Any) -> Floats:
    predict = fitted.predict_proba if hasattr(fitted, "predict_proba") else fitted.predict
    values = np.asarray(predict(inputs), float)
    if values.ndim not in (1, 2) or len(values) != len(inputs) or not np.isfinite(values).all():
        raise ValueError(
            f"{type(fitted).__name__}.{predict.__name__} must give a finite number for each row."
        )
    return values.reshape(len(values), -1)[:, -1]
