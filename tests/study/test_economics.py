import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise.core.arm import Arm
from capwise.plans.check import Finished
from capwise.plans.compose import compose_plan
from capwise.plans.plan import Plan
from capwise.replay.alternatives import perfect_checker
from capwise.replay.engine import replay
from capwise.replay.figures import known_weight
from capwise.replay.recorded import Recorded
from capwise.study.cascade import cascade
from capwise.study.economics import Assumptions, economics
from capwise.study.estimate import estimate
from tests.plans.ragged import grid_of, plans, ragged_rows
from tests.tables import PRICES, planted

PLAN = compose_plan(["small@128", "large"], "range:0..15", accept_last=True)
STATED = Assumptions(volume=1_000_000, check_cost_usd=1e-4, check_latency_s=0.5)


def run(prices=PRICES, assumptions=STATED, **options):
    return cascade(planted(), PLAN, prices, baseline="large", assumptions=assumptions, **options)


@pytest.fixture(scope="module")
def result():
    return run()


def test_a_checks_cost_and_time_are_paid_for_each_finished_reply(result):
    free = run(assumptions=None)
    checks = 1 - free.stages["truncated"][0] / free.questions
    assert result.economics.checks_per_question == pytest.approx(checks)
    assert result.cost_usd == pytest.approx(free.cost_usd + 1e-4 * checks)
    assert result.mean_latency_s == pytest.approx(free.mean_latency_s + 0.5 * checks)
    assert result.economics.measured_check_time_s > 0
    dearest = Assumptions(check_cost_usd=result.economics.break_even_check_cost_usd)
    assert run(assumptions=dearest).saving == pytest.approx(0, abs=1e-9)


def test_monthly_spend_scales_and_a_small_month_is_less_sure(result):
    large, small = result.economics, run(assumptions=Assumptions(10, 1e-4)).economics
    assert large.monthly_spend_usd == pytest.approx(1e6 * result.cost_usd)
    assert large.monthly_spend_usd_high == pytest.approx(1e6 * result.cost_usd_high, rel=0.01)
    assert small.monthly_spend_usd_high / 10 > 1.2 * result.cost_usd_high


def test_price_sensitivity_equals_a_replay_at_that_price(result):
    rows = result.economics.price_sensitivity
    assert rows["spend_share"].sum() == pytest.approx(1)
    for row in rows[rows["price"] == "output"].itertuples():
        for factor, saving in (2, row.saving_if_doubled), (row.break_even_factor, 0):
            prices = PRICES.copy()
            prices.loc[prices["model"] == row.model, "output_usd_per_mtok"] *= factor
            if np.isfinite(factor):
                assert run(prices).saving == pytest.approx(saving, abs=1e-9)


@pytest.mark.parametrize(("change", "weights"), [("doubled", "cooking=2,*=1"), ("alone", "cooking=1")])
def test_mix_sensitivity_equals_a_replay_at_that_mix(result, change, weights):
    row = result.economics.mix_sensitivity.set_index(["domain", "change"]).loc["cooking", change]
    mixed = run(weights=weights)
    assert (row["saving"], row["accuracy"]) == pytest.approx((mixed.saving, mixed.accuracy))


@settings(max_examples=20)
@given(
    st.integers(0, 10**6), st.lists(plans.filter(lambda plan: len(plan.stages) > 1), min_size=1, max_size=3)
)
def test_the_sweeps_corners_are_the_perfect_checker_and_no_checker(seed, some_plans):
    grid = grid_of(ragged_rows(seed), {"d0": 0.2, "d1": 0.8})
    choice = np.random.default_rng(seed).integers(len(some_plans), size=grid.questions())[grid.question]
    real = replay(Recorded(grid), some_plans, choice)
    bare = [Plan(tuple(replace(stage, check=Finished()) for stage in plan.stages)) for plan in real.plans]
    unchecked = replay(Recorded(grid), bare, choice)
    weight = known_weight(grid, real.known & grid.cells(Arm("b")).present)
    sweep = economics(grid, real, Arm("b")).checker_sweep.set_index(["catch_rate", "false_rejection_rate"])
    for rates, same in ((1, 0), perfect_checker(grid, real)), ((0, 0), unchecked):
        expected = [
            np.average(values, weights=weight) for values in (same.score, same.cost_usd, same.escalated)
        ]
        assert sweep.loc[rates][["accuracy", "cost_usd", "escalation_rate"]].tolist() == pytest.approx(
            expected
        )


def test_break_even_counts_from_the_second_stage_when_the_first_reply_is_held():
    plan = compose_plan(["small", "medium", "large"], "agrees", accept_last=True)
    result = cascade(planted(), plan, PRICES, baseline="large", assumptions=Assumptions())
    spend, calls = result.stages["spend_usd"], result.stages["calls"]
    alone = result.alone.set_index("arm")["cost_usd"]["large"] * calls[0]
    # Each further escalation costs what the last stage would on a question that now stops short of it.
    further = (alone - spend.sum()) / ((alone - spend[2]) / (calls[0] - calls[2]))
    assert result.economics.escalation_rate == pytest.approx(calls[2] / calls[0])
    assert result.economics.break_even_escalation_rate == pytest.approx((calls[2] + further) / calls[0])


