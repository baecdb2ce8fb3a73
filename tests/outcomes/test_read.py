import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log, write_table
from capwise.readers import parquet, parts
from tests.outcomes.logs import rows, warned, write_jsonl
from tests.tables import planted


def test_a_complete_log_needs_no_warning():
    assert read_log(planted(30)).warnings == ()


def test_every_outcome_is_one_of_five_kinds():
    log = read_log(
        rows(
            {"response": "Answer: 4"},
            {"response": "Answer: 5", "correct": 0},
            {"response": "It is hard to say", "correct": 0},
            {"response": "Answer: 4", "finish_reason": "length"},
            {"error": "503", "correct": 0},
        )
    )
    assert log.kinds.tolist() == list(Kind)


def test_a_free_text_domain_has_nothing_unparsed():
    replies = [{"response": "She was born in Paris"}, {"response": "She was born in Rome", "correct": 0}]
    assert read_log(rows(*replies)).kinds.tolist() == [Kind.CORRECT, Kind.WRONG]


def test_a_recorded_answer_is_readable_but_is_not_offered_to_checks():
    log = read_log(
        rows(
            {"response": "Answer: 4"},
            {"response": "She pays $30 in all", "answer": "30", "correct": 0},
            {"answer": "B"},
        )
    )
    assert log.kinds[1] == Kind.WRONG
    assert log.answers.fillna("none").tolist() == ["4", "none", "B"]


def test_empty_means_no_visible_text_where_text_was_kept():
    replies = ["Hi", "", " \n", None, "<think>hm</think>", "<think>hm"]
    others = {"response": None, "finish_reason": "tool_calls"}, {"model": "textless"}, {"domain": "textless"}
    log = read_log(rows(*({"response": reply} for reply in replies), *others, correct=0))
    assert log.empty.tolist() == [False, *[True] * 5, False, False, False]


def test_no_finish_reason_and_zero_usage_is_unknown_and_not_free():
    unknown = {"input_tokens": 0, "output_tokens": 0, "response": "Some text so far"}
    log = read_log(
        rows({"input_tokens": 9, "output_tokens": 5}, unknown, unknown | {"finish_reason": "stop"})
    )
    assert log.kinds.tolist() == [Kind.CORRECT, Kind.FAILED, Kind.CORRECT]
    assert (log.table[["input_tokens", "output_tokens"]] > 0).all(axis=None)
    assert log.table["tokens_estimated"].tolist() == [False, True, True]


def test_tokens_in_the_total_alone_are_billed_as_output_once(tmp_path):
    log = read_log(rows({"total_tokens": 530}, {"total_tokens": 30}, input_tokens=10, output_tokens=20))
    write_table(log.frame(), tmp_path / "again.parquet")
    assert read_log(tmp_path / "again.parquet").table["output_tokens"].tolist() == [520, 20]


def test_estimated_output_includes_the_reasoning():
    replies = {}, {"reasoning": "thought " * 100}, {"reasoning_tokens": 700}
    plain, thought, counted = read_log(rows(*replies, response="Yes")).table["output_tokens"]
    assert plain < 100 < thought < counted == plain + 700


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"finish_reason": None}, "No finish reason in 1 row"),
        ({"finish_reason": "sleepy"}, "'sleepy'"),
        ({"output_tokens": 64}, "tokens reach the cap, in 1 row"),
        ({"output_tokens": 99}, "More output tokens than the cap in 1 row"),
        ({"output_tokens": None}, "estimated for m (1 of 2 rows)"),
        ({"reasoning_tokens": 6}, "More reasoning tokens than output tokens in 1 row"),
        ({"cached_input_tokens": 50}, "More cached than input tokens in 1 row"),
        ({"model": "weak", "correct": 0}, "Exactly 0% correct for weak"),
        ({"model": "M"}, "differ only in case"),
        ({"model": "gpt-4o", "served_model": "gpt-4o-mini"}, "gpt-4o-mini for gpt-4o"),
        ({"temperature": 1}, "More than one temperature"),
        ({"correct": None}, "No label in 1 row"),
        ({"finish_reason": "error"}, "The call failed in 1 row"),
    ],
)
def test_each_kind_of_trouble_gets_one_warning(row, words):
    usual = {"finish_reason": "stop", "max_tokens": 64, "input_tokens": 9, "output_tokens": 5}
    log = read_log(rows({}, row, **usual, response="x", latency_s=1, temperature=0))
    assert sum(words in warning for warning in log.warnings) == 1


@pytest.mark.parametrize(
    "names",
    [
        {"model": "openai/gpt-4o", "served_model": "gpt-4o-2024-08-06"},
        {"model": "claude-sonnet-4-0", "served_model": "claude-sonnet-4-20250514"},
        {"model": "llama3", "served_model": "llama3:latest"},
        {"model": "terse", "model_id": "smollm2", "served_model": "smollm2"},
    ],
)
def test_a_snapshot_or_an_alias_is_the_same_model(names):
    assert not warned(read_log(rows(names, {})), "served model")


def test_a_missing_column_is_named_with_what_it_turns_off():
    assert warned(read_log(rows({})), "output_tokens (no derived caps or output cost)")


def test_replies_with_references_are_graded_on_reading():
    frame = rows({"response": "She pays $29.00."}, {"response": "30"}, reference="29").drop(columns="correct")
    log = read_log(frame)
    assert log.table["correct"].tolist() == [1, 0]
    assert warned(log, "Graded 2 unlabelled replies")
    assert not read_log(frame, grade=False).labelled


