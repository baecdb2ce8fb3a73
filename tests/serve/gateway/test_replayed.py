"""Against a server that replays a log, the gateway must do to the call and the cent what a replay says."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest

from capwise.outcomes.read import read_log
from capwise.plans.check import Agrees, Finished
from capwise.policy.policy import Policy
from capwise.predict.learned import Learned
from capwise.serve.monitor import monitor
from capwise.study.fit import fit
from capwise.study.replay import replay_policy
from tests.serve.replaying import replaying
from tests.tables import PRICES, SKILL, planted
from tests.upstream import Request

CHANCES = {"small": 0.7, "medium": 0.75, "large": 0.95}
OPTIONS = {
    "agreement": {"checks": ["agrees"]},
    "learned": {"checks": ["learned"], "budget": 0.4},
    "routed": {"budget": 0.6},
}


def generated(questions, seed, *, hedging, chances=CHANCES):
    """Two cheap models that are seldom wrong alike. With `hedging`, a wrong reply usually sounds unsure."""
    table = planted(questions, seed, {m: dict.fromkeys(SKILL[m], chance) for m, chance in chances.items()})
    finished = table[table["finish_reason"] == "stop"]
    shift = table["question_id"].str[1:].astype(int) * 37 % 900  # or the rule would learn that 7 is right
    answers = finished["response"].str.removeprefix("Answer: ").astype(int) + shift[finished.index]
    unsure = np.random.default_rng(seed).random(len(finished)) < np.where(finished["correct"], 0.05, 0.85)
    opening = np.where(unsure & hedging, "I am only guessing.", "That settles it.")
    table.loc[finished.index, "response"] = opening + "\nAnswer: " + answers.astype(str)
    # Replies that end on the very last token of a derived cap, and of the cap that they were run at.
    table.loc[finished.index[::50], "output_tokens"] = 256
    table.loc[finished.index[7::100], "output_tokens"] = 512
    return read_log(table.assign(reference=(7 + shift).astype(str)))


@cache
def fitted(kind):
    return fit(generated(300, 0, hedging=kind == "learned"), PRICES, **OPTIONS[kind])


@pytest.fixture
def serve_log(serve, upstream, tmp_path):
    """Ask each of a log's questions, every other one streamed. Gives the log and records by question id."""

    def run(policy, log):
        frame = log.frame()
        policy.save(tmp_path / "policy")
        upstream.respond = replaying(frame)
        gateway = serve(policy=tmp_path / "policy")
        questions = frame.drop_duplicates("question_id").set_index("question_id")["question"]

        def ask(number, text):
            response = gateway.post(messages=[{"role": "user", "content": text}], stream=bool(number % 2))
            return response.headers["x-capwise-request-id"]

        with ThreadPoolExecutor(4) as pool:
            ids = list(pool.map(ask, range(len(questions)), questions))
        records = {record["request_id"]: record for record in gateway.records(len(ids))}
        return gateway.log, {
            question: records[id_] for question, id_ in zip(questions.index, ids, strict=True)
        }

    return run


@pytest.fixture
def matching_replay(serve_log, upstream):
    """Asserts the match, and counts each kind of check's results so that a test can see them at work."""

    def run(policy, log, rel=1e-12):
        expected, (_, records) = replay_policy(policy, log), serve_log(policy, log)
        texts = dict(zip(log.table["question_id"], log.table["question"], strict=True))
        received, results = {text: [] for text in texts.values()}, Counter()
        for request in upstream.requests:
            received[request.question].append((request.body["model"], request.cap))
        trace = dict(iter(expected.trace.groupby("question_id")))
        assert trace.keys() == records.keys()
        for trial, question_id in enumerate(expected.grid.question_ids()):
            record, calls = (
                records[question_id],
                trace[question_id].astype(object).replace({np.nan: None}).to_dict("records"),
            )
            assert received[texts[question_id]] == [(call["model"], call["max_tokens"]) for call in calls]
            assert record["cost_usd"] == pytest.approx(expected.replay.cost_usd[trial], rel=rel)
            assert record["status"] == ("exhausted" if expected.replay.exhausted[trial] else "accepted")
            # A cut last stage that has streamed live cannot be taken back for an earlier reply.
            streamed_cut = record["stream"] and record["calls"][-1]["result"] == "truncated"
            served = calls[-1] if streamed_cut else next((c for c in calls if c["served"]), calls[-1])
            assert (record["model"], record["max_tokens"]) == (served["model"], served["max_tokens"])
            stages = expected.replay.plans[expected.replay.choice[trial]].stages
            results.update(
                (type(s.check), c["result"]) for s, c in zip(stages, record["calls"], strict=False)
            )
        spend = sum(record["cost_usd"] for record in records.values())
        assert spend == pytest.approx(expected.spend_usd, rel=rel)
        return results, {record["plan"] for record in records.values()}

    return run


