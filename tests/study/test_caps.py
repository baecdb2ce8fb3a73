"""A fitted policy has no cap that saves nothing, or that acts otherwise live than in a replay."""

import numpy as np
import pandas as pd
import pytest

import capwise
from tests.fitting import report

QUESTIONS = [f"Question {number} of the quiz" for number in range(150)]


def fitted(model, lengths, correct=1, **stated):
    rows = {"question": QUESTIONS, "input_tokens": 20, "finish_reason": "stop"}
    log = pd.concat(
        [
            pd.DataFrame(rows | {"model": model, "output_tokens": lengths, "correct": correct}),
            pd.DataFrame(rows | {"model": "backup", "output_tokens": 50, "correct": np.arange(150) % 3 > 0}),
        ]
    )
    prices = pd.DataFrame({"model": [model, "backup"], "input_usd_per_mtok": 1, "output_usd_per_mtok": 5})
    return capwise.fit(log, prices.assign(**stated), method="ridge", max_drop=3), log


@pytest.fixture(scope="module")
def runaways():
    """A tenth of the replies think for 30,000 tokens and are wrong."""
    away = np.arange(150) % 10 == 1
    return np.where(away, 30_000 + np.arange(150), 100 + np.arange(150)), ~away


def test_short_replies_that_ran_without_a_cap_get_none():
    policy, _ = fitted("short", 10 + np.arange(150) % 50)
    assert {stage.max_tokens for point in policy.ladder for plan in point.plans for stage in plan.stages} == {
        None
    }


def test_a_cap_that_the_provider_ignores_is_never_set(runaways):
    policy, _ = fitted("grok-4", *runaways)
    assert [arm.cap for arm in policy.arms if arm.model == "grok-4"] == [None]
    assert policy.route(QUESTIONS[0], cap=256).stages[0].model == "backup"


def test_a_model_that_ends_its_thinking_gets_no_derived_cap_and_is_told_what_one_might_save(runaways):
    policy, log = fitted("gemini-3-flash", *runaways)
    assert [arm.cap for arm in policy.arms if arm.model == "gemini-3-flash"] == [None]
    (advice,) = [one for one in report(log, policy.prices, max_stages=1).warnings if "might cut" in one]
    assert "A cap of 512 might cut the cost of gemini-3-flash by 93%, for 0.0 points" in advice
    assert "--verify" in advice


def test_a_forced_answer_is_escalated_live_as_in_the_replay(runaways, tmp_path):
    policy, log = fitted("gemini-3-flash", *runaways, cap_effect=["ends_thinking", None])
    policy.save(tmp_path / "policy")
    policy, length = capwise.Policy.load(tmp_path / "policy"), dict(zip(QUESTIONS, runaways[0], strict=True))

    def call(body):
        tokens = 50 if body["model"] == "backup" else int(length[body["messages"][-1]["content"]])
        tokens = min(tokens, int(0.96 * body.get("max_tokens", 10**6)) + 3)
        choice = {"message": {"content": "42"}, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": tokens}}

    escalated = sum(len(policy.run(question, call).calls) > 1 for question in QUESTIONS)
    assert escalated == capwise.replay_policy(policy, log).escalated > 0
