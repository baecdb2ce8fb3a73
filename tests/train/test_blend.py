from types import SimpleNamespace

import numpy as np
import pytest

from capwise.replay.folds import divide
from capwise.train.blend import _stack
from tests.fitting import fitted_on, job_of
from tests.tables import planted

RANDOM = np.random.default_rng(0)


def scoring(score):
    """As much of `Examples` as the stack reads."""
    return SimpleNamespace(
        score=score,
        layout=SimpleNamespace(top=np.arange(3)),
        weight=np.ones(2000),
        mean=lambda values: values.mean(axis=0),
        divisions=divide(np.arange(2000), np.zeros(2000), 0),
    )


def test_the_stack_follows_a_learner_that_knows_and_ignores_one_that_is_noise():
    chance, noise = RANDOM.uniform(0.1, 0.9, (2, 2000, 3))
    inputs = np.hstack([noise, 0.1 * chance, np.ones((2000, 1))])
    score = (RANDOM.random(chance.shape) < chance) * 1.0
    weights, fitted = _stack(np.hstack([noise, chance, np.ones((2000, 1))]), 2, scoring(score))
    assert np.abs(fitted - chance).mean() < 0.03
    assert np.abs(weights[:3]).max() < 0.06
    blind = _stack(inputs, 2, scoring(RANDOM.permutation(score)))[1]
    assert blind.std(axis=0).max() < 0.03


@pytest.fixture(scope="module")
def fitted():
    return fitted_on(job_of(planted(200)))


@pytest.fixture(scope="module")
def candidates(fitted):
    return fitted.candidates


def test_success_never_falls_with_a_derived_cap(candidates):
    layout = candidates.verdicts.examples.layout
    steps = np.diff(candidates.predictor.estimate(candidates.examples.questions).success, axis=1)
    assert (steps[:, np.diff(layout.model) == 0] >= -1e-6).all()


def test_on_average_each_plan_is_predicted_to_do_and_cost_what_it_did(fitted, candidates):
    score, cost = fitted.shortlist.score.mean(axis=0), fitted.shortlist.cost_usd.mean(axis=0)
    assert candidates.prediction.success.mean(axis=0) == pytest.approx(score, abs=0.04)
    assert candidates.prediction.cost_usd.mean(axis=0) == pytest.approx(cost, rel=0.1)


def test_the_terms_of_an_explanation_add_up_to_the_stacks_prediction(candidates):
    blend, questions = candidates.predictor.arms, candidates.verdicts.examples.questions
    top = blend.layout.top
    average, terms = blend.average[top], blend.contributions(questions)["success"]
    explained = average + sum(terms.values())[:, top] * average * (1 - average)
    predicted = blend.predict(questions)
    inside = predicted.familiar[:, None] & (explained > 0.05) & (explained < 0.9)
    assert (explained * blend.scale[top])[inside] == pytest.approx(
        predicted.success[:, top][inside],
        abs=0.005,  # success is also kept from falling with the cap
    )
    spread = {name: one.std(axis=0).mean() for name, one in terms.items()}
    assert spread["success by ridge"] + spread["success by neighbours"] > spread["difficulty and length"]
