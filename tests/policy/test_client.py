import asyncio
import math
import subprocess
import sys
from dataclasses import replace
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import openai
import pydantic
import pytest

from capwise import CapwiseError, Policy, compose_plan, read_log, replay_policy
from capwise.core.price import Price
from capwise.policy.decisions import read_records
from capwise.policy.fixed import fixed_policy
from capwise.policy.limits import Pin
from tests import makers
from tests.upstream import Response, Upstream, capped, completion, error

PRICES = {"small": Price(1, 1), "big": Price(10, 10)}
STORED = Path(__file__).parents[1] / "fixtures" / "v1"
ASKED = [{"role": "user", "content": "2 + 2?"}]


def cascade(check="finished", stages=("small@3", "big")):
    return Policy.fixed(compose_plan(stages, check, accept_last=True), PRICES)


def small_alone(**fitted):
    manifest, parts = fixed_policy(compose_plan(["small"]), PRICES)
    return Policy(replace(manifest, **fitted), parts)


@pytest.fixture
def server():
    upstream = Upstream()
    upstream.settings = {"base_url": upstream.url, "api_key": "none", "max_retries": 0}
    with openai.OpenAI(**upstream.settings) as upstream.sdk:
        upstream.call = lambda body: upstream.sdk.chat.completions.create(**body)
        yield upstream
    upstream.close()


def sent(server):
    return [(request.body["model"], request.cap) for request in server.requests]


def test_a_cascade_runs_over_the_openai_sdk_and_is_logged(server, tmp_path):
    log = tmp_path / "new" / "log.jsonl"
    served = cascade().run({"messages": ASKED, "temperature": 0, "model": "x"}, server.call, log=log)
    assert served.response.choices[0].message.content == "The answer is 4"
    assert (served.status, served.model, sent(server)) == ("accepted", "big", [("small", 3), ("big", None)])
    assert served.cost_usd == pytest.approx((13 + 140) / 1e6)
    assert server.requests[1].body == {"messages": ASKED, "temperature": 0, "model": "big"}
    (record,) = read_records(log, [])
    assert (record.request_id, record.calls) == (served.request_id, served.calls)


def test_arun_takes_the_asynchronous_sdk_and_run_says_so(server):
    async def main():
        async with openai.AsyncOpenAI(**server.settings) as sdk:
            with pytest.raises(CapwiseError, match="arun"):
                cascade().run("q", lambda body: sdk.chat.completions.create(**body))
            return await cascade("answer").arun(ASKED, lambda body: sdk.chat.completions.create(**body))

    assert [call.result for call in asyncio.run(main()).calls] == ["truncated", "accepted"]


def test_it_makes_exactly_the_calls_of_the_replay(server):
    policy, rows = Policy.load(STORED / "policy"), read_log(STORED / "outcomes.parquet").frame()
    recorded = {(row.question, row.model): row for row in rows.itertuples()}

    def respond(request):
        row = recorded[request.question, request.body["model"]]
        tokens = int(min(row.output_tokens, request.cap or row.output_tokens))
        reason = "length" if tokens < row.output_tokens else row.finish_reason
        return completion(row.response, reason, (int(row.input_tokens), tokens))

    server.respond, replayed = respond, replay_policy(policy, STORED / "outcomes.parquet")
    trace, questions = replayed.trace, dict(zip(rows["question_id"], rows["question"], strict=True))
    served = [policy.run(questions[name], server.call) for name in trace["question_id"].unique()]
    assert sent(server) == list(trace[["model", "max_tokens"]].itertuples(False, None))
    assert len(trace) > len(served)
    assert [one.model for one in served if one.status == "accepted"] == list(
        trace.loc[trace["served"], "model"]
    )
    assert sum(one.cost_usd for one in served) / len(served) == pytest.approx(replayed.cost_usd)


def test_what_the_client_raises_is_a_failed_call_and_retry_after_holds(server):
    policy = cascade(stages=("small", "big"))
    server.script += [Response("Down", 500), Response({"error": {}}, 429, {"retry-after": "120"})]
    failed = policy.run("q", server.call)
    assert (failed.status, failed.response, failed.cost_usd) == ("failed", None, 0)
    assert [call.error for call in failed.calls] == ["http_500", "http_429"]
    assert isinstance(failed.error, openai.RateLimitError)
    assert 100 < failed.retry_after_s <= 120
    server.script.append(error(500))
    assert [call.model for call in policy.run("q", server.call).calls] == ["small"]


def raising(error):
    def call(body):
        raise error

    return call


@pytest.mark.parametrize("bug", [NameError, TypeError, KeyError, AttributeError])
def test_a_bug_in_the_callers_own_call_is_raised_and_rests_no_model(bug):
    policy = cascade()
    for _ in range(4):
        with pytest.raises(bug, match="mine"):
            policy.run("q", raising(bug("mine")))
        with pytest.raises(bug, match="mine"):
            asyncio.run(policy.arun("q", raising(bug("mine"))))
    assert [call.error for call in policy.run("q", raising(ConnectionError())).calls] == [
        "ConnectionError"
    ] * 2


