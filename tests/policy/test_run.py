import asyncio
from dataclasses import replace

import pytest

from capwise import Policy, compose_plan
from capwise.core.completion import Completion
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.policy.breaker import FAILED_CLIENTS, FAILURES, HUNG_CLIENTS, REST_S, Breaker
from capwise.policy.run import Run

PRICES = dict.fromkeys("abc", Price(1, 1))
GOOD = Completion("Answer: 1", finish_reason="stop", input_tokens=10, output_tokens=5)
VAGUE, CUT = replace(GOOD, text="Who knows, really?"), replace(GOOD, finish_reason="length")
DOWN = Completion(fault="busy", error="HTTP 503: secret", status=503)
LIMITED, BAD = replace(DOWN, status=429, retry_after_s=7), replace(DOWN, fault="request", status=400)


class Site:
    """Models that reply as told, and a clock that stands still."""

    def __init__(self, stages, *fallbacks, check="range:0..9", **replies):
        self.now, self.replies = 0.0, replies
        self.breaker = Breaker(lambda: self.now)
        self.plan, *self.fallbacks = (
            compose_plan(s.split(), check, accept_last=True) for s in (stages, *fallbacks)
        )
        self.policy = Policy.fixed(self.plan, PRICES)

    def start(self, question="q"):
        return Run(
            self.policy, Request.of(question), self.plan, self.fallbacks, breaker=self.breaker, prices=PRICES
        )

    def ask(self, question="q"):
        self.run = self.start(question)
        self.run.follow(lambda step: self.replies.get(step.arm.model, GOOD))
        self.record = self.run.record(self.policy.route("q"))
        return " ".join(f"{call.model}:{call.result}" for call in self.record.calls)


@pytest.mark.parametrize(
    ("plans", "replies", "calls", "served"),
    [
        (["a", "b"], {"a": DOWN}, "a:failed b:accepted", "b"),
        (["a", "a b", "c"], {"a": DOWN, "b": BAD}, "a:failed b:failed c:accepted", "c"),
        (["a b", "c"], {"a": DOWN}, "a:failed b:accepted", "b"),
        (["a b", "a", "a c"], {"a": VAGUE, "b": DOWN}, "a:rejected b:failed c:accepted", "c"),
        (["a b", "a"], {"a": VAGUE, "b": DOWN}, "a:rejected b:failed", "a"),
        (["a@8 b", "a@8", "a@99"], {"a": CUT, "b": DOWN}, "a:truncated b:failed a:truncated", "a"),
        (["a", "b"], {"a": CUT}, "a:truncated", "a"),
        (["a", "b"], {"a": DOWN, "b": DOWN}, "a:failed b:failed", None),
    ],
)
def test_only_a_failed_call_leads_to_another_plan_and_nothing_is_paid_twice(plans, replies, calls, served):
    site = Site(*plans, **replies)
    assert (site.ask(), site.record.model) == (calls, served)


def test_the_record_says_who_answered_and_quotes_no_error():
    site = Site("a", "b", a=DOWN)
    site.ask()
    record = site.record
    assert (record.version, record.failover, record.model) == (3, True, "b")
    assert (record.plan_id, record.fallback_plan_id) == (site.plan.id, site.fallbacks[0].id)
    assert [call.error for call in record.calls] == ["http_503", None]
    assert record.cost_usd == pytest.approx(15e-6)


def test_a_failing_model_rests_and_is_then_tried_by_one_request():
    site = Site("a", "b", a=DOWN)
    assert [site.ask() for _ in range(FAILURES + 1)] == ["a:failed b:accepted"] * FAILURES + ["b:accepted"]
    assert (site.record.failover, site.record.resting) == (True, ("a",))
    site.now += REST_S
    assert [site.breaker.admits("a") for _ in range(2)] == [True, False]
    site.now += REST_S
    site.replies.clear()
    assert [site.ask(), site.ask(), site.record.failover] == ["a:accepted", "a:accepted", False]


def test_bad_requests_rest_no_model_and_the_only_model_is_always_tried():
    for site in (Site("a", "b", a=BAD), Site("a", a=DOWN)):
        assert all(site.ask().startswith("a:failed") for _ in range(2 * FAILURES))


@pytest.mark.parametrize(
    "failure",
    [
        replace(DOWN, status=500),
        replace(DOWN, status=500, retry_after_s=60),
        replace(DOWN, status=404, fault="unreachable"),
        Completion(fault="lost", error="connection_cut"),
    ],
)
def test_a_failure_that_a_body_can_cause_rests_a_model_for_all_only_once_many_met_it(failure):
    site = Site("a", "b", a=failure)
    assert [site.ask("odd") for _ in range(20)][FAILURES:] == ["b:accepted"] * (20 - FAILURES)
    assert all(site.ask(f"q{n}").startswith("a:failed") for n in range(FAILED_CLIENTS - 1))
    assert site.ask("another") == "b:accepted"


def test_a_model_rests_when_it_hangs_and_not_when_it_is_slow_on_long_replies():
    def rests(latencies_s, waited_s, *, busy=False):
        site = Site("a")
        for latency_s in latencies_s:
            site.breaker.observe("a", replace(GOOD, latency_s=latency_s))
        for client in range(HUNG_CLIENTS):
            site.now += waited_s + 0.1
            if busy:
                site.breaker.observe("a", GOOD)
            site.breaker.abandoned("a", waited_s, str(client))
        return not site.breaker.admits("a", "new")

    assert rests([0.2] * 50 + [30], 6)
    assert not rests([0.2] * 40 + [30] * 10, 6)
    assert not rests([0.2] * 50, 1)
    assert not rests([0.2] * 50, 6, busy=True)


def test_retry_after_is_honoured_even_for_the_only_model():
    site = Site("a", a=LIMITED)
    assert (site.ask(), site.run.retry_after_s) == ("a:failed", 7)
    site.now += 5
    assert (site.ask(), site.record.status, site.run.retry_after_s) == ("", "failed", 2)
    site.now += 2
    assert site.ask() == "a:failed"


def test_nothing_follows_a_reply_that_the_client_has_part_of():
    run = Site("a b", "c").start()

    def call(step):
        run.streaming = step.last
        return DOWN if step.last else VAGUE

    run.follow(call)
    assert (len(run.calls), run.outcome()) == (2, ("failed", None))


def test_a_cancelled_run_keeps_what_it_spent():
    run = Site("a b").start()

    async def call(step):
        await asyncio.sleep(60 * step.last)
        return CUT

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(run.afollow(call), 0.05))
    record = run.record(None)
    assert [call.result for call in record.calls] == ["truncated", "cancelled"]
    assert (record.status, record.cost_estimated, record.calls[1].cost_usd > 0) == ("cancelled", True, True)
