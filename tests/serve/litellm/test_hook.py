"""A cascade inside a real LiteLLM proxy."""

import json

import openai
import pytest

from capwise.serve.monitor import monitor
from capwise.study.replay import replay_policy
from tests import makers
from tests.serve.gateway.test_faults import CASES
from tests.serve.litellm.conftest import records, reply, spend
from tests.serve.replaying import replaying
from tests.serve.serving import QUESTION, until
from tests.serve.streaming import Stream, chunk
from tests.upstream import Response

WEATHER = {"name": "weather", "parameters": {"type": "object", "required": ["city"]}}
BODIES = {
    "/chat/completions": {"messages": QUESTION},
    "/responses": {"input": "What is 2 + 2?"},
    "/messages": {"messages": QUESTION, "max_tokens": 100},
}


def calling(arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return reply(None, "tool_calls", tool_calls=[call])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
def test_a_cascade_escalates_and_the_key_pays_for_each_stage_once(proxy, path, stream):
    proxy.upstream.script.extend([reply("It", "length", (10, 8)), reply("Four", "stop", (12, 3))])
    response = proxy.http.post(path, json={"model": "capwise", "stream": stream, **BODIES[path]})
    assert (response.status_code, '"Four"' in response.text, '"It"' in response.text) == (200, True, False)
    assert proxy.upstream.calls == [("tiny-v2", 8), ("gpt-4o", 64)]
    assert (response.headers["x-capwise-model"], response.headers["x-capwise-stages"]) == ("medium", "2")
    (record,), booked = records(proxy), spend(proxy, 3)
    assert record["request_id"] == response.headers["x-capwise-request-id"]
    assert record["cost_usd"] == pytest.approx((10 * 1 + 8 * 2 + 12 * 3 + 3 * 5) / 1e6)
    assert sum(row["response_cost"] for row in booked) == pytest.approx(record["cost_usd"])
    assert sorted(row["model_group"] for row in booked if row["response_cost"]) == ["medium", "small"]
    assert (len({row["id"] for row in booked}), len({row["key"] for row in booked})) == (len(booked), 1)
    assert all(row["key"] and not row["waives_budgets"] for row in booked)
    assert monitor(proxy.policy, [proxy.folder / "decisions.jsonl"]).spend_usd == record["cost_usd"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("calls", [['{"city": "Oslo"}'], ["{}", '{"city": "Oslo"}']], ids=["first", "second"])
def test_a_tool_call_is_checked_and_served(proxy, stream, calls):
    proxy.upstream.script.extend(map(calling, calls))
    answer = proxy.ask("Weather?", tools=[{"type": "function", "function": WEATHER}], stream=stream).parse()
    if stream:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for piece in answer:
            state.handle_chunk(piece)
        answer = state.current_completion_snapshot
    (call,) = answer.choices[0].message.tool_calls
    assert (call.function.arguments, answer.choices[0].finish_reason) == (calls[-1], "tool_calls")
    assert [one.body["tools"][0]["function"]["name"] for one in proxy.upstream.requests] == ["weather"] * len(
        calls
    )


def test_a_stream_has_the_served_replys_usage_and_says_that_it_was_cut(proxy):
    proxy.upstream.script.extend([reply("It", "length", (10, 8)), reply("It is", "length", (12, 64))])
    chunks = list(proxy.ask("Why?", stream=True, stream_options={"include_usage": True}).parse())
    assert [c.choices[0].finish_reason for c in chunks if c.choices and c.choices[0].finish_reason] == [
        "length"
    ]
    assert (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == (12, 64)


def test_each_model_gets_its_own_prompt_settings_and_key_under_the_clients_cap(proxy):
    proxy.upstream.script.append(reply("It", "length", (10, 8)))
    response = proxy.ask("Why?", temperature=0.9, top_p=0.5, max_completion_tokens=20, metadata={"a": "b"})
    first, second = proxy.upstream.requests
    assert (first.question, first.body["temperature"], first.body["top_k"]) == ("Why? Be quick.", 0, 1)
    assert (second.question, second.body["temperature"], second.body["top_p"], second.cap) == (
        "Why?",
        0.9,
        0.5,
        20,
    )
    assert [one.headers["authorization"] for one in (first, second)] == ["Bearer none", "Bearer sk-medium"]
    assert float(response.headers["x-litellm-response-cost"]) == pytest.approx(records(proxy)[0]["cost_usd"])


def test_a_long_prompt_is_booked_at_its_tier(proxy):
    proxy.upstream.script.extend([reply("It", "length", (10, 8)), reply("Four", "stop", (300_000, 3))])
    proxy.ask("Why?")
    assert sum(row["response_cost"] for row in spend(proxy, 3)) == pytest.approx(
        records(proxy)[0]["cost_usd"]
    )


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("field", ["metadata", "litellm_metadata"])
@pytest.mark.parametrize("metadata", [{"region": "eu"}, {"Region": "EU"}, '{"region": "eu"}'], ids=range(3))
def test_a_pin_reads_the_clients_metadata(proxy, path, field, metadata):
    proxy.http.post(path, json={"model": "capwise", field: metadata, **BODIES[path]})
    assert proxy.upstream.calls == [("gpt-4o", 64)]


@pytest.mark.parametrize("given", [{"best_of": 5}, {"service_tier": "priority"}, {"n": 2}])
def test_what_would_multiply_the_bill_unseen_is_refused(proxy, given):
    with pytest.raises(openai.BadRequestError, match=next(iter(given))):
        proxy.ask("Why?", extra_body=given)
    assert proxy.upstream.calls == []


@pytest.mark.parametrize("stream", [False, True])
def test_an_overflow_keeps_its_code(proxy, stream):
    (refusal,) = CASES["overflow"]["upstream"]
    proxy.upstream.script.extend([Response(refusal["body"], 400)] * 2)
    with pytest.raises(openai.BadRequestError) as refused:
        proxy.ask("Why?", stream=stream)
    assert refused.value.type == "context_length_exceeded"
    assert "ContextWindowExceededError" in refused.value.message


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("name", "field"), [("audio", "audio"), ("picture", "images")])
def test_a_reply_need_not_be_text(proxy, name, field, stream):
    usage = {"usage": {"prompt_tokens": 40, "completion_tokens": 5}}
    proxy.upstream.script.append(Response(CASES[name]["upstream"][0]["body"] | usage))
    body = {"model": "capwise", "stream": stream, **CASES[name]["request"]}
    response = proxy.http.post("/chat/completions", json=body)
    assert (f'"{field}"' in response.text, "UklGRg==" in response.text) == (True, True)
    assert len(proxy.upstream.calls) == 1


@pytest.mark.parametrize("name", ["cache-in-total", "cache-unread"])
def test_cached_tokens_are_read_however_they_are_counted(proxy, name):
    proxy.upstream.script.append(Response(CASES[name]["upstream"][0]["body"]))
    proxy.ask("Why?", max_tokens=8)
    call = records(proxy)[0]["calls"][0]
    counts = [call[f"{kind}_tokens"] for kind in ("input", "cached_input", "cache_write", "output")]
    assert counts == [8200, 6000, 2000, 50]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", [0, 1])
def test_a_signature_goes_to_the_client_and_back(proxy, stream, stage):
    written, *results = makers.step(makers.GEMINI, 1)
    written["tool_calls"] = [written["tool_calls"][0] | {"id": "call_1"}]
    proxy.upstream.script.extend([reply("It", "length", (10, 8))] * stage)
    proxy.upstream.script.append(reply(None, "tool_calls", tool_calls=written["tool_calls"]))
    body = {
        "model": "capwise",
        "messages": QUESTION,
        "tools": [{"type": "function", "function": {"name": "f"}}],
    }
    assert "by-gemini" in proxy.http.post("/chat/completions", json=body | {"stream": stream}).text
    messages = [*QUESTION, written, results[0] | {"tool_call_id": "call_1"}]
    proxy.http.post("/chat/completions", json=body | {"messages": messages}).raise_for_status()
    assert proxy.upstream.requests[-1].body["messages"][1]["tool_calls"] == written["tool_calls"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_rejected_tool_call_is_an_error(proxy, stream):
    proxy.upstream.script.extend([calling("{}"), reply("", "stop", (10, 1))])
    with pytest.raises(openai.APIStatusError, match="did not pass its check"):
        proxy.ask("Weather?", tools=[{"type": "function", "function": WEATHER}], stream=stream)
    assert len(proxy.upstream.calls) == 2


def test_parameters_beyond_the_usual_reach_the_stage(proxy):
    proxy.ask("Why?", reasoning_effort="low", extra_body={"min_p": 0.1})
    assert (
        proxy.upstream.requests[0].body["reasoning_effort"],
        proxy.upstream.requests[0].body["min_p"],
    ) == ("low", 0.1)


def test_a_model_that_cannot_take_the_request_is_not_asked(proxy):
    proxy.upstream.script.append(reply("It", "length", (10, 8)))
    proxy.ask([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}])
    assert proxy.upstream.calls == [("tiny-v2", 8)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_call_moves_on_and_is_not_retried(proxy, stream):
    proxy.upstream.script.append(Response({"error": {"message": "Down."}}, 503))
    assert proxy.ask("Why?", stream=stream).headers["x-capwise-model"] == "medium"
    assert (records(proxy)[0]["failover"], len(proxy.upstream.calls)) == (True, 2)


def test_a_stream_that_breaks_ends_in_an_error(proxy):
    proxy.upstream.script.extend([reply("It", "length", (10, 8)), Stream(events=[chunk("It")], cut=True)])
    with pytest.raises(openai.APIError):
        list(proxy.ask("Why?", stream=True).parse())
    assert (records(proxy)[0]["status"], len(proxy.upstream.calls)) == ("failed", 2)


@pytest.mark.parametrize("stream", [False, True])
def test_when_no_model_answers_the_plan_is_not_run_again_and_the_wait_is_passed_on(proxy, stream):
    proxy.upstream.script.extend([Response({"error": {"message": "Slow."}}, 429, {"retry-after": "2"})] * 2)
    with pytest.raises(openai.RateLimitError) as refused:
        proxy.ask("Why?", stream=stream)
    assert (refused.value.response.headers["retry-after"] in ("1", "2"), len(proxy.upstream.calls)) == (
        True,
        2,
    )
    assert len(records(proxy)) == 1
    until(
        lambda: (
            proxy.http.post("/chat/completions", json={"model": "capwise", "messages": QUESTION}).is_success
        )
    )


def test_on_real_replies_it_makes_exactly_the_calls_of_the_replay(start_proxy, reasoning_models):
    folder, log = reasoning_models
    frame = log.frame()
    proxy = start_proxy(folder, "".join(f'[models."{model}"]\n' for model in log.models))
    proxy.upstream.respond = replaying(frame)
    trace = replay_policy(proxy.policy, log).trace
    texts = dict(zip(frame["question_id"], frame["question"], strict=True))
    for number, (question_id, calls) in enumerate(trace.groupby("question_id", observed=True)):
        proxy.upstream.requests.clear()
        proxy.ask(texts[question_id], stream=bool(number % 2)).http_response.read()
        expected = json.loads(calls[["model", "max_tokens"]].to_json(orient="values"))
        assert proxy.upstream.calls == list(map(tuple, expected))
    assert len(trace) > len(texts) >= 200
