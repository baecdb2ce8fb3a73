import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from capwise.outcomes.read import read_log
from tests.upstream import capped, completion, error

LONG = "one two three four five six so the answer is 4"


def table():
    return pd.read_parquet("out.parquet")


def counts(run):
    names = ("max_tokens", "derived", "correct", "wrong", "truncated", "failed")
    return [tuple(arm[name] for name in names) for arm in run.json["arms"]]


def test_one_call_at_the_largest_cap_gives_every_smaller_one(collect, upstream):
    upstream.respond = lambda request: capped(request, LONG)
    run = collect("--json", caps="64,10,11")
    assert [request.cap for request in upstream.requests] == [64] * 3
    assert counts(run) == [(10, True, 0, 0, 3, 0), (11, True, 3, 0, 0, 0), (64, False, 3, 0, 0, 0)]
    assert run.json["spend_usd"] == pytest.approx(0.033)
    assert "3 of 3, $0.0330 spent" in run.err


def test_a_sweep_calls_every_cap_and_repeats_get_their_own_seeds(collect, upstream):
    collect("--sweep", "--repeats", 2, questions=1, caps="2,64", settings="seed = 7")
    assert sorted((r.cap, r.body["seed"]) for r in upstream.requests) == [(2, 7), (2, 8), (64, 7), (64, 8)]
    assert table()[["max_tokens", "repeat", "correct"]].to_numpy().tolist() == [
        [2, 0, 0],
        [2, 1, 0],
        [64, 0, 1],
        [64, 1, 1],
    ]


def test_a_row_records_the_reply_the_settings_and_the_questions_own_columns(collect, upstream):
    upstream.script.append(completion("4", usage=(12, 30), model="id", reasoning="Maybe 5."))
    settings = 'model = "id"\ntemperature = 0.5\nthinking = true\nextra_body = {top_k = 3}'
    run = collect(questions="ID,Question,Answer,Domain,Factor\n007,NA,4,sums,1.5\n", settings=settings)
    row = table().iloc[0].to_dict()
    assert row.pop("latency_s") > 0
    assert len(row.pop("prompt_hash")) == 12
    assert 0 < pd.Timestamp.now("UTC").timestamp() - row.pop("time") < 3600
    assert row == {
        **{"question_id": "007", "question": "NA", "domain": "sums", "reference": "4", "factor": 1.5},
        **{"model": "small", "model_id": "id", "served_model": "id", "max_tokens": 64, "repeat": 0},
        **{"temperature": 0.5, "thinking": "on", "extra_body": '{"top_k": 3}'},
        **{"response": "4", "reasoning": "Maybe 5.", "finish_reason": "stop", "answer": "4", "correct": 1},
        **{"input_tokens": 12, "output_tokens": 30, "cached_input_tokens": 0, "tokens_estimated": False},
        **{"cost_usd": 0.03, "grader": "auto", "base_url": upstream.url},
        "request": '{"messages":[{"role":"user","content":"NA"}]}',
    }
    assert upstream.requests[0].body["top_k"] == 3
    assert "Warning" not in run.err


def test_an_address_and_a_name_are_enough(cli, upstream, tmp_path):
    (tmp_path / "q.txt").write_text("question\nWhy?\n")
    endpoint = ("--base-url", upstream.url, "--model", "a", "--model", "b")
    run = cli("collect", tmp_path / "q.txt", *endpoint, "--caps", 64, "--out", tmp_path / "new/out.parquet")
    log = read_log(tmp_path / "new/out.parquet")
    assert (run.code, log.models, log.labelled) == (0, ("a", "b"), False)
    assert log.table["cost_usd"].isna().all()
    assert all(f"No price for {name}" in run.err for name in "ab")


def test_calls_run_concurrently_up_to_the_limit_and_reach_the_right_rows(collect, upstream):
    upstream.respond = lambda request: replace(completion(request.question), delay_s=0.15)
    collect("--concurrency", 3, questions=9)
    assert upstream.most_in_flight == 3
    assert table()["response"].equals(table()["question"])


def test_the_five_kinds_stay_apart(collect, upstream):
    upstream.script += [
        completion("Answer: 4"),
        completion("Answer: 5"),
        completion("Who knows?"),
        completion("so far we have 4", "length", (10, 64)),
        error(400, "The context is too long.", code="context_length_exceeded"),
    ]
    run = collect("--concurrency", 1, questions=5)
    assert run.code == 0
    assert read_log("out.parquet").kinds.tolist() == [0, 1, 2, 3, 4]
    assert table()["correct"].fillna(-1).tolist() == [1, 0, 0, 0, -1]
    assert run.out.splitlines()[2].split() == ["small@64", "1", "1", "1", "1", "1"]


