"""Asking again, on generated logs whose samples are independent."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from capwise import CapwiseError, Policy, cascade, compare, compose_plan, fit, replay_policy
from capwise.policy.objective import DROP
from capwise.search.retries import asks_again
from capwise.study.economics import Assumptions
from capwise.study.rule import _losses, hold_out
from tests.fitting import fitted_on, job_of
from tests.upstream import completion

PRICES = {"small": {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}}
PRICES["big"] = {"input_usd_per_mtok": 30, "output_usd_per_mtok": 30}
ANSWERED = "regex:Answer: 0"


def log_of(samples, questions=150):
    random, rows = np.random.default_rng(0), []
    for model, chance in {"small": 0.8, "big": 0.9}.items():
        for number, repeat in np.ndindex(questions, samples):
            right = random.random() < chance
            asked = {"question": f"What is item {number}?", "model": model, "repeat": repeat}
            tokens = {"input_tokens": 10, "output_tokens": int(random.integers(10, 40))}
            answer = 0 if right else random.integers(1, 10**6)
            rows.append({**asked, **tokens, "response": f"Answer: {answer}", "correct": right})
    return pd.DataFrame(rows).assign(finish_reason="stop")


LOG = log_of(3)
RIGHT = LOG[LOG["model"] == "small"]["correct"].to_numpy().reshape(-1, 3)  # [questions, samples]
NEXT = np.roll(RIGHT, -1, axis=1)


@pytest.mark.parametrize("second", ["small", "small@64"])
def test_asking_twice_compares_two_samples(second):
    result = cascade(LOG, compose_plan(["small", second, "big"], "agrees", accept_last=True), PRICES)
    assert result.stages["calls"][2] / 150 == pytest.approx(1 - (RIGHT & NEXT).mean())
    assert result.stages["correct"][1] == pytest.approx(150 * RIGHT.mean())
    assert not [warning for warning in result.warnings if "same recorded reply" in warning]


def test_retrying_is_scored_and_priced_by_the_later_samples():
    plan = compose_plan(["small"] * 3, ANSWERED)
    result = cascade(LOG, plan, PRICES, assumptions=Assumptions(volume=1))
    assert result.accuracy == result.perfect_checker.accuracy == pytest.approx(RIGHT.any(axis=1).mean())
    usd = (10 + LOG[LOG["model"] == "small"]["output_tokens"].to_numpy().reshape(-1, 3)) / 1e6
    paid = usd + ~RIGHT * (np.roll(usd, -1, axis=1) + ~NEXT * np.roll(usd, -2, axis=1))
    assert result.economics.monthly_spend_usd == pytest.approx(paid.mean())
    caught_all = result.economics.checker_sweep.query("catch_rate == 1 and false_rejection_rate == 0")
    assert caught_all["accuracy"].item() == pytest.approx(result.accuracy)
    assert replay_policy(result.policy, LOG).accuracy == pytest.approx(result.accuracy)


def test_a_fallback_may_be_the_candidate_again():
    result = compare(LOG, "big", "small", check=ANSWERED, fallback="small", prices=PRICES)
    assert result.cascade["accuracy"][1] == pytest.approx((RIGHT | NEXT).mean())


def test_too_few_samples_are_an_error_or_else_counted():
    plan = compose_plan(["small"] * 5, ANSWERED)
    with pytest.raises(CapwiseError, match=r"needs 5 samples .* at most 3 samples: .*--repeats 5"):
        cascade(LOG, plan, PRICES)
    with pytest.raises(CapwiseError, match="at most 1 sample:"):
        replay_policy(cascade(LOG, compose_plan(["small"] * 2, ANSWERED), PRICES).policy, log_of(1))
    thin = LOG[(LOG["repeat"] == 0) | (LOG["question"] != "What is item 7?")]
    assert cascade(thin, compose_plan(["small"] * 2, ANSWERED), PRICES).questions_left_out == 1


def test_a_retry_under_a_larger_cap_is_the_same_reply():
    result = cascade(LOG, compose_plan(["small@20", "small"]), PRICES)
    assert result.escalated > 50
    assert (result.replay.score == result.grid.score(result.plan.arms[1])).all()


@pytest.mark.parametrize("check", [ANSWERED, "agrees"])
def test_a_fit_asks_again_where_the_log_has_samples(check):
    def found(log):
        fitted = fitted_on(job_of(log, PRICES, checks=[check], max_silent=0.5))
        return [plan for plan in fitted.shortlist.plans if asks_again(plan)]

    assert any(plan.arms[0] == plan.arms[1] and plan.stages[1].model == "small" for plan in found(LOG))
    assert not found(LOG[(LOG["repeat"] == 0) | LOG["question"].str.endswith("7?")])


def test_a_fitted_retry_is_served_as_it_was_replayed(tmp_path):
    fit(LOG, PRICES, checks=[ANSWERED], budget=0.06).save(tmp_path / "policy")
    policy, right = Policy.load(tmp_path / "policy"), 0
    replies = LOG.groupby(["question", "model"])["response"].agg(list)
    for question in LOG["question"].unique():
        for repeat in range(3):
            asked = Counter()

            def call(body, asked=asked, repeat=repeat, question=question):
                asked[body["model"]] += 1
                text = replies[question, body["model"]][(repeat + asked[body["model"]] - 1) % 3]
                return completion(text, usage=(10, 20)).body

            right += policy.run(question, call).response["choices"][0]["message"]["content"] == "Answer: 0"
    assert right / 450 == pytest.approx(replay_policy(policy, LOG).accuracy)
    assert right / 450 > 0.97  # which no plan within this budget reaches without asking again


def test_copies_of_a_sample_do_not_tighten_the_bound():
    def bound(copies):
        log = pd.concat([log_of(1).assign(repeat=repeat) for repeat in range(copies)])
        job = job_of(log, PRICES, max_stages=1, method="ridge")
        everyone = np.arange(len(job.grid))
        return _losses(job, hold_out(job, (everyone, everyone)).outcomes, 0)[DROP]

    assert vars(bound(8)) == pytest.approx(vars(bound(1)))


def test_five_tries_replay_a_real_run_of_them(shared):
    folder = shared / "data" / "humaneval-tests"
    real = pd.read_csv(folder / "published.csv", index_col="model").loc[
        "gpt-4-turbo-0409-5repeats-no-temp-incr"
    ]
    plan = compose_plan(["gpt-4-turbo-2024-04-09"] * 5, "expr:visible_pass")
    result = cascade(folder / "outcomes.parquet", plan, folder / "prices.csv")
    assert result.accuracy == pytest.approx(real["accuracy"], abs=0.01)
    assert result.spend_usd == pytest.approx(real["total_cost"], rel=0.1)