@pytest.mark.parametrize(
    ("kind", "checks", "least_plans"),
    [("agreement", [Agrees], 1), ("learned", [Learned], 1), ("routed", [], 2)],
)
def test_a_fitted_policy_makes_the_calls_and_spends_the_money_that_its_replay_predicts(
    matching_replay, kind, checks, least_plans
):
    results, plans = matching_replay(fitted(kind), generated(150, 1, hedging=kind == "learned"))
    for check in checks:
        assert min(results[check, "accepted"], results[check, "rejected"]) >= 5
    if kind != "learned":  # there the last stage has a learned check too, which picks the reply to serve
        assert results[Finished, "accepted"]
    assert len(plans) >= least_plans


def test_a_decision_reads_content_parts_as_text_and_prices_the_whole_chat(serve, tmp_path):
    fitted("routed").save(tmp_path / "policy")
    gateway, text = serve(policy=tmp_path / "policy"), planted(1)["question"][0]
    asked = {"role": "user", "content": [{"type": "text", "text": text}]}
    plain, parts, long = (
        gateway.http.post("/route", json=body).json()
        for body in (
            {"question": text},
            {"messages": [asked]},
            {"messages": [{"role": "system", "content": "word " * 200_000}, asked]},
        )
    )
    assert plain == parts
    assert long["predicted_cost_usd"] > 150_000 * PRICES["input_usd_per_mtok"].min() / 1e6


def test_the_same_holds_on_real_replies(matching_replay, shared):
    folder = shared / "data/zeroeval"
    table = pd.read_parquet(folder / "outcomes.parquet")
    ids = table.drop_duplicates("question")["question_id"].sample(600, random_state=0)
    train, test = (read_log(table[table["question_id"].isin(part)]) for part in (ids[:450], ids[450:]))
    results, _ = matching_replay(fit(train, folder / "prices.csv", max_drop=3), test)
    assert {"accepted", "rejected", "truncated"} <= {result for _, result in results}


def test_the_same_holds_where_a_provider_ends_its_thinking_at_the_cap_and_answers(
    matching_replay, reasoning_models
):
    policy, log = Policy.load(reasoning_models[0]), reasoning_models[1]
    results, _ = matching_replay(policy, log, rel=0.05)  # a forced answer ends a little under its cap
    assert any(arm.model.startswith("gemini-3") and arm.cap for plan in policy.plans for arm in plan.arms)
    assert sum(count for (_, result), count in results.items() if result == "truncated") >= 10


def test_so_does_a_policy_that_runs_in_the_users_own_process(reasoning_models):
    policy, log = Policy.load(reasoning_models[0]), reasoning_models[1]
    respond, texts = replaying(log.frame()), log.table.set_index("question_id")["question"].to_dict()
    for question_id, calls in replay_policy(policy, log).trace.groupby("question_id", observed=True):
        served = policy.run(texts[question_id], lambda body: respond(Request("", {}, body)).body)
        expected = calls[["model", "max_tokens"]].astype(object).replace({np.nan: None})
        assert [[call.model, call.max_tokens] for call in served.calls] == expected.to_numpy().tolist()


@pytest.mark.parametrize(
    ("chances", "drifting"),
    [(CHANCES, set()), (dict.fromkeys(CHANCES, 0.2), {"cost_usd", "escalation_rate", "accuracy"})],
    ids=["as fitted", "worse models"],
)
def test_monitor_finds_drift_in_served_traffic_only_when_it_has_changed(serve_log, chances, drifting):
    policy, log = fitted("learned"), generated(150, 2, hedging=True, chances=chances)
    decisions, records = serve_log(policy, log)
    correct = log.table.set_index(["question_id", "model"])["correct"]
    labels = pd.DataFrame(
        {"request_id": record["request_id"], "correct": correct[question_id, record["model"]]}
        for question_id, record in records.items()
    )
    result = monitor(policy, [decisions], labels=labels)
    assert {one.name for one in (*result.figures, *result.plans) if one.verdict == "drift"} == drifting
