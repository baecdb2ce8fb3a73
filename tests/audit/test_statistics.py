import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from capwise.audit.composite import weight_to_move
from capwise.audit.sample import Sample, overall
from capwise.audit.significance import detectable_difference, holm, sign_test
from capwise.outcomes.grid import Grid
from capwise.outcomes.read import read_log
from tests.audit.constructed import run

EVERY = np.ones(40, bool)


@pytest.fixture(scope="module")
def sample():
    return Sample(Grid(read_log(run("a", "R" * 40))))


@given(st.integers(0, 60), st.integers(1, 60))
def test_the_sign_test_is_the_exact_binomial_test(wins, losses):
    assert sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


def test_holm_on_a_worked_example():
    assert list(holm(np.array([0.01, 0.04, 0.03, 0.005]))) == pytest.approx([0.03, 0.06, 0.06, 0.02])


def test_the_detectable_difference_is_found_about_four_times_in_five():
    difference = detectable_difference(200, 1000)
    chances = [0.1 + difference / 2, 0.1 - difference / 2, 0.8]
    wins, losses, _ = np.random.default_rng(0).multinomial(1000, chances, 4000).T
    assert (sign_test(wins, losses) < 0.05).mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("right", [0, 7, 40])
def test_shares_have_wilson_intervals(sample, right):
    found = overall(sample.share("x", np.arange(40) < right, EVERY))
    expected = stats.binomtest(right, 40).proportion_ci(method="wilson")
    assert (found["x_low"], found["x_high"]) == pytest.approx(tuple(expected))


def test_means_have_student_intervals(sample):
    values = np.random.default_rng(0).lognormal(size=40)
    found = overall(sample.mean("x", values, EVERY))
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found["x_low"], found["x_high"]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (4, 0), (9, 5)])
def test_differences_have_agresti_min_intervals(sample, wins, losses):
    gain = np.array([1.0] * wins + [-1.0] * losses + [0.0] * (40 - wins - losses))
    found = overall(sample.difference("x", gain, EVERY))
    margin = stats.norm.ppf(0.975) * np.sqrt(wins + losses + 1 - (wins - losses) ** 2 / 42)
    assert (found["x_low"] * 42, found["x_high"] * 42) == pytest.approx(
        (wins - losses - margin, wins - losses + margin)
    )


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 5)), min_size=2, max_size=6))
def test_the_weight_to_move_is_the_least_that_erases_the_lead(domains):
    lead, weight = np.array([*domains, (1, 1)], float).T
    weight /= weight.sum()
    lead *= 1 if lead @ weight >= 0 else -1
    # A linear programme over the weight taken from each domain and the weight given to each.
    size = len(lead)
    least = optimize.linprog(
        [1] * size + [0] * size,
        A_ub=[[*-lead, *lead]],
        b_ub=[-lead @ weight],
        A_eq=[[1] * size + [-1] * size],
        b_eq=[0],
        bounds=[(0, share) for share in weight] + [(0, None)] * size,
    )
    ever_behind = lead.min() < 0 or not lead @ weight
    assert weight_to_move(lead, weight) == pytest.approx(least.fun if ever_behind else np.inf, abs=1e-7)
