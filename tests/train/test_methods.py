import subprocess
import sys

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from capwise import CapwiseError, Policy, evaluate, fit
from tests.fitting import job_of
from tests.tables import PRICES, planted

PEERS = ["knn", "clusters", "ridge"]
LOG = planted(120)
COOKING = planted(30, seed=9).query("domain == 'cooking'")["question"].unique()


def on_words(estimator):
    return make_pipeline(TfidfVectorizer(), estimator)


def on_columns(*numbers):
    columns = make_column_transformer((TfidfVectorizer(), "question"), (StandardScaler(), list(numbers)))
    return make_pipeline(columns, LogisticRegression())


def routes_by_the_rule(policy):
    chosen = [policy.route(text, cap=512).stages[0].model for text in COOKING]
    return chosen.count("small") > 0.6 * len(chosen)


def estimates(method, log=LOG, **options):
    job = job_of(log, method=method, max_stages=1, **options)
    return job, *job.method.learn(job.examples.take(np.arange(90)))


EVERY = ["blend", *PEERS, on_words(LogisticRegression()), on_columns("cap", "log_words")]


@pytest.mark.parametrize("method", EVERY)
def test_a_predictor_gives_new_questions_what_it_estimated_for_like_ones(method):
    job, predictor, fitted = estimates(method)
    again = predictor.predict(job.examples.questions[np.arange(90, 120)])
    for domain in range(3):
        assert again.success[domain::3].mean(0) == pytest.approx(fitted.success[domain::3].mean(0), abs=0.12)
    assert again.output_tokens.mean(0) == pytest.approx(fitted.output_tokens.mean(0), rel=0.15)


@pytest.mark.parametrize("method", EVERY)
def test_no_method_reads_the_outcomes_of_test_questions(method):
    flipped = LOG.assign(correct=LOG["correct"].where(LOG["question_id"] < "q00090", 1 - LOG["correct"]))
    assert (estimates(method)[2].success == estimates(method, flipped)[2].success).all()


@pytest.mark.parametrize("method", EVERY)
def test_estimates_for_training_questions_are_out_of_fold(method):
    coins = LOG.assign(correct=np.random.default_rng(0).integers(0, 2, len(LOG)), output_tokens=50)
    job, _, fitted = estimates(method, coins)
    said, seen = (values[:90] - values[:90].mean(axis=0) for values in (fitted.success, job.examples.score))
    assert (said * seen).sum() <= 0.2 * np.linalg.norm(said) * np.linalg.norm(seen) + 1e-6


