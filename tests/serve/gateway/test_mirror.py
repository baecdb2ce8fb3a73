import json
import signal
import stat
import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from capwise.core.errors import CapwiseError
from capwise.core.request import MAX_NESTING
from capwise.outcomes.read import read_log
from capwise.policy.decisions import read_records
from capwise.policy.policy import Policy
from capwise.serve.chat import draw
from capwise.serve.gateway import mirror
from capwise.serve.monitor import monitor
from tests.serve.serving import QUESTION, as_program, asking, lines_of, save_policy, until
from tests.serve.streaming import Stall
from tests.upstream import capped, completion, error

MODELS = "".join(
    f"[models.{name}]\nprice = {{input_usd_per_mtok = 1, output_usd_per_mtok = 2}}\n"
    for name in ("small", "medium", "large")
)
SOME_ID = "cw-" + "0" * 32


@pytest.fixture
def outcomes(tmp_path):
    return tmp_path / "outcomes.jsonl"


def stall_all_but(upstream, model):
    release = threading.Event()
    upstream.respond = lambda request: (
        completion() if request.body["model"] == model else Stall(completion("5").body, release=release)
    )
    return release


def labels(outcomes):
    table = read_log(outcomes).table
    return {row.model: row.correct for row in table.dropna(subset="correct").itertuples()}


def test_every_fitted_model_is_asked_once_and_the_mirrors_spend_is_booked_apart(
    serve, upstream, router, outcomes, stream
):
    gateway = serve(policy=router, mirror=1, outcomes=outcomes)
    messages = [{"role": "system", "content": "Be brief."}, *QUESTION]
    answer = gateway.ask(stream, messages)
    rows = lines_of(outcomes, 3)
    assert sorted(model for model, _ in upstream.calls) == ["large", "medium", "small"]
    assert [row["source"] for row in rows] == ["served", "mirror", "mirror"]
    assert gateway.metric("cost_usd") == pytest.approx(answer.account["cost_usd"]) == rows[0]["cost_usd"]
    assert gateway.metric("mirror_cost_usd") == pytest.approx(rows[1]["cost_usd"] + rows[2]["cost_usd"])
    frame = read_log(outcomes).frame()
    assert (frame["question_id"].nunique(), set(frame["response"])) == (1, {"The answer is 4"})
    assert "Be brief." in frame["request"][0]


def test_a_reply_that_a_small_cap_cut_is_asked_for_again(serve, upstream, outcomes):
    upstream.respond = lambda request: capped(request, "word " * 20)
    gateway = serve("small@8", "large@64", "small@32", mirror=1, outcomes=outcomes)
    gateway.ask()
    rows = [(row["model"], row["max_tokens"], row["source"]) for row in lines_of(outcomes, 3)]
    assert rows == [("small", 8, "plan"), ("large", 64, "served"), ("small", 32, "mirror")]


def test_whole_conversations_are_mirrored_in_order(serve, upstream, outcomes):
    release = stall_all_but(upstream, "small")
    gateway = serve(mirror=0.3, outcomes=outcomes)
    for number in range(20):
        messages = asking(f"Chat {number}")
        for _ in range(3):
            gateway.post(messages=messages, reasoning_effort="low")
            messages = [*messages, {"role": "assistant", "content": "4"}, *asking("And then?")]

    def mirrored():
        return [request.body for request in upstream.requests if request.body["model"] == "large"]

    assert {len(body["messages"]) for body in mirrored()} == {1}  # the later calls wait for these
    release.set()
    drawn = {
        one["conversation_id"] for one in gateway.records() if draw(f"mirror {one['conversation_id']}") < 0.3
    }
    rows = lines_of(outcomes, 6 * len(drawn))
    assert 2 <= len(drawn) <= 10
    assert Counter(row["conversation_id"] for row in rows) == dict.fromkeys(drawn, 6)
    assert {row["time"] for row in rows} <= {one.time.isoformat() for one in read_records(gateway.log, [])}
    lengths = defaultdict(list)
    for body in mirrored():
        lengths[body["messages"][0]["content"], body["reasoning_effort"]].append(len(body["messages"]))
    assert list(lengths.values()) == [[1, 3, 5]] * len(drawn)


