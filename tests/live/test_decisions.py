import gzip

import pytest

from capwise.errors import CapwiseError
from capwise.live.decisions import append_record, read_records, start_log
from tests.live.records import record

# As version 1 was released. It must load for good.
LINE = (
    '{"version":1,"request_id":"cw-0","time":"2026-01-01T00:00:00Z","policy_id":"p","group":"policy",'
    '"plan":"small@64","predicted_success":0.9,"predicted_cost_usd":0.001,"familiar":true,'
    '"client_max_tokens":null,"stream":false,"status":"accepted","model":"small","max_tokens":64,'
    '"cost_usd":0.001,"cost_estimated":false,"latency_s":1.0,"calls":[{"model":"small","max_tokens":64,'
    '"result":"accepted","input_tokens":10,"cached_input_tokens":0,"output_tokens":5,"cost_usd":0.001,'
    '"cost_estimated":false,"latency_s":1.0,"error":null}]}\n'
)


def test_the_format_is_stable_and_the_file_private(tmp_path):
    append_record(tmp_path / "log", record())
    assert (tmp_path / "log").read_text() == LINE
    assert (tmp_path / "log").stat().st_mode & 0o077 == 0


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
def test_a_line_torn_by_a_crash_costs_only_itself(tmp_path, torn):
    path, warnings = tmp_path / "log", []
    path.write_bytes(LINE.encode() + torn)
    start_log(path)
    append_record(path, record(1))
    assert list(read_records(path, warnings)) == [record(0), record(1)]
    assert "line 2" in warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log", (LINE + '{"version": 2}').encode(), "line 2 is in version 2 .* upgrade capwise"),
        ("log", b"question,model\n", "not a decision log"),
        ("log", b"[" * 100_000, "not a decision log"),
        ("log", LINE.encode("utf-16"), "UTF-8"),
        ("log.gz", gzip.compress(LINE.encode())[:-9], "Cannot read"),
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