def test_failed_calls_alone_are_retried_on_a_rerun(collect, upstream):
    upstream.script += [completion(), *[error(500)] * 3]
    assert "HTTP 500" in collect("--concurrency", 1).err
    assert table()["finish_reason"].tolist() == ["stop", "error", "stop"]
    upstream.requests.clear()
    collect()
    assert [request.question for request in upstream.requests] == ["Question 1?"]
    assert table()["correct"].tolist() == [1, 1, 1]


def test_an_error_inside_a_200_is_retried_at_once(collect, upstream):
    upstream.script.append(error(200, "Provider returned error"))
    assert counts(collect("--json", questions=1)) == [(64, False, 1, 0, 0, 0)]


@pytest.mark.parametrize(
    "response", [error(401), error(402), error(429, code="insufficient_quota"), error(404)]
)
def test_a_refused_account_or_model_stops_the_run_and_keeps_what_was_paid_for(collect, upstream, response):
    upstream.script.append(completion())
    upstream.respond = lambda request: response
    run = collect("--concurrency", 1, questions=50)
    assert (run.code, table()["correct"].sum()) == (2, 1)
    assert f"Error: small: HTTP {response.status}" in run.err
    assert len(upstream.requests) < 10


def test_a_run_of_only_failures_leaves_an_earlier_table_alone(collect, upstream):
    collect()
    before = Path("out.parquet").read_bytes()
    upstream.respond = lambda request: error(400, "Only temperature 1 is supported.")
    run = collect(settings="temperature = 0")
    assert (run.code, Path("out.parquet").read_bytes()) == (2, before)
    assert "Every call failed. HTTP 400: Only temperature 1" in run.err


@pytest.mark.parametrize(
    ("response", "settings", "warning"),
    [
        (completion(usage=(10, 99)), "", "More output tokens than the cap"),
        (completion(usage=(10, 64)), "", "said it finished, yet the tokens reach the cap"),
        (completion(model="another"), "", "served model differs"),
        (completion(usage=None), "", "are estimated"),
        (completion("5"), "", "Exactly 0% correct for small"),
        (completion(reasoning="hm"), "thinking = false", "check thinking_field"),
    ],
)
def test_suspect_replies_are_flagged(collect, upstream, response, settings, warning):
    upstream.respond = lambda request: response
    assert warning in collect(settings=settings).err


def test_a_key_reaches_the_server_and_nothing_else(collect, upstream, monkeypatch):
    monkeypatch.setenv("PROVIDER_KEY", "sk-very-secret")
    upstream.script += [completion(), error(401, "Incorrect API key provided: sk-very-secret.")]
    run = collect("--concurrency", 1, "--json", settings='api_key_env = "PROVIDER_KEY"')
    assert upstream.requests[0].headers["authorization"] == "Bearer sk-very-secret"
    written = run.out + run.err + Path("out.journal.jsonl").read_text() + table().to_json()
    assert "provided: [key]" in written
    assert "sk-very-secret" not in written


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ((), {"caps": "64,lots"}, "--caps must be whole numbers"),
        ((), {"caps": "0"}, "--caps must be whole numbers"),
        ((), {"settings": 'api_key_env = "UNSET_KEY"'}, "UNSET_KEY, with the key for small, is not set"),
        (("--grader", "numbr"), {}, "no grader 'numbr'"),
        (("--grader", "sums=number"), {}, "names the domain 'sums'"),
        (("--grader", "number"), {"questions": "question\nWhy?\n"}, "needs a 'reference' column"),
        (("--grader", "judge"), {}, "needs a [judge] table"),
        (("--verify", 5), {}, "give two or more --caps"),
        (("--out", "out.csv"), {}, "ends in .parquet"),
        (("--journal", "questions.csv"), {}, "is not a journal"),
        (("--max-spend", "nan"), {}, "--max-spend must be"),
        (("--base-url", "http://127.0.0.1:1"), {}, "either --config or --base-url"),
        (("--repeats", 10**9), {}, "a run makes from 1 to"),
    ],
)
def test_bad_input_is_refused_before_any_call(collect, upstream, flags, options, message):
    run = collect(*flags, **options)
    assert (run.code, upstream.requests) == (2, [])
    assert message in run.err


def test_a_dry_run_gives_calls_and_the_worst_cost_with_no_key_call_or_file(collect, upstream):
    settings = 'api_key_env = "UNSET_KEY"'
    plan = collect("--dry-run", "--json", "--sweep", "--repeats", 2, caps="10,100", settings=settings).json
    assert (plan["calls"], plan["worst_cost_usd"]) == (12, pytest.approx(3 * 2 * 0.110))
    assert upstream.requests == []
    assert sorted(path.name for path in Path().iterdir()) == ["models.toml", "questions.csv"]


