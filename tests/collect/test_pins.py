"""Private requests stay private: pins on rows are obeyed, and outputs are no more open than inputs."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.upstream import completion

PIN = '["small", "local"]'


@pytest.fixture(autouse=True)
def models(upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    upstream.respond = lambda request: completion("GRADE: CORRECT")
    tables = '[models.small]\nmodel = "small-v1"\n[models.large]\n[models.local]\nmodel = "local-v1"\n'
    Path("models.toml").write_text(f'[defaults]\nbase_url = "{upstream.url}"\n{tables}')


def write(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def mirrored():
    """The second request for "Secret?" was not pinned. Feedback may come first."""
    asked = [("Secret?", None), ("Secret?", PIN), ("Open?", None)]
    stamp = {"kind": "outcome", "version": 2, "source": "served", "model": "small", "response": "So."}
    rows = [
        {**stamp, "request_id": f"r{at}", "question": text, "allowed_models": pin, "repeat": at}
        for at, (text, pin) in enumerate(asked)
    ]
    return write(
        "mirror.jsonl", [{"kind": "feedback", "version": 2, "request_id": "r9", "correct": 1}, *rows]
    )


def traffic():
    asked = [("Secret?", {}), ("Secret?", {"allowed_models": json.loads(PIN)}), ("Open?", {})]
    return write("traffic.jsonl", [{"messages": [{"role": "user", "content": q}], **pin} for q, pin in asked])


def trace():
    stamp = {"type": "GENERATION", "trace_id": "t", "start_time": "2026-11-09 09:30:00", "output": "So."}
    asked = [("Secret?", {"allowed_models": json.loads(PIN), "prompt": "v3"}), ("Open?", {})]
    calls = [
        {"id": text, "input": json.dumps([{"role": "user", "content": text}]), "metadata": metadata}
        for text, metadata in asked
    ]
    return write("langfuse.jsonl", [stamp | call | {"provided_model_name": "small"} for call in calls])


def sheet():
    pd.DataFrame({"question": ["Secret?", "Open?"], "allowed_models": [PIN, None]}).to_csv(
        "q.csv", index=False
    )
    return "q.csv"


def told_the_secret(upstream):
    return {request.body["model"] for request in upstream.requests if "Secret?" in str(request.body)}


@pytest.mark.parametrize("source", [mirrored, traffic, trace, sheet])
def test_a_pinned_request_reaches_only_its_models_now_and_from_the_table(cli, upstream, source):
    flags = ("--config", "models.toml", "--caps", 64)
    run = cli(
        "collect", source(), *flags, "--out", "out.parquet", "--grader", "judge", "--judge-model", "large"
    )
    assert (run.code, "large is not sent 1 question" in run.err) == (0, True)
    assert cli("collect", "out.parquet", *flags, "--out", "again.parquet").code == 0
    assert told_the_secret(upstream) == {"small-v1", "local-v1"}
    table = pd.read_parquet("out.parquet")
    assert table.groupby("question")["correct"].count().to_dict() == {"Open?": 3, "Secret?": 0}
    cli("collect", "again.parquet", *flags, "--model", "large", "--batch", "batch")
    assert "Secret?" not in "".join(path.read_text() for path in Path("batch").iterdir())


@pytest.mark.parametrize(("judge", "told", "calls"), [("large", set(), 1), ("local", {"local-v1"}, 2)])
def test_the_judge_obeys_pins_and_the_graded_table_keeps_them(cli, upstream, judge, told, calls):
    flags = ("--config", "models.toml", "--grader", "judge", "--judge-model", judge, "--json")
    assert cli("grade", mirrored(), *flags, "--dry-run").json["calls"] == calls
    assert cli("grade", mirrored(), *flags, "--out", "out.parquet").json["calls_made"] == calls
    assert told_the_secret(upstream) == told
    assert PIN in set(pd.read_parquet("out.parquet")["allowed_models"])


def test_a_judge_with_an_allowed_name_at_another_endpoint_is_another_model(cli, upstream):
    with Path("models.toml").open("a") as file:
        file.write(f'[judge]\nmodel = "small"\nbase_url = "{upstream.url}/hosted"\n')
    flags = ("--config", "models.toml", "--model", "local", "--grader", "judge", "--caps", 64)
    assert cli("collect", sheet(), *flags, "--out", "out.parquet").code == 0
    assert told_the_secret(upstream) == {"local-v1"}


@pytest.mark.parametrize(("pin", "message"), [("small", "must be a JSON list"), ("[]", "none can be asked")])
def test_a_pin_that_cannot_be_read_or_met_sends_nothing(cli, upstream, pin, message):
    source = write("q.jsonl", [{"question": "Secret?", "allowed_models": pin}])
    run = cli("collect", source, "--config", "models.toml", "--caps", 64, "--out", "out.parquet")
    assert (run.code, message in run.err, upstream.requests) == (2, True, [])


def test_what_is_made_from_a_private_file_is_private(cli):
    Path(source := mirrored()).chmod(0o600)
    config = ("--config", "models.toml")
    cli("collect", source, *config, "--caps", 64, "--out", "out.parquet")
    cli("collect", source, *config, "--caps", 64, "--batch", "out-batch")
    cli("grade", source, *config, "--grader", "judge", "--judge-model", "local", "--out", "out2.parquet")
    outputs = [*Path().glob("out*"), *Path("out-batch").iterdir()]
    assert (len(outputs), {path.stat().st_mode & 0o077 for path in outputs}) == (9, {0})
