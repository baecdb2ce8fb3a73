"""Trees as arrays, against XGBoost itself."""

import json

import numpy as np
import pytest
import xgboost

from capwise.policy.formats import ubjson
from capwise.predict.trees import Trees
from capwise.train.trees import boost

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.normal(size=(300, 6)).round(1).astype(np.float32)  # rounded, so that some meet a threshold
TARGET = (FEATURES[:, 0] * FEATURES[:, 2] - FEATURES[:, 1] + RANDOM.normal(size=300) > 0) * 1.0
DATA = xgboost.DMatrix(FEATURES, TARGET, base_margin=np.zeros(300), nthread=1)


@pytest.mark.parametrize("settings", [{"max_depth": 1}, {"max_depth": 4}, {"max_depth": 7}, {"gamma": 1e9}])
@pytest.mark.parametrize(("form", "parse"), [("json", json.loads), ("ubj", ubjson.loads)])
def test_margins_and_shap_values_are_xgboosts(settings, form, parse):
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1, **settings}, DATA, 8)
    trees = Trees.from_xgboost(parse(bytes(booster.save_raw(form))))
    assert trees.margin(FEATURES) == pytest.approx(booster.predict(DATA, output_margin=True), abs=1e-5)
    expected = booster.predict(DATA, pred_contribs=True)[:, :-1]
    assert trees.contributions(FEATURES) == pytest.approx(expected, abs=1e-5)


def test_a_row_gets_the_same_margin_alone_as_in_a_batch_to_the_bit():
    trees = boost(FEATURES, TARGET, np.ones(300), np.zeros(300), 150, {"max_depth": 4})
    margin = trees.margin(FEATURES)
    assert np.corrcoef(margin, TARGET)[0, 1] > 0.7
    assert margin.tolist() == [trees.margin(row[None]).item() for row in FEATURES]