def test_a_dry_run_counts_spot_checks_and_leaves_out_saved_replies(collect):
    collect(caps="10,100")
    run = collect("--dry-run", "--verify", 2, questions=4, caps="10,100")
    assert "5 calls to make, expected to cost $0.02000. At most $0.3200" in " ".join(run.out.split())


def test_spot_checks_pass_where_the_model_cannot_see_its_cap(collect, upstream):
    upstream.respond = lambda request: capped(request, LONG)
    run = collect("--verify", 8, "--json", questions=10, caps="4,32,64")
    assert list(run.json["verification"].values()) == [8, 8, 8, 8, 8, 1.0, 0]
    assert (len(upstream.requests), len(table())) == (10 + 8 + 8, 10)
    assert "--sweep" not in run.err


def test_spot_checks_catch_a_model_that_fits_its_reply_to_the_cap(collect, upstream):
    upstream.respond = lambda request: capped(request, LONG if request.cap == 64 else "4")
    run = collect("--verify", 8, "--json", questions=10, caps="4,64")
    checked = run.json["verification"]
    assert [
        checked[f"{call}_same_{what}"] for call in ("real", "repeat") for what in ("outcome", "text")
    ] == [0, 0, 8, 8]
    assert "record each cap with --sweep" in run.err


def test_spot_checks_do_not_blame_the_cap_for_noise(collect, upstream):
    upstream.script += [completion("4")] * 8
    upstream.respond = lambda request: completion("5")
    run = collect("--verify", 8, questions=8, caps="32,64")
    assert "same-cap repeat (noise floor) 0 0" in " ".join(run.out.split())
    assert "--sweep" not in run.err


def test_spot_checks_report_a_cap_that_the_server_refuses(collect, upstream):
    refusal = error(400, "max_tokens must be greater than thinking.budget_tokens")
    upstream.respond = lambda request: completion() if request.cap == 64 else refusal
    assert collect("--verify", 3, "--json", caps="4,64").json["verification"]["refused"] == 3
    run = collect("--verify", 3, caps="4,64")
    assert "refused 3 calls at a small cap" in run.out
    assert "small refused 3 calls at a cap of 4" in run.err
    assert "budget_tokens" in run.err


def test_spot_checks_count_an_answer_forced_at_the_cap_as_cut(collect, upstream):
    upstream.respond = lambda request: completion("4", usage=(10, min(500, request.cap * 97 // 100)))
    run = collect("--verify", 3, "--json", caps="100,1000", settings='cap_effect = "ends_thinking"')
    assert run.json["verification"]["real_same_outcome"] == 3


def test_a_sweep_books_only_the_cache_that_its_first_call_found(collect, upstream):
    def usage(cached):
        return {
            "prompt_tokens": 1000,
            "completion_tokens": 1,
            "prompt_tokens_details": {"cached_tokens": cached},
        }

    upstream.script += [completion(usage=usage(cached)) for cached in (200, 900, 900, 900)]
    price = "price = {input_usd_per_mtok = 1000, cached_input_usd_per_mtok = 0, output_usd_per_mtok = 0}"
    flags = ("--sweep", "--repeats", 2, "--concurrency", 1, "--json")
    run = collect(*flags, questions=1, caps="8,64", settings=price)
    assert table()["cost_usd"].tolist() == pytest.approx([0.8] * 4)
    assert run.json["spend_usd"] == pytest.approx(0.8 + 3 * 0.1)


def test_logprobs_tool_calls_and_refusals_reach_the_table(collect, upstream):
    sure = completion("4")
    sure.body["choices"][0]["logprobs"] = {"content": [{"token": "4", "logprob": -0.25}]}
    calls = [{"id": "a", "type": "function", "function": {"name": "add", "arguments": "{}"}}]
    upstream.script += [
        sure,
        completion(None, "tool_calls", tool_calls=calls),
        completion(None, refusal="No."),
    ]
    collect("--logprobs", "--concurrency", 1)
    log = read_log("out.parquet")
    assert {request.body["logprobs"] for request in upstream.requests} == {True}
    assert (log.logprob[0], json.loads(log.column("tool_calls")[1])) == (-0.25, calls)
    assert log.refused.tolist() == [False, False, True]


def test_a_server_that_sends_no_logprobs_is_pointed_out(collect):
    assert "small sent no log-probabilities" in collect("--logprobs").err
