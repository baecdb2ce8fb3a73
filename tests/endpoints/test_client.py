"""How endpoints really behave, over real HTTP."""

import asyncio
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.collect import calls
from capwise.collect.calls import Call, Caller
from capwise.collect.journal import Journal
from capwise.core.completion import read_completion
from capwise.core.price import Price
from capwise.endpoints import session
from capwise.endpoints.client import Exchange, Upstream
from capwise.endpoints.config import ModelConfig
from tests.upstream import Response, completion, error, events, join_chunks, streamed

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


@pytest.fixture
def exchange(upstream):
    """Send bodies as they are, one after another, as a gateway does. Gives the last reply."""

    def run(*bodies, watch=False, **settings):
        async def send():
            async with session.open_session() as connections:
                endpoint = Upstream(connections, ModelConfig(model="m", base_url=upstream.url, **settings))
                return [await Exchange(endpoint, body, watch=watch).run() for body in bodies or [CHAT]]

        return asyncio.run(send())[-1]

    return run


def saying(text):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 8}


def cap_fields(upstream):
    return [name for request in upstream.requests for name in request.body if name.startswith("max_")]


def test_the_cap_field_switches_once_on_a_refusal(ask, upstream):
    assert not ask(UNSUPPORTED, times=2).failed
    assert cap_fields(upstream) == ["max_tokens", "max_completion_tokens", "max_completion_tokens"]


def test_a_refusal_that_only_quotes_the_request_renames_nothing(exchange, upstream):
    upstream.script.append(error(400, "'max_tokens max_completion_tokens' is not a supported role."))
    exchange(saying("max_tokens max_completion_tokens"), saying("Hello"))
    assert cap_fields(upstream) == ["max_tokens", "max_tokens"]


def test_a_new_name_for_the_cap_is_kept_only_if_it_helped(exchange, upstream):
    upstream.script += [error(400, "max_tokens and max_completion_tokens: 8 is not supported.")] * 2
    exchange(saying("Hello"), saying("Hello"))
    assert cap_fields(upstream) == ["max_tokens", "max_completion_tokens", "max_tokens"]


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
        (error(400, "Your credit balance is too low to access the Anthropic API."), "account"),
        (Response([{"error": {"code": 400, "message": "API key not valid."}}], 400), "account"),
        (error(400, details=[{"reason": "API_KEY_INVALID"}]), "account"),
        (
            Response({"code": "Invalid argument", "error": "Incorrect API key provided: xa***"}, 400),
            "account",
        ),
        (Response({"error": "Your newly created team doesn't have any credits yet."}, 403), "account"),
        (Response({"error": "Your team has used all available credits."}, 429), "account"),
        (error(429, "You exceeded your current quota, please check your plan and billing details."), "busy"),
        (error(429, "Request too large for m on tokens per min.", code="rate_limit_exceeded"), "request"),
        (error(403, "Your input was flagged."), "request"),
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


@pytest.mark.parametrize(
    "words", ["credit balance is too low", "Incorrect API key", "max completion tokens reached"]
)
def test_an_error_that_quotes_the_request_is_the_requests_fault(exchange, upstream, words):
    upstream.script.append(error(400, f"Invalid content: {words}"))
    assert exchange(saying(words)).fault == "request"


def test_no_wait_helps_a_request_that_is_too_large(ask, upstream):
    reply = ask(error(429, "Request too large for m."), max_retries=2)
    assert (reply.retry_after_s, len(upstream.requests)) == (None, 1)


@pytest.mark.parametrize(
    "response",
    [
        error(400, code="context_length_exceeded"),
        Response({"message": "This model's maximum context length is 4096 tokens.", "code": 400}, 400),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        error(500, "the request exceeds the available context size"),
        error(200, "Your input exceeds the context window of this model.", code=502),
    ],
)
def test_an_overflow_has_one_code_however_it_is_said(ask, response):
    reply = ask(response)
    assert (reply.fault, reply.code) == ("request", "context_length_exceeded")


