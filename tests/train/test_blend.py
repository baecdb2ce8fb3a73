import numpy as np
import pytest

from capwise.predict.layout import Prediction
from capwise.study.prepare import prepare_job
from capwise.train.blend import _stack
from capwise.train.candidates import Learner
from capwise.train.examples import Split
from capwise.train.linear import moments
from capwise.train.parallel import quiet
from capwise.train.shortlist import best_plans
from capwise.train.shrinkage import Shrinkage, fit_shrinkage
from tests.tables import PRICES, planted

RANDOM = np.random.default_rng(0)
SPLIT = Split(np.arange(2000), np.arange(2000) % 5, np.ones(2000), 0)


def test_each_versions_moments_leave_out_its_fold():
    features, targets = RANDOM.normal(size=(2, 2000, 3))
    for weight, found in zip(SPLIT.fold_weight, moments(features, targets, SPLIT.fold_weight), strict=True):
        assert found == pytest.approx((features.T * weight) @ targets)


def test_the_stack_follows_a_learner_that_knows_and_ignores_one_that_is_noise():
    chance, noise = RANDOM.uniform(0.1, 0.9, (2, 2000, 3))
    inputs = np.hstack([noise, 0.1 * chance, np.ones((2000, 1))])
    score = (RANDOM.random(chance.shape) < chance) * 1.0
    weights, fitted = _stack(np.hstack([noise, chance, np.ones((2000, 1))]), 2, score, SPLIT)
    assert np.abs(fitted - chance).mean() < 0.03
    assert np.abs(weights[:3]).max() < 0.06
    blind = _stack(inputs, 2, RANDOM.permutation(score), SPLIT)[1]
    assert blind.std(axis=0).max() < 0.03


@pytest.fixture(scope="module")
def candidates():
    job = prepare_job(planted(200), PRICES, {}, quiet)
    return Learner(job.replies, Split.of(job.grid, np.ones(200, bool), 0)).candidates(3, job.objective)


def test_success_never_falls_with_a_derived_cap(candidates):
    layout = candidates.verdicts.examples.layout
    steps = np.diff(candidates.final.success[:, : len(layout.model)], axis=1)
    assert (steps[:, np.diff(layout.model) == 0] >= -1e-6).all()


def test_on_average_each_plan_is_predicted_to_do_and_cost_what_it_did(candidates):
    score, cost = candidates.shortlist.means[:, -1]
    assert candidates.final.success.mean(axis=0) == pytest.approx(score, abs=0.04)
    assert candidates.final.cost_usd.mean(axis=0) == pytest.approx(cost, rel=0.1)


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


def test_penalties_pick_what_the_shrunk_predictions_would(candidates):
    shortlist, final, rate = candidates.shortlist, candidates.final, np.array([300.0])
    penalties, version = Shrinkage([0.4]).penalties(shortlist, rate), np.full(200, 5)
    picked = best_plans(final.success, final.cost_usd, rate, penalties, shortlist.offered, version)[0]
    usual = shortlist.means[0, -1] - rate * shortlist.means[1, -1]
    worth = 0.4 * (final.success - rate * final.cost_usd) + 0.6 * usual - shortlist.penalty
    assert worth[np.arange(200), picked] == pytest.approx(
        worth[:, shortlist.offered[-1]].max(axis=1), abs=1e-5
    )


def test_predictions_of_pure_noise_are_shrunk_most(candidates):
    shortlist, split = candidates.shortlist, candidates.split
    score, cost = shortlist.means[:, -1]
    noise = Prediction(
        score + RANDOM.normal(0, 0.2, shortlist.score.shape), np.tile(cost, (200, 1)), np.ones(200, bool)
    )
    found = fit_shrinkage(shortlist, split, noise, split.mean(candidates.verdicts.examples.cost_usd))
    assert np.median(np.compress(found.cascades, found.kept)) == 0.5
