"""The figures beside a policy are that policy's."""

import shlex

import numpy as np
import pytest

from capwise import CapwiseError, Policy, cascade, compose_plan, read_log, replay_policy
from capwise.study.economics import economics
from tests.fitting import report
from tests.tables import FLAT, PRICES, planted


def unworded(questions, seed=0, skill=FLAT):
    """A log whose questions give nothing away, so that only arms and their mixes can be chosen."""
    log = planted(questions, seed, skill)
    return log.assign(question=log["question_id"])


LOG = unworded(240, seed=2)


def saved(log, prices=PRICES, **options):
    return report(log, prices, **{"max_stages": 1, **options})


@pytest.fixture(scope="module")
def mixed():
    return saved(LOG, budget=0.7, caps=[512])


def alone(model):
    return cascade(LOG, compose_plan([model], []), PRICES)


def test_a_fixed_arms_figures_are_that_arms():
    result, arm = saved(LOG, max_drop=0), alone("large@512")
    assert result.family == "fixed arm"
    for name in ("accuracy", "accuracy_low", "cost_usd", "cost_usd_high", "silent_failure_rate"):
        assert getattr(result.forecast, name) == pytest.approx(getattr(arm, name))
    assert (result.standing.saving_low, result.standing.saving_high, result.drop_risk) == (0, 0, 0)
    assert result.worst_domain is None
    assert (result.keeps_baseline, result.ladder["chosen"].sum()) == (True, 1)


def test_a_budget_is_what_the_policy_is_stated_to_spend_and_about_what_it_spends(mixed):
    assert 1000 * mixed.forecast.cost_usd == pytest.approx(0.7)
    assert 1000 * replay_policy(mixed.policy, unworded(1200, seed=7)).cost_usd == pytest.approx(0.7, rel=0.15)


@pytest.mark.parametrize("options", [{"budget": 0.3}, {"max_stages": 2, "checks": ["agrees"]}])
def test_each_fact_has_one_figure(options):
    result = saved(planted(150), **options)
    (row,) = result.ladder[result.ladder["chosen"]].to_dict("records")
    for name in ("accuracy", "accuracy_low", "cost_usd", "cost_usd_high", "escalation_rate"):
        assert getattr(result.forecast, name) == getattr(result.held_out, name) == row[name]
    assert result.standing.saving == pytest.approx(row["saving"])
    assert sum(row["model_cost_usd"].values()) == pytest.approx(row["cost_usd"])
    assert result.domains["share"] @ result.domains["accuracy"] == pytest.approx(row["accuracy"])
    replies = result.held_out.outcomes.set_index("kind")["questions"]
    assert replies["correct"] == pytest.approx(150 * row["accuracy"])
    month = economics(result.grid, result.replay, result.policy.arms[0])
    assert month.monthly_spend_usd == pytest.approx(100_000 * row["cost_usd"])
    assert f"one of {len(result.plans)} plans" in result.description


def test_on_labels_that_are_noise_no_gain_is_forecast():
    coin = {model: dict.fromkeys(FLAT["small"], 0.5) for model in FLAT}
    logs = (planted(120, seed, coin).drop(columns="response") for seed in range(3))
    results = [saved(log, budget=0.5, max_stages=2, caps=[512]) for log in logs]
    assert np.mean([result.standing.frontier_gain for result in results]) < 0.02


def test_where_more_money_buys_nothing_it_says_so():
    result = saved(LOG, budget=50)
    assert result.standing.saving > -1e-9
    assert result.keeps_baseline or "more money was not found to buy anything" in result.reason


def test_a_domain_limit_bounds_the_worst_domain():
    skill = {"small": {**FLAT["large"], "history": 0.4}, "large": FLAT["large"]}
    log = unworded(240, skill=skill)
    loose, bounded = saved(log, max_drop=12), saved(log, max_drop=12, max_domain_drop=10)
    assert loose.worst_domain == "history"
    assert loose.domains["accuracy_difference"].min() < -0.2
    assert -0.1 < bounded.domains["accuracy_difference"].min() < -0.04
    with pytest.raises(CapwiseError, match=r"nearest feasible request is --(budget|max-domain-drop)"):
        saved(log, budget=0.1, max_domain_drop=1)


def with_runaways(share):
    """One model, whose replies are short but for some that run on and are wrong."""
    log = unworded(300, skill={"large": FLAT["large"]}).assign(max_tokens=4096, finish_reason="stop")
    long = np.random.default_rng(0).permutation(len(log)) < share * len(log)
    return log.assign(output_tokens=np.where(long, 4000, 100), correct=np.where(long, 0, log["correct"]))


def test_a_cap_that_saves_no_more_than_noise_is_left_out():
    result = saved(with_runaways(1 / 300))
    assert (result.plans["plan"].tolist(), result.derived_caps) == (["large@4096"], None)


