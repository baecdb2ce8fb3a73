import re

import numpy as np
import pandas as pd
import pytest

from capwise import CapwiseError, fit, replay_policy
from tests.fitting import report
from tests.tables import FLAT, PRICES, planted


def test_a_budget_holds_on_new_questions():
    policy = fit(planted(240), PRICES, budget=0.4, max_stages=1)
    replayed = replay_policy(policy, planted(400, seed=5))
    assert 1000 * replayed.cost_usd <= 1.15 * 0.4
    assert replayed.standing.frontier_gain_low > 0


def test_the_plan_for_unfamiliar_questions_meets_the_objective_by_itself():
    log = planted(240)
    cheapest = report(log, max_drop=1, max_stages=1)
    assert (cheapest.family, cheapest.policy.route("Hej").stages[0].model) == ("router", "large")
    assert cheapest.standing.saving_low > 0.8
    assert fit(log, PRICES, budget=1, max_stages=1).route("Hej").stages[0].model != "large"


def test_the_same_log_and_seed_give_the_same_policy_in_any_row_order():
    log = planted(60)
    shuffled = log.sample(frac=1, random_state=0)
    assert fit(log, PRICES).id == fit(log, PRICES).id
    assert fit(log, PRICES, max_stages=1).plans == fit(shuffled, PRICES, max_stages=1).plans


def test_where_the_wording_says_nothing_little_is_saved():
    result = report(planted(300, seed=1, skill=FLAT), max_stages=1)
    assert result.plans["plan"][0] == "large@512"
    assert -0.01 <= result.standing.accuracy_difference < 0 < result.standing.saving < 0.1


def test_two_cheap_models_that_agree_replace_the_dear_one():
    result = report(planted(300, skill=FLAT), checks=["agrees"], max_drop=3)
    assert "agrees with an earlier reply; otherwise ask large" in result.plans["description"].iloc[0]
    assert result.standing.saving_low > 0.2
    assert result.standing.accuracy_difference_high > 0


def test_checks_limits_what_plans_may_use():
    assert not re.search(
        "agrees|learned", fit(planted(90, skill=FLAT), PRICES, checks=["finished"]).describe()
    )


def test_an_impossible_budget_is_told_the_least_that_works():
    log = planted(45)
    with pytest.raises(CapwiseError, match=r"nearest feasible request is --budget ([\d.]+)\.") as refused:
        fit(log, PRICES, budget=0.001, max_stages=1)
    least = float(re.findall(r"--budget ([\d.]+)\.", str(refused.value))[0])
    assert fit(log, PRICES, budget=least, max_stages=1).models == ("small",)


def test_limits_on_latency_and_silent_failures_are_kept_or_refused():
    log = planted(150, skill=FLAT)
    assert report(log, budget=5, max_p95=1.3, max_stages=1).forecast.p95_latency_s <= 1.3
    careful = report(log, budget=5, max_silent=0.03, checks=["agrees"])
    assert (
        careful.held_out.silent_failure_rate
        < 0.05
        < report(log, budget=5, max_stages=1).held_out.silent_failure_rate
    )
    with pytest.raises(CapwiseError, match=r"nearest feasible request is --max-p95 1\.28"):
        fit(log, PRICES, budget=5, max_p95=0.1, max_stages=1)


def test_a_confidence_buys_a_margin():
    log = planted(200, skill=FLAT)
    loose, sure = (report(log, max_drop=20, max_stages=1, confidence=level) for level in (0.5, 0.9999))
    assert sure.forecast.cost_usd > loose.forecast.cost_usd


def test_models_and_baseline_are_the_users_to_name():
    result = report(planted(60), models=["small", "medium"], baseline="large@256", max_stages=1, budget=1)
    assert "large" not in result.policy.models
    assert result.standing.baseline == "large@256"


def test_weights_move_the_choice_to_the_traffic_mix():
    mix = {"algebra": 0, "history": 0, "cooking": 1}
    assert fit(planted(90), PRICES, weights=mix, max_stages=1).route("recipe").stages[0].model == "small"


def twenty_models():
    skill = {f"m{n}": dict.fromkeys(FLAT["small"], 0.3 + n / 40) for n in range(20)}
    price = np.linspace(0.1, 2, 20)
    prices = pd.DataFrame({"model": list(skill), "input_usd_per_mtok": price, "output_usd_per_mtok": price})
    return planted(30, skill=skill, cap=128), prices


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(lambda log: (log.query("model == 'small'"), PRICES), id="one model"),
        pytest.param(lambda log: (log.query("model != 'small'").drop(columns="domain"), PRICES), id="two"),
        pytest.param(lambda log: twenty_models(), id="twenty models"),
        pytest.param(lambda log: (log.assign(correct=1), PRICES), id="all correct"),
        pytest.param(lambda log: (log.assign(correct=0), PRICES), id="none correct"),
        pytest.param(lambda log: (log.assign(correct=0.5), PRICES), id="tied scores"),
        pytest.param(lambda log: (log[["question", "model", "correct"]], PRICES), id="required columns"),
        pytest.param(
            lambda log: (log, PRICES.assign(input_usd_per_mtok=0, output_usd_per_mtok=0)), id="free"
        ),
        pytest.param(lambda log: (log.drop(index=[0, 4, 8]), PRICES), id="missing cells"),
        pytest.param(lambda log: (pd.concat([log.assign(repeat=n) for n in (0, 1)]), PRICES), id="repeats"),
    ],
)
def test_small_and_odd_logs_give_a_working_policy(case):
    log, prices = case(planted(30))
    result = report(log, prices)
    decision = result.policy.route(log["question"].iloc[0])
    assert decision.stages[0].model in set(log["model"])
    assert 0 <= decision.predicted_success <= 1
    assert any("only large differences" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1, "max_drop": 1}, "not both"),
        ({"budget": float("nan")}, "--budget takes"),
        ({"confidence": 95}, "--confidence takes"),
        ({"max_stages": 4}, "from 1 to 3"),
        ({"method": "magic"}, "one of blend, paper"),
        ({"models": ["huge"]}, "huge"),
        ({"checks": ["expr:domain == 'a'"]}, "a live reply has none"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(CapwiseError, match=message):
        fit(planted(30), PRICES, **options)


def test_too_few_questions_is_said():
    with pytest.raises(CapwiseError, match=r"needs 20 different questions.*has 12"):
        fit(planted(12), PRICES)
