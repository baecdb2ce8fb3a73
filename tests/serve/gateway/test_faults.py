"""What real upstreams send, and what one client must not be able to do to the others."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from capwise.core.price import Price
from capwise.policy import breaker
from capwise.study.fit import fit
from tests import makers
from tests.plans.test_obeys import branching, fitting
from tests.serve.serving import QUESTION, asking, save_policy, until
from tests.serve.streaming import Stall, Stream, chunk
from tests.upstream import Response, completion, join_chunks

CASES = json.loads(Path(__file__).with_name("live.json").read_text())
PRICES = {"small": Price(0.5, 2, 0.05, cache_write_usd_per_mtok=0.625), "large": Price(4, 16, 0.4)}


def answer(given, request):
    """A case's reply, streamed if that is asked for."""
    if "chunks" in given:
        return Stream(events=given["chunks"])
    if "status" in given or not request.body.get("stream"):
        return Response(given["body"], given.get("status", 200))
    choice = given["body"]["choices"][0]
    last = chunk(finish_reason=choice["finish_reason"]) | {"usage": given["body"]["usage"]}
    return Stream(events=[chunk(**choice["message"]), last])


def whole(response):
    """The message and the account."""
    if response.headers["content-type"] == "application/json":
        return response.json()["choices"][0]["message"], response.json()["capwise"]
    events = [line.removeprefix("data: ") for line in response.text.split("\n\n")]
    chunks = [json.loads(event) for event in events if event.startswith("{")]
    return join_chunks(chunks)["choices"][0]["message"], chunks[-1]["capwise"]


@pytest.fixture
def case(serve, upstream, tmp_path):
    def ask(name, stream, stages=("small@512", "large@512"), **settings):
        upstream.respond = lambda request: answer(CASES[name]["upstream"][0], request)
        gateway = serve(policy=save_policy(tmp_path / "policy", *stages, prices=PRICES), **settings)
        return gateway.post(**CASES[name]["request"] | {"stream": stream})

    return ask


@pytest.fixture(params=[("small@512", "large@512"), ("small@512",)], ids=["first", "last"])
def stages(request):
    return request.param


@pytest.mark.parametrize("name", ["cache-in-total", "cache-unread"])
def test_cached_tokens_are_read_however_they_are_counted(case, name, stream, stages):
    (call,) = whole(case(name, stream, stages))[1]["calls"]
    assert (call["result"], call["cached_input_tokens"], call["cache_write_tokens"]) == (
        "accepted",
        6000,
        2000,
    )
    assert call["cost_usd"] == pytest.approx(0.00175)


@pytest.mark.parametrize(("name", "field"), [("audio", "audio"), ("picture", "images")])
@pytest.mark.parametrize("watch", [False, True])
def test_a_reply_need_not_be_text(case, name, field, stream, stages, watch):
    message, account = whole(case(name, stream, stages, abort_loops=watch))
    assert [call["result"] for call in account["calls"]] == ["accepted"]
    assert message[field] == CASES[name]["upstream"][0]["body"]["choices"][0]["message"][field]


def test_signed_thinking_reaches_the_client_whole(case, stream, stages):
    (detail,) = whole(case("signed", stream, stages, abort_loops=True))[0]["reasoning_details"]
    assert (detail["text"], detail["signature"]) == ("I need the timetable.", "c2lnbmVk")


@pytest.mark.parametrize("first", [[], [Response("Down", 503)]], ids=["both", "after an outage"])
def test_an_overflow_keeps_its_code(case, upstream, stream, first):
    upstream.script.extend(first)
    response = case("overflow", stream)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["param"]) == (
        400,
        "context_length_exceeded",
        "messages",
    )


def test_a_failover_shortens_another_models_ids(serve, upstream, stream):
    upstream.respond = makers.strict
    upstream.script.append(Response("Overloaded.", 503))
    gateway = serve(toml='[models.small]\n[models.large]\nmodel = "gpt-4o"')
    assert gateway.ask(stream, **CASES["foreign-id"]["request"]).results == ["failed", "accepted"]


def test_a_tool_loop_stays_with_its_model(serve, upstream, tmp_path):
    loop = CASES["tool-loop"]
    fit(Path(__file__).with_name("tool-loop.jsonl.gz"), PRICES, max_stages=1).save(tmp_path / "policy")
    gateway = serve(policy=tmp_path / "policy")
    for boat in range(70, 80):
        upstream.script.extend(Response(loop["upstream"][at]["body"]) for at in (2, 1))
        asked = loop["request"] | {"messages": asking(f"When does boat {boat} sail?")}
        message, first = whole(gateway.post(**asked))
        asked["messages"] += [message, {"role": "tool", "tool_call_id": "call_a1", "content": "12:00"}]
        second = whole(gateway.post(**asked))[1]
        assert [call["model"] for call in second["calls"]] == [first["model"]]
        assert first["conversation_id"] == second["conversation_id"]


