"""The spending limit."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from capwise.collect.calls import Call, Caller
from capwise.collect.journal import Journal
from capwise.endpoints.config import ModelConfig
from tests.upstream import completion, error


def spending(tokens, delay_s=0.02):
    return lambda request: replace(completion("4", usage=(10, tokens)), delay_s=delay_s)


@pytest.mark.parametrize(("limit", "calls"), [(0.05, 0), (0.15, 1), (0.55, 5)])
def test_calls_in_flight_cannot_pass_the_limit(collect, upstream, limit, calls):
    upstream.respond = spending(100)
    run = collect("--max-spend", limit, "--concurrency", 16, "--json", questions=30, caps="100")
    assert (run.code, run.json["stop"], len(upstream.requests)) == (1, "max_spend", calls)
    assert run.json["spend_usd"] == pytest.approx(calls * 0.1)


def test_what_short_replies_leave_over_is_used(collect, upstream):
    upstream.respond = spending(1)
    run = collect("--max-spend", 0.35, "--concurrency", 16, questions=30, caps="100")
    assert (run.code, len(upstream.requests)) == (0, 30)
    assert upstream.most_in_flight <= 3


def test_the_limit_counts_earlier_runs(collect, upstream):
    upstream.respond = spending(100, 0)
    made = [
        collect("--max-spend", limit, "--json", questions=9, caps="100").json["calls_made"]
        for limit in (0.25, 0.25, 0.45)
    ]
    assert made == [2, 0, 2]


def test_a_lost_call_counts_at_its_worst_now_and_on_a_rerun(collect, upstream):
    upstream.respond = lambda request: replace(completion(), cut=True)
    for _ in range(2):
        collect("--max-spend", 0.25, questions=1, caps="100", settings="max_retries = 5")
        assert len(upstream.requests) == 2


def test_rate_limits_are_still_retried_under_a_limit(collect, upstream):
    upstream.script += [error(429), error(503)]
    assert collect("--max-spend", 0.15, "--json", questions=1, caps="100").json["arms"][0]["correct"] == 1


def test_a_server_that_ignores_the_cap_is_stopped_after_one_call(collect, upstream):
    upstream.respond = spending(400)
    run = collect("--max-spend", 1, "--concurrency", 16, questions=30, caps="100")
    assert (run.code, len(upstream.requests)) == (2, 1)
    assert "ignores its cap" in run.err


def test_a_hidden_prompt_is_allowed_for_after_the_first_call(collect, upstream):
    upstream.respond = lambda request: completion(usage=(10_000, 5))
    price = "price = {input_usd_per_mtok = 10, output_usd_per_mtok = 0}"
    collect("--max-spend", 0.35, "--concurrency", 16, questions=30, settings=price)
    assert len(upstream.requests) == 3


def test_a_limit_needs_a_price_and_zero_is_one(cli, collect, upstream):
    endpoint = ("--base-url", upstream.url, "--model", "homemade", "--caps", 8, "--out", "other.parquet")
    free = "price = {input_usd_per_mtok = 0, output_usd_per_mtok = 0}"
    assert collect("--max-spend", 0, settings=free).code == 0
    assert "needs a price for homemade" in cli("collect", "questions.csv", *endpoint, "--max-spend", 1).err


def test_calls_can_be_made_from_a_running_event_loop(upstream, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Why?"}]}
    call = Call("q", chat, "m", ModelConfig(model="m", base_url=upstream.url), 8)
    journal = Journal(tmp_path / "journal.jsonl")

    async def notebook_cell():
        Caller(journal, {}).run([call])

    asyncio.run(notebook_cell())
    assert journal.reply(call.key).text == "The answer is 4"


SPOKEN = {"prompt_tokens": 10, "completion_tokens": 5, "completion_tokens_details": {"audio_tokens": 4}}


def test_a_charge_with_no_rate_leaves_the_cost_unknown_and_is_named(collect, upstream):
    upstream.respond = lambda request: completion(usage=SPOKEN)
    run = collect("--json")
    assert (run.code, run.json["spend_usd"]) == (0, None)
    assert "output_audio_usd_per_mtok" in str(run.json["warnings"])
    assert {entry.cost_usd for entry in Journal(Path("out.journal.jsonl")).entries} == {None}
    table = pd.read_parquet("out.parquet")
    assert ("cost_usd" in table, table["output_audio_tokens"].sum()) == (False, 12)


def test_a_limit_stops_at_an_unknown_cost_until_it_is_priced(collect, upstream):
    upstream.respond = lambda request: completion(usage=SPOKEN)
    for _ in range(2):
        run = collect("--max-spend", 10)
        assert (run.code, len(upstream.requests), "audio output" in run.err) == (2, 1, True)
    price = "price = {input_usd_per_mtok = 0, output_usd_per_mtok = 0, output_audio_usd_per_mtok = 1000}"
    assert collect("--max-spend", 10, "--json", settings=price).json["spend_usd"] == pytest.approx(0.008)


def test_a_servers_own_cost_is_the_cost(collect, upstream):
    upstream.respond = lambda request: completion(usage=SPOKEN | {"cost": 0.25})
    assert collect("--json").json["spend_usd"] == pytest.approx(0.75)
    assert pd.read_parquet("out.parquet")["cost_usd"].tolist() == [0.25] * 3


@pytest.mark.parametrize(
    "dead",
    [error(400, "Your credit balance is too low."), error(400, "API key not valid."), error(403, "No.")],
)
def test_a_dead_account_stops_the_run_soon_and_what_was_paid_for_is_kept(collect, upstream, dead):
    upstream.script += [completion()] * 5
    upstream.respond = lambda request: dead
    assert (collect(questions=100).code, len(upstream.requests) < 30) == (2, True)
    assert pd.read_parquet("out.parquet")["correct"].sum() == 5


def test_requests_that_are_always_forbidden_do_not_hold_up_the_rest_for_good(collect, upstream):
    upstream.respond = lambda request: (
        error(403) if len(request.question) == len("Question 1?") else completion()
    )
    assert [collect("--concurrency", 1, questions=12).code for _ in range(2)] == [2, 0]
