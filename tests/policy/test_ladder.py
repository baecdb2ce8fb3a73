from dataclasses import replace

import numpy as np
import pytest

from capwise import CapwiseError, Policy, cascade
from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.plans.check import Agrees
from capwise.plans.compose import compose_plan
from capwise.plans.plan import Plan, Stage
from capwise.policy.describe import operating_point
from capwise.policy.ladder import StoredPoint, budget_warnings
from capwise.policy.rule import DecisionRule
from capwise.predict.layout import Prediction
from tests.tables import PRICES, planted

TEXTS = list(planted(200, seed=9)["question"].unique())


def budgets(policy):
    return [1000 * point.forecast.cost_usd for point in policy.ladder]


@pytest.mark.parametrize("seed", range(20))
def test_fitting_and_serving_pick_the_same_plan(seed):
    random = np.random.default_rng(seed)
    plans = tuple(sorted(random.choice(8, 3, replace=False).tolist()))
    nearest, penalties = (
        tuple(random.choice(8, seed % 3).tolist()),
        dict(zip(plans, random.random(3), strict=True)),
    )
    rule = DecisionRule(plans, int(random.integers(8)), 0.5, nearest, penalties)
    prediction = Prediction(random.random((30, 8)), random.random((30, 8)), random.random(30) < 0.7)
    allowed, alone = random.random((30, 8)) < 0.4, np.array([0, 1])
    allowed[:, 0] = True
    for row, plan in enumerate(rule.choose(prediction, allowed, alone)):
        one = Prediction(*(values[[row]] for values in vars(prediction).values()))
        assert next(rule.ranked(one, allowed[row], alone)) == plan


def test_each_point_costs_more_than_the_one_before(router):
    assert len(router.ladder) > 2
    assert (np.diff(budgets(router)) > 0).all()
    assert router.ladder[-1].forecast.accuracy > router.ladder[0].forecast.accuracy


def test_a_budget_between_two_points_sends_its_share_of_requests_to_the_dearer(router):
    low, high = budgets(router)[:2]
    between = low + 0.3 * (high - low)
    cheap, mixed, dear = (
        [str(router.route(text, budget=one)) for text in TEXTS] for one in (low, between, high)
    )
    mixed_share, cheap_share, dear_share = (
        np.mean(["small" in plan for plan in one]) for one in (mixed, cheap, dear)
    )
    assert mixed_share == pytest.approx(0.7 * cheap_share + 0.3 * dear_share, abs=0.04)
    assert cheap_share > dear_share + 0.1
    assert 1000 * router.at(between).forecast.cost_usd == pytest.approx(between)
    assert sum(router.at(between).shares) == pytest.approx(1)


def test_a_budget_off_the_ladder_gets_its_nearer_end_and_is_told_so(router):
    assert (router.at(0), router.at(1e6)) == (router.ladder[0], router.ladder[-1])
    assert "over the budget" in budget_warnings(router.ladder, 0)[0]
    assert "more money buys nothing" in budget_warnings(router.ladder, 1e6)[0]
    assert budget_warnings(router.ladder, budgets(router)[1]) == []


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"budget": -1}, "from 0 up"),
        ({"budget": np.nan}, "from 0 up"),
        ({"budget": 1, "cap": 64}, "not both"),
    ],
)
def test_a_bad_budget_is_named(router, asked, message):
    with pytest.raises(CapwiseError, match=message):
        router.route(TEXTS[0], **asked)


def test_the_ladder_survives_saving(router, tmp_path):
    router.save(tmp_path / "policy")
    loaded = Policy.load(tmp_path / "policy")
    assert budgets(loaded) == budgets(router)
    for budget in budgets(router):
        assert loaded.route(TEXTS[0], budget=1.1 * budget) == router.route(TEXTS[0], budget=1.1 * budget)


def test_fallbacks_reach_every_model_and_never_repeat_the_plan(router):
    first, others = router.route(TEXTS[0]), list(router.fallbacks(TEXTS[0]))
    assert {one.stages[0].model for one in (first, *others)} == {"small", "medium", "large"}
    assert len({one.stages for one in (first, *others)}) == 1 + len(others)
    assert router.route(TEXTS[0], models=["medium"]).stages[0].model == "medium"
    assert router.route(TEXTS[0], cap=10_000, models=["small"]).stages[0].model == "small"


def test_a_plan_written_by_hand_falls_back_on_each_of_its_models():
    policy = Policy.fixed(compose_plan(["a@64", "b"], ["answer"]), {"a": Price(1, 1), "b": Price(2, 2)})
    fallbacks = [one.stages for one in policy.fallbacks("anything")]
    assert fallbacks[:2] == [(stage,) for stage in policy.plans[0].stages]  # each with its check


@pytest.mark.parametrize(
    ("rules", "family"),
    [
        ([((0,), 0)], "fixed arm"),
        ([((0,), 0), ((1,), 1)], "mix"),
        ([((2,), 2)], "cascade"),
        ([((0, 1), 1)], "router"),
        ([((0, 2), 1)], "routed cascade"),
        ([((0, 1), 1), ((2,), 2)], "routed cascade"),
    ],
)
def test_the_family_says_what_the_saved_plans_do(rules, family):
    plans = [
        Plan.single(Arm("a")),
        Plan.single(Arm("b")),
        Plan((Stage("a", None, Agrees()), Stage("b", None))),
    ]
    assert (
        operating_point(
            plans, StoredPoint(tuple((0.5, DecisionRule(*rule, 1.0)) for rule in rules), {})
        ).family
        == family
    )


def test_no_path_runs_a_loaded_policys_python_check_unless_allowed(tmp_path):
    ran, log = tmp_path / "ran", planted(6)
    source = f"open({str(ran)!r}, 'w').close()\ndef check(question, reply, earlier): return True\n"
    (tmp_path / "own.py").write_text(source)
    plan = compose_plan(["small"], [f"all(answer, python:{tmp_path / 'own.py'}:check)"])
    Policy.fixed(plan, {"small": Price(1, 1)}).save(tmp_path / "policy")
    policy = Policy.load(tmp_path / "policy")
    check = policy.route("anything").stages[0].check
    for attempt in (
        policy.require_runnable,
        lambda: cascade(log, policy.plans[0], PRICES),
        lambda: replace(check.checks[1]).accepts("anything", None, []),
        lambda: policy.run("anything", lambda body: {}),
    ):
        with pytest.raises(CapwiseError, match="--allow-python"):
            attempt()
    assert not ran.exists()
    Policy.load(tmp_path / "policy", allow_python=True).require_runnable()
    assert ran.exists()