@pytest.mark.parametrize("writer", makers.MODELS)
@pytest.mark.parametrize("watch", [False, True])
def test_a_model_gets_its_own_history_back_and_the_next_one_that_it_accepts(
    serve, upstream, stream, writer, watch
):
    written, *results = makers.step(writer, 1)
    calls = [{**call, "index": at} for at, call in enumerate(written["tool_calls"])]
    streamed = Stream(events=[chunk(**written | {"tool_calls": calls}), chunk(finish_reason="tool_calls")])
    upstream.script.append(streamed if watch else completion(None, "tool_calls", **written))
    other = makers.GEMINI if writer == makers.MISTRAL else makers.MISTRAL
    gateway = serve(
        toml=f'[models.small]\nmodel = "{writer}"\n[models.large]\nmodel = "{other}"', abort_loops=watch
    )
    message = whole(gateway.post(stream=stream))[0]
    upstream.script.append(completion("It", "length", (10, 8)))
    upstream.respond = makers.strict
    assert gateway.ask(stream, [*QUESTION, message, *results]).results == ["truncated", "accepted"]
    own = upstream.requests[1].body["messages"]
    assert (own[1], makers.objection(writer, own)) == (message, None)
    assert message.keys() >= written.keys()


@pytest.mark.parametrize(
    "refusal",
    [
        Response({"error": {"message": "Request too large for this model."}}, 429, {"retry-after": "60"}),
        Response({"error": {"message": "The template failed."}}, 500),
        Response({"error": {"message": "No endpoint takes this parameter."}}, 404),
    ],
    ids=["429", "500", "404"],
)
def test_one_clients_errors_rest_no_model_for_the_others(serve, upstream, refusal):
    upstream.respond = lambda request: refusal if "odd" in request.body else completion()
    gateway = serve()
    assert not any(gateway.post(messages=asking(f"q{n}"), odd=1, user="a").is_success for n in range(15))
    assert not any(gateway.post(messages=asking(f"q{n}"), odd=1).is_success for n in range(5))
    assert gateway.ask().account["model"] == "small"


@pytest.mark.parametrize("status", [400, 403])
def test_a_dead_account_fails_over_and_is_no_fault_of_the_client(serve, upstream, status):
    dead = Response({"error": {"message": "Your credit balance is too low."}}, status)
    upstream.respond = lambda request: dead if request.body["model"] == "small" else completion()
    gateway = serve()
    assert [len(gateway.ask(messages=asking(f"q{n}")).results) for n in range(4)] == [2, 2, 2, 1]
    assert serve("small@8").post().status_code == 502


@pytest.mark.parametrize("alike", [False, True])
def test_when_a_model_hangs_clients_that_give_up_soon_get_answers_again(serve, upstream, monkeypatch, alike):
    monkeypatch.setattr(breaker, "MIN_HANG_S", 0.05)
    gateway = serve()
    for _ in range(20):
        gateway.ask()
    upstream.respond = lambda request: Stall() if request.body["model"] == "small" else completion()
    for number in range(breaker.FAILURES if alike else breaker.HUNG_CLIENTS):
        body = {"model": "capwise", "messages": QUESTION if alike else asking(f"q{number}")}
        with pytest.raises(httpx2.TimeoutException):
            gateway.http.post("/v1/chat/completions", json=body, timeout=0.6)
        until(lambda number=number: len(gateway.records()) > 20 + number)
    assert gateway.ask().account["model"] == "large"


def test_schemas_that_take_long_hold_up_no_other_request(serve, upstream):
    upstream.respond = lambda request: completion("{}")
    slow = fitting(branching(lambda reference: {"allOf": [reference] * 3}, "$dynamicRef"))
    gateway = serve(("small@8", "request"), "large@64")
    with ThreadPoolExecutor(8) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr("capwise.plans.schema.TIMEOUT_S", 0.2)
        others = [pool.submit(gateway.post, **slow) for _ in range(8)]
        upstream.wait_for(8)
        assert gateway.ask(**fitting({"type": "object"})).results == ["accepted"]
        assert {other.result().headers["x-capwise-model"] for other in others} == {"large"}
