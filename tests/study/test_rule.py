"""The rule's promise, on generated logs whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from capwise import CapwiseError, Policy, fit, replay_policy
from capwise.policy.bounds import Loss
from capwise.replay.engine import SCORE
from capwise.replay.folds import divide
from capwise.report.fit import more_data
from capwise.study.rule import _losses, apply_rule, decided, fit_on, hold_out
from capwise.train.parallel import quiet
from tests.fitting import job_of, report
from tests.tables import FLAT, PRICES, planted


def share_of_small(choice, point):
    return sum(
        share for at, share in point.shares.items() if "small" in str(choice.fitted.candidates.plans[at])
    )


def real_drops(choice, samples):
    """The cheap model loses 4 questions in 100 and gains 1, whatever they say: its true drop is 3 points.

    So what the folds would find on another such log can be drawn, and the choice made again from that.
    """
    job, small = choice.job, np.array([share_of_small(choice, point) for point in choice.points])
    for drop in np.random.default_rng(0).choice([1, -1, 0], (samples, len(job.grid)), p=[0.04, 0.01, 0.95]):
        grades = choice.outcomes.grades.copy()
        grades[:, SCORE] = job.grid.score(job.baseline) - small[:, None] * drop
        outcomes = replace(choice.outcomes, grades=grades)
        points = [replace(one, losses=_losses(job, outcomes, at)) for at, one in enumerate(choice.points)]
        at, share = decided(replace(choice, points=points)).chosen
        yield 0.03 * small[at] * share


def test_the_real_drop_passes_the_limit_in_one_fit_of_ten_and_in_far_more_without_the_bound(monkeypatch):
    common = {"question": [f"Question {n}" for n in range(300)], "input_tokens": 100, "output_tokens": 10}
    right = {"small": np.arange(300) % 10 > 2, "large": np.arange(300) % 10 > 1}
    log = pd.concat(pd.DataFrame({**common, "model": name, "correct": one}) for name, one in right.items())
    choice = apply_rule(job_of(log, max_stages=1, method="ridge"), quiet)
    bounded = np.array(list(real_drops(choice, 300)))
    assert (bounded > 0.01).mean() < 0.1 + 3 * np.sqrt(0.1 * 0.9 / 300)
    assert (bounded > 0.0125).mean() < 0.1
    assert bounded.mean() > 0.005  # and the limit is not kept by saving nothing
    monkeypatch.setattr(Loss, "bound", lambda loss, confidence: loss.mean)
    assert np.mean([drop > 0.01 for drop in real_drops(choice, 100)]) > 0.35


@pytest.mark.parametrize("missing", [0, 0.2])
def test_a_fold_sees_none_of_its_own_labels(missing):
    log = planted(120)
    log = log.drop(index=log.sample(frac=missing, random_state=0).index)
    job = job_of(log, baseline="large")
    seen, held = divide(job.grid.group, job.grid.domain, 0)[0]
    inside = log["question_id"].isin(job.grid.question_ids()[held])
    other = job_of(log.assign(correct=log["correct"].mask(inside, 1 - log["correct"])), baseline="large")
    fits = [fit_on(replace(one, spends_usd=job.spends_usd), seen) for one in (job, other)]
    assert fits[0].candidates.plans == fits[1].candidates.plans
    assert fits[0].policies == fits[1].policies
    assert (fits[0].candidates.prediction.success == fits[1].candidates.prediction.success).all()
    one, two = (hold_out(replace(each, spends_usd=job.spends_usd), (seen, held)) for each in (job, other))
    assert (one.outcomes.cost_usd == two.outcomes.cost_usd).all() or missing  # estimates read other labels
    assert (one.outcomes.grades != two.outcomes.grades).any()


def test_on_labels_that_are_coin_tosses_the_stated_accuracy_is_a_half():
    coins = {model: dict.fromkeys(FLAT["small"], 0.5) for model in FLAT}
    log = planted(300, skill=coins).drop(columns=["response", "reference"])
    ladder = fit(log, PRICES, caps=[512], max_stages=2).ladder
    assert np.mean([point.forecast.accuracy for point in ladder]) == pytest.approx(0.5, abs=0.045)


@pytest.fixture(scope="module")
def flat():
    return report(planted(300, skill=FLAT), checks=["finished"], caps=[512], max_drop=5)


def test_the_baseline_takes_the_share_that_the_bound_does_not_allow(flat):
    assert 0 < flat.policy_share < 1
    assert flat.drop_bound == pytest.approx(0.05)
    assert flat.drop_risk == pytest.approx(0.1)
    assert -0.05 < flat.standing.accuracy_difference < 0
    replayed = replay_policy(flat.policy, planted(600, seed=4, skill=FLAT))
    assert replayed.cost_usd == pytest.approx(flat.forecast.cost_usd, rel=0.15)


def test_another_limit_needs_no_new_fit_and_gives_what_a_new_fit_would(flat, tmp_path, cli):
    flat.policy.save(tmp_path / "policy")
    loaded = Policy.load(tmp_path / "policy")
    anew = fit(
        planted(300, skill=FLAT), PRICES, checks=["finished"], caps=[512], max_drop=12, confidence=0.95
    )
    later = loaded.within(12, 0.95)
    assert (later.id, later.max_drop_points, later.confidence) == (loaded.id, 12, 0.95)
    assert later.forecast.cost_usd == pytest.approx(anew.forecast.cost_usd)
    texts = planted(40, seed=3)["question"].unique()
    assert [str(later.route(text)) for text in texts] == [str(anew.route(text)) for text in texts]
    assert loaded.within(5).at() == loaded.at()
    assert (
        loaded.within(confidence=0.5).forecast.saving
        > loaded.forecast.saving
        > loaded.within(1).forecast.saving
    )
    assert cli("route", tmp_path / "policy", texts[0], "--max-drop", 0, "--json").json["model"] == "large"
    assert (
        "do not go with --budget"
        in cli("route", tmp_path / "policy", "Hej", "--max-drop", 1, "--budget", 1).err
    )


def test_more_data_is_said_to_buy_a_larger_saving(flat):
    assert flat.more_data.questions == 1200
    assert flat.more_data.saving > flat.standing.saving + 0.01
    (said,) = more_data(flat)
    assert f"1,200 labelled requests, the saving would be near {flat.more_data.saving:.0%}" in said


def test_a_point_has_at_most_four_plans():
    policy = fit(planted(150), PRICES)
    points = [*policy.ladder, *(policy.within(limit).at() for limit in (0.5, 1, 3, 10))]
    assert max(len(point.plans) for point in points) in (3, 4)


def test_nothing_dearer_than_the_baseline_is_recommended_unless_a_budget_asks(cli, tmp_path):
    planted(120, skill=FLAT).to_csv(log := tmp_path / "log.csv", index=False)
    PRICES.to_csv(prices := tmp_path / "prices.csv", index=False)
    flags = log, "--prices", prices, "--baseline", "small", "--caps", 512, "--out", tmp_path / "policy"
    assert "Keep the baseline, small" in cli("fit", *flags).out
    kept = Policy.load(tmp_path / "policy")
    assert ([str(plan) for plan in kept.plans], kept.forecast.saving) == (["small@512"], 0)
    assert kept.at(budget=2).forecast.accuracy > kept.forecast.accuracy + 0.1


def test_an_unfamiliar_request_gets_the_baseline_or_the_nearest_model_that_its_pin_allows():
    for method in "blend", "ridge":
        policy = fit(planted(150), PRICES, max_stages=1, method=method, pin=["site=oslo:small,medium"])
        new = "Who was the first president of the United States?"
        pinned = {"messages": [{"role": "user", "content": new}], "metadata": {"site": "oslo"}}
        assert [str(policy.route(one)) for one in (new, pinned)] == ["large@512", "medium@512"]
        assert not policy.route(new).familiar
        assert policy.route(new, budget=0.3).stages[0].model != "large"


def test_a_baseline_outside_the_models_is_never_called():
    log = planted(200, skill=FLAT)
    with pytest.raises(CapwiseError, match=r"nearest feasible request is --max-drop \d+.*Adding large"):
        fit(log, PRICES, models=["small", "medium"], baseline="large", max_stages=1)
    policy = fit(log, PRICES, models=["small", "medium"], baseline="large", max_stages=1, max_drop=40)
    assert "large" not in policy.fitted_models


def test_short_factual_questions_are_unfamiliar_to_a_policy_fitted_on_maths(shared):
    folder = shared / "data/price-reversal"
    table = pd.read_parquet(folder / "outcomes.parquet")
    policy = fit(table[table["domain"] != "simpleqa"], folder / "prices.csv", max_drop=3, max_stages=1)
    facts = table.loc[table["domain"] == "simpleqa", "question"].unique()[:300]
    assert np.mean([policy.route(text).familiar for text in facts]) < 0.03
