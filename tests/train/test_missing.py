"""Logs in which not every model answered every request."""

import numpy as np
import pytest

from capwise import CapwiseError, evaluate, fit, replay_policy, run_study, write_study
from capwise.plans.check import Agrees
from capwise.plans.plan import Plan, Stage
from capwise.replay.figures import figures_of
from capwise.replay.unbiased import unbiased
from tests import fitting
from tests.tables import FLAT, PRICES, planted

QUICK = {"caps": [512], "max_stages": 1}


def job_of(log, **options):
    return fitting.job_of(log, **{"caps": [512], **options})


def one_model_each(log, seed):
    """As an A/B test would log it."""
    return log.sample(frac=1, random_state=seed).drop_duplicates("question_id").sort_index()


def thinned(log, model, questions):
    return log[(log["model"] != model) | (log["question_id"].str[1:].astype(int) < questions)]


def test_estimates_are_unbiased_on_any_subset_and_their_intervals_cover():
    random, errors = np.random.default_rng(0), []
    for _ in range(400):
        x = random.normal(size=(600, 1))
        picked = random.random(600) < 0.5  # as by a router that knows what the covariate does not
        truth = 0.3 + 0.4 * picked + 0.1 * np.sign(x[:, 0])
        known, values = random.random(600) < 0.2, (random.random(600) < truth)[:, None] * 1.0
        estimates = unbiased(np.where(known[:, None], values, np.nan), known, np.ones(600), x)[picked, 0]
        errors.append((estimates.mean() - 0.7) / estimates.std() * np.sqrt(picked.sum()))
    assert abs(np.mean(errors)) < 0.15
    assert np.mean(np.abs(errors) < 1.96) > 0.92


def test_an_arm_has_one_estimate_whether_as_a_plan_or_as_a_cell():
    job = job_of(one_model_each(planted(240), 0), caps=[128])
    for arm in job.examples.arms:
        run = job.grid.replay(job.examples.recorded, Plan.single(arm))
        assert run.score == pytest.approx(job.grid.score(arm))
        assert run.cost_usd == pytest.approx(job.grid.cells(arm).cost_usd)


def test_failed_calls_cost_no_question_and_do_not_bias_a_cascade():
    whole = planted(600, skill=FLAT)
    failed = whole.sample(frac=0.15, random_state=0).index
    log = whole.assign(error=None, correct=whole["correct"].drop(failed))
    log.loc[failed, "error"] = "503"
    plan = Plan((Stage("small", 512, Agrees()), Stage("medium", 512, Agrees()), Stage("large", 512)))
    full, part = (
        figures_of(job.grid, job.grid.replay(job.examples.recorded, plan), 0)
        for job in map(job_of, (whole, log))
    )
    assert part.questions >= 595  # all but those on which every call failed
    assert part.accuracy_low < full.accuracy < part.accuracy_high
    assert part.cost_usd_low < full.cost_usd < part.cost_usd_high
    assert part.accuracy_high - part.accuracy_low > 1.1 * (full.accuracy_high - full.accuracy_low)
    assert part.accuracy + part.silent_failure_rate == pytest.approx(1, abs=0.02)


def test_a_new_model_run_on_a_few_questions_joins_with_a_wider_interval():
    skill = FLAT | {"medium": dict.fromkeys(FLAT["medium"], 0.92)}
    whole = planted(500, skill=skill)
    full, part = (
        fitting.report(log, caps=[512], budget=0.2) for log in (whole, thinned(whole, "medium", 80))
    )
    assert "medium" in part.policy.models
    assert part.forecast.questions == 500
    assert part.forecast.accuracy_low < 0.92 < part.forecast.accuracy_high
    widths = [one.forecast.accuracy_high - one.forecast.accuracy_low for one in (full, part)]
    assert widths[1] > 1.7 * widths[0]
    assert any("shared by medium" in one for one in part.warnings)
    assert any("medium on 84%" in one for one in part.notes)
    assert all(
        len(plan.stages) == 1
        for point in part.policy.ladder
        for plan in point.plans
        if "medium" in str(plan) and "small" in str(plan)
    )
    samples = part.held_out.silent_failure_samples.query("model == 'medium'")
    assert (samples["question_id"].str[1:].astype(int) < 80).all()
    assert part.held_out.outcomes["questions"].sum() < 250


def test_an_ab_log_fits_a_router_and_a_study_says_what_it_cannot_show(tmp_path):
    study = run_study(one_model_each(planted(450), 0), PRICES, budget=1, caps=[512])
    result, stated = replay_policy(study.policy, planted(300, seed=1)), study.policy.forecast
    assert result.accuracy > 0.88
    assert stated.accuracy_low < result.accuracy < stated.accuracy_high
    assert any("Cascades need models that answered the same requests" in one for one in study.warnings)
    assert not any("no random sample" in one for one in study.warnings)
    assert "The oracle is unknown" in study.evaluation.verdict
    write_study(study, tmp_path)
    assert "No router can gain" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("method", ["blend", "knn", "ridge"])
def test_an_ab_log_without_a_pattern_shows_no_gain(method):
    log = one_model_each(planted(300, skill=FLAT), 1)
    policy = evaluate(log, PRICES, budget=0.5, method=method, **QUICK).policy.iloc[0]
    assert policy["frontier_gain_low"] < 0


@pytest.mark.parametrize("cause", ["domain", "wording"])
def test_models_that_were_not_assigned_at_random_are_warned_of(cause):
    log = planted(240)
    log = log[(log["model"] == "small") == (log["domain"] == "cooking")]
    warnings = job_of(log if cause == "domain" else log.drop(columns="domain"), max_stages=1).warnings
    assert any("no random sample" in one and cause in one for one in warnings)


def test_a_model_asked_only_after_another_was_wrong_is_warned_of():
    log = planted(240, skill=FLAT).query("model != 'medium'")
    escalated = log.query("model == 'small' and correct == 0")["question_id"]
    warnings = job_of(log[(log["model"] == "small") | log["question_id"].isin(escalated)]).warnings
    assert any("that large answered" in one and "how other models did" in one for one in warnings)


def test_a_model_with_a_handful_of_outcomes_is_left_out_by_name():
    log = thinned(planted(120), "medium", 10)
    assert "Left out, for having outcomes on under 30 questions: medium." in job_of(log).warnings
    with pytest.raises(CapwiseError, match="The baseline medium has outcomes on under 30"):
        fit(log, PRICES, baseline="medium", **QUICK)