def test_a_gap_among_labels_is_missing_data_and_can_still_be_graded():
    log = read_log(rows({}, {"correct": None}, response="4", reference="4"))
    assert log.kinds.tolist() == [Kind.CORRECT, Kind.FAILED]
    assert not log.frame()["failed"].any()


def test_an_unlabelled_log_loads_and_says_what_it_lacks():
    log = read_log(rows({"finish_reason": "length"}, {}, correct=None))
    assert log.table[["truncated", "failed"]].sum().tolist() == [1, 0]
    with pytest.raises(CapwiseError, match="no labels"):
        log.require_labels()
    with pytest.raises(CapwiseError, match="no model 'x'; it has m"):
        log.require_model("x")


def test_files_with_different_columns_make_one_log(tmp_path):
    write_table(rows({}, {}, response="from parquet", level=3, domain="z"), tmp_path / "a.parquet")
    write_jsonl(
        tmp_path / "deep" / "b.jsonl", [{"question": "New", "model": "a", "correct": True, "note": "n"}]
    )
    (tmp_path / "prices.csv").write_text("model,input_usd_per_mtok\nm,1")
    (tmp_path / "notes.json").write_text('{"seed": 1}')
    log = read_log([tmp_path, tmp_path / "a.parquet"])
    assert (log.models, log.domains) == (("a", "m"), ("all", "z"))
    assert log.column("response").fillna("-").tolist() == ["from parquet", "from parquet", "-"]
    assert log.column("level").fillna(0).tolist() == [3, 3, 0]
    assert log.column("note").fillna("-").tolist() == ["-", "-", "n"]
    assert warned(log, "hold no outcomes: notes.json.")


def test_a_folder_without_logs_is_an_error(tmp_path):
    with pytest.raises(CapwiseError, match="Found no log in"):
        read_log(tmp_path)


def test_a_written_table_reads_back_the_same(tmp_path):
    frame = planted(20).assign(extra=[{"a": [1]}, "text", None] * 20)
    frame.loc[0, ["finish_reason", "correct"]] = "error", None
    log = read_log(frame)
    write_table(log.frame(), tmp_path / "log.parquet")
    again = read_log(tmp_path / "log.parquet")
    pd.testing.assert_frame_equal(again.table, log.table, check_like=True)
    assert again.column("extra")[:2].tolist() == ['{"a": [1]}', "text"]


def test_half_an_emoji_is_stored_as_text(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"question": "a\\ud83d", "model": "m", "response": "b\\ud83d", "x": "\\ud83d"}'
    )
    write_table(read_log(tmp_path / "a.jsonl").frame(), tmp_path / "a.parquet")
    assert read_log(tmp_path / "a.parquet").column("response").tolist() == ["b?"]


def test_a_table_from_a_newer_version_is_refused(tmp_path):
    table = pa.Table.from_pandas(rows({})).replace_schema_metadata({"capwise.table_version": "4"})
    pq.write_table(table, tmp_path / "new.parquet")
    with pytest.raises(CapwiseError, match=r"version 4.*upgrade capwise"):
        read_log(tmp_path / "new.parquet")


def test_reply_text_stays_on_disk_until_it_is_needed(tmp_path, monkeypatch):
    write_table(planted(5), tmp_path / "log.parquet")
    asked = []
    monkeypatch.setattr(parts, "read_batches", lambda *at: asked.append(at[1]) or parquet.read_batches(*at))
    log = read_log(tmp_path / "log.parquet")
    assert asked == []
    assert log.column("response") is log.column("response")
    assert asked == ["response"]
    write_table(planted(6), tmp_path / "log.parquet")
    with pytest.raises(CapwiseError, match="changed while it was in use"):
        log.column("reference")


@pytest.mark.parametrize("categorical", [False, True])
def test_reading_in_batches_changes_nothing(tmp_path, monkeypatch, categorical):
    frame = planted(40).sample(frac=1, random_state=0)
    frame.loc[frame.index[::7], "response"] = None
    whole = read_log(frame)
    blank = pd.DataFrame([{}], columns=frame.columns).astype({"question": "str"})
    stored = pd.concat([frame[:50], blank, frame[50:]]).infer_objects()
    stored.astype({"question": "category", "response": "category"} if categorical else {}).to_parquet(
        tmp_path / "a.parquet", row_group_size=25
    )
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 7)
    monkeypatch.setattr(parquet, "_ROUND_BYTES", 100)
    log = read_log(tmp_path / "a.parquet")
    assert log.digest == whole.digest
    assert (log.kinds == whole.kinds).all()
    assert (log.empty == whole.empty).all()
    assert log.answers.equals(whole.answers)

    chosen = (log.table["model"] != "small").to_numpy() & (np.arange(120) % 3 > 0)
    part = log.take(chosen)
    assert part.models == ("large", "medium")
    assert part.column("response").equals(whole.column("response")[chosen].reset_index(drop=True))
    few = np.isin(np.arange(120), [23, 110])  # whole batches and row groups lie between them
    assert log.take(few).column("response").tolist() == whole.column("response")[few].tolist()


def test_the_callers_frame_is_left_alone():
    frame = rows(
        {"output_tokens": 0, "input_tokens": 0, "cost_usd": 0.0}, {"output_tokens": 5.0}, response="x"
    )
    before = frame.copy()
    read_log(frame)
    pd.testing.assert_frame_equal(frame, before)
