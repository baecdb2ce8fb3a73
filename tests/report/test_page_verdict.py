"""The first sentences say no more than the figures do."""

from dataclasses import replace

import numpy as np
import pytest

from capwise.report.page.domains import domain_table
from capwise.report.page.verdict import verdict
from capwise.study.whole import run_study
from tests.tables import PRICES, planted


@pytest.fixture(scope="module")
def study():
    return run_study(planted(300), PRICES, max_stages=1)


def said(study, **changes):
    changed = replace(study, fit=replace(study.fit, **changes))
    result = verdict(changed, domain_table(changed))
    return " ".join([result.headline, result.saving, *result.certainty])


@pytest.mark.parametrize(
    ("name", "value", "low", "high", "words"),
    [
        ("saving", 0.6, 0.5, 0.7, "It costs 60% less than the baseline, large@512."),
        ("saving", -0.25, -0.3, -0.2, "It costs 25% more than the baseline, large@512."),
        ("saving", 0.03, -0.02, 0.08, "3% less than the baseline, large@512, which is within noise."),
        ("saving", 0.997, 0.996, 0.998, "It costs 99.7% less"),
        ("saving", np.nan, np.nan, np.nan, "large@512, is free"),
        ("accuracy_difference", 0.0, -0.017, 0.02, "cannot rule out a loss of 1.7 points"),
        ("accuracy_difference", -0.02, -0.03, -0.01, "less accurate than the baseline, by 1.0 to 3.0 points"),
        ("accuracy_difference", 0.02, 0.01, 0.03, "more accurate than the baseline, by 1.0 to 3.0 points"),
        ("accuracy_difference", 0.0, 0.0, 0.0, "no loss of accuracy"),
        ("frontier_gain", 0.02, 0.01, 0.03, "It beats the best mix of fixed arms"),
        ("frontier_gain", 0.01, -0.01, 0.03, "not clearly better than the best mix of fixed arms"),
        ("frontier_gain", 1e-12, 1e-13, 1e-11, "not clearly better than the best mix of fixed arms"),
        ("frontier_gain", -0.02, -0.03, -0.01, "worse than the best mix of fixed arms"),
    ],
)
def test_the_wording_follows_the_interval(study, name, value, low, high, words):
    standing = replace(study.fit.standing, **{name: value, f"{name}_low": low, f"{name}_high": high})
    assert words in said(study, standing=standing)


def test_a_fixed_arm_is_named_and_claims_no_gain_from_routing(study):
    text = said(study, family="fixed arm", fold_families=("fixed arm",) * 5)
    assert text.startswith(f"Deploy one fixed arm: {study.fit.plans['plan'][0]} ")
    assert "mix of fixed arms" not in text


@pytest.mark.parametrize("saving", [0.0, 0.3])
def test_the_baseline_is_never_credited_with_what_other_folds_saved(study, saving):
    baseline = study.fit.plans["plan"][0]
    standing = replace(study.fit.standing, baseline=baseline, saving=saving, accuracy_difference=0.0)
    text = said(study, family="fixed arm", standing=standing)
    assert text.startswith(f"Deploy the baseline: {baseline} The study found no saving")
    assert ("are not the baseline's" in text) == (saving > 0)


def test_a_domain_that_the_mean_hides_is_named(study):
    """Only the dear model knows algebra, and the router matches its mean without it."""
    assert "It loses most in algebra" in said(study)


def test_folds_that_chose_otherwise_are_counted(study):
    assert "folds" not in said(study, fold_families=("router",) * 5)
    assert "In 2 of 5 folds" in said(study, fold_families=("router",) * 3 + ("cascade",) * 2)
