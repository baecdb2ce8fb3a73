import json
import shutil

import pytest

from capwise.audit.compare import compare
from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from capwise.pricing.prices import find_prices
from tests.outcomes.logs import LOGS, kinds, warned, write_jsonl


def request(key, model="gpt-4o-mini", **body):
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": [{"text": f"Ask {key}"}]},
    ]
    return {
        "custom_id": key,
        "body": {"model": model, "messages": messages, "max_completion_tokens": 64} | body,
    }


def result(key, model="gpt-4o-mini", status=200, body=None):
    choice = {"message": {"content": f"Reply {key}"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1050}
    body = body or {"model": model, "choices": [choice], "usage": usage}
    return {"custom_id": key, "response": {"status_code": status, "body": body}, "error": None}


@pytest.mark.parametrize("given", [[""], ["in.jsonl"], ["out.jsonl"], ["out.jsonl", "in.jsonl"]])
def test_results_are_joined_to_requests_whichever_is_named(tmp_path, given):
    write_jsonl(tmp_path / "in.jsonl", map(request, "abc"))
    write_jsonl(tmp_path / "out.jsonl", map(result, "ba"))
    log = read_log([tmp_path / name for name in given])
    assert log.frame()[["question", "response", "cap", "output_tokens"]].to_numpy().tolist() == [
        ["Ask b", "Reply b", 64, 50],
        ["Ask a", "Reply a", 64, 50],
    ]
    assert warned(log, "No result for 1 request")


def test_errors_fail_but_a_cap_spent_on_thinking_is_cut_and_billed(tmp_path):
    spent = {"error": {"message": "Could not finish the message because max_tokens was reached."}}
    expired = {"custom_id": "c", "response": None, "error": {"code": "batch_expired", "message": "Expired"}}
    write_jsonl(tmp_path / "in.jsonl", map(request, "abc"))
    write_jsonl(
        tmp_path / "errors.jsonl", [result("a", status=500), result("b", status=400, body=spent), expired]
    )
    table = read_log(tmp_path).table
    assert table["failed"].tolist() == [True, False, True]
    assert table.loc[1, ["truncated", "output_tokens"]].tolist() == [True, 64]


def test_batches_for_two_models_may_share_their_ids(tmp_path):
    for number, model in enumerate(["small", "large"]):
        write_jsonl(tmp_path / f"{model}.jsonl", [request("a", model)])
        write_jsonl(tmp_path / f"batch_{number}.jsonl", [result("a", model)])
    assert read_log(tmp_path).table["model"].tolist() == ["small", "large"]
    write_jsonl(tmp_path / "rival.jsonl", [request("a", "small", max_completion_tokens=8)])
    with pytest.raises(CapwiseError, match="share custom_ids"):
        read_log(tmp_path)


@pytest.mark.parametrize(
    ("record", "cause"), [(result("a"), "input file too"), (request("a"), "output file too")]
)
def test_half_a_batch_asks_for_the_other(tmp_path, record, cause):
    with pytest.raises(CapwiseError, match=cause):
        read_log(write_jsonl(tmp_path / "half.jsonl", [record]))


def test_a_manifest_restores_the_questions_columns(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [request("a")])
    write_jsonl(tmp_path / "out.jsonl", [result("a")])
    entry = {
        "capwise_manifest": 1,
        "custom_id": "a",
        "question_id": "007",
        "model": "terse",
        "reference": "reply a",
    }
    write_jsonl(tmp_path / "manifest.jsonl", [entry])
    log = read_log(tmp_path)
    assert log.table.loc[0, ["question_id", "model", "correct"]].tolist() == ["007", "terse", 1]
    assert not warned(log, "served model")
    write_jsonl(tmp_path / "manifest.jsonl", [entry | {"capwise_manifest": 2}])
    with pytest.raises(CapwiseError, match="version 2"):
        read_log(tmp_path)


def test_the_responses_endpoint_is_read_too(tmp_path):
    body = {
        "status": "incomplete",
        "incomplete_details": {"reason": "max_output_tokens"},
        "output": [{"type": "reasoning"}, {"type": "message", "content": [{"text": "So far"}]}],
        "usage": {"input_tokens": 9, "output_tokens": 32, "output_tokens_details": {"reasoning_tokens": 30}},
    }
    write_jsonl(
        tmp_path / "in.jsonl",
        [{"custom_id": "a", "body": {"model": "m", "input": "Ask", "max_output_tokens": 32}}],
    )
    write_jsonl(tmp_path / "out.jsonl", [result("a", body=body)])
    row = read_log(tmp_path).frame().iloc[0]
    assert row[["question", "response", "truncated", "reasoning_tokens"]].tolist() == [
        "Ask",
        "So far",
        True,
        30,
    ]


def test_batch_prices_are_half_and_are_written_for_other_commands(tmp_path, cli):
    write_jsonl(tmp_path / "in.jsonl", [request("a")])
    write_jsonl(tmp_path / "out.jsonl", [result("a")])
    for _ in range(2):  # the second time, the folder also holds what the first wrote
        done = cli("import", tmp_path, "--out", tmp_path / "log.parquet", "--batch-prices", "--json").json
    half = find_prices(["gpt-4o-mini"])["gpt-4o-mini"].cost_usd(1000, 50) / 2
    assert done["models"][0]["cost_usd"] == pytest.approx(half)
    assert find_prices(["gpt-4o-mini"], done["prices_out"])["gpt-4o-mini"].cost_usd(
        1000, 50
    ) == pytest.approx(half)


def test_a_public_batch_is_joined_out_of_order(shared):
    frame = read_log(shared / "formats/openai-batch").frame().set_index("question")
    assert "4" in frame.loc["What is 2+2?", "response"]
    assert len(frame) == 3


def test_each_choice_is_a_row_with_its_share_of_the_tokens(tmp_path):
    table = read_log(LOGS / "batch-n").table
    assert (len(table), table["output_tokens"].sum(), table["truncated"].sum()) == (6, 72, 0)
    choices = [{"message": {"content": "Hm"}, "finish_reason": reason} for reason in ("length", "stop")]
    write_jsonl(tmp_path / "in.jsonl", [request("a")])
    write_jsonl(
        tmp_path / "out.jsonl", [result("a", body={"choices": choices, "usage": {"completion_tokens": 70}})]
    )
    assert read_log(tmp_path).table[["output_tokens", "truncated"]].to_numpy().tolist() == [
        [64, True],
        [6, False],
    ]


def test_a_replys_parts_are_one_text():
    assert read_log(LOGS / "batch-parts").column("response").tolist() == ["Lisbon", "The answer is 1250."]


def test_pictures_tell_questions_apart():
    assert read_log(LOGS / "batch-images").table["question_id"].nunique() == 3


@pytest.mark.parametrize(
    ("error", "response", "refused"),
    [
        ({"code": "tool_use_failed", "failed_generation": "<f>"}, "<f>", False),
        ({"code": "content_filter"}, "", True),
    ],
)
def test_an_error_that_is_the_models_doing_is_an_outcome(tmp_path, error, response, refused):
    write_jsonl(tmp_path / "in.jsonl", [request("a")])
    write_jsonl(tmp_path / "out.jsonl", [result("a", status=400, body={"error": error})])
    log = read_log(tmp_path)
    assert (log.table["failed"][0], log.column("response")[0], log.refused[0]) == (False, response, refused)


def test_runs_with_two_system_prompts_can_be_compared(tmp_path):
    for name in ("old", "new"):
        asked = [{"role": "system", "content": name}, {"role": "user", "content": "Why?"}]
        write_jsonl(tmp_path / name / "in.jsonl", [request("a", messages=asked)])
        write_jsonl(tmp_path / name / "out.jsonl", [result("a")])
        write_jsonl(tmp_path / name / "manifest.jsonl", [{"custom_id": "a", "correct": name == "new"}])
    found = compare([tmp_path / "old", tmp_path / "new"], "gpt-4o-mini", "gpt-4o-mini")
    assert ([factor.name for factor in found.factors], found.paired.change) == (["prompt"], 1)


@pytest.mark.parametrize("as_one_body", [False, True])
def test_anthropics_batch(tmp_path, as_one_body):
    shutil.copytree(LOGS / "anthropic-batch", folder := tmp_path / "batch")
    if as_one_body:
        requests = list(map(json.loads, (folder / "requests.jsonl").read_text().splitlines()))
        (folder / "requests.json").write_text(json.dumps({"requests": requests}, indent=2))
        (folder / "requests.jsonl").unlink()
    log = read_log(folder / "results.jsonl")
    assert (len(log.table), kinds(log)) == (4, {"claude-haiku-4-5": {"truncated": 1, "failed": 2}})
    assert log.frame().loc[3, ["question", "response", "input_tokens", "output_tokens"]].tolist() == [
        *(
            "A shelf holds 120 jars and gets 5 more. How many jars now?",
            "Add the two counts. The answer is 125.",
        ),
        *(25, 60),
    ]