def test_requests_that_all_open_alike_are_still_mirrored_by_their_share(serve, outcomes):
    gateway = serve(mirror=0.5, outcomes=outcomes)
    shots = [*asking("Example"), {"role": "assistant", "content": "1"}]
    for number in range(60):
        gateway.post(messages=[*shots, *asking(f"Question {number}")])
    assert 10 <= len(lines_of(outcomes, 20)) / 2 <= 50


def test_what_the_gateway_accepts_the_mirrors_file_can_hold(serve, upstream, outcomes, monkeypatch):
    def nested(levels):
        return {"metadata": json.loads('{"a":' * levels + "1" + "}" * levels)}

    gateway = serve(mirror=1, outcomes=outcomes, log_prompts=True)
    assert gateway.post(**nested(MAX_NESTING - 1)).status_code == 200
    assert "nested over the limit" in gateway.post(**nested(MAX_NESTING)).text
    assert gateway.post(messages=asking("\U0001f600" * 10**6)).status_code == 200
    lines_of(outcomes, 4)
    monkeypatch.setattr(mirror, "MAX_LINE_CHARS", 5000)
    assert gateway.post(messages=asking("long " * 1000)).status_code == 200
    until(lambda: 'result="lost"' in gateway.http.get("/metrics").text)
    assert (len(read_log(outcomes).table), len(list(read_records(gateway.log, [])))) == (4, 3)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_second_sigterm_ends_the_backlog_and_keeps_what_was_paid_for(upstream, outcomes, tmp_path, workers):
    stall_all_but(upstream, "small")
    flags = "--base-url", upstream.url, "--mirror", "1", "--outcomes", outcomes, "--workers", workers
    with as_program(save_policy(tmp_path / "p", "small@8", "large@64"), tmp_path / "log", *flags) as gateway:
        gateway.ask()
        gateway.process.send_signal(signal.SIGTERM)
        gateway.said("Waiting for the mirror")
        gateway.process.send_signal(signal.SIGTERM)
        assert gateway.process.wait(60) == 0
    assert [row["source"] for row in lines_of(outcomes)] == ["served"]


def test_feedback_may_come_before_the_mirror_ends_or_after_a_restart(serve, upstream, outcomes):
    release = stall_all_but(upstream, "small")
    gateway = serve("small@8", toml=MODELS, mirror=1, outcomes=outcomes)
    request_id = gateway.ask().account["request_id"]  # the client has its reply while the mirror waits
    for label in ({"correct": 1}, {"correct": True, "model": "large"}):
        assert gateway.feedback(request_id=request_id, **label).status_code == 200
    release.set()
    lines_of(outcomes, 5)
    assert labels(outcomes) == {"small": 1, "large": 1}

    restarted = serve("small@8", toml=MODELS, mirror=1, outcomes=outcomes)
    restarted.feedback(request_id=request_id, correct=0.25, model="medium")
    restarted.feedback(request_id=request_id, correct=0)
    restarted.feedback(request_id=SOME_ID, correct=0)
    assert labels(outcomes) == {"small": 0, "medium": 0.25, "large": 1}


def test_feedback_finds_its_request_in_a_rotated_file_past_a_torn_line(serve, outcomes, tmp_path):
    gateway = serve(mirror=1, outcomes=outcomes)
    request_id = gateway.ask().account["request_id"]
    lines_of(outcomes, 2)
    with outcomes.open("a") as file:
        file.write('{"kind": "outcome", "vers')
    older = outcomes.rename(tmp_path / "older.jsonl")
    gateway.feedback(request_id=request_id, correct=1)
    assert labels([outcomes, older]) == {"small": 1}
    assert "Skipped 1 damaged line in older.jsonl." in read_log(older).warnings


