"""No saved reply is lost or paid for twice, however a run ends."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from capwise.collect.calls import Call
from capwise.collect.journal import Journal, writing
from capwise.endpoints.config import ModelConfig
from tests.collect.conftest import COLLECT_ARGUMENTS
from tests.upstream import completion

JOURNAL = Path("out.journal.jsonl")


@pytest.fixture
def start(collect):
    """The same collection of 10 questions, in a process of its own."""
    collect("--dry-run", questions=10)
    processes = []

    def run(setup="pass"):
        # A shell that runs tests in the background hands down an ignored SIGINT.
        code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        code += f"from capwise.cli.app import main; {setup}; main()"
        command = [sys.executable, "-B", "-c", code, "collect", *COLLECT_ARGUMENTS, "--caps", "64"]
        processes.append(
            subprocess.Popen(
                [*command, "--concurrency", "2"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
        )
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


def assert_rerun_pays_only_for_the_rest(collect, upstream, saved):
    done = {f"Question {entry.question_id[1:]}?" for entry in Journal(JOURNAL).entries}
    assert len(done) == saved
    upstream.requests.clear()
    assert collect(questions=10).code == 0
    asked = [request.question for request in upstream.requests]
    assert (len(asked), done & set(asked)) == (10 - saved, set())
    assert pd.read_parquet("out.parquet")["correct"].tolist() == [1] * 10
    assert len(Journal(JOURNAL).entries) == 10


def test_a_killed_run_goes_on_where_it_stopped(start, collect, upstream):
    upstream.script += [completion()] * 4 + [replace(completion(), delay_s=600)] * 2
    process = start()
    upstream.wait_for(6)
    process.kill()
    process.wait()
    assert_rerun_pays_only_for_the_rest(collect, upstream, 4)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_calls_about_to_land_and_writes_the_table(start, collect, upstream, stop):
    upstream.script += [completion()] * 4 + [replace(completion(), delay_s=delay) for delay in (1.5, 600)]
    process = start()
    upstream.wait_for(6)
    process.send_signal(stop)
    _, errors = process.communicate(timeout=120)
    assert (process.returncode, len(pd.read_parquet("out.parquet"))) == (130, 5)
    assert "Traceback" not in errors
    assert_rerun_pays_only_for_the_rest(collect, upstream, 5)


def test_a_full_disk_stops_the_spending_and_loses_no_saved_reply(start, collect, upstream):
    pytest.importorskip("resource")
    process = start("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2200, 2200))")
    _, errors = process.communicate(timeout=120)
    assert (process.returncode, Journal(JOURNAL).damaged_lines) == (2, 1)
    assert "Error: Cannot write" in errors
    assert len(upstream.requests) <= 3 + 2
    assert_rerun_pays_only_for_the_rest(collect, upstream, 3)


@pytest.mark.parametrize(
    "change",
    [
        {"settings": "temperature = 0.7"},
        {"settings": "seed = 1"},
        {"settings": 'model = "larger"'},
        {"settings": 'system = "Be brief."'},
        {"settings": 'prompt = "{question} Think."'},
        {"settings": "thinking = true"},
        {"settings": "extra_body = {top_k = 1}"},
        {"caps": "128"},
        {"questions": "question_id,question,reference\nq0,Reworded?,4\n"},
    ],
    ids=str,
)
def test_changed_settings_are_new_work_and_the_old_is_kept(collect, upstream, change):
    collect(questions=1)
    upstream.script.append(completion("5"))
    assert "leaves out 1 saved reply of small" in collect(**{"questions": 1, **change}).err
    assert pd.read_parquet("out.parquet")["response"].tolist() == ["5"]
    assert collect("--json", questions=1).json["calls_made"] == 0


def test_new_prices_references_and_time_outs_need_no_calls(collect, upstream):
    collect(questions=1)
    settings = "timeout_s = 9\nprice = {input_usd_per_mtok = 1e6, output_usd_per_mtok = 0}"
    collect(questions="question_id,question,reference\nq0,Question 0?,5\n", settings=settings)
    assert pd.read_parquet("out.parquet")[["correct", "cost_usd"]].to_numpy().tolist() == [[0, 10]]
    assert len(upstream.requests) == 1


def test_questions_and_models_can_be_added_in_parts(collect):
    collect(questions=2)
    result = collect("--json", questions=3, settings="[models.large]").json
    assert (result["reused"], result["calls_made"], result["rows"]) == (2, 4, 6)


def test_a_second_run_is_refused_but_may_read_what_is_saved(collect, upstream):
    collect(questions=2)
    with writing(JOURNAL):
        assert "Another run is writing" in collect(questions=5).err
        result = collect("--saved-only", "--json", questions=5).json
    assert (result["rows"], result["missing"], len(upstream.requests)) == (2, 3, 2)


def test_a_newer_journal_asks_for_an_upgrade(collect):
    JOURNAL.write_text(json.dumps({"version": 4}) + "\n")
    assert "version 4 journal: upgrade" in collect().err


@pytest.mark.parametrize(
    "name", ["collect/journal-v1.jsonl", "fixtures/v2/journal.jsonl", "fixtures/v3/journal.jsonl"]
)
def test_a_journal_of_each_version_opens_whole(name):
    path = Path(__file__).parents[1] / name
    journal, records = Journal(path), [json.loads(line) for line in path.read_text().splitlines()]
    assert (len(journal.entries), journal.damaged_lines) == (3, 0)
    for record in records:
        assert journal.has_finished(record["key"])
        assert journal.reply(record["key"]).text == record["reply"]["text"]
        assert journal.reply(record["key"]).logprob == record["reply"].get("logprob")
        assert journal.reply(record["key"]).charges == record["reply"].get("charges", {})
        assert journal.time(record["key"]) == record.get("time")


def test_keys_of_existing_journals_stay_valid():
    model = ModelConfig(
        model="m", base_url="http://127.0.0.1:1/v1", system="Be brief.", temperature=0, seed=1
    )
    call = Call("q", {"messages": [{"role": "user", "content": "Why?"}]}, "small", model, 64, 1)
    assert call.key == "c241f0a35230b9e17383802c1967e9a5"
    assert replace(call, model=model.model_copy(update={"base_url": "http://127.0.0.1:2/v1"})).key != call.key


def test_a_version_1_journal_resumes_with_no_call_repeated(collect, upstream):
    collect(questions=2)
    lines = [json.loads(line) for line in JOURNAL.read_text().splitlines()]
    first = json.loads(Path(__file__).with_name("journal-v1.jsonl").read_text().splitlines()[0])
    model = ModelConfig(model="small", base_url=upstream.url)
    for line in lines:
        body = {"messages": [{"role": "user", "content": f"Question {line['question_id'][1:]}?"}]}
        assert line["key"] == Call(line["question_id"], body, "small", model, 64).key
        line |= {"version": 1, "reply": {name: line["reply"][name] for name in first["reply"]}}
    JOURNAL.write_text("".join(json.dumps(line) + "\n" for line in lines))
    result = collect("--json", questions=3).json
    assert (result["reused"], result["calls_made"], result["rows"]) == (2, 1, 3)
