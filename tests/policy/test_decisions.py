import gzip
from pathlib import Path

import pytest

from capwise.core.errors import CapwiseError
from capwise.policy.decisions import Feedback, append_record, read_records, start_log
from tests.serve.records import record

# Written by the gateway in version 1 of the format, for generated requests. It must open for good.
FROZEN = Path(__file__).with_name("decisions-v1.jsonl")
LINE = f"{record().model_dump_json()}\n"


def test_a_version_1_log_still_opens():
    warnings = []
    records = list(read_records(FROZEN, warnings))
    assert [one.status for one in records] == ["accepted", "exhausted", "failed", "cancelled", "accepted"]
    assert [call.error for call in records[2].calls] == ["http_429", "bad_reply", "http_500"]
    assert sum(one.cost_usd for one in records) == pytest.approx(0.0005191)
    assert (records[4].group, records[4].messages[0]["content"]) == ("baseline", "Où est 東京?")
    assert warnings == []


def test_a_version_2_log_still_opens():
    stored = Path(__file__).parents[1] / "fixtures" / "v2" / "decisions.jsonl"
    records = list(read_records(stored, warnings := [], labels := []))
    assert [(one.model, one.failover, one.escalated) for one in records] == [
        ("small", False, False),
        ("big", False, True),
        ("big", True, False),
        ("big", True, False),
    ]
    assert (records[1].calls[0].result, records[3].resting) == ("refused", ("small",))
    assert ([label.request_id for label in labels], warnings) == ([records[0].request_id], [])


def test_a_version_3_log_still_opens():
    stored = Path(__file__).parents[1] / "fixtures" / "v3" / "decisions.jsonl"
    first, second, unpriced = read_records(stored, warnings := [], labels := [])
    assert (first.conversation_id, first.max_drop_points, first.confidence) == ("order-7", 1, 0.9)
    assert (first.calls[0].cache_write_tokens, second.calls[0].cached_input_tokens) == (2000, 2000)
    assert (unpriced.cost_usd, unpriced.calls[0].cost_usd) == (None, None)
    assert [(one.request_id, one.conversation_id) for one in labels] == [
        (first.request_id, None),
        (None, "order-7"),
    ]
    assert warnings == []


def test_a_record_is_written_whole_and_privately(tmp_path):
    written = record(version=2, plan_id="abc", failover=True, resting=["big"], operating_point=0.5)
    append_record(tmp_path / "log", written)
    assert list(read_records(tmp_path / "log", [])) == [written]
    assert (tmp_path / "log").stat().st_mode & 0o077 == 0


def test_feedback_shares_the_log_and_is_read_apart(tmp_path):
    label = Feedback(request_id="cw-0", time=record().time, correct=0.5)
    for line in (label, record(plan="feedback")):
        append_record(tmp_path / "log", line)
    assert list(read_records(tmp_path / "log", warnings := [], labels := [])) == [record(plan="feedback")]
    assert (labels, warnings) == ([label], [])


def test_a_cut_gzip_is_read_as_far_as_it_goes(tmp_path):
    whole = gzip.compress("".join(f"{record(n).model_dump_json()}\n" for n in range(300)).encode())
    (tmp_path / "log.gz").write_bytes(whole[: len(whole) * 3 // 4])
    records = list(read_records(tmp_path / "log.gz", warnings := []))
    assert len(records) > 100
    assert records == [record(n) for n in range(len(records))]
    assert "cut short" in warnings[0]


def test_any_prompt_stays_on_its_line(tmp_path):
    written = record(messages=[{"role": "user", "content": "a\nb\r\u2028\x85模型"}])
    append_record(tmp_path / "log", written)
    assert list(read_records(tmp_path / "log", [])) == [written]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log", f"\ufeff{LINE}\n".replace("\n", "\r\n").encode()),
        ("log.1.gz", gzip.compress(LINE.encode())),
        ("log", LINE.replace("{", '{"shipper":"added",', 1).encode()),
    ],
    ids=["bom-crlf", "gzip", "extra-key"],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert list(read_records(tmp_path / name, [])) == [record()]


@pytest.mark.parametrize(
    "torn", [LINE[:50].encode(), '{"plan":"模'.encode()[:-1]], ids=["ascii", "mid-letter"]
)
def test_a_line_torn_by_a_crash_or_a_full_disk_costs_only_itself(tmp_path, torn):
    path, warnings = tmp_path / "log", []
    path.write_bytes(LINE.encode() + torn)
    append_record(path, record(1))
    assert list(read_records(path, warnings)) == [record(0), record(1)]
    assert "line 2" in warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log", (LINE + '{"version": 4}').encode(), "line 2 is in version 4 .* upgrade capwise"),
        ("log", b"question,model\n", "not a decision log"),
        ("log", b"[" * 100_000, "not a decision log"),
        ("log", LINE.encode("utf-16"), "UTF-8"),
        ("log.gz", LINE.encode(), "Cannot read"),
    ],
    ids=range(5),
)
def test_an_unreadable_log_is_a_clear_error(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CapwiseError, match=message):
        list(read_records(tmp_path / name, []))


def test_a_log_that_cannot_be_written_is_found_at_the_start(tmp_path):
    with pytest.raises(CapwiseError, match="Cannot write the decision log"):
        start_log(tmp_path)
