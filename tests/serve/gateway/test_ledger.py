import pytest

from capwise.core.errors import CapwiseError
from capwise.core.request import Request
from capwise.outcomes.read import read_log
from capwise.policy.policy import Policy
from capwise.serve.budget import Controller
from capwise.serve.gateway.ledger import Ledger
from capwise.serve.monitor import monitor
from tests.serve.replaying import replaying
from tests.serve.serving import asking
from tests.tables import planted
from tests.upstream import completion


def traffic(gateway, upstream, requests, stretch):
    frame = read_log(planted(requests, seed=1)).frame()
    upstream.respond = replaying(frame, stretch)
    assert {gateway.post(messages=asking(text)).status_code for text in frame["question"].unique()} == {200}
    return gateway.records()


def middle(policy):
    return 500 * (policy.ladder[0].forecast.cost_usd + policy.ladder[-1].forecast.cost_usd)


def test_when_replies_double_it_moves_down_the_ladder_and_holds_the_budget(serve, upstream, router):
    budget = middle(Policy.load(router))
    records = traffic(serve(policy=router, budget=budget), upstream, 600, stretch=2)
    assert 0.9 < 1000 * sum(record["cost_usd"] for record in records) / 600 / budget < 1.05
    points = [record["operating_point"] for record in records]
    assert sum(points[300:]) / 300 < 0.9 * points[0]


def test_monitor_holds_traffic_to_the_operating_point_that_served_it(serve, upstream, router):
    policy = Policy.load(router)
    gateway = serve(policy=router, budget=middle(policy))
    records = traffic(gateway, upstream, 200, stretch=1)
    result = monitor(policy, [gateway.log])
    cost = result.figures[0]
    assert cost.forecast == pytest.approx(sum(record["operating_point"] for record in records) / 200 / 1000)
    assert (cost.forecast < 0.7 * policy.forecast.cost_usd, result.drift) == (True, False)


def test_a_budget_that_cannot_be_met_refuses_nobody_and_says_so(serve, upstream, router, caplog):
    policy = Policy.load(router)
    gateway = serve(policy=router, budget=100 * policy.ladder[0].forecast.cost_usd)
    records = traffic(gateway, upstream, 5, stretch=1)
    assert all(record["over_budget"] for record in records)
    assert (gateway.metric("over_budget"), caplog.text.count("Over budget")) == (5, 1)
    assert any("cheapest operating point" in said for said in monitor(policy, [gateway.log]).warnings)


def test_a_policy_without_a_forecast_cannot_hold_a_budget(serve):
    with pytest.raises(CapwiseError, match="--budget needs a fitted policy"):
        serve(budget=1)


def chat(number, calls, **body):
    messages = asking(f"Chat {number}")
    for call in range(1, calls):
        messages += [{"role": "assistant", "content": "Looking."}, {"role": "tool", "content": f"{call}"}]
    request = Request.of({"messages": messages, **body})
    return request, request.conversation_id


def test_workers_share_one_account_and_a_conversation_keeps_its_point(tmp_path):
    controller, one, other = Controller(4.0, 0.5, 20.0), Ledger(tmp_path), Ledger(tmp_path)
    named = {"metadata": {"conversation_id": "c"}}
    before = one.offer(controller, *chat(0, 1))
    one.offer(controller, *chat(1, 1, **named))
    one.settle(controller, before, 0.03, answered=True)
    restarted = Ledger(tmp_path)
    now = one.offer(controller, *chat(2, 1))
    assert now == other.offer(controller, *chat(3, 1)) == restarted.offer(controller, *chat(4, 1)) < before
    later = [chat(0, 2), chat(0, 2), chat(0, 5), chat("summarised", 1, **named)]
    assert {other.offer(controller, *call).point for call in later} == {before.point}
    assert other.offer(controller, *chat(0, 1)) == now  # the same question, asked anew


def test_few_shot_prompts_are_not_held_to_one_point():
    controller, ledger, points = Controller(4.0, 0.5, 20.0), Ledger(None), set()
    for number in range(3):
        shots = [*asking("Example"), {"role": "assistant", "content": "1"}]
        request = Request.of([*shots, *asking(f"Question {number}")])
        points.add((grant := ledger.offer(controller, request, request.conversation_id)).point)
        ledger.settle(controller, grant, 0.01, answered=True)
    assert len(points) == 3


def test_a_huge_request_is_reported_and_a_tool_loop_stays_at_its_point(serve, upstream, router, caplog):
    gateway = serve(policy=router, budget=middle(Policy.load(router)))
    gateway.post(messages=chat(0, 1)[0].messages)
    upstream.script.append(completion(usage=(10**7, 5)))
    gateway.post()
    for request, _ in (chat(0, 2), chat(1, 1)):
        gateway.post(messages=request.messages)
    first, huge, second, other = gateway.records()
    assert first["operating_point"] == second["operating_point"] > other["operating_point"]
    assert 0.9 * huge["cost_usd"] < huge["uncounted_usd"] == gateway.metric("uncounted_usd")
    assert (first["uncounted_usd"], caplog.text.count("The budget leaves out")) == (0, 1)
