import json
import logging
import threading

import pytest

from tests.serve.streaming import Stream, chunk
from tests.upstream import Response, completion, error


def test_a_conversation_and_its_parameters_pass_through(serve, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    body = {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "What is this? <|endoftext|>"}, image]},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "t", "content": "a cat"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
        "temperature": 0.3,
        "top_k": 5,
        "stop": ["\n"],
    }
    assert serve().post(**body).status_code == 200
    assert upstream.requests[0].body == {**body, "model": "small", "max_tokens": 8}


def test_each_model_gets_the_prompt_and_settings_that_it_was_collected_with(serve, upstream):
    toml = """
    [models.small]
    model = "tiny-v2"
    system = "Be exact."
    prompt = "{question} Be quick."
    temperature = 0
    extra_body = {reasoning_effort = "low"}
    price = {input_usd_per_mtok = 100, output_usd_per_mtok = 0}
    [models.large]
    """
    upstream.script.append(completion("It", "length", (10, 8)))
    answer = serve(toml=toml).ask(temperature=0.9)
    first, second = (request.body for request in upstream.requests)
    assert [message["content"] for message in first["messages"]] == ["Be exact.", "What is 2 + 2? Be quick."]
    assert (first["model"], first["temperature"], first["reasoning_effort"]) == ("tiny-v2", 0, "low")
    assert (second["messages"][0]["content"], second["temperature"]) == ("What is 2 + 2?", 0.9)
    assert answer.account["calls"][0]["cost_usd"] == pytest.approx(0.001)


def test_the_cap_field_switches_once_for_a_model_that_refuses_max_tokens(serve, upstream):
    upstream.script.append(error(400, code="unsupported_parameter", param="max_tokens"))
    gateway = serve()
    assert gateway.ask().results == gateway.ask().results == ["accepted"]
    assert [request.body.get("max_completion_tokens") for request in upstream.requests] == [None, 8, 8]


def test_a_key_goes_to_its_own_model_and_nowhere_else(serve, upstream, monkeypatch, caplog):
    monkeypatch.setenv("LARGE_KEY", "sk-large-secret")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-other-secret")
    upstream.respond = lambda request: error(400, f"Bad request from {request.headers['authorization']}")
    gateway = serve(toml='[models.small]\n[models.large]\napi_key_env = "LARGE_KEY"')
    with caplog.at_level(logging.DEBUG, "capwise"):
        response = gateway.post({"authorization": "Bearer client-secret", "cookie": "secret"})
    first, second = upstream.requests
    assert "secret" not in str(first.headers)
    assert second.headers["authorization"] == "Bearer sk-large-secret"
    assert "Bad request from" in response.text
    assert "secret" not in response.text + gateway.log.read_text() + caplog.text


@pytest.mark.parametrize("field", ["content", "reasoning"])
def test_a_loop_is_aborted_early_and_escalated(serve, upstream, stream, field):
    words = [chunk(**{field: " and so on"})] * 200
    upstream.script.append(Stream(events=[*words, threading.Event()]))
    answer = serve("small@4096", "large@64", abort_loops=True).ask(stream)
    aborted = answer.account["calls"][0]
    assert (answer.text, answer.results) == ("The answer is 4", ["loop", "accepted"])
    assert aborted["cost_estimated"]
    assert 50 < aborted["output_tokens"] < 400
    assert upstream.abandoned.wait(10)


def test_a_loop_in_the_last_stage_is_served_as_cut(serve, upstream, stream):
    upstream.script.append(Stream(events=[*[chunk(" and so on")] * 200, threading.Event()]))
    answer = serve("small@4096", abort_loops=True).ask(stream)
    assert (answer.finish_reason, answer.account["status"]) == ("length", "exhausted")


@pytest.mark.parametrize(
    ("text", "watch"),
    [("and so on " * 200 + "4", False), (" ".join(map(str, range(600))), True)],
    ids=["off", "on"],
)
def test_other_long_replies_arrive_whole_with_exact_usage(serve, upstream, stream, text, watch):
    upstream.script.append(completion(text, usage=(10, 601)))
    answer = serve("small@4096", abort_loops=watch).ask(stream)
    assert (answer.text, answer.results, answer.account["cost_estimated"]) == (text, ["accepted"], False)


def test_watching_for_loops_keeps_parallel_tool_calls_that_come_without_an_index(serve, upstream, stream):
    calls = [
        {
            "id": city,
            "type": "function",
            "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'},
        }
        for city in ("Oslo", "Lima")
    ]
    calls[0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    events = [*(chunk(tool_calls=[call]) for call in calls), chunk(finish_reason="tool_calls")]
    upstream.script.append(Stream(events=events))
    message = serve("small@512", "large@512", abort_loops=True).ask(stream).completion.choices[0].message
    assert [call.function.arguments for call in message.tool_calls] == [
        '{"city": "Oslo"}',
        '{"city": "Lima"}',
    ]
    assert message.tool_calls[0].extra_content == calls[0]["extra_content"]


def test_a_server_that_ignores_the_request_to_stream_still_works(serve, upstream):
    whole = json.dumps(completion("Four").body)
    upstream.script.append(Response(whole, headers={"content-type": "application/json"}))
    assert serve("small@8").ask(stream=True).text == "Four"


@pytest.mark.parametrize(
    ("reply", "warning"),
    [(completion(model="other"), "was answered by 'other'"), (completion(usage=(10, 99)), "over its cap")],
)
def test_a_server_that_swaps_the_model_or_ignores_the_cap_is_reported_once(
    serve, upstream, caplog, reply, warning
):
    upstream.respond = lambda request: reply
    gateway = serve("small@8")
    gateway.ask()
    gateway.ask()
    assert caplog.text.count(warning) == 1