@pytest.mark.parametrize("method", PEERS)
def test_a_peer_is_saved_and_runs_on_numpy_alone(method, tmp_path):
    policy = fit(LOG, PRICES, method=method, budget=1)
    policy.save(tmp_path / "policy")
    loaded = Policy.load(tmp_path / "policy")
    assert routes_by_the_rule(loaded)
    assert [loaded.route(text) for text in COOKING] == [policy.route(text) for text in COOKING]
    assert loaded.explain(COOKING[0]).features.empty
    script = (
        f"import sys, capwise; capwise.Policy.load({str(tmp_path / 'policy')!r}).route('Bake a cake')\n"
        "assert not {'scipy', 'sklearn', 'pandas', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("estimator", [LogisticRegression(C=30), Ridge(), LinearSVC()])
def test_an_estimator_routes_in_memory_and_is_not_saved(estimator, tmp_path):
    policy = fit(LOG, PRICES, method=on_words(estimator), budget=1)
    assert routes_by_the_rule(policy)
    assert len(policy.id) == 12
    with pytest.raises(CapwiseError, match="no pickles"):
        policy.save(tmp_path / "policy")
    assert not list(tmp_path.iterdir())


def test_a_classifier_copes_with_partial_credit_and_a_model_that_is_always_right():
    log = LOG.assign(
        correct=np.where(LOG["model"] == "large", 1, 0.1 + 0.8 * LOG["correct"]), output_tokens=50
    )
    job, _, fitted = estimates(on_words(LogisticRegression()), log)
    assert (fitted.success[:, job.examples.layout.top[job.examples.models.index("large")]] == 1).all()


def test_an_estimator_over_columns_routes():
    assert routes_by_the_rule(fit(LOG, PRICES, method=on_columns("cap"), budget=1, max_stages=1, caps=[128]))


class Fits:
    """It reads the frame only to predict."""

    def fit(self, frame, y):
        pass

    def predict(self, frame):
        return 10 * np.expm1(frame["log_words"]) < frame["cap"]


@pytest.mark.parametrize("estimator", [XGBClassifier(n_estimators=10, n_jobs=1), Fits()])
def test_an_estimator_learns_which_questions_need_a_larger_cap(estimator):
    wordy = LOG["question_id"].str[-1].isin(list("13579"))
    log = LOG.assign(question=LOG["question"] + np.where(wordy, " and so on" * 8, ""), correct=1)
    log = log.assign(output_tokens=np.where(wordy, 300, 100) + LOG.index % 20, finish_reason="stop")
    job, predictor, _ = estimates(estimator, log)
    unseen = np.arange(90, 120)
    success = predictor.predict(job.examples.questions[unseen]).success
    assert ((success > 0.5) == job.examples.label[unseen]).all()


class Constant:
    def __init__(self, value=0.5):
        self.value = value

    def fit(self, texts, y):
        pass

    def predict(self, texts):
        return [self.value] * len(texts)


def test_methods_are_set_side_by_side_with_paired_intervals():
    result = evaluate(LOG, PRICES, method=["ridge", Constant(), Constant()], max_stages=1)
    rows = result.methods.set_index("method")
    assert (result.method, list(rows.index)) == ("ridge", ["ridge", "Constant", "Constant 2"])
    assert rows.loc["ridge", "gap_closed"] == result.scores.query("policy == 'router'")["gap_closed"].iloc[0]
    assert (
        rows.loc["ridge", "gap_closed_difference_low"] == rows.loc["ridge", "gap_closed_difference_high"] == 0
    )
    blind = rows.loc["Constant"]
    assert blind["gap_closed_difference"] == pytest.approx(
        blind["gap_closed"] - rows.loc["ridge", "gap_closed"]
    )
    assert blind["gap_closed_difference_high"] < 0 < blind["brier_difference_low"]


def test_the_command_compares_methods(cli, tmp_path):
    planted(60).to_csv(tmp_path / "log.csv", index=False)
    PRICES.to_csv(tmp_path / "prices.csv", index=False)
    given = tmp_path / "log.csv", "--prices", tmp_path / "prices.csv", "--method", "knn, ridge"
    assert "Less knn" in cli("evaluate", *given, "--max-stages", 1).out
    assert "side by side" in cli("fit", *given, "--out", tmp_path / "policy").err


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("forest", "one of blend, paper, knn, clusters, ridge, not 'forest'"),
        (Ridge, r"write Ridge\(\)"),
        (TfidfVectorizer(), "predict or predict_proba"),
        (on_columns("length"), r"(?s)Given texts: .*Given a data frame: .*The frame has question, cap"),
        (Constant(np.nan), "Constant.predict must give a finite number"),
    ],
)
def test_a_method_that_cannot_work_is_named(method, message):
    with pytest.raises(CapwiseError, match=message):
        fit(planted(30), PRICES, method=method, max_stages=1)


def test_questions_that_read_alike_do_not_give_their_own_labels_away():
    numbers = np.arange(len(LOG)) // 3 + 1000
    coins = np.random.default_rng(0).integers(0, 2, len(LOG))
    log = LOG.assign(
        question=[f"What is the code of item {n}?" for n in numbers], correct=coins, output_tokens=50
    )
    job, _, fitted = estimates("blend", log)
    assert ((fitted.success - job.examples.score[:90]) ** 2).mean() > 0.23