def test_a_dead_account_fails_over_and_rests(server):
    dead = Response({"error": {"message": "Your credit balance is too low."}}, 400)
    server.respond = lambda request: dead if request.body["model"] == "small" else completion()
    policy = cascade()
    assert [len(policy.run(f"q{n}", server.call).calls) for n in range(4)] == [2, 2, 2, 1]


def test_an_error_that_only_quotes_the_request_renames_no_cap(server):
    policy, words = (
        cascade(stages=("small@9", "big")),
        "max_tokens is not supported, use max_completion_tokens",
    )
    server.script.append(error(400, f"Unknown value: {words}"))
    policy.run({"messages": ASKED, "stop": words}, server.call)
    policy.run("q", server.call)
    assert not any("max_completion_tokens" in request.body for request in server.requests)


@pytest.mark.parametrize("writer", makers.MODELS)
def test_each_model_gets_a_history_that_it_accepts(server, writer):
    server.respond, messages = makers.strict, [*ASKED, *makers.step(writer, 1)]
    for model in makers.MODELS:
        policy = Policy.fixed(compose_plan([model]), {model: Price(1, 1)})
        assert policy.run({"messages": messages, "n": 1}, server.call).status == "accepted"
        assert "n" not in server.requests[-1].body
        assert model != writer or server.requests[-1].body["messages"] == messages


def test_it_says_whose_cap_the_reply_ran_under_and_when_its_cost_is_unknown(server, caplog):
    body = completion().body | {"service_tier": "priority"}
    served = cascade(stages=("small@9", "big")).run({"messages": ASKED, "max_tokens": 99}, lambda _: body)
    assert (served.max_tokens, served.capped_by, served.calls[0].cost_usd) == (9, "policy", None)
    assert math.isnan(served.cost_usd)
    assert "no rate for its service tier 'priority'" in caplog.text


def test_a_model_that_refuses_max_tokens_is_asked_under_the_other_name_from_then_on(server):
    policy = cascade(stages=("small@9", "big"))
    server.script.append(error(400, code="unsupported_parameter", param="max_tokens"))
    assert [len(policy.run("q", server.call).calls) for _ in range(2)] == [1, 1]
    assert ["max_tokens" in request.body for request in server.requests] == [True, False, False]


def test_logprobs_are_asked_for_where_needed_and_shown_only_on_request(server, caplog):
    def respond(request):
        response = capped(request, "4")
        if request.body.get("logprobs") and request.question != "none":
            token = {"token": "4", "logprob": float(request.question), "top_logprobs": []}
            response.body["choices"][0]["logprobs"] = {"content": [token]}
        return response

    server.respond, policy = respond, cascade("logprob:-0.5")
    assert policy.run("-0.9", server.call).model == "big"
    assert [request.body.get("logprobs") for request in server.requests] == [True, None]
    assert policy.run("-0.1", server.call).response.choices[0].logprobs is None
    body = {"messages": [{"role": "user", "content": "-0.1"}], "logprobs": True}
    assert policy.run(body, server.call).response.choices[0].logprobs.content[0].logprob == -0.1
    assert (caplog.messages, policy.run("none", server.call).model) == ([], "big")
    assert "'small' sent no logprobs" in caplog.text


def test_the_sdks_own_objects_may_stand_in_a_request(server):
    class Sum(pydantic.BaseModel):
        total: int

    said = server.call({"model": "big", "messages": ASKED}).choices[0].message
    body = {"messages": [*ASKED, said, *ASKED], "response_format": Sum, "tools": openai.omit}
    server.script += [completion('{"tot', "length"), completion('{"total": 4}')]
    served = cascade("request").run(body, lambda body: server.sdk.chat.completions.parse(**body))
    assert [call.result for call in served.calls] == ["truncated", "accepted"]
    assert served.response.choices[0].message.parsed == Sum(total=4)


@pytest.mark.parametrize(
    ("first", "result"),
    [
        (completion(None, refusal="I cannot."), "refused"),
        (completion("Some", "content_filter", (10, 1)), "refused"),
        (completion(None, "tool_calls", (10, 30), tool_calls=[{"function": {"name": "f"}}]), "truncated"),
    ],
)
def test_a_refusal_a_filter_and_a_tool_call_that_fills_its_cap_move_on(first, result):
    replies = {"small": first.body, "big": completion().body}
    served = cascade(stages=("small@30", "big", "small@99")).run("q", lambda body: replies[body["model"]])
    assert [call.result for call in served.calls] == [result, "accepted"]
    assert served.response is replies["big"]


