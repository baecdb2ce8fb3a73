"""A call is billed by what its model has seen."""

import numpy as np
import pandas as pd
import pytest

from capwise import cascade, compose_plan, read_log
from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.outcomes.grid import Grid
from capwise.plans.plan import Plan
from capwise.replay.engine import replay
from capwise.replay.recorded import Recorded
from experiments.conversations import PRICES, Provider, calls, log_of

FLAT = {"small": Price(0, 0), "large": Price(4, 0, 0.4)}


def chat(cut_at, **columns):
    """Three turns of 1,000 more tokens each. The small model is cut at some, and the large one is asked."""
    rows = [
        {
            "conversation_id": "c",
            "question": f"Clause {turn}?",
            "model": model,
            "correct": 1,
            "finish_reason": "length" if model == "small" and turn in cut_at else "stop",
            "input_tokens": 1000 * (turn + 1),
            "cached_input_tokens": 1000 * turn,
            "output_tokens": 1,
            **{name: values[turn] for name, values in columns.items()},
        }
        for turn in range(3)
        for model in FLAT
    ]
    return pd.DataFrame(rows).sample(frac=1, random_state=0)


def spend(log, prices=FLAT):
    return 1e6 * cascade(log, compose_plan(["small", "large"]), prices).spend_usd


def test_a_cascades_second_model_starts_cold_and_keeps_what_it_was_last_sent():
    assert spend(chat([2])) == pytest.approx(3000 * 4)
    assert spend(chat([0, 2])) == pytest.approx(1000 * 4 + 1000 * 0.4 + 2000 * 4)
    assert spend(chat([1, 2])) == pytest.approx(2000 * 4 + 2000 * 0.4 + 1000 * 4)


def test_what_is_not_read_is_written_where_the_log_has_writes():
    prices = FLAT | {"large": Price(4, 0, 0.4, cache_write_usd_per_mtok=5)}
    assert spend(chat([2], cache_write_tokens=[1000] * 3), prices) == pytest.approx(3000 * 5)
    assert spend(chat([2]), prices) == pytest.approx(3000 * 4)


def test_a_cache_expires_after_a_longer_pause_than_the_log_shows_it_to_outlast():
    warm = 1000 * 4 + 1000 * 0.4 + 2000 * 4
    assert spend(chat([0, 2], time=[1.8e9, 1.8e9 + 100, 1.8e9 + 200])) == pytest.approx(warm)
    assert spend(chat([0, 2], time=[1.8e9, 1.8e9 + 250, 1.8e9 + 500])) == pytest.approx(4000 * 4)


def test_a_log_with_no_cache_gets_none():
    assert spend(chat([0, 1, 2], cached_input_tokens=[0] * 3)) == pytest.approx(6000 * 4)


@pytest.mark.parametrize("seed", range(4))
def test_any_choice_of_models_is_billed_as_a_provider_with_a_prefix_cache_bills_it(seed):
    traffic = list(calls(12, seed))
    log = log_of(iter(traffic)).assign(question_id=np.arange(len(traffic)).repeat(2))
    grid, provider = Grid(read_log(log), PRICES), Provider()
    asked = np.random.default_rng(seed).integers(2, size=len(traffic))
    for model in PRICES:  # the shared system prompt is warm
        provider.usage(model, traffic[0].body["messages"][:1])
    costs = []
    for call, model in zip(traffic, asked, strict=True):
        before = provider.bill_usd
        provider.usage(list(PRICES)[model], call.body["messages"])
        costs.append(provider.bill_usd - before)
    number = grid.question_ids().astype(int)
    run = replay(Recorded(grid), [Plan.single(Arm(model)) for model in PRICES], asked[number])
    assert run.cost_usd[number > 0] == pytest.approx(np.take(costs, number)[number > 0])
