import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from capwise.audit.split import split_log
from capwise.core.errors import CapwiseError
from capwise.core.request import Request
from capwise.outcomes.grid import Grid
from capwise.outcomes.read import read_log, write_table
from tests.outcomes.logs import rows, warned, write_jsonl

FIXTURES = Path(__file__).parents[1] / "fixtures"
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}


def chat(*texts, system=None, **rest):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"messages": [*([{"role": "system", "content": system}] if system else []), *turns], **rest}


def log_of(*requests, **columns):
    return read_log(pd.DataFrame({"request": list(requests), "model": "m", "correct": 1, **columns}))


def test_chats_that_end_alike_are_two_requests():
    picture = [{"type": "text", "text": "yes"}, {"type": "image_url", "image_url": {"url": "data:,a"}}]
    requests = [chat("yes"), chat("Delete it?", "Sure?", "yes"), chat("yes", system="Be brief.")]
    requests += [chat("yes", tools=[TOOL]), chat("yes", metadata={"region": "eu"}), chat(picture)]
    log = log_of(*requests)
    assert log.table["question"].tolist() == ["yes"] * 6
    assert log.table["question_id"].nunique() == 6
    found = Grid(log).requests(np.argsort(Grid(log).row))
    assert [request.body for request in found] == requests
    assert log.table["input_tokens"].tolist() == [request.input_tokens for request in found]


def test_one_request_in_two_spellings_is_one():
    parts = {"model": "x", "max_tokens": 9, **chat([{"type": "text", "text": "Hi \r\n"}], tools=[TOOL])}
    turned = chat("Hi", tools=[dict(reversed(TOOL.items()))])
    log = log_of(parts, turned, model=["a", "b"])
    assert (log.table["question_id"].nunique(), log.table["request"].nunique()) == (1, 1)


def test_a_lone_question_joins_a_file_without_requests(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"request": chat("Why?"), "model": "a", "correct": 1}])
    write_jsonl(tmp_path / "b.jsonl", [{"question": "Why?", "model": "b", "correct": 0}])
    assert read_log(tmp_path).table["question_id"].nunique() == 1


def test_a_row_without_a_request_takes_that_of_its_id():
    log = read_log(
        rows({"question_id": "a", "request": chat("x", system="s")}, {"question_id": "a", "model": "n"})
    )
    assert [request.system for request in Grid(log).requests()] == ["s"]
    assert not warned(log, "More than one request")


@pytest.mark.parametrize("saved", ["json.csv", "python.csv", "nested.parquet", "table.parquet"])
def test_requests_read_alike_from_any_file(tmp_path, saved):
    requests = [chat("Où?", system="s", tools=[TOOL]), chat("a", "b", "c")]
    frame, path = pd.DataFrame({"request": requests, "model": "m", "correct": 1}), tmp_path / saved
    if saved.endswith("csv"):
        frame.assign(request=frame["request"].map(json.dumps if "json" in saved else repr)).to_csv(path)
    elif "nested" in saved:
        frame.to_parquet(path)
    else:
        write_table(read_log(frame).frame(), path)
    assert read_log(path).table["question_id"].tolist() == [Request.of(body).id for body in requests]


@pytest.mark.parametrize(
    ("cell", "cause"), [('{"messages": [', "not valid JSON"), ({"messages": [3]}, "role")]
)
def test_a_bad_request_is_named(cell, cause):
    with pytest.raises(CapwiseError, match=f"row 2, column 'request' is not a chat request: .*{cause}"):
        log_of(chat("a"), cell)


def test_columns_of_the_users_own_may_bear_the_same_names():
    log = read_log(rows({"request": "req-1", "refused": "by the customer", "logprob": "high"}))
    assert [log.column(name)[0] for name in ("request", "refused", "logprob")] == [
        "req-1",
        "by the customer",
        "high",
    ]
    assert Grid(log).requests()[0].question == "Question q0"
    assert np.isnan(log.logprob).all()
    assert warned(log, "policies do not read it")


def test_a_table_of_version_1_keeps_its_digest_and_its_meaning(tmp_path):
    released = "b58c0a7b7c21bc7502daea3b83d753f796303dbd82778f859d42db0518bc1602"
    assert read_log(FIXTURES / "v1/outcomes.parquet").digest == released
    table = pa.Table.from_pandas(rows({"request": json.dumps(chat("other", system="s"))}))
    pq.write_table(table.replace_schema_metadata({"capwise.table_version": "1"}), tmp_path / "old.parquet")
    log = read_log(tmp_path / "old.parquet")
    assert Grid(log).requests()[0].question == "Question q0"
    assert "other" in log.frame()["request"][0]


def groups(*requests, **columns):
    grid = Grid(log_of(*requests, **columns))
    return grid.group[np.argsort(grid.row)]