def test_an_error_keeps_its_code_and_parameter(ask):
    reply = ask(error(400, "Too long.", code="string_above_max_length", param="messages[1].tool_call_id"))
    assert (reply.code, reply.param) == ("string_above_max_length", "messages[1].tool_call_id")


def test_a_refusal_of_tools_with_reasoning_names_the_remedies(ask):
    message = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."
    said = ask(error(400, message, param="reasoning_effort")).error
    assert all(words in said for words in (message, '"none"', "LiteLLM"))


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"audio": {"id": "a", "data": "UklGRg==", "transcript": "At noon."}}, "At noon."),
        ({"images": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, ""),
        ({"content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, ""),
    ],
)
@pytest.mark.parametrize("watch", [False, True])
def test_a_picture_or_audio_is_a_reply(exchange, upstream, message, text, watch):
    upstream.script.append(streamed(message) if watch else completion(None, **message))
    reply = exchange(watch=watch)
    assert (reply.failed, reply.media, reply.text) == (False, "audio" if text else "image", text)


def test_unknown_fields_pass_both_ways(exchange, upstream):
    body = {**saying("half an emoji: \ud83d"), "top_k": 5, "provider": {"order": ["a"], "sort": None}}
    response = completion("4", citations=[{"page": 1}], annotations=None)
    response.body |= {"created": "today", "timings": {"ms": 1.5}}
    upstream.script.append(response)
    assert exchange(body).body == response.body
    assert upstream.requests[0].body == body


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("key", ["placeholder", "sk-1234"])
def test_a_key_is_cut_from_errors_and_never_from_a_reply(exchange, upstream, monkeypatch, watch, key):
    monkeypatch.setenv("KEY", key)
    said = f"Use a {key} here."
    failed = {"error": {"message": said, "code": key}}
    errors = [Response(failed, 400), Response(failed), Response(said, 502), Response(said)]
    errors += [events(json.dumps(failed)), events(json.dumps({"choices": [failed]}))]
    errors += [error(400, "x" * 495 + f" {key}")]
    for response in errors:
        upstream.script.append(response)
        reply = exchange(watch=watch, api_key_env="KEY")
        assert "[key" in reply.error
        assert key[:4] not in repr(reply)
    upstream.script.append(streamed({"content": said}) if watch else completion(said))
    assert exchange(watch=watch, api_key_env="KEY").text == said


@pytest.mark.parametrize(
    ("response", "fault"),
    [(events("not JSON"), "broken"), (events("4"), "broken"), (replace(streamed({}), cut=True), "lost")],
)
def test_a_stream_that_breaks_is_a_failed_call_that_is_billed(exchange, upstream, response, fault):
    upstream.script.append(response)
    reply = exchange(watch=True)
    assert (reply.fault, reply.input_tokens > 0) == (fault, True)


@pytest.mark.parametrize("response", [completion("x" * 2000), streamed({"content": "x" * 2000})])
def test_an_oversized_reply_is_a_failed_call(ask, monkeypatch, response):
    monkeypatch.setattr(session, "MAX_REPLY_BYTES", 1000)
    assert ask(response).fault == "lost"


def test_no_cookie_is_kept_and_no_proxy_is_used_on_this_machine(ask, upstream, monkeypatch):
    monkeypatch.setenv("http_proxy", upstream.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    ask(replace(completion(), headers={"set-cookie": "session=1"}), times=2)
    assert "cookie" not in upstream.requests[1].headers
    assert upstream.requests[1].path == "/v1/chat/completions"  # a proxy is given the whole URL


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


def test_a_wait_in_milliseconds_comes_first(ask):
    headers = {"retry-after": "7", "retry-after-ms": "250"}
    assert ask(replace(error(429), headers=headers)).retry_after_s == 0.25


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
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: meant-for-openai\nauthorization: meant-for-openai")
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
