import json
import math

import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log
from capwise.readers.formats.common import ReadOptions
from capwise.readers.formats.inspect_ai import zipfile
from tests.outcomes.logs import warned

HEADER = {
    "status": "success",
    "eval": {"task": "sums", "task_id": "one", "model": "p/m"},
    "plan": {"config": {"max_tokens": 64}},
}
USAGE = {"input_tokens": 10, "input_tokens_cache_read": 90, "output_tokens": 5, "total_tokens": 105}


def sample(number=1, value="C", reason="stop", content="Answer: 4", usage=USAGE, **rest):
    output = {
        "choices": [{"message": {"content": content}, "stop_reason": reason}],
        "usage": usage,
        "time": 0.5,
    }
    scores = {"match": {"value": value}}
    return {
        "id": number,
        "epoch": 1,
        "input": f"Sum {number}?",
        "target": "4",
        "output": output,
        "scores": scores,
    } | rest


@pytest.fixture
def read(tmp_path):
    def write_and_read(*samples, **options):
        (tmp_path / "log.json").write_text(json.dumps(HEADER | {"samples": samples}, indent=2))
        return read_log(tmp_path / "log.json", options=ReadOptions(**options))

    return write_and_read


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD])
def test_the_last_member_of_a_name_wins(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "log.eval", "w", compression) as archive:
        archive.writestr("_journal/start.json", json.dumps(HEADER | {"status": "started"}))
        for value in "IC":
            archive.writestr("samples/1_epoch_1.json", json.dumps(sample(value=value)))
    log = read_log(tmp_path / "log.eval")
    assert log.table["correct"].tolist() == [1]
    assert warned(log, "did not finish")


def test_a_damaged_archive_is_named(tmp_path):
    (tmp_path / "log.eval").write_bytes(b"PK\x03\x04")
    with pytest.raises(CapwiseError, match=r"log\.eval is damaged"):
        read_log(tmp_path / "log.eval")


def test_scores_of_every_type(read):
    values = ["C", "P", "I", "N", 0.25, True, math.nan]
    log = read(*(sample(at, value) for at, value in enumerate(values)))
    assert log.table["correct"].tolist() == pytest.approx([1, 0.5, 0, 0, 0.25, 1, math.nan], nan_ok=True)


def test_one_of_several_scores_can_be_chosen(read):
    assert read(sample(value={"style": 0, "facts": 1}), score="facts").table["correct"].tolist() == [1]


def test_epochs_are_repeats_and_equal_texts_stay_apart(read):
    table = read(sample(), sample(epoch=2), sample(2, input="Sum 1?")).table
    assert table["repeat"].tolist() == [0, 1, 0]
    assert table["question_id"].cat.codes.tolist() == [0, 0, 1]


def test_the_cap_cuts_and_the_context_or_an_error_fails(read):
    log = read(
        sample(1, reason="max_tokens"),
        sample(2, reason="model_length", usage=None),
        sample(3, error={"message": "Timed out"}, output={}),
    )
    assert log.kinds.tolist() == [Kind.TRUNCATED, Kind.FAILED, Kind.FAILED]


def test_usage_is_the_models_own_with_cached_input_added(read):
    event = {"event": "model", "model": "p/m", "config": {"max_tokens": 32}}
    row = read(sample(model_usage={"p/m": {"input_tokens": 999}}, events=[event])).table.iloc[0]
    assert row[["input_tokens", "cached_input_tokens", "output_tokens", "cap"]].tolist() == [100, 90, 5, 32]


def test_attachments_parts_and_choices_become_text(read):
    content = [{"type": "reasoning", "reasoning": "Hm"}, {"type": "text", "text": "attachment://r"}]
    chat = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "attachment://q"}]
    one = sample(content=content, input=chat, choices=["3", "4"], attachments={"q": "2+2?", "r": "B"})
    row = read(one).frame().iloc[0]
    assert row[["question", "response", "reasoning"]].tolist() == ["2+2?\nA) 3\nB) 4", "B", "Hm"]


def test_metadata_can_be_the_domain(read):
    assert read(sample(metadata={"Subject": "law"}), columns={"domain": "subject"}).domains == ("law",)


def test_public_logs_join_and_one_run_saved_twice_counts_once(shared):
    table = read_log(shared / "formats/inspect").table
    assert table["model"].value_counts()["ollama/llama3.1"] == 1
    arc = table[table["domain"] == "inspect_evals/arc_easy"]
    assert (len(arc), arc["question_id"].nunique()) == (8, 5)
    assert table.loc[table["model"] == "openai/gpt-4o", "cap"].tolist() == [5]