def test_any_object_will_do_and_a_cut_reply_is_marked_as_cut():
    choice = SimpleNamespace(message=SimpleNamespace(content="so"), finish_reason="stop")
    reply = SimpleNamespace(choices=[choice], usage=SimpleNamespace(prompt_tokens=1, completion_tokens=4))
    served = cascade().run({"messages": ASKED, "max_tokens": 3}, lambda body: reply)
    assert (served.status, served.response.choices[0].finish_reason) == ("exhausted", "length")
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize(
    ("policy", "request_", "message"),
    [
        (cascade(), {"messages": ASKED, "stream": True}, "'stream'"),
        (cascade(), {"messages": ASKED, "n": 2}, "'n'"),
        (cascade(), {"messages": ASKED, "max_tokens": 0}, "'max_tokens'"),
        (cascade(), {"messages": ASKED, "extra_body": {"best_of": 5}}, "'best_of'"),
        (cascade(), {"messages": ASKED, "service_tier": "priority"}, "'service_tier'"),
        (cascade(), ASKED * 20_001, "over the limit of 20,000"),
        (cascade(), {"messages": ASKED, "tools": reduce(lambda v, _: [v], range(5000))}, "'tools' is nested"),
        (cascade(), {"prompt": "q"}, "'messages'"),
        (cascade(), None, "request"),
        (cascade("expr:level > 1"), "q", "`level`"),
    ],
)
def test_bad_input_is_refused_before_any_call(policy, request_, message):
    with pytest.raises(CapwiseError, match=message):
        policy.run(request_, pytest.fail)


def test_a_stored_python_check_runs_only_if_allowed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def check(question, reply, earlier): return reply.request.system == ''"
    )
    cascade(f"python:{tmp_path}/mine.py:check", ("small", "big")).save(tmp_path / "policy")
    with pytest.raises(CapwiseError, match="allow-python"):
        Policy.load(tmp_path / "policy").run("q", pytest.fail)
    allowed = Policy.load(tmp_path / "policy", allow_python=True)
    assert allowed.run("q", lambda body: completion().body).model == "small"


def test_running_loads_no_heavy_library():
    code = f"""import sys, capwise
served = capwise.Policy.load({str(STORED / "policy")!r}).run("2 + 2?", lambda body: {completion().body!r})
heavy = {{"pandas", "pyarrow", "scipy", "sklearn", "xgboost", "openai", "aiohttp"}}
print(served.status, *heavy & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["accepted"]


@pytest.mark.parametrize("stored", [STORED / "policy", Path(__file__).with_name("agrees-v1")])
def test_a_format_1_policy_still_lets_a_tool_call_through_its_checks(stored, tmp_path):
    """Both were saved by the first release: one has learned checks, the other `agrees`."""
    Policy.load(stored).save(tmp_path / "again")
    policy, questions = (
        Policy.load(tmp_path / "again"),
        read_log(STORED / "outcomes.parquet").table["question"],
    )
    reply = completion(None, "tool_calls", tool_calls=[{"function": {"name": "f", "arguments": "{}"}}]).body
    assert {len(policy.run(question, lambda body: reply).calls) for question in questions.unique()} == {1}
    assert len(cascade("all(answer, agrees)", ("small", "big")).run("q", lambda body: reply).calls) == 2


@pytest.mark.parametrize(
    ("given", "passed_on"),
    [
        ({"metadata": {"region": "eu"}}, None),
        ({"metadata": {"region": "eu", "tag": "a"}}, {"tag": "a"}),
        ({"metadata": {"region": "eu"}, "store": True}, {"region": "eu"}),
    ],
)
def test_metadata_that_is_meant_for_the_policy_is_not_sent_on(server, given, passed_on):
    small_alone(pins=(Pin("region", "eu", ("small",)),)).run({"messages": ASKED, **given}, server.call)
    assert server.requests[0].body.get("metadata") == passed_on


@pytest.mark.parametrize(("served", "warnings"), [("tiny-2026-01-01", 0), ("tiny-2026-06-01", 1)])
def test_another_model_than_was_fitted_is_reported_once(server, caplog, served, warnings):
    server.respond = lambda request: completion(model=served)
    policy = small_alone(served_models={"small": ("tiny-2026-01-01",)})
    for _ in range(2):
        policy.run(ASKED, server.call)
    assert caplog.text.count("was answered by") == warnings


def test_route_reads_an_sdks_objects_as_run_does():
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    turn = {"role": "assistant", "tool_calls": [call]}
    message = openai.types.chat.ChatCompletionMessage(**turn)
    turns = turn, message, turn | {"tool_calls": message.tool_calls}
    assert len({cascade().route([*ASKED, one]).input_tokens for one in turns}) == 1


def test_an_infinite_budget_is_logged(server, tmp_path):
    served = cascade().run(ASKED, server.call, budget=float("inf"), log=tmp_path / "log.jsonl")
    assert [record.request_id for record in read_records(tmp_path / "log.jsonl", [])] == [served.request_id]
