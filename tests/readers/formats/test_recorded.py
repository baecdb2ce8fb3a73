"""Logs that the real tools wrote: see tests/fixtures/README.md."""

import json
from pathlib import Path

import pytest

from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log
from capwise.readers.formats.inspect_ai import zipfile
from tests.outcomes.logs import warned

FIXTURES = Path(__file__).parents[2] / "fixtures"
QUESTIONS = [json.loads(line) for line in (FIXTURES / "questions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("tool", ["lm-eval", "inspect"])
def test_questions_and_references_come_back_as_they_were_asked(tool):
    frame = read_log(FIXTURES / tool).frame()
    asked = {(row["question"], row["reference"]) for row in QUESTIONS}
    assert set(zip(frame["question"], frame["reference"], strict=True)) == asked


def test_inspects_own_totals_are_matched_but_its_cut_reply_is_no_success():
    (path,) = (FIXTURES / "inspect").glob("*.eval")
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("header.json").compress_type == zipfile.ZIP_ZSTANDARD
        header = json.loads(archive.read("header.json"))
    log = read_log(path)
    (usage,) = header["stats"]["model_usage"].values()
    for name in ("input_tokens", "output_tokens"):
        assert log.table[name].sum() == usage[name]
    assert log.table["correct"].mean() == header["results"]["scores"][0]["metrics"]["accuracy"]["value"] > 0
    assert sorted(log.table["repeat"]) == [0] * 4 + [1] * 4
    assert sorted(log.kinds) == [Kind.WRONG] * 2 + [Kind.TRUNCATED] * 6


def test_inspects_two_formats_join_as_two_caps_of_one_model(cli, tmp_path):
    assert cli("import", FIXTURES / "inspect", "--out", tmp_path / "out.parquet").code == 0
    table = read_log(tmp_path / "out.parquet").table
    assert table["question_id"].nunique() == 4
    assert table.value_counts(["model", "cap"]).to_dict() == {
        ("ollama/smollm2-135m", 48): 8,
        ("ollama/smollm2-135m", 8): 2,
    }


def test_lm_evals_score_is_matched_and_the_cuts_that_it_hides_get_a_warning():
    (path,) = (FIXTURES / "lm-eval").glob("*/results_*.json")
    log = read_log(path)
    assert log.models == ("smollm2-135m",)
    assert log.table["cap"].tolist() == [48] * 4
    assert log.table["tokens_estimated"].all()
    score = json.loads(path.read_bytes())["results"]["sums"]["exact_match,last-number"]
    assert log.table["correct"].mean() == score > 0
    assert warned(log, "come near the cap in 3 rows")
