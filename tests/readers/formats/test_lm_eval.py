import json

import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from capwise.readers.formats.common import ReadOptions
from tests.outcomes.logs import warned, write_jsonl


def run(folder, model="m", day=1, settings=None, reply="It is\u20284", prompt="Q: 1+1?\nA: 2\n\nQ: 2+2?\nA:"):
    date = f"2025-01-0{day}T10-00-00.000001"
    sample = {
        "doc_id": 0,
        "doc": {"answer": "4", "sum": "2+2?"},
        "target": "4",
        "arguments": {"gen_args_0": {"arg_0": prompt, "arg_1": settings or {}}},
        "resps": [[reply]],
        "metrics": ["exact_match"],
        "doc_hash": "abc",
    }
    filters = [("strict", "[invalid]", 0.0), ("flexible", "4", 1.0)]
    lines = [
        sample | {"filter": name, "filtered_resps": [got], "exact_match": score}
        for name, got, score in filters
    ]
    samples = write_jsonl(folder / f"samples_easy_sums_{date}.jsonl", lines)
    if model:
        configs = {"easy_sums": {"doc_to_text": "Give the answer. Q: {{sum}}\nA:"}}
        results = {"results": {}, "configs": configs, "model_name": model}
        (folder / f"results_{date}.json").write_text(json.dumps(results, indent=2))
    return samples


def test_a_document_is_one_outcome_whatever_its_filters(tmp_path):
    log = read_log(run(tmp_path, settings={"max_gen_toks": 64}))
    (row,) = log.frame().to_dict("records")
    assert (
        row.items()
        >= {"question": "2+2?", "domain": "easy_sums", "model": "m", "cap": 64, "correct": 0}.items()
    )
    assert row["response"] == "It is\u20284"
    assert row["tokens_estimated"]
    assert warned(log, "--score picks another: exact_match,flexible")


@pytest.mark.parametrize("score", ["flexible", "exact_match,flexible"])
def test_another_filter_can_be_chosen(tmp_path, score):
    assert read_log(run(tmp_path), options=ReadOptions(score=score)).table["correct"].tolist() == [1]


def test_an_unknown_score_lists_the_known_ones(tmp_path):
    with pytest.raises(CapwiseError, match="it has exact_match,strict and exact_match,flexible"):
        read_log(run(tmp_path), options=ReadOptions(score="bleu"))


def test_the_default_cap_is_assumed_unless_a_reply_disproves_it(tmp_path):
    log = read_log(run(tmp_path))
    assert log.table["cap"].tolist() == [256]
    assert warned(log, "default of 256 is assumed")
    assert read_log(run(tmp_path, reply="word " * 2000)).table["cap"].isna().all()


def test_runs_join_on_the_document_and_a_rerun_is_a_repeat(tmp_path):
    run(tmp_path, "m", 1)
    run(tmp_path, "chat", 2, prompt=[json.dumps([{"role": "user", "content": "Q: 2+2?"}])])
    run(tmp_path, "m", 3, reply="5")
    table = read_log(tmp_path).table
    assert table["question_id"].nunique() == 1
    assert list(zip(table["model"], table["repeat"], strict=True)) == [("m", 0), ("chat", 0), ("m", 1)]


def test_without_results_the_folder_names_the_model(tmp_path):
    log = read_log(run(tmp_path / "org__name", model=None))
    assert log.models == ("org/name",)
    assert warned(log, "named after its folder")


def test_a_log_likelihood_task_is_refused_by_name(tmp_path):
    with pytest.raises(CapwiseError, match="easy_sums is a log-likelihood task"):
        read_log(run(tmp_path, reply=["-1.5", "False"]))


def test_two_public_runs_share_their_questions(shared):
    log = read_log(shared / "formats/lm-eval")
    assert log.models == ("gemma3:12b-it-q4_K_M", "gemma3:12b-u1")
    assert (len(log.table), log.table["question_id"].nunique()) == (6, 3)
    assert (log.table["input_tokens"] > 500).all()  # the five examples are priced too
