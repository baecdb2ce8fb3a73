"""What a run is expected to cost, beside what it then costs."""

import json
from pathlib import Path

import pytest

from tests.upstream import completion

PRICE = "price = {input_usd_per_mtok = 2, output_usd_per_mtok = 10, cached_input_usd_per_mtok = 0.2}"
USAGE = {"prompt_tokens": 900, "completion_tokens": 40, "prompt_tokens_details": {"cached_tokens": 500}}


@pytest.fixture
def run(cli, upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.toml").write_text(f'[defaults]\nbase_url = "{upstream.url}"\n{PRICE}\n[models.new]')
    upstream.respond = lambda request: completion("GRADE: CORRECT", usage=USAGE)

    def collect(records, *flags, caps=4096):
        Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        return cli(
            "collect", "in.jsonl", "--config", "models.toml", "--caps", caps, "--out", "o.parquet", *flags
        )

    return collect


def asked(number):
    return {"messages": [{"role": "user", "content": f"Question {number}: " + "and so on " * 400}]}


@pytest.mark.parametrize(
    "record",
    [
        lambda n: asked(n) | {"model": "old", "response": {"choices": [], "usage": USAGE}},
        lambda n: (
            asked(n) | {"model": "old", "prompt_tokens": 900, "completion_tokens": 40, "cached_tokens": 500}
        ),
        lambda n: {
            "request": json.dumps(asked(n)),
            **{"model": "old", "response": "So.", "input_tokens": 900, "output_tokens": 40},
            "cached_input_tokens": 500,
        },
    ],
    ids=["reply", "counts", "log"],
)
def test_the_expected_cost_goes_by_the_sources_own_replies(run, record):
    records = list(map(record, range(5)))
    plan = run(records, "--dry-run", "--json").json
    assert plan["worst_cost_usd"] > 20 * plan["expected_cost_usd"]
    assert run(records, "--json").json["spend_usd"] == pytest.approx(plan["expected_cost_usd"])


def test_with_no_reply_to_go_by_it_is_unknown_until_a_sample_is_collected(run):
    records = list(map(asked, range(6)))
    assert run(records, "--dry-run", "--json").json["expected_cost_usd"] is None
    assert "--sample" in run(records, "--dry-run").out
    run(records, "--sample", 2)
    plan = run(records, "--dry-run", "--json").json
    assert (plan["calls"], plan["models"][0]["basis"]) == (4, "its own replies")
    assert 4 * 40 * 10e-6 < plan["expected_cost_usd"] < plan["worst_cost_usd"] / 10


def test_a_reply_is_not_expected_to_pass_its_cap(run):
    records = [asked(0) | {"usage": {"prompt_tokens": 100, "completion_tokens": 5000}}]
    plan = run(records, "--dry-run", "--json", caps=10).json
    assert plan["expected_cost_usd"] == pytest.approx(100 * 2e-6 + 10 * 10e-6)


def test_a_judges_dry_run_makes_no_call_and_learns_from_saved_verdicts(run, cli, upstream):
    def grade(rows, *flags):
        lines = "".join(f"Why {row}?,{model},So.\n" for row in range(rows) for model in "ab")
        Path("log.csv").write_text(f"question,model,response\n{lines}")
        judge = ("--config", "models.toml", "--grader", "judge", "--judge-model", "new")
        return cli("grade", "log.csv", *judge, *flags, "--json").json

    plan = grade(2, "--dry-run")
    assert (plan["calls"], plan["models"][0]["basis"], upstream.requests) == (2, "assumed: 150 tokens", [])
    assert plan["expected_cost_usd"] < plan["worst_cost_usd"]
    assert grade(2, "--out", "o.parquet")["calls_made"] == 2
    later = grade(4, "--dry-run", "--out", "o.parquet")
    assert (later["calls"], later["saved"]) == (2, 2)
    assert plan["expected_cost_usd"] - later["expected_cost_usd"] == pytest.approx(2 * 110 * 10e-6)
