import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from capwise.policy.decisions import read_records
from tests.serve.serving import QUESTION
from tests.upstream import Response, completion


@pytest.mark.parametrize("wanted", [False, True])
def test_prompts_are_logged_only_on_request(serve, wanted):
    gateway = serve(log_prompts=wanted)
    answer = gateway.ask()
    (record,) = gateway.records()
    assert (record["version"], record["request_id"]) == (3, answer.headers["x-capwise-request-id"])
    assert ("2 + 2" in gateway.log.read_text()) == wanted
    assert record.get("messages") == (QUESTION if wanted else None)


def test_the_log_can_be_rotated_while_serving(serve):
    gateway = serve()
    gateway.ask()
    gateway.log.rename(gateway.log.with_suffix(".1"))
    gateway.ask()
    assert len(gateway.records()) == 1


def test_a_log_that_cannot_be_written_costs_no_reply(serve):
    gateway = serve()
    gateway.log.mkdir()
    assert gateway.ask().text == "The answer is 4"
    assert "capwise_log_errors_total 1.0" in gateway.http.get("/metrics").text


def test_concurrent_clients_each_get_their_own_reply(serve, upstream):
    upstream.respond = lambda request: Response(completion(request.question).body, delay_s=0.01)
    gateway = serve("small@8")

    def ask(number):
        return gateway.ask(number % 2, [{"role": "user", "content": f"I am client {number}"}]).text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(40))) == [f"I am client {number}" for number in range(40)]
    assert upstream.most_in_flight > 1


def test_a_canary_keeps_each_user_in_one_group_and_only_adds_users_as_it_grows(serve):
    def groups(gateway):
        replies = [gateway.post(user=f"user{number}").headers for number in range(40)]
        assert {(h["x-capwise-group"], h["x-capwise-model"]) for h in replies} == {
            ("policy", "small"),
            ("baseline", "large"),
        }
        return {number for number, headers in enumerate(replies) if headers["x-capwise-group"] == "policy"}

    few, again, more = (groups(serve(canary=share, baseline="large@32")) for share in (0.2, 0.2, 0.7))
    assert few == again < more


def test_a_conversation_keeps_its_group_and_its_id(serve):
    gateway = serve(baseline="large@64", canary=0.5)

    def account(*texts, headers=None, **body):
        messages = [{"role": "user", "content": text} for text in texts]
        got = gateway.post(headers, messages=messages, **body).json()["capwise"]
        return got["conversation_id"], got["group"]

    firsts = [account(f"Question {n}") for n in range(12)]
    assert [account([{"type": "text", "text": f"Question {n}"}], "And then?") for n in range(12)] == firsts
    assert (len({name for name, _ in firsts}), len({group for _, group in firsts})) == (12, 2)
    named = {account(f"Question {n}", metadata={"conversation_id": "order 7"}) for n in range(8)}
    assert [name for name, _ in named] == ["order 7"]
    in_session = [account(f"Question {n}", headers={"x-capwise-session": "cookie"}) for n in range(8)]
    assert len({group for _, group in in_session}) == 1
    assert account("Hi", user="ann@example.com")[0] != account("Hi", user="bob@example.com")[0]
    assert not re.search("cookie|example.com|Question", gateway.log.read_text())


def test_a_conversation_can_be_labelled_by_the_name_that_its_client_gave(serve, upstream):
    gateway = serve()
    for name in ("chat-1", 7, "x" * 500, "a\r\nb"):
        assert gateway.post(metadata={"conversation_id": name}).status_code == 200
        assert gateway.feedback(conversation_id=name, correct=1).status_code == 200
    records = list(read_records(gateway.log, [], labels := []))
    assert [one.conversation_id for one in labels] == [one.conversation_id for one in records]
    assert "metadata" not in upstream.requests[0].body
    both = gateway.feedback(conversation_id="chat-1", request_id=records[0].request_id, correct=1)
    assert both.json()["error"]["param"] == "conversation_id"


@pytest.mark.parametrize(("cap", "whose"), [(100, "policy"), (None, "policy"), (5, "client")])
def test_the_account_says_whose_cap_a_reply_ran_under(serve, stream, cap, whose):
    answer = serve().ask(stream, max_tokens=cap)
    assert (answer.account["capped_by"], answer.account["client_max_tokens"]) == (whose, cap)
    assert answer.headers["x-capwise-capped-by"] == whose


def test_shadow_mode_logs_the_policys_choice_and_calls_only_the_baseline(serve, upstream):
    toml = "[models.medium]\nprice = {input_usd_per_mtok = 3, output_usd_per_mtok = 5}"
    gateway = serve(shadow=True, baseline="medium", toml=toml)
    gateway.ask()
    (record,) = gateway.records()
    assert upstream.calls == [("medium", None)]
    assert (record["group"], record["plan"], record["model"]) == ("baseline", "small@8 > large@64", "medium")
