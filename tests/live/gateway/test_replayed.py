"""Against a server that replays a log, the gateway must do to the call and the cent what a replay says."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from capwise.study.replay import replay_policy
from tests.live.upstream import completion


def replaying(frame):
    rows = {(row.question, row.model): row for row in frame.itertuples()}

    def respond(request):
        row = rows[request.question, request.body["model"]]
        if row.output_tokens > request.cap:
            kept = row.response[: len(row.response) * request.cap // int(row.output_tokens)]
            return completion(kept, "length", (int(row.input_tokens), request.cap))
        reason = "length" if row.truncated else "stop"
        return completion(row.response, reason, (int(row.input_tokens), int(row.output_tokens)))

    return respond


def assert_matches_replay(serve, upstream, tmp_path, policy, log):
    """Returns the calls' results, for a test to make sure that the plans had something to do."""
    frame = log.frame()
    expected = replay_policy(policy, log)
    policy.save(tmp_path / "policy")
    upstream.respond = replaying(frame)
    gateway = serve(policy=tmp_path / "policy")
    questions = frame.drop_duplicates("question_id").set_index("question_id")["question"]

    def ask(text):
        return gateway.post(messages=[{"role": "user", "content": text}]).json()["capwise"]

    with ThreadPoolExecutor(4) as pool:
        accounts = dict(zip(questions.index, pool.map(ask, questions), strict=True))
    made = {text: [] for text in questions}
    for request in upstream.requests:
        made[request.question].append((request.body["model"], request.cap))
    for question_id, calls in expected.trace.groupby("question_id"):
        account, arms = accounts.pop(question_id), list(zip(calls["model"], calls["max_tokens"], strict=True))
        assert made[questions[question_id]] == arms
        if calls["served"].any():
            assert (account["model"], account["max_tokens"]) == arms[calls["served"].argmax()]
        else:
            assert account["status"] == "exhausted"
    assert not accounts
    records = gateway.records()
    assert sum(record["cost_usd"] for record in records) == pytest.approx(expected.spend_usd, rel=1e-12)
    assert not any(record["cost_estimated"] for record in records)
    return {call["result"] for record in records for call in record["calls"]}