def test_cheap_escalations_do_not_promise_a_saving_at_any_rate():
    frame = planted(90).query("model != 'medium'")
    escalates = frame["question_id"] < "q00030"
    frame = frame.assign(passes=~escalates, output_tokens=np.where(escalates, 10, 300), finish_reason="stop")
    plan = compose_plan(["small", "large"], "expr:passes", accept_last=True)
    result = cascade(frame, plan, PRICES, baseline="large", assumptions=Assumptions())
    assert 0.9 < result.economics.break_even_escalation_rate < 1


def independent(catches, false_rejections):
    """Every combination equally often, so that the closed form's assumptions hold exactly."""
    rows = []
    first_replies = ["right"] * 6 + ["wrong"] * 3 + ["cut"]
    for number, (first, luck, second) in enumerate(itertools.product(first_replies, range(10), range(5))):
        rejected = luck < (false_rejections if first == "right" else catches)
        shared = {"question": f"q{number}", "input_tokens": 0, "output_tokens": 100, "passes": not rejected}
        reason = "length" if first == "cut" else "stop"
        rows += [
            shared | {"model": "small", "finish_reason": reason, "correct": first == "right", "latency_s": 1},
            shared | {"model": "large", "finish_reason": "stop", "correct": second > 0, "latency_s": 4},
        ]
    return pd.DataFrame(rows)


NUMBERS = {"first_cost_usd": 4e-5, "second_cost_usd": 12e-4, "first_accuracy": 0.6, "second_accuracy": 0.8}


@pytest.mark.parametrize(("catches", "false_rejections"), [(7, 1), (10, 0), (0, 5)])
def test_the_closed_form_the_sweep_and_the_replay_agree(catches, false_rejections):
    plan = compose_plan(["small", "large"], "expr:passes", accept_last=True)
    replayed = cascade(independent(catches, false_rejections), plan, PRICES, assumptions=STATED)
    rates = {"catch_rate": catches / 10, "false_rejection_rate": false_rejections / 10}
    given = NUMBERS | vars(STATED) | {"truncation_rate": 0.1, "first_latency_s": 1, "second_latency_s": 4}
    closed = estimate(**given, **rates)
    swept = replayed.economics.checker_sweep.set_index(list(rates)).loc[tuple(rates.values())]
    for name in ("accuracy", "escalation_rate", "cost_usd", "saving", "accuracy_difference"):
        assert getattr(closed, name) == pytest.approx(getattr(replayed, name)) == swept[name], name
    for name in ("cost_per_success_usd", "silent_failure_rate", "mean_latency_s"):
        assert getattr(closed, name) == pytest.approx(getattr(replayed, name)), name
    for name in ("break_even_escalation_rate", "monthly_spend_usd", "monthly_saving_usd"):
        assert getattr(closed, name) == pytest.approx(getattr(replayed.economics, name)), name
    needed = replayed.economics.checker_needed.set_index("false_rejection_rate")["catch_rate"]
    assert needed[rates["false_rejection_rate"]] == pytest.approx(
        closed.catch_rate_needed, abs=0.01, nan_ok=True
    )
    seen = estimate(
        **given, false_rejection_rate=false_rejections / 10, escalation_rate=replayed.escalation_rate
    )
    assert seen.catch_rate == pytest.approx(catches / 10)


FLAGS = ["estimate", "--first-cost", "0.001", "--second-cost", "0.01", "--first-accuracy", "70%"]


def test_estimate_from_the_command_line(cli):
    flags = [*FLAGS, "--second-accuracy", "0.9", "--catch-rate", "80%"]
    done = cli(*flags, "--json")
    figures = [done.json[name] for name in ("accuracy", "cost_usd", "break_even_escalation_rate")]
    assert figures == pytest.approx([0.7 + 0.24 * 0.9, 0.0034, 0.9])
    assert "usually harder" in done.err
    assert "saves 66.0%" in cli(*flags).out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--catch-rate", "80"], "--catch-rate must be a share"),
        (["--catch-rate", "most"], "--catch-rate"),
        ([], "either --catch-rate or --escalation-rate"),
        (["--escalation-rate", "0.5"], "can be 0.0% to 30.0%"),
        (["--catch-rate", "1", "--truncation-rate", "0.5"], "add up to over 1"),
        (["--catch-rate", "1", "--check-cost", "-1"], "--check-cost must be"),
    ],
)
def test_estimate_refuses_impossible_numbers(cli, flags, message):
    done = cli(*FLAGS, "--second-accuracy", "0.9", *flags)
    assert done.code == 2
    assert message in done.err


def test_estimate_against_a_free_model_claims_no_saving(cli):
    costs = "--first-cost", 0.001, "--second-cost", 0
    done = cli("estimate", *costs, "--first-accuracy", 0.7, "--second-accuracy", 0.9, "--catch-rate", 1)
    assert "cannot beat a free model" in done.out
