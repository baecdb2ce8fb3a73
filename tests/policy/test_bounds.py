import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from capwise.policy.bounds import Loss, largest_share
from capwise.policy.objective import DROP, SILENT, Objective
from capwise.replay.losses import loss_of


def loss(values, group=None):
    return loss_of(
        np.array(values, float), np.ones(len(values)), np.arange(len(values)) if group is None else group
    )


@given(st.integers(0, 59), st.sampled_from([0.8, 0.9, 0.99]))
def test_on_zeros_and_ones_the_bound_is_wilsons(lost, confidence):
    wilson = binomtest(lost, 60, alternative="less").proportion_ci(confidence, "wilson").high
    assert loss([1] * lost + [0] * (60 - lost)).bound(confidence) == pytest.approx(wilson)


def test_no_differing_answer_in_100_is_not_a_drop_of_nothing():
    assert loss([0] * 100).bound(0.9) == pytest.approx(0.016, abs=0.001)
    assert loss([0] * 100).bound(0.5) == 0


@pytest.mark.parametrize(("lost", "gained", "size"), [(0.01, 0, 100), (0.02, 0.005, 200), (0.08, 0.07, 500)])
def test_the_bound_on_a_paired_drop_holds_nine_times_in_ten(lost, gained, size):
    samples = np.random.default_rng(0).choice([1, -1, 0], (1500, size), p=[lost, gained, 1 - lost - gained])
    assert np.mean([loss(one).bound(0.9) >= lost - gained for one in samples]) > 0.885


def test_the_calls_of_a_conversation_are_one_sample():
    values = [1] * 4 + [0] * 36
    assert loss(np.repeat(values, 20), np.arange(40).repeat(20)).bound(0.9) == pytest.approx(
        loss(values).bound(0.9)
    )


def test_the_share_is_the_limit_over_the_bound():
    exact = Objective(max_drop_points=1, confidence=0.5)
    assert largest_share({DROP: Loss(0.04, 0, 100)}, {}, exact) == pytest.approx(0.25)
    assert largest_share({DROP: Loss(-0.01, 0, 100)}, {}, exact) == 1


def test_a_baseline_that_breaks_another_limit_needs_enough_of_the_policy():
    own, rest = {DROP: Loss(0.02, 0, 100), SILENT: Loss(0, 0, 100)}, {SILENT: Loss(0.1, 0, 100)}
    assert largest_share(own, rest, Objective(confidence=0.5, max_silent_failure_rate=0.06)) == pytest.approx(
        0.5
    )
    assert largest_share(own, rest, Objective(confidence=0.5, max_silent_failure_rate=0.04)) is None
