import numpy as np
import pytest
from rich.console import Console

from capwise import CapwiseError, evaluate
from capwise.core.files import to_json
from capwise.report.evaluation import render_evaluation
from tests.tables import PRICES, planted


def overall(frame, **where):
    rows = frame[frame["domain"].isna()]
    for name, value in where.items():
        rows = rows[rows[name] == value]
    return rows.iloc[-1]


@pytest.fixture(scope="module")
def result():
    return evaluate(planted(450), PRICES, max_stages=1)


def test_a_planted_rule_recovers_most_of_the_oracle_gap(result):
    assert overall(result.scores, policy="router")["gap_closed_low"] > 0.5
    assert overall(result.fixed_caps, cap=512)["fixed_cap_gap_vs_trained"] > 0.75
    assert result.verdict.startswith("The router closes")


def test_each_arm_is_as_counted_by_hand_and_a_cut_reply_is_no_success(result):
    rows = planted(450).query("model == 'medium'")
    arm = overall(result.arms, arm="medium@128")
    assert arm["accuracy"] == pytest.approx((rows["correct"] * (rows["output_tokens"] <= 128)).mean())
    assert arm["truncation_rate"] == pytest.approx((rows["output_tokens"] > 128).mean())
    assert arm["cost_usd"] == pytest.approx(
        (20 * 0.3 + rows["output_tokens"].clip(upper=128) * 1.2).mean() / 1e6
    )


def test_predictions_are_calibrated_and_need_both_cap_and_question(result):
    bins, row = result.calibration, overall(result.predictions)
    assert (bins["share"] * (bins["predicted"] - bins["observed"]).abs()).sum() < 0.07
    assert row["brier"] < min(row["brier_without_cap"], row["brier_without_question"]) - 0.02


def test_every_domain_has_its_own_rows(result):
    for frame in (result.scores, result.policy, result.fixed_caps, result.baselines, result.arms):
        assert set(frame["domain"].dropna()) == {"algebra", "history", "cooking"}


@pytest.mark.parametrize("seed", [0, 1])
def test_shuffled_labels_give_no_gain(seed):
    """Each question gets another's outcomes, whole."""
    log = planted(300, seed).drop(columns="domain")
    texts = log["question"].unique()
    log["question"] = np.repeat(np.random.default_rng(seed).permutation(texts), 3)
    shuffled = evaluate(log, PRICES, max_stages=1)
    assert overall(shuffled.scores, policy="router")["gap_closed"] < 0.05
    assert overall(shuffled.policy)["frontier_gain_low"] <= 0
    assert shuffled.verdict.startswith("The router is no better than a fixed arm here: use ")


def test_one_measure_of_the_gap_is_shown_within_domains_and_across_them(result):
    within, across = (overall(result.gaps, policy="router", split=split) for split in ("folds", "domain"))
    assert within["gap_closed"] == overall(result.scores, policy="router")["gap_closed"]
    assert across["gap_closed_high"] < 0.05  # no domain's words say anything of another's
    console = Console(width=200, record=True)
    console.print(render_evaluation(result))
    lines = console.export_text().splitlines()
    assert max(len(line) for line in lines if "───" in line) <= 100
    assert not [line for line in lines if "recover" in line]
    row = next(line for line in lines if line.startswith("router"))
    assert f"{within['gap_closed']:.1%} (" in row
    assert f"{across['gap_closed']:.1%} (" in row


def test_seeds_are_averaged_for_each_method_on_each_split():
    log, given = (
        planted(60).query("domain != 'history' and model != 'medium'"),
        {"max_stages": 1, "caps": [512]},
    )
    both = evaluate(log, PRICES, method=["knn", "ridge"], seeds=2, **given).gaps
    alone = [
        evaluate(log, PRICES, method="ridge", seed=seed, split="domain", **given).gaps for seed in (0, 1)
    ]
    for split in ("folds", "domain"):
        each = [overall(gaps, split=split, policy="router")["gap_closed"] for gaps in alone]
        assert overall(both, method="ridge", split=split)["gap_closed"] == pytest.approx(np.mean(each))


def test_a_domain_that_cannot_be_held_out_is_named():
    log = planted(60).assign(domain=lambda rows: np.where(rows["question_id"] < "q00005", "rare", "usual"))
    result = evaluate(log, PRICES, max_stages=1, method="ridge")
    assert "too few questions would be left to learn from: usual" in result.warnings[0]
    assert "n/a" in result._repr_html_()


def test_no_label_of_a_test_domain_moves_a_decision():
    log = planted(120)
    flipped = log.assign(correct=log["correct"].mask(log["domain"] == "cooking", 1 - log["correct"]))
    given = {"test": ["cooking"], "max_stages": 1, "method": "ridge", "budget": 0.5}
    one, other = (overall(evaluate(each, PRICES, **given).policy) for each in (log, flipped))
    assert one["cost_usd"] == other["cost_usd"]
    assert one["accuracy"] != other["accuracy"]


def test_a_held_out_domain_is_unfamiliar_and_gets_the_baseline():
    held_out = evaluate(planted(150), PRICES, split="domain", max_stages=1)
    assert overall(held_out.policy)["unfamiliar_rate"] > 0.9
    assert abs(overall(held_out.policy)["accuracy_difference"]) < 0.03


def test_chosen_domains_and_two_model_scores():
    log = planted(150).query("model != 'medium'")
    chosen = evaluate(log, PRICES, train=["algebra", "history"], max_stages=1)
    assert (chosen.split, chosen.questions) == ("chosen", 50)
    assert overall(evaluate(log, PRICES, max_stages=1).predictions)["apgr"] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": ["algebra"], "test": ["algebra"]}, "not be out of sample"),
        ({"test": ["law"]}, "no domain 'law'"),
        ({"split": "random"}, "folds or domain"),
        ({"seeds": 0}, "1 or more"),
    ],
)
def test_bad_splits_are_named(options, message):
    with pytest.raises(CapwiseError, match=message):
        evaluate(planted(90), PRICES, **options)


def test_two_dask_workers_give_the_same_results():
    distributed = pytest.importorskip("distributed")
    log = planted(60)
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = evaluate(log, PRICES, scheduler=cluster.scheduler_address)
        with distributed.Client(cluster) as client:
            tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(tasks.values()) >= 2
    assert to_json(remote) == to_json(evaluate(log, PRICES))
