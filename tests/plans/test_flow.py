from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from capwise.core.completion import Completion
from capwise.core.request import Request
from capwise.plans.compose import compose_plan
from capwise.plans.flow import Flow, Step, is_cut
from capwise.replay.engine import replay
from capwise.replay.recorded import Recorded
from tests.plans.ragged import PRICES, completion_of, grid_of, live_plans, ragged_rows, samples_of


def drive(plan, request, call):
    flow = Flow(Request.of(request), partial(is_cut, derived=True))
    steps, answer = flow.follow(plan), None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration:
            return flow
        answer = call(step) if isinstance(step, Step) else step()


@settings(max_examples=60, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.lists(live_plans, min_size=1, max_size=3))
def test_the_flow_makes_the_calls_of_the_array_replay(seed, plans):
    rows = ragged_rows(seed)
    grid = grid_of(rows)
    choice = np.random.default_rng(seed).integers(len(plans), size=len(grid))
    result, requests = replay(Recorded(grid), plans, choice), grid.requests()
    for trial in np.flatnonzero(result.known):
        plan = plans[choice[trial]]
        each = ((grid.question_ids()[trial], grid.repeat[trial], sample) for sample in samples_of(plan))
        flow = drive(plan, requests[trial], lambda step, each=each: completion_of(rows, step, *next(each)))
        (status, served), made = flow.outcome(), flow.attempts
        assert len(made) == result.called[:, trial].sum()
        for flags, name in ((result.accepted, "accepted"), (result.truncated, "truncated")):
            assert [one.result == name for one in made] == list(flags[: len(made), trial])
        assert (status != "accepted") == result.exhausted[trial]
        assert status == "failed" or not result.withheld[trial]
        if result.finished[:, trial].any():
            assert [one is served for one in made] == list(result.served[: len(made), trial])
        cost = sum(one.completion.cost_usd(PRICES[one.step.arm.model]) for one in made)
        assert cost == pytest.approx(result.cost_usd[trial])


def test_a_clients_cap_lowers_the_plans_and_a_call_that_it_cut_is_not_made_twice():
    body = {"messages": [{"role": "user", "content": "q"}], "max_completion_tokens": 50}
    cut = Completion("so", finish_reason="length")
    flow = drive(compose_plan(["a@20", "a@100", "a@200", "b"]), body, lambda step: cut)
    assert [str(one.step.arm) for one in flow.attempts] == ["a@20", "a@50", "b@50"]
    assert [one.step.last for one in flow.attempts] == [False, False, True]


@pytest.mark.parametrize("cap", [{}, {"max_tokens": 50}])
def test_each_stage_of_the_same_arm_is_a_new_call(cap):
    replies = iter([("so", "length"), ("1", "stop"), ("2", "stop"), ("3", "stop"), ("2", "stop")])

    def call(step):
        text, reason = next(replies)
        return Completion(f"Answer: {text}", finish_reason=reason)

    plan = compose_plan(["a"] * 5 + ["b"], "agrees")
    flow = drive(plan, {"messages": [{"role": "user", "content": "q"}], **cap}, call)
    assert [one.result for one in flow.attempts] == ["truncated", *["rejected"] * 3, "accepted"]
    assert "then ask a again" in plan.describe()


def calling(name, reason="tool_calls"):
    return Completion(tool_calls=[{"function": {"name": name, "arguments": "{}"}}], finish_reason=reason)


@pytest.mark.parametrize(
    "check",
    [
        "expr:all(call['name'] != 'wipe' for call in tool_calls)",
        "any(regex:fine, expr:tool_calls[0]['name'] == 'read')",
        lambda question, reply, earlier: reply.tool_calls[0].name == "read",
    ],
)
def test_a_users_check_judges_tool_calls_and_one_that_it_did_not_accept_is_never_served(check):
    def outcome(*replies):
        left = iter(replies)
        return drive(compose_plan(["a", "b"], check), "q", lambda step: next(left)).outcome()

    assert outcome(calling("wipe"), calling("read"))[1].step.arm.model == "b"
    assert outcome(calling("wipe"), calling("wipe")) == ("failed", None)
    older = {"choices": [{"message": {"function_call": {"name": "wipe", "arguments": "{}"}}}]}
    assert outcome(*[Completion(finish_reason="tool_calls", body=older)] * 2) == ("failed", None)
    assert outcome(calling("wipe"), Completion(fault="busy")) == ("failed", None)
    assert outcome(calling("wipe", "length"), calling("wipe", "length")) == ("failed", None)


def test_a_plans_id_follows_its_structure():
    ids = [
        compose_plan(stages, check).id
        for stages in (["a", "b"], ["b", "a"], ["a@64", "b"])
        for check in (
            "finished",
            "agrees",
            "range:1..",
            "range:..1",
            "any(answer, agrees)",
            "all(answer, agrees)",
        )
    ]
    assert len(set(ids)) == len(ids)
    assert compose_plan(["a@64", "b"], "any(agrees, range:1..2.5)").id == "d307ffefa14c"  # logs hold these
