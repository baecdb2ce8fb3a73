"""Collecting whole conversations, as `serve` would send them."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from capwise.collect.questions import read_questions
from tests import makers
from tests.upstream import completion


def chat(topic, turns, opening=()):
    messages = [*opening, {"role": "user", "content": f"About {topic}."}]
    for turn in range(1, turns):
        messages += [
            {"role": "assistant", "content": "Well..."},
            {"role": "user", "content": f"Go on {turn}."},
        ]
    return messages


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def shuffled(topics, named, opening=()):
    records = [
        {"messages": chat(topic, turns, opening), **({"session_id": f"s{topic}"} if named else {})}
        for topic in range(topics)
        for turns in (1, 2, 3)
    ]
    random.Random(0).shuffle(records)
    return records


@pytest.fixture
def send(cli, upstream, tmp_path):
    def run(source, *models, flags=(), out="out.parquet"):
        named = [word for model in models for word in ("--model", model)]
        endpoint = ("--base-url", upstream.url, *named, "--caps", 64)
        assert cli("collect", source, *endpoint, *flags, "--out", tmp_path / out).code == 0
        return pd.read_parquet(tmp_path / out)

    return run


@pytest.mark.parametrize("named", [False, True])
def test_each_call_finds_its_conversations_last_one_in_the_cache(send, upstream, tmp_path, named):
    cache = set()

    def respond(request):
        model, messages = request.body["model"], request.body["messages"]
        warm = (model, str(messages[:-2])) in cache
        cache.add((model, str(messages)))
        usage = {
            "prompt_tokens": 90,
            "completion_tokens": 5,
            "prompt_tokens_details": {"cached_tokens": 50 * warm},
        }
        return replace(completion(usage=usage), delay_s=0.02)

    upstream.respond = respond
    table = send(write(tmp_path / "log.jsonl", shuffled(4, named)), "a", "b", flags=("--concurrency", 24))
    assert ((table["cached_input_tokens"] > 0) == table["question"].str.startswith("Go on")).all()
    assert 1 < upstream.most_in_flight <= 8
    assert table["conversation_id"].value_counts().tolist() == [6] * 4
    assert ("s0" in set(table["conversation_id"])) == named
    assert (table["time"] > 1e9).all()


@pytest.mark.parametrize("as_table", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_a_sample_is_of_whole_conversations_even_if_all_start_with_a_greeting(tmp_path, named, as_table):
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    records = shuffled(20, named, greeting)
    if as_table:
        records = [{"request": json.dumps(record.pop("messages")), **record} for record in records]
    small, large = (read_questions(write(tmp_path / "log.jsonl", records), size).table for size in (5, 12))
    assert small["conversation_id"].value_counts().tolist() == [3, 3]
    assert (len(large), set(small["question_id"]) < set(large["question_id"])) == (12, True)


def test_the_clients_parameters_and_time_last_from_table_to_table(send, upstream, tmp_path):
    settings = {"reasoning_effort": "low", "prompt_cache_key": "k", "temperature": 0.5}
    logged = {
        "messages": chat("boats", 1),
        "startTime": "2027-01-15T08:00:00Z",
        "reasoning": "The reply's own.",
    }
    source = write(tmp_path / "log.jsonl", [logged | {"model_parameters": settings | {"user": "u", "n": 1}}])
    send(source, "a")
    table = send(tmp_path / "out.parquet", "b")
    expected = [{"messages": chat("boats", 1), **settings, "model": name, "max_tokens": 64} for name in "ab"]
    assert [request.body for request in upstream.requests] == expected
    assert set(table["time"]) == {1_800_000_000}


@pytest.mark.parametrize("name", ["otel-spans.jsonl", "langfuse-generations.jsonl"])
def test_traces_are_traffic(send, cli, upstream, name):
    path = Path(__file__).parents[2] / "tests/fixtures/bills" / name
    endpoint = ("--base-url", upstream.url, "--model", "gpt-4o", "--caps", 4096)
    plan = cli("collect", path, *endpoint, "--dry-run", "--json").json
    assert 0 < plan["expected_cost_usd"] < plan["worst_cost_usd"] / 10
    table = send(path, "a")
    assert (len(table), table["conversation_id"].nunique()) == (4, 2)
    looping = [r.body for r in upstream.requests if r.body["messages"][-1]["role"] == "tool"]
    assert [message["role"] for message in looping[0]["messages"]] == ["system", "user", "assistant", "tool"]
    assert len(looping[0]["tools"]) == 1


def test_every_model_is_sent_a_history_that_its_server_accepts(send, upstream, tmp_path):
    upstream.respond = makers.strict
    records = [{"messages": [*chat(writer, 1), *makers.step(writer, 0)]} for writer in makers.MODELS]
    assert all(any(makers.objection(model, r["messages"]) for r in records) for model in makers.MODELS)
    table = send(write(tmp_path / "log.jsonl", records), *makers.MODELS)
    assert table["response"].tolist() == ["At noon."] * 36