@pytest.mark.parametrize("opening", [[], ["hi", "Hello!"], ["2+2", "4", "3+3", "6"]])
def test_turns_share_a_group_and_chats_that_open_alike_do_not(opening):
    draw = random.Random(len(opening))
    requests, chats = [], []
    for number in range(40):
        texts = [*opening, f"Task {number}"]
        for turn in range(4):
            if turn == 3 or draw.random() < 0.7:  # a sampled log lacks some turns
                requests.append(chat(*texts, system="Help." if opening else f"It is {turn} o'clock."))
                chats.append(number)
            texts += ["Go on?", "yes"]
    found = groups(*requests, chat("hi", system="Help."))
    assert pd.factorize(found[:-1])[0].tolist() == chats
    assert found[-1] not in found[:-1]


def test_one_question_under_many_system_prompts_is_many_groups():
    assert len(set(groups(*(chat("Summarise.", system=f"Text {at}") for at in range(20))))) == 20


def test_a_conversation_id_joins_turns_whose_history_was_trimmed():
    requests = [chat(f"turn {at}", metadata={"session_id": "all"}) for at in range(30)]
    found = groups(*requests, conversation_id=[at // 3 for at in range(30)])
    assert pd.factorize(found)[0].tolist() == [at // 3 for at in range(30)]


def test_lone_questions_have_the_same_groups_with_requests_as_without():
    texts = ["b", 'a"', "a#", "a", "c"]
    plain = Grid(read_log(pd.DataFrame({"question": texts, "model": "m", "correct": 1})))
    assert Grid(log_of(*map(chat, texts))).group.tolist() == plain.group.tolist()


def test_route_on_puts_columns_into_metadata():
    grid = Grid(read_log(rows({"Tier": 2, "domain": "x"}, {"domain": "y"})))
    found = grid.requests(route_on=["Tier", "domain"])
    assert (
        json.dumps([request.metadata for request in found]) == '[{"Tier": 2, "domain": "x"}, {"domain": "y"}]'
    )
    with pytest.raises(CapwiseError, match="describes the request"):
        grid.requests(route_on=["correct"])


def test_refusals_tool_calls_and_logprobs_survive_writing(tmp_path):
    call = [{"type": "function", "function": {"name": "look_up", "arguments": "{}"}}]
    frame = rows(
        {"finish_reason": "content_filter: RECITATION", "response": "", "correct": 0},
        {"finish_reason": "stop", "response": "", "tool_calls": call},
        {"finish_reason": "stop", "response": "4", "logprob": -0.25},
    )
    write_table(read_log(frame).frame(), tmp_path / "t.parquet")
    log = read_log(tmp_path / "t.parquet")
    assert (log.refused.tolist(), log.empty.tolist()) == ([True, False, False], [True, False, False])
    assert json.loads(log.column("tool_calls")[1]) == call
    np.testing.assert_equal(log.logprob, [np.nan, np.nan, -0.25])


@pytest.mark.parametrize(
    ("graders", "name"),
    [
        ([None, "number"], "accuracy"),
        (["judge", "exact"], "judge score"),
        (["judge", "consensus"], "agreement"),
    ],
)
def test_labels_are_named_by_their_grader(graders, name):
    assert read_log(rows(*({"grader": grader} for grader in graders))).score_name == name


def test_a_split_keeps_a_conversation_on_its_side_as_it_grows(tmp_path):
    def held(turns):
        requests = [chat(f"Task {at}", *["Go on?", "yes"] * turn) for at in range(30) for turn in turns]
        done = split_log(log_of(*requests), tmp_path, share=0.5)
        return [
            json.loads(text)["messages"][0]["content"] for text in read_log(done.holdout).column("request")
        ]

    first = held([1])
    assert 5 < len(first) < 25
    assert sorted(held([0, 1, 2])) == sorted(first * 3)


def test_a_stored_table_of_version_2_opens_whole():
    log = read_log(FIXTURES / "v2/outcomes.parquet")
    assert log.digest == "544e6a2a072952184f3ac92cc2939d21c08e2f059b5104e84eb49360d7ca8c2c"
    assert (log.score_name, log.refused.sum(), log.calls_tools.sum()) == ("judge score", 3, 3)
    assert np.nanmin(log.logprob) == pytest.approx(-0.3)
    assert {request.id for request in Grid(log).requests()} == set(log.table["question_id"])


def test_the_calls_of_a_conversation_hold_one_copy_of_each_message():
    requests = [chat("Hi", tools=[TOOL]), chat("Hi", "Hello.", "A ticket?", tools=[TOOL])]
    grid = Grid(log_of(*requests))
    first, second = grid.requests(np.argsort(grid.row))
    assert [first.body, second.body] == requests
    assert first.messages[0] is second.messages[0]
    assert first.body["tools"] is second.body["tools"]