def test_a_cap_that_pays_says_how_much_leans_on_it_and_how_to_test_it():
    caps = saved(with_runaways(0.1)).derived_caps
    assert caps.arms == ("large@128",)
    assert (caps.share_of_saving, caps.saving_without) == pytest.approx((1, 0))
    command = shlex.split(caps.verify_command)
    assert command[command.index("--caps") + 1] == "128,4096"
    assert "--verify" in command


def test_a_cascade_written_by_hand_is_saved_with_its_forecast(cli, tmp_path):
    LOG.to_csv(log := tmp_path / "log.csv", index=False)
    PRICES.to_csv(prices := tmp_path / "prices.csv", index=False)
    stages = "--stage", "small@128", "--stage", "large"
    stated = cli("cascade", log, "--prices", prices, *stages, "--out", tmp_path / "policy", "--json").json
    forecast = Policy.load(tmp_path / "policy").forecast
    replayed = cli("replay", tmp_path / "policy", log, "--json").json
    for name in ("accuracy", "cost_usd", "escalation_rate"):
        assert stated[name] == pytest.approx(getattr(forecast, name)) == replayed[name]
    assert forecast.saving == pytest.approx(stated["saving"])
    refused = cli(
        "cascade", log, "--prices", prices, *stages, "--check", "expr:domain == 'a'", "--out", tmp_path / "no"
    )
    assert "cannot read the column `domain`" in refused.err
    assert not (tmp_path / "no").exists()


def test_a_model_named_with_a_date_can_be_the_baseline():
    names = {"large": "opus@20240229"}
    result = saved(LOG.replace({"model": names}), PRICES.replace({"model": names}), baseline="opus@20240229")
    assert result.standing.baseline_cost_usd == pytest.approx(alone("large").cost_usd)


def test_fit_takes_prices_from_the_models_file_and_replay_takes_another_budget(cli, tmp_path):
    log = LOG[LOG["question_id"] < "q00060"].assign(grader="judge", cost_usd=1.0)
    log.to_csv(path := tmp_path / "log.csv", index=False)
    tables = (
        f"[models.{model}]\nprice = {{ input_usd_per_mtok = {sent}, output_usd_per_mtok = {got} }}\n"
        for model, sent, got in PRICES.to_numpy()
    )
    (config := tmp_path / "models.toml").write_text(
        '[defaults]\nbase_url = "http://localhost/v1"\n' + "".join(tables)
    )
    flags = "--config", config, "--max-stages", 1, "--caps", 512, "--out", tmp_path / "policy"
    fitted = cli("fit", path, *flags)
    assert Policy.load(tmp_path / "policy").prices["large"].output_usd_per_mtok == 12
    assert "cost_usd" in fitted.err
    assert "Judge score" in fitted.out
    assert "ccura" not in fitted.out
    cheap, dear = (cli("replay", tmp_path / "policy", path, "--budget", one, "--json").json for one in (0, 9))
    assert cheap["cost_usd"] < dear["cost_usd"] / 10
    assert "more money buys nothing" in " ".join(dear["warnings"])


@pytest.mark.parametrize("seed", range(2, 4))
def test_where_questions_give_nothing_away_each_point_still_spends_its_forecast(seed):
    log = unworded(60, seed)
    policy = saved(log, caps=[512]).policy
    new = read_log(unworded(800, seed + 10))
    for point in policy.ladder[2::3]:
        spent = replay_policy(policy, new, budget=1000 * point.forecast.cost_usd).cost_usd
        assert spent == pytest.approx(point.forecast.cost_usd, rel=0.3)


def test_a_later_budget_that_buys_the_baseline_gets_nothing_worse():
    result = saved(LOG, max_drop=1)
    for point in result.policy.ladder:
        assert point.forecast.saving > 0 or point.forecast.accuracy_difference >= 0
    assert result.policy.at(50).plans == saved(LOG, budget=50).policy.plans
    assert result.ladder["cost_usd"].is_unique


def test_fitting_again_into_a_folder_keeps_its_pins_until_they_are_dropped(cli, tmp_path):
    LOG.head(120).assign(site=["oslo"] * 60 + ["rome"] * 60).to_csv(log := tmp_path / "log.csv")
    PRICES.to_csv(prices := tmp_path / "prices.csv")

    def pins_after(*flags):
        options = "--prices", prices, "--out", tmp_path / "policy", "--max-stages", 1, "--method", "ridge"
        assert cli("fit", log, *options, *flags).code == 0
        return [(pin.key, pin.value, pin.models) for pin in Policy.load(tmp_path / "policy").pins]

    assert pins_after("--pin", "site=oslo:small") == pins_after() == [("site", "oslo", ("small",))]
    assert pins_after("--pin", "none") == []
