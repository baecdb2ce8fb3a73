"""How endpoints really behave, over real HTTP."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.collect import calls
from capwise.collect.calls import Call, Caller
from capwise.collect.journal import Journal
from capwise.core.completion import read_completion
from capwise.core.price import Price
from capwise.endpoints.config import ModelConfig
from tests.upstream import Response, completion, error, join_chunks

CHAT = {"messages": [{"role": "user", "content": "What is 2 + 2?"}]}
PRICE = Price(1.0, 1.0)
UNSUPPORTED = error(400, "Unsupported parameter.", code="unsupported_parameter", param="max_tokens")


@pytest.fixture
def ask(upstream, tmp_path_factory):
    def run(*script, times=1, **settings):
        upstream.script.extend(script)
        model = ModelConfig(**{"model": "m", "base_url": upstream.url, "max_retries": 0, **settings})
        asked = [Call(f"q{number}", CHAT, "m", model, 64) for number in range(times)]
        journal = Journal(tmp_path_factory.mktemp("calls") / "journal.jsonl")
        Caller(journal, {}, concurrency=1).run(asked)
        return journal.reply(asked[-1].key)

    return run


def cap_fields(upstream):
    return [name for request in upstream.requests for name in request.body if name.startswith("max_")]


def test_the_cap_field_switches_once_on_a_refusal(ask, upstream):
    assert not ask(UNSUPPORTED, times=2).failed
    assert cap_fields(upstream) == ["max_tokens", "max_completion_tokens", "max_completion_tokens"]


def test_a_cap_field_that_is_set_never_switches(ask, upstream):
    assert ask(UNSUPPORTED, cap_field="max_tokens").fault == "request"
    assert not ask(cap_field="max_completion_tokens").failed
    assert cap_fields(upstream) == ["max_tokens", "max_completion_tokens"]


@pytest.mark.parametrize(
    "response",
    [
        completion(None, "length", (10, 64)),
        completion("", "length", None),
        completion("Let me think: 4", "length", (10, 64)),
        completion("4", "stop", (10, 64)),
        completion("4", "MAX_TOKENS", (10, 64)),
        error(400, "Could not finish the message because max_tokens or model output limit was reached."),
        error(
            400, code="json_validate_failed", failed_generation="max completion tokens reached before JSON"
        ),
    ],
)
def test_a_spent_cap_is_truncated_and_billed(ask, response):
    reply = ask(response)
    assert (reply.truncated(64), reply.failed, reply.output_tokens) == (True, False, 64)
    assert reply.cost_usd(PRICE) > 64e-6


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_apart_from_the_text(ask, field):
    reply = ask(completion("4", **{field: "5? No."}))
    assert (reply.text, reply.reasoning) == ("4", "5? No.")


@pytest.mark.parametrize("completion_tokens", [5, 40])
def test_thinking_counted_only_in_the_total_is_billed_once(ask, completion_tokens):
    usage = {"prompt_tokens": 10, "completion_tokens": completion_tokens, "total_tokens": 50}
    reply = ask(completion(usage=usage | {"completion_tokens_details": {"reasoning_tokens": 35}}))
    assert (reply.output_tokens, reply.reasoning_tokens, reply.tokens_estimated) == (40, 35, False)


def test_cached_input_has_its_own_price(ask):
    usage = {"prompt_tokens": 262_960, "completion_tokens": 1744}
    reply = ask(completion(usage=usage | {"prompt_tokens_details": {"cached_tokens": 257_955}}))
    assert round(reply.cost_usd(Price(1.25, 10, 0.625)), 4) == 0.1849


@pytest.mark.parametrize("usage", [None, (0, 0)])
def test_no_usage_is_a_marked_estimate(ask, usage):
    reply = ask(completion("The answer is 4.", usage=usage))
    assert (reply.failed, reply.tokens_estimated) == (False, True)
    assert min(reply.input_tokens, reply.output_tokens) > 0


def test_no_finish_reason_and_no_usage_is_neither_finished_nor_free(ask):
    reply = ask(completion("The answer is", None, (0, 0)))
    assert reply.fault == "unknown"
    assert reply.cost_usd(PRICE) > 0


@pytest.mark.parametrize(
    ("raw", "normalised"),
    [
        ("eos", "stop"),
        ("repetition", "length"),
        (None, None),
        ("abort", "error"),
        ("error", "error"),
        ("insufficient_system_resource", "error"),
    ],
)
def test_finish_reasons_are_normalised_and_aborts_fail(ask, raw, normalised):
    reply = ask(completion(finish_reason=raw))
    assert (reply.finish_reason, reply.failed) == (normalised, normalised == "error")


@pytest.mark.parametrize(
    ("response", "fault"),
    [
        (error(200, "Provider returned error", code=502), "broken"),
        (error(200, "Out of credit", code=402), "account"),
        (Response("<html>Bad gateway</html>"), "broken"),
        (Response({"choices": None}), "broken"),
        (error(401), "account"),
        (error(402), "account"),
        (error(429, type="insufficient_quota"), "account"),
        (error(429, code="insufficient_quota"), "account"),
        (error(429), "busy"),
        (Response("<html>Down</html>", 503), "busy"),
        (error(400, code="context_length_exceeded"), "request"),
        (error(404), "unreachable"),
        (replace(completion(), cut=True), "lost"),
    ],
)
def test_failures_are_told_apart(ask, response, fault):
    reply = ask(response)
    assert (reply.fault, reply.finish_reason, reply.cost_usd(Price(1, 1, usd_per_call=1))) == (
        fault,
        "error",
        0,
    )


def test_a_filtered_or_malformed_reply_is_the_models_outcome_and_no_failed_call(ask):
    filtered = ask(error(400, code="content_filter"))
    malformed = ask(error(400, code="json_validate_failed", failed_generation="{oops"))
    assert (filtered.failed, filtered.refused) == (False, True)
    assert (malformed.failed, malformed.text, malformed.tokens_estimated) == (False, "{oops", True)


def test_a_slow_server_times_out(ask):
    assert ask(replace(completion(), delay_s=60), timeout_s=0.1).error == "No reply within 0.1 s (timeout_s)."


def test_a_closed_port_is_unreachable(ask, upstream):
    upstream.close()
    assert ask().error == f"Cannot connect to {upstream.url}."


def test_rate_limits_and_server_errors_are_retried(ask, upstream):
    assert not ask(error(429), error(500), max_retries=2).failed
    assert len(upstream.requests) == 3


def test_a_429_that_names_no_time_is_waited_out_for_longer(ask, upstream, monkeypatch):
    assert sum(calls.RATE_LIMIT_WAITS_S) > 60
    monkeypatch.setattr(calls, "RATE_LIMIT_WAITS_S", [wait / 1000 for wait in calls.RATE_LIMIT_WAITS_S])
    assert not ask(*[replace(error(429), headers={})] * 5, max_retries=2).failed


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("nan", None), ("soon", None)]
)
def test_retry_after_is_seconds_or_a_date(ask, header, seconds):
    assert ask(replace(error(429), headers={"retry-after": header})).retry_after_s == seconds


def test_a_model_is_not_sent_the_parameters_that_it_drops(ask, upstream):
    ask(temperature=0, seed=1, drop_params=["temperature"])
    assert sorted(upstream.requests[0].body) == ["max_tokens", "messages", "model", "seed"]


def test_a_redirect_is_not_followed_and_is_named(ask, upstream):
    assert "redirects" in ask(Response("", 307, {"location": f"{upstream.url}/moved"})).error
    assert len(upstream.requests) == 1


def test_openai_variables_never_reach_another_provider(ask, upstream, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "meant-for-openai")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/elsewhere")
    monkeypatch.setenv("OTHER_KEY", "meant-for-this-one")
    ask()
    ask(api_key_env="OTHER_KEY")
    assert "meant-for-openai" not in str(upstream.requests)
    assert upstream.requests[1].headers["authorization"] == "Bearer meant-for-this-one"
    assert {request.path for request in upstream.requests} == {"/v1/chat/completions"}


def test_half_an_emoji_can_still_be_stored(ask):
    assert ask(completion("fine \ud83d", "length")).text.encode() == b"fine ?"


def test_a_stream_adds_up_by_its_usage_chunk_and_not_by_its_chunks():
    deltas = [{"reasoning": "hm"}, {"content": "The answer"}, {"content": " is 4"}]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in ("{", "}")]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"delta": {}, "finish_reason": "stop"}]}]
    chunks += [{"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 31}}]
    reply = read_completion(join_chunks(chunks), CHAT, 0.0)
    assert (reply.text, reply.reasoning, reply.output_tokens) == ("The answer is 4", "hm", 31)
    assert reply.tool_calls[0]["function"]["arguments"] == "{}"


KEYS = ["choices", "message", "content", "usage", "prompt_tokens", "total_tokens", "error", "finish_reason"]
BODIES = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
)


@given(BODIES)
def test_any_body_reads_as_a_reply_that_is_paid_for_or_explained(body):
    reply = read_completion(body, CHAT, 0.0)
    assert reply.error is not None if reply.failed else reply.input_tokens > 0
