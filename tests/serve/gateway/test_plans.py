import socket

import openai
import pytest

from capwise.core.price import Price
from capwise.policy import run
from tests.serve.serving import QUESTION, save_policy
from tests.serve.streaming import Stall, Stream, chunk
from tests.upstream import Response, capped, completion, error

LONG = "one two three four five six seven eight nine ten so the answer is 4"
CALL = {"id": "t1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}


def test_an_accepted_reply_ends_the_plan(serve, upstream, stream):
    answer = serve().ask(stream)
    assert (answer.text, answer.finish_reason) == ("The answer is 4", "stop")
    assert upstream.calls == [("small", 8)]
    assert answer.completion.usage.completion_tokens == 4
    assert {name: answer.headers[f"x-capwise-{name}"] for name in ("status", "model", "max-tokens")} == {
        "status": "accepted",
        "model": "small",
        "max-tokens": "8",
    }
    assert answer.headers["x-capwise-cost-usd"] == "0.000018"


def test_a_cut_reply_escalates_and_both_calls_are_billed(serve, upstream, stream):
    upstream.respond = lambda request: capped(request, LONG)
    gateway = serve()
    answer = gateway.ask(stream)
    assert answer.text == LONG
    assert upstream.calls == [("small", 8), ("large", 64)]
    assert answer.results == ["truncated", "accepted"]
    assert answer.headers["x-capwise-stages"] == "2"
    assert (
        answer.headers["x-capwise-tried"]
        == f"small@8:truncated, large@64:{'streaming' if stream else 'accepted'}"
    )
    assert answer.account["cost_usd"] == pytest.approx((10 * 1 + 8 * 2 + 10 * 10 + 15 * 20) / 1e6)
    assert gateway.records()[0]["cost_usd"] == answer.account["cost_usd"]


@pytest.mark.parametrize(
    ("first", "result"),
    [
        (completion("", usage=(10, 3)), "empty"),
        (completion(None, "length", (10, 8), reasoning="Hmm"), "truncated"),
        (completion("<think>4", usage=(10, 3)), "empty"),
        (completion("It is 4", "MAX_TOKENS"), "truncated"),
        (completion("It is 4", None, (10, 8)), "truncated"),
        (completion("It is 4", "stop", (10, 8)), "truncated"),
        (completion("It is 4", "stop", (10, 9)), "truncated"),
        (completion("It is 4", "abort"), "failed"),
        (error(400, "Could not finish the message because max_tokens was reached"), "truncated"),
        (error(500), "failed"),
        (error(429), "failed"),
        (error(401), "failed"),
        (Response({"error": {"message": "overloaded"}}), "failed"),
        (Response("<html>"), "failed"),
        (Response({"choices": [None]}), "failed"),
        (Response(completion().body, cut=True), "failed"),
        (Response("", 307, {"location": "/v1/chat/completions"}), "failed"),
    ],
)
def test_a_stage_without_a_finished_reply_moves_on(serve, upstream, first, result):
    upstream.script.append(first)
    answer = serve().ask()
    assert (answer.text, answer.results) == ("The answer is 4", [result, "accepted"])
    assert upstream.calls == [("small", 8), ("large", 64)]


@pytest.mark.parametrize(("distrust", "results"), [(False, ["accepted"]), (True, ["truncated", "accepted"])])
def test_under_a_models_largest_cap_a_stop_on_the_last_token_is_whole_unless_distrusted(
    serve, upstream, distrust, results
):
    upstream.script.append(completion("It is 4", "stop", (10, 8)))
    assert serve("small@8", "small@64", distrust_stop=distrust).ask().results == results


def test_a_reply_with_no_finish_reason_and_no_usage_is_neither_finished_nor_free(serve, upstream):
    upstream.script.append(completion("It is 4", None, (0, 0)))
    unknown = serve().ask().account["calls"][0]
    assert (unknown["result"], unknown["cost_estimated"]) == ("failed", True)
    assert unknown["cost_usd"] > 0


def test_another_servers_word_for_stop_reaches_the_client_as_stop(serve, upstream, stream):
    upstream.script.append(completion("It is 4", "eos"))
    answer = serve().ask(stream)
    assert (answer.finish_reason, answer.results) == ("stop", ["accepted"])


def test_a_time_out_moves_on_and_its_spend_is_a_marked_estimate(serve, upstream):
    upstream.script.append(Stall())
    answer = serve(toml="[models.small]\ntimeout_s = 0.2\n[models.large]").ask()
    lost = answer.account["calls"][0]
    assert (answer.text, lost["error"], lost["cost_estimated"]) == ("The answer is 4", "timeout", True)
    assert lost["cost_usd"] > 0
    assert answer.headers["x-capwise-cost-estimated"] == "true"
    assert upstream.abandoned.wait(10)


def test_an_endpoint_that_is_down_moves_on_at_no_cost(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        toml = f'[models.small]\nbase_url = "http://127.0.0.1:{closed.getsockname()[1]}"\n[models.large]'
        first, second = serve(toml=toml).ask().account["calls"]
    assert (first["error"], first["cost_usd"], second["result"]) == ("unreachable", 0, "accepted")


@pytest.mark.parametrize(
    ("last", "status", "code"),
    [
        (error(500), 502, "upstream_error"),
        (error(401), 502, "upstream_error"),
        (error(429), 429, "rate_limit_exceeded"),
        (error(429, code="insufficient_quota"), 502, "upstream_error"),
        (error(400, "tools is wrong"), 400, "upstream_rejected_request"),
        (Response("<html>"), 502, "upstream_error"),
    ],
)
def test_with_no_stage_left_the_client_gets_an_openai_error(serve, upstream, stream, last, status, code):
    upstream.script.extend([completion("It", "length", (10, 8)), last])
    gateway = serve()
    with pytest.raises(openai.APIStatusError, match="No stage gave a reply") as raised:
        gateway.ask(stream)
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert raised.value.response.headers["x-capwise-cost-usd"] == "0.000026"
    assert ("retry-after" in raised.value.response.headers) == (status == 429)
    assert gateway.records()[0]["status"] == "failed"


def test_a_last_stage_that_times_out_gives_504(serve, upstream, stream):
    upstream.script.append(Stall())
    assert serve("small@8", timeout_s=0.1).post(stream=stream).status_code == 504


@pytest.mark.parametrize("last", [error(500), completion("", "length", (10, 64))])
def test_an_exhausted_plan_serves_the_last_finished_reply_and_says_so(serve, upstream, stream, last):
    upstream.script.extend([completion("Answer: 5"), last])
    answer = serve(("small@8", "range:0..4"), "large@64").ask(stream)
    assert answer.text == "Answer: 5"
    assert answer.headers["x-capwise-status"] == answer.account["status"] == "exhausted"
    assert answer.headers["x-capwise-model"] == "small"


def test_a_reply_that_the_last_check_rejects_is_never_called_accepted(serve, stream):
    answer = serve(("small@8", "range:0..3")).ask(stream)
    assert (answer.text, answer.account["status"]) == ("The answer is 4", "exhausted")
    assert answer.headers["x-capwise-status"] == ("streaming" if stream else "exhausted")


def test_when_every_reply_is_cut_the_last_is_served_as_cut(serve, upstream, stream):
    upstream.respond = lambda request: completion(request.body["model"], "stop", (10, 99))
    answer = serve().ask(stream)
    assert (answer.text, answer.finish_reason, answer.account["status"]) == ("large", "length", "exhausted")


@pytest.mark.parametrize(
    ("second", "served"),
    [("So it is \\boxed{4.0}", "medium"), ("Answer: 5", "large"), ("<think>Answer: 4</think> 5", "large")],
)
def test_agreement_compares_extracted_answers(serve, upstream, stream, second, served):
    upstream.script.extend([completion("Answer: 4"), completion(second)])
    answer = serve(("small@8", "agrees"), ("medium@8", "agrees"), "large@64").ask(stream)
    assert answer.account["model"] == served


@pytest.mark.parametrize("stages", [[("small@8", "answer"), "large@64"], [("small@8", "answer")]])
@pytest.mark.parametrize("watch", [False, True])
def test_a_tool_call_is_a_finished_reply(serve, upstream, stream, stages, watch):
    upstream.script.append(completion(None, "tool_calls", tool_calls=[CALL]))
    answer = serve(*stages, abort_loops=watch).ask(stream)
    (call,) = answer.completion.choices[0].message.tool_calls
    assert (call.id, call.function.name, call.function.arguments) == ("t1", "add", '{"a": 2}')
    assert (answer.finish_reason, answer.results) == ("tool_calls", ["accepted"])


@pytest.mark.parametrize("text", [None, "I will add them."])
def test_no_part_of_a_tool_call_is_sent_unless_its_check_accepts_it(serve, upstream, stream, text):
    def respond(request):
        if not request.body.get("stream"):
            return completion(text, "tool_calls", tool_calls=[CALL])
        calling = chunk(tool_calls=[{**CALL, "index": 0}])
        return Stream(events=[chunk(text, role="assistant"), calling, chunk(finish_reason="tool_calls")])

    upstream.respond = respond
    refused = serve(("small@64", "expr:tool_calls[0]['arguments']['a'] > 2")).post(stream=stream)
    assert refused.status_code == (200 if stream and text else 502)
    assert "tool_call_rejected" in refused.text
    assert '"t1"' not in refused.text
    answer = serve(("small@64", "expr:tool_calls[0]['arguments']['a'] == 2")).ask(stream)
    assert answer.completion.choices[0].message.tool_calls[0].function.arguments == '{"a": 2}'


def test_a_plan_may_ask_one_arm_until_it_passes(serve, upstream, stream):
    upstream.script.extend(completion(f"Answer: {number}") for number in range(5))
    answer = serve(*[("small@64", "range:4..")] * 5).ask(stream)
    assert (answer.text, answer.results) == ("Answer: 4", [*["rejected"] * 4, "accepted"])


@pytest.mark.parametrize(
    ("caps", "sent"),
    [({"max_tokens": 5}, [5, 5]), ({"max_completion_tokens": 9}, [8, 9]), ({"max_tokens": 999}, [8, 64])],
)
def test_the_smaller_of_the_two_caps_wins(serve, upstream, caps, sent):
    upstream.respond = lambda request: capped(request, LONG)
    serve().ask(**caps)
    assert [request.body["max_tokens"] for request in upstream.requests] == sent
    assert not any("max_completion_tokens" in request.body for request in upstream.requests)


def test_a_call_that_the_clients_cap_cut_is_not_paid_for_twice(serve, upstream, stream):
    answer = serve("small@8", "small@64").ask(stream, max_tokens=2)
    assert (answer.text, answer.finish_reason, upstream.calls) == ("The answer", "length", [("small", 2)])


@pytest.mark.parametrize(
    ("body", "kind"), [("raise ValueError(reply.text)", "ValueError"), ("time.sleep(1)", "TimeoutError")]
)
def test_a_check_that_raises_or_hangs_rejects(serve, tmp_path, monkeypatch, body, kind):
    monkeypatch.setattr(run, "CHECK_TIMEOUT_S", 0.5)
    (tmp_path / "rule.py").write_text(f"import time\ndef check(question, reply, earlier):\n    {body}\n")
    gateway = serve(("small@8", f"python:{tmp_path}/rule.py:check"), "large@64", allow_python=True)
    assert gateway.ask().results == ["raised", "accepted"]
    assert gateway.records()[0]["calls"][0]["error"] == kind
    assert "The answer" not in gateway.log.read_text()


def test_cached_input_and_hidden_thinking_are_billed(serve, upstream, tmp_path):
    usage = {"prompt_tokens": 262_960, "completion_tokens": 744, "total_tokens": 264_704}
    upstream.script.append(completion(usage=usage | {"prompt_tokens_details": {"cached_tokens": 257_955}}))
    policy = save_policy(tmp_path / "p", "m@4096", prices={"m": Price(1.25, 10, 0.625)})
    assert serve(policy=policy).ask().account["cost_usd"] == pytest.approx(0.1849, abs=5e-5)


def test_a_reply_without_usage_is_not_free(serve, upstream, stream):
    upstream.script.append(completion("It comes to 4", usage=None))
    answer = serve("small@64").ask(stream)
    assert answer.account["cost_estimated"]
    assert answer.account["cost_usd"] > 0
    assert answer.completion.usage.completion_tokens > 0


def test_a_chat_too_long_for_every_plan_is_refused_unless_the_baseline_takes_it(serve, upstream, tmp_path):
    prices = {"small": Price(1, 2, context_window=100), "large": Price(1, 2)}
    policy = save_policy(tmp_path / "p", "small@8", prices=prices)
    chat = [
        {"role": "user", "content": "word " * 200_000},
        {"role": "assistant", "content": "Go on."},
        *QUESTION,
    ]
    assert serve(policy=policy).post(messages=chat).json()["error"]["code"] == "context_length_exceeded"
    toml = "[models.large]\nprice = {input_usd_per_mtok = 1, output_usd_per_mtok = 2}"
    shadow = serve(policy=policy, shadow=True, baseline="large", toml=toml)
    assert shadow.post(messages=chat).status_code == 200
    assert (upstream.calls, shadow.records()[0]["plan"]) == ([("large", None)], None)
