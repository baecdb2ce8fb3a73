"""From a log of generated conversations to the bill of a provider with a prefix cache for each model."""

from dataclasses import replace
from itertools import groupby

import pytest

from capwise import replay_policy
from experiments.conversations import PRICES, Provider, calls, is_right, log_of
from tests.fitting import report
from tests.upstream import completion


def billed(gateway, upstream, traffic, prices=PRICES):
    """The provider's bill and the baseline's for a request, and the model that answered each call."""
    provider, alone = Provider(prices), Provider(prices)

    def respond(request):
        used = provider.usage(request.body["model"], request.body["messages"])
        details = {
            "cached_tokens": used["cached_input_tokens"],
            "cache_write_tokens": used["cache_write_tokens"],
        }
        usage = {
            "prompt_tokens": used["input_tokens"],
            "completion_tokens": 30,
            "prompt_tokens_details": details,
        }
        return completion("Done.", usage=usage, model=request.body["model"])

    upstream.respond, models = respond, []
    for call in traffic:
        gateway.post(**call.body).raise_for_status()
        models.append(upstream.requests[-1].body["model"])
        alone.usage("large", call.body["messages"])
    return provider.bill_usd / len(traffic), alone.bill_usd / len(traffic), models


@pytest.mark.parametrize("drifting", [False, True])
def test_the_bill_is_near_the_forecast_and_under_the_baselines(drifting, serve, upstream, tmp_path):
    fitted = report(log_of(calls(120, 0, drifting=drifting)), PRICES)
    assert fitted.decides_each == "turn" or not drifting
    assert fitted.standing.saving_low > 0.1
    fitted.policy.save(tmp_path / "policy")
    gateway, traffic = serve(policy=tmp_path / "policy"), list(calls(32, 1, drifting=drifting))
    cost_usd, baseline_usd, models = billed(gateway, upstream, traffic)

    assert cost_usd == pytest.approx(fitted.forecast.cost_usd, rel=0.1)
    assert cost_usd < 0.9 * baseline_usd
    assert sum(map(is_right, models, traffic)) >= 0.97 * len(traffic)
    assert sum(one["cost_usd"] for one in gateway.records(len(traffic))) == pytest.approx(
        cost_usd * len(traffic)
    )
    replayed = replay_policy(fitted.policy, log_of(iter(traffic)))
    assert replayed.cost_usd == pytest.approx(cost_usd, rel=0.02)
    assert replayed.cost_per_conversation_usd == pytest.approx(6 * replayed.cost_usd)
    held = {"turn": 2, "conversation": 6}[
        fitted.decides_each
    ]  # the calls of a tool loop, or of a conversation
    assert all(len(list(same)) % held == 0 for _, same in groupby(models))


def test_where_the_cheap_model_has_no_cache_discount_no_switch_pays():
    prices = PRICES | {"small": replace(PRICES["large"].scaled(0.8), cached_input_usd_per_mtok=None)}
    fitted = report(log_of(calls(32, 0, drifting=True)), prices, max_stages=1)
    assert fitted.keeps_baseline
    assert [str(plan) for plan in fitted.policy.plans] == ["large"]
