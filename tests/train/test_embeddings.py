import shutil
import sys

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from capwise import CapwiseError, Policy, fit
from capwise.predict import embeddings
from capwise.predict.embeddings import MINILM, Embedder
from tests.tables import PRICES, planted
from tests.train.test_methods import estimates, routes_by_the_rule


@pytest.fixture(scope="module")
def minilm():
    pytest.importorskip("onnxruntime")
    try:
        return Embedder.of(MINILM)
    except CapwiseError as error:
        pytest.skip(str(error))


def test_paraphrases_are_near_and_a_long_text_is_cut(minilm):
    one, same, other, long, _ = minilm.embed(
        ["Bake a cake", "How do I cook muffins", "Solve for x", "word " * 999, ""]
    )
    assert one @ same > one @ other + 0.1
    assert long == pytest.approx(minilm.embed(["word " * 254])[0])


@pytest.mark.parametrize("method", ["blend", "paper", "knn", "clusters", "ridge", Ridge()])
def test_every_method_reads_embeddings_alike_in_training_and_after(minilm, method):
    job, predictor, fitted = estimates(method, embeddings=MINILM)
    questions = job.examples.questions[np.arange(90, 120)]
    asked = type(questions)(**vars(questions) | {"embeddings": minilm.embed(questions.texts)})
    assert asked.embeddings == pytest.approx(questions.embeddings, abs=1e-4)
    assert predictor.predict(asked).success[::3].mean(0) == pytest.approx(
        fitted.success[::3].mean(0), abs=0.15
    )


def test_the_papers_recipe_is_fitted_saved_and_explained(minilm, tmp_path):
    fit(planted(90), PRICES, method="paper", budget=1).save(tmp_path / "policy")
    policy = Policy.load(tmp_path / "policy")
    assert routes_by_the_rule(policy)
    assert policy.explain("Bake a cake").features["feature"].str.startswith("embedding").any()


def test_a_policy_refuses_a_folder_whose_model_has_changed_or_gone(minilm, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    shutil.copy(embeddings._file(MINILM, embeddings._WEIGHTS), folder / "model.onnx")
    shutil.copy(embeddings._file(MINILM, ["tokenizer.json"]), folder)
    fit(planted(90), PRICES, embeddings=folder, budget=1, max_stages=1).save(tmp_path / "policy")
    policy = Policy.load(tmp_path / "policy")
    assert routes_by_the_rule(policy)
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    embeddings._load.cache_clear()
    with pytest.raises(CapwiseError, match="not the embedding model that the policy was fitted with"):
        policy.route("Bake a cake")
    shutil.rmtree(folder)
    embeddings._load.cache_clear()
    with pytest.raises(CapwiseError, match="no such folder"):
        policy.require_runnable()


def test_without_the_extra_the_error_names_it(monkeypatch):
    embeddings._load.cache_clear()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(CapwiseError, match="'embed' extra"):
        fit(planted(30), PRICES, method="paper")
