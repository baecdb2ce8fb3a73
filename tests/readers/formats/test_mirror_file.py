import json

import pandas as pd

from capwise.outcomes.read import read_log, write_table
from tests.outcomes.logs import rows, warned, write_jsonl


def nested(levels):
    return json.loads('{"a":' * levels + "1" + "}" * levels)


def outcome(number, model="small", source="served", **body):
    request = {"messages": [{"role": "user", "content": f"Question {number}"}], **body}
    line = {
        "kind": "outcome",
        "version": 3,
        "request_id": f"r{number}",
        "conversation_id": f"c{number // 10}",
    }
    return line | {"source": source, "model": model, "request": json.dumps(request), "finish_reason": "stop"}


def feedback(correct, **about):
    return {"kind": "feedback", "version": 3, "request_id": None, "time": "1", "correct": correct} | about


def test_a_conversations_label_goes_to_its_rows_that_have_none(tmp_path):
    lines = [
        feedback(0, request_id="r11", conversation_id="c1"),
        feedback(1, conversation_id="c1", time="2"),
        feedback(0.5, conversation_id="c1", model="large"),
        *(outcome(number) for number in (10, 11, 20)),
        *(outcome(number, "large", "mirror") for number in (10, 11)),
    ]
    table = read_log(write_jsonl(tmp_path / "mirror.jsonl", lines)).table
    assert table["correct"].fillna(-1).tolist() == [1, 0, -1, 0.5, 0.5]


def test_one_request_past_a_limit_costs_only_its_own_row(tmp_path, monkeypatch):
    monkeypatch.setattr("capwise.readers.streams.MAX_LINE_CHARS", 5000)
    monkeypatch.setattr("capwise.readers.streams._PEEK_CHARS", 1000)
    long = outcome(0, metadata={"note": "x" * 12_000})
    lines = [
        long,
        outcome(1, response_format=nested(95)),
        outcome(2, response_format=nested(300)),
        outcome(3),
    ]
    log = read_log(write_jsonl(tmp_path / "mirror.jsonl", lines))
    assert log.table["question"].tolist() == ["Question 1", "Question 3"]
    assert warned(log, "Skipped 1 damaged line")
    assert warned(log, "Skipped 1 over-limit request")
    write_table(log.frame(), tmp_path / "table.parquet")
    assert read_log(tmp_path / "table.parquet").digest == log.digest


def test_a_table_with_a_deeply_nested_column_can_be_read_again(tmp_path):
    write_table(rows({}).assign(own=pd.Series([nested(120)])), tmp_path / "table.parquet")
    (cell,) = read_log(tmp_path / "table.parquet").column("own")
    assert json.loads(cell) == nested(120)
