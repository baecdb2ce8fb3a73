"""On generated logs, in each of which one kind of plan is plainly the best."""

import json

import numpy as np
import pandas as pd
import pytest

from capwise import Policy, fit, replay_policy
from capwise.core.price import Price
from capwise.plans.check import Finished
from capwise.plans.plan import Plan, Stage
from capwise.search import cascades
from tests.fitting import fitted_on, job_of
from tests.upstream import completion

SIZE = 300
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"required": ["n"]}}}]


def log_of(reply, accuracy, prices):
    """`reply(model, right, random)` gives a row's own columns."""
    random, rows = np.random.default_rng(0), []
    for number in range(SIZE):
        for model, chance in accuracy.items():
            right = bool(random.random() < chance)
            asked = {"question": f"What is item {number}?", "input_tokens": 10, "finish_reason": "stop"}
            said = {"output_tokens": 20, "response": f"Answer: {0 if right else random.integers(1, 99)}"}
            rows.append({"model": model, "correct": right, **asked, **said, **reply(model, right, random)})
    rates = {"model": list(accuracy), "input_usd_per_mtok": prices, "output_usd_per_mtok": prices}
    return pd.DataFrame(rows), pd.DataFrame(rates)


def confident(model, right, random):
    return {"response": "Yes", "logprob": -random.random() * 0.3 - 0.25 * (not right)}


def calling(model, right, random):
    call = {"function": {"name": "f", "arguments": json.dumps({"n" if right else "m": 1})}}
    return {"response": "", "finish_reason": "tool_calls", "tool_calls": json.dumps([call])}


def ragged(model, right, random):
    tokens = int(random.choice([30, 100, 400]))
    return {"output_tokens": tokens, "logprob": -random.random(), "refused": random.random() < 0.1}


def serve(policy, log):
    """Each request through `Policy.run`, against a server that gives the recorded replies."""
    rows = {(row.question, row.model): row for row in log.itertuples()}

    def call(body):
        row = rows[body["messages"][0]["content"], body["model"]]
        calls = json.loads(row.tool_calls) if "tool_calls" in log else None
        reply = completion(row.response, row.finish_reason, (10, row.output_tokens), tool_calls=calls).body
        if body.get("logprobs"):
            reply["choices"][0]["logprobs"] = {"content": [{"token": "x", "logprob": row.logprob}]}
        return reply

    asked = log.drop_duplicates("question")
    return [policy.run(request, call) for request in asked.get("request", asked["question"])]


def assert_runs_as_replayed(policy, log, tmp_path):
    policy.save(tmp_path / "policy")
    policy = Policy.load(tmp_path / "policy")
    served, replayed = serve(policy, log), replay_policy(policy, log)
    trace = replayed.trace
    live = [(call.model, call.model == one.model) for one in served for call in one.calls]
    assert sorted(live) == sorted(trace[["model", "served"]].itertuples(False, None))
    return replayed


def mixed_calls(model, right, random):
    return ragged(model, right, random) | (calling(model, right, random) if random.random() < 0.3 else {})


@pytest.mark.parametrize("reply", [ragged, mixed_calls])
def test_the_searchs_totals_are_the_replays(reply):
    job = job_of(*log_of(reply, {"a": 0.5, "b": 0.6, "c": 0.9}, [1, 2, 9]), caps=[64, 256], max_stages=2)
    verdicts, random, kinds = fitted_on(job).candidates.verdicts, np.random.default_rng(0), set()
    examples, lasts = verdicts.examples, np.arange(len(job.examples.arms))
    scorer = cascades._Scorer(verdicts, lasts, cascades.Costs(examples.cost_usd, examples.cost_usd))
    for arms in ((0,), (2,), (0, 1), (1, 3), (5, 2)):
        scored = scorer.score(arms)
        for start, last in random.permutation(np.argwhere(np.isfinite(scored.score)))[:25]:
            steps = (*zip(arms, scored.checks[start], strict=True), (last, Finished()))
            plan = Plan(
                tuple(Stage(examples.arms[arm].model, examples.arms[arm].cap, check) for arm, check in steps)
            )
            run = verdicts.replay(plan)
            expected = examples.mean(run.score), examples.mean(run.cost_usd)
            assert (scored.score[start, last], scored.cost[start, last]) == pytest.approx(expected, rel=1e-4)
            kinds |= {stage.check.kind for stage in plan.stages}
            for at, stage in enumerate(plan.stages):  # a model is asked again only after a cut
                again = [arm for arm in plan.arms[at + 1 :] if arm.model == stage.model]
                assert not again or (stage.check.kind == "finished" and again[0].cap != stage.max_tokens)
    assert len(kinds) == 4


@pytest.mark.parametrize("checks", [["logprob"], ["learned"]])
def test_confidence_is_found_and_asked_for_live(checks, tmp_path):
    log, prices = log_of(confident, {"small": 0.7, "big": 0.97}, [1, 30])
    policy = fit(log, prices, checks=checks, max_drop=3)
    replayed = assert_runs_as_replayed(policy, log, tmp_path)
    assert replayed.accuracy > 0.93
    assert replayed.cost_usd < 0.6 * Price(30, 30).cost_usd(10, 20)
    bare = policy.run("What is item 1?", lambda body: completion("Yes", usage=(10, 20)).body)
    assert (bare.calls[0].result, bare.calls[0].error) == ("raised", "Missing")


def test_the_request_check_is_found_where_requests_have_tools(tmp_path):
    log, prices = log_of(calling, {"small": 0.7, "big": 0.97}, [1, 30])
    log["request"] = [{"messages": [{"role": "user", "content": q}], "tools": TOOLS} for q in log["question"]]
    policy = fit(log, prices, budget=1)
    assert "obeys the request" in policy.describe()
    assert assert_runs_as_replayed(policy, log, tmp_path).accuracy > 0.98


def test_thresholds_keep_equal_values_on_the_accepted_side():
    assert cascades._cuts(np.array([np.nan, 0.25, 0.25])) == [0.249]
    assert cascades._cuts(np.array([np.nan])) == []
