"""Logs in which each model wrote its own history."""

import numpy as np
import pandas as pd
import pytest

from capwise import CapwiseError, audit_log, cascade, compose_plan, read_log
from capwise.core.price import Price, Tier
from capwise.outcomes.runs import by_task
from experiments.conversations import calls, log_of
from tests.fitting import report

PRICES = {"small": Price(1, 1), "large": Price(5, 5, tiers=(Tier(1500, 50, 50),), context_window=2000)}


def runs(tasks=40):
    """The large model solves four tasks in five, and takes six calls over each failure and two otherwise."""
    rows = []
    for task in range(tasks):
        for model, solved in ("large", task % 5 > 0), ("small", task % 2 > 0):
            messages = [{"role": "user", "content": f"Please do task {task}."}]
            for step in range(2 if solved else 6):
                used = {"input_tokens": 1000, "output_tokens": 10, "finish_reason": "stop"}
                rows.append(
                    {
                        "conversation_id": f"t{task}",
                        "model": model,
                        "request": messages,
                        "correct": solved,
                        **used,
                    }
                )
                messages = [
                    *messages,
                    {"role": "assistant", "content": f"{model} {step}"},
                    {"role": "user", "content": "Go on."},
                ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def test_a_task_counts_once_and_costs_the_sum_of_its_calls():
    alone = cascade(runs(), compose_plan(["large"]), PRICES)
    assert (alone.unit, alone.questions, alone.accuracy) == ("task", 40, pytest.approx(0.8))
    assert alone.cost_usd == pytest.approx((0.8 * 2 + 0.2 * 6) * 1010 * 5 / 1e6)  # no call reaches the tier


def test_a_switch_within_a_run_cannot_be_replayed():
    with pytest.raises(CapwiseError, match="switch of model within a run cannot be replayed"):
        cascade(runs(), compose_plan(["small", "large"]), PRICES)


def test_one_model_is_chosen_for_a_run_from_its_opening():
    log = runs()
    fitted = report(log, PRICES, max_drop=30)
    assert (fitted.unit, fitted.decides_each, fitted.standing.baseline_accuracy) == (
        "task",
        "conversation",
        pytest.approx(0.8),
    )
    assert "by task" in fitted.notes[0]
    assert any(" tasks, only large differences" in warning for warning in fitted.warnings)
    plans = log.assign(plan=[str(fitted.policy.route(request)) for request in log["request"]])
    assert set(plans["plan"]) == {"small", "large"}
    assert (plans.groupby("conversation_id")["plan"].nunique() == 1).all()


def test_calls_that_every_model_answered_stay_calls():
    log = read_log(log_of(calls(6, 0)))
    assert by_task(log) is log


def test_an_airline_agents_success_is_that_of_its_tasks(shared):
    folder = shared / "data/tau2-airline"
    tasks = by_task(read_log(folder / "outcomes.parquet"))
    success = tasks.table.groupby("model")["correct"].mean().to_dict()
    assert success == pytest.approx({"sonnet-4-5": 0.8, "gpt-4o": 0.6, "gpt-5.4": 0.6, "qwen2.5-7b": 0.2})
    assert np.isclose(
        tasks.table["cost_usd"].sum(), pd.read_parquet(folder / "outcomes.parquet")["cost_usd"].sum()
    )
    assert audit_log(folder / "outcomes.parquet", folder / "prices.csv").questions == 25