def test_feedback_reaches_monitor_without_a_mirror(serve, router):
    gateway = serve(policy=router)
    accounts = [gateway.ask().account for _ in range(4)]
    for account, correct in zip(accounts, (1, 1, 0), strict=False):
        gateway.feedback(request_id=account["request_id"], correct=correct)
    gateway.feedback(request_id=accounts[0]["request_id"], correct=0.5, model=accounts[0]["model"])
    unserved = min({"small", "large"} - {accounts[3]["model"]})
    gateway.feedback(request_id=accounts[3]["request_id"], correct=1, model=unserved)
    result = monitor(Policy.load(router), [gateway.log])
    success = next(figure for figure in result.figures if figure.name == "accuracy")
    assert (result.requests, success.requests, success.observed) == (4, 3, 0.5)
    assert not any("amaged" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"correct": 1}, "request_id"),
        ({"request_id": 7, "correct": 1}, "request_id"),
        ({"request_id": "chatcmpl-1", "correct": 1}, "request_id"),
        ({"request_id": SOME_ID}, "correct"),
        ({"request_id": SOME_ID, "correct": "yes"}, "correct"),
        ({"request_id": SOME_ID, "correct": 5}, "correct"),
        ({"request_id": SOME_ID, "correct": 1, "model": "capwise"}, "model"),
        ({"request_id": SOME_ID, "correct": 1, "model": ["small"]}, "model"),
        ({"request_id": SOME_ID, "correct": 1, "modle": "small"}, "modle"),
    ],
)
def test_bad_feedback_gets_a_400_that_names_the_field(serve, body, field):
    gateway = serve()
    response = gateway.feedback(**body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, field)
    assert f"'{field}'" in response.json()["error"]["message"]
    assert gateway.records() == []


def test_feedback_that_cannot_be_kept_is_not_acknowledged(serve):
    assert serve(log=None).feedback(request_id=SOME_ID, correct=1).status_code == 409
    gateway = serve()
    gateway.log.mkdir()
    assert gateway.feedback(request_id=SOME_ID, correct=1).status_code == 503


def test_a_failed_mirror_call_is_missing_data(serve, upstream, outcomes):
    upstream.script.extend([completion(), error(500)])
    serve(mirror=1, outcomes=outcomes).ask()
    lines_of(outcomes, 2)
    table = read_log(outcomes).table
    assert dict(zip(table["model"], table["failed"], strict=True)) == {"small": False, "large": True}


def test_no_model_is_mirrored_a_request_that_it_cannot_take(serve, upstream, outcomes):
    limited = MODELS.replace("[models.medium]", "[models.medium]\nimages = false") + "context_window = 100"
    gateway = serve("small@8", toml=limited, mirror=1, outcomes=outcomes)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    gateway.ask(messages=asking([{"type": "text", "text": "word " * 200}, image]))
    assert (
        [row["model"] for row in lines_of(outcomes, 1)] == [model for model, _ in upstream.calls] == ["small"]
    )


def test_a_full_queue_leaves_requests_out_and_holds_up_no_client(serve, upstream, outcomes, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_WAITING", 2)
    release = stall_all_but(upstream, "small")
    gateway = serve(mirror=1, outcomes=outcomes)
    assert [gateway.post().status_code for _ in range(5)] == [200] * 5
    until(lambda: 'capwise_mirrored_total{result="dropped"} 3.0' in gateway.http.get("/metrics").text)
    release.set()
    assert len(lines_of(outcomes, 4)) == 4


def test_the_mirror_finishes_on_sigterm_in_a_file_for_its_owner_only(upstream, router, outcomes, tmp_path):
    outcomes.touch(0o644)
    release = stall_all_but(upstream, Policy.load(router).route(QUESTION).stages[0].model)
    flags = "--base-url", upstream.url, "--mirror", "1", "--outcomes", outcomes
    with as_program(router, tmp_path / "log.jsonl", *flags) as gateway:
        gateway.ask()
        gateway.process.send_signal(signal.SIGTERM)
        gateway.said("Waiting for the mirror to finish 1 request")
        release.set()
        assert gateway.process.wait(60) == 0
    assert (len(lines_of(outcomes)), stat.S_IMODE(outcomes.stat().st_mode)) == (3, 0o600)


def test_a_stored_file_opens_with_its_feedback():
    table = read_log(Path(__file__).parents[2] / "fixtures/v2/mirror.jsonl").table
    labelled = table.dropna(subset="correct")
    assert (len(table), list(labelled["model"]), list(labelled["correct"])) == (6, ["small"] * 2, [1, 1])


def test_another_log_is_not_appended_to(outcomes):
    outcomes.write_text('{"question": "Mine?", "model": "small"}\n')
    with pytest.raises(CapwiseError, match="choose another --outcomes"):
        mirror.start_outcomes(outcomes)
