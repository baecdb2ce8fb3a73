import numpy as np
import pandas as pd
import pytest

from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.policy.call_cost import CallCost, previous_call
from capwise.predict.billing import Billing
from capwise.study.fit import fit

ARMS = Arm("small"), Arm("large")
PRICES = {"small": Price(1, 2, 0.1), "large": Price(10, 20, 1, cache_write_usd_per_mtok=12.5)}
STAGES = np.array([[0, 1, 0], [0, 1, 1]])  # small; large; small, then large
MEAN_TOKENS, OUTPUT_TOKENS = 3000, 50


def call(number, question="Go."):
    messages = [{"role": "system", "content": "rule " * 1000}, {"role": "user", "content": question}]
    for _ in range(number):
        messages += [{"role": "assistant", "content": "Looking."}, {"role": "tool", "content": "row " * 500}]
    return Request.of(messages)


def costs(request, warm_model, cached_share=0.8):
    billing = Billing.of(ARMS, PRICES, np.array([[0, 0], [1, 1], [cached_share] * 2], float))
    small, large = billing.cost_usd(np.array([MEAN_TOKENS]), np.full((1, 2), OUTPUT_TOKENS))[0]
    mean_usd = np.array([small, large, small + large / 4])
    return CallCost(ARMS, PRICES, billing, STAGES).of(request, MEAN_TOKENS, mean_usd, warm_model), billing


@pytest.mark.parametrize("number", [1, 8])
def test_only_the_model_that_had_the_call_before_reads_it_from_its_cache(number):
    request = call(number)
    (warm, billing), (cold, _) = costs(request, "large"), costs(request, "small")
    size, before = billing.estimate(request), billing.estimate(previous_call(request))
    system = billing.estimate(Request.of(request.messages[:1]))
    for estimate, cached in ((warm, before), (cold, system)):
        assert estimate[1] == pytest.approx(
            PRICES["large"].cost_usd(size, OUTPUT_TOKENS, cached, size - cached)
        )


def test_a_later_stage_is_cold_and_so_grows_with_the_history():
    early, late = (costs(call(number), "small")[0] for number in (1, 8))
    assert (late[2] - late[0]) / (early[2] - early[0]) == pytest.approx(late[1] / early[1])


def test_a_fitted_policy_estimates_each_call_of_a_longer_conversation_than_it_has_seen():
    def usage(request):
        before = previous_call(request) or Request.of(request.messages[:1])
        size, cached = request.input_tokens, before.input_tokens
        return {"input_tokens": size, "cached_input_tokens": cached, "cache_write_tokens": size - cached}

    rows = [
        {"request": request.to_json(), "conversation_id": f"c{chat}", "model": model, **usage(request)}
        for chat in range(40)
        for request in (call(number, f"Job {chat}.") for number in range(3))
        for model in PRICES
    ]
    log = pd.DataFrame(rows).assign(correct=1, output_tokens=OUTPUT_TOKENS, finish_reason="stop")
    policy = fit(log, PRICES, max_stages=1, baseline="large")
    for request in (call(0), call(10)):
        decision = policy.route(request)
        bill = PRICES[decision.stages[0].model].cost_usd(output_tokens=OUTPUT_TOKENS, **usage(request))
        assert decision.predicted_cost_usd == pytest.approx(bill, rel=0.05)


def test_a_log_with_no_cache_gives_none():
    estimate, billing = costs(call(8), "large", cached_share=0)
    assert estimate[1] == pytest.approx(PRICES["large"].cost_usd(billing.estimate(call(8)), OUTPUT_TOKENS))
    assert previous_call(call(0)) is None
