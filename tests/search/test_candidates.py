from collections import Counter

import numpy as np
import pytest

from capwise.plans.check import Finished
from capwise.plans.plan import Plan, Stage
from capwise.predict.features import Questions
from capwise.predict.learned import Assessor, Learned
from capwise.replay.engine import verdicts as replayed
from capwise.replay.frontier import exchange_rates
from capwise.search.shortlist import usable_arms
from capwise.search.tuning import Tuner
from capwise.study.choosing import choose, policy_of
from capwise.study.rule import replay_all
from capwise.train.parallel import quiet
from tests.fitting import fitted_on, job_of
from tests.tables import planted

NEW = np.arange(150, 200)


@pytest.fixture(scope="module")
def job():
    return job_of(planted(200))


@pytest.fixture(scope="module")
def fitted(job):
    return fitted_on(job, 150)


def test_the_search_finds_plans_as_good_as_the_best_pair_tried_one_by_one(job, fitted):
    verdicts, examples, listed = fitted.candidates.verdicts, fitted.candidates.examples, fitted.shortlist
    arms = [examples.arms[at] for at in np.flatnonzero(usable_arms(examples, job.objective))]
    pairs = [(one, two) for one in arms for two in arms if one.model != two.model]
    runs = [
        verdicts.replay(Plan((Stage(one.model, one.cap), Stage(two.model, two.cap)))) for one, two in pairs
    ]
    for rate in exchange_rates(examples.mean(examples.cost_usd)[usable_arms(examples, job.objective)], 24):
        found = examples.mean(listed.score - rate * listed.cost_usd)[listed.offered].max()
        assert found >= max(examples.mean(run.score - rate * run.cost_usd) for run in runs) - 1e-5


def test_a_model_is_asked_again_only_after_a_cut_and_under_a_larger_cap(fitted):
    again = [
        (stage, later)
        for plan in fitted.shortlist.plans
        for position, stage in enumerate(plan.stages)
        for later in plan.stages[position + 1 :]
        if later.model == stage.model
    ]
    assert all(one.check == Finished() and two.max_tokens > one.max_tokens for one, two in again)
    assert {len(plan.stages) for plan in fitted.shortlist.plans} == {1, 2, 3}


def test_a_policy_is_tuned_to_its_spend_or_under_it(job, fitted):
    spends = len(job.spends_usd)
    outcomes = replay_all(job, fitted.candidates, fitted.policies[:spends], np.arange(150))
    spent = outcomes.cost_usd.mean(axis=1) / job.spends_usd
    assert (spent[2:] <= 1 + 1e-6).all()
    assert np.isclose(spent, 1).sum() >= 3


def test_the_saved_policy_routes_as_the_folds_were_scored(job):
    choice = choose([job.take(np.arange(150))], quiet)
    policy, others = policy_of(choice), choice.fitted.candidates.on(job.examples.take(NEW))
    texts, kinds = others.examples.questions.texts, set()
    for point, at in zip(policy.ladder, choice.for_budget, strict=True):
        scored = [
            {str(others.plans[others.choice(rule)[row]]) for _, rule in choice.points[at].rules}
            for row in range(50)
        ]
        routed = [str(policy.route(text, budget=1000 * point.forecast.cost_usd)) for text in texts]
        assert all(plan in possible for plan, possible in zip(routed, scored, strict=True))
        kinds.add(len(set(routed)))
    assert max(kinds) > 1


@pytest.mark.parametrize("stages", [1, 2])
def test_a_learned_check_judges_one_reply_as_it_judged_the_table(job, fitted, stages):
    candidates = fitted.candidates.on(job.examples.take(NEW))
    verdicts, examples = candidates.verdicts, candidates.examples
    tops = tuple(examples.layout.top[:stages].tolist())
    test = np.flatnonzero(examples.finished[:, tops[-1]])
    threshold = float(np.quantile(verdicts.measures(tops)[1, test], 0.4)) + 1e-4
    assessor = Assessor(
        examples.models, candidates.predictor.difficulty, verdicts.rule, lambda one: Questions.of([one])
    )
    check = Learned("advantage", threshold, assessor=assessor)
    one_by_one = replayed(examples.recorded, check, [examples.arms[top] for top in tops], test, Counter())
    assert 0 < one_by_one.sum() < len(test)
    assert (one_by_one == verdicts.accepted([check], tops)[0, test]).all()


def test_a_sweep_reaches_from_the_cheapest_plan_to_the_best_that_a_spend_buys(fitted):
    candidates, shortlist = fitted.candidates, fitted.shortlist
    tuner, mean = Tuner(candidates, shortlist, shortlist.offered), candidates.examples.mean
    costs = [mean(candidates.replay(rule).cost_usd) for ((_, rule),) in tuner.sweep()]
    ((_, dearest),) = tuner.tune(np.inf)
    assert min(costs) <= mean(shortlist.cost_usd)[shortlist.offered].min() * (1 + 1e-9)
    assert costs[0] == pytest.approx(mean(candidates.replay(dearest).cost_usd), rel=0.05)
    assert len(set(costs)) > 5
