import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from capwise.serve import drift


@given(st.integers(1, 5000), st.floats(0, 1))
def test_a_shares_interval_is_wilsons(n, fraction):
    hits = round(n * fraction)
    ours, theirs = drift.share(hits / n, n), binomtest(hits, n).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize(
    ("observed", "n", "good", "expected"),
    [
        (0.21, 100_000, 0, "ok"),  # certain, but within the tolerance
        (0.30, 40, 0, "ok"),  # large, but within the noise
        (0.30, 4000, 0, "drift"),
        (0.10, 4000, 0, "drift"),
        (0.10, 4000, -1, "better"),
        (0.30, 4000, -1, "drift"),
        (1.0, 29, 0, "too few"),
    ],
)
def test_drift_is_a_change_beyond_both_noise_and_tolerance(observed, n, good, expected):
    forecast = drift.share(0.2, 100_000)
    assert drift.verdict(drift.share(observed, n), forecast, tolerance=0.02, good=good, figures=8) == expected


@pytest.mark.parametrize("requests", [30, 300, 10_000])
def test_unchanged_traffic_seldom_raises_an_alarm_even_with_rare_dear_requests(requests):
    random = np.random.default_rng(0)

    def alarm():
        fitted, served = (random.random(n) < 0.04 for n in (1000, requests))
        cost = drift.mean(1 + 50.0 * fitted, np.arange(1000))
        pairs = [
            (drift.mean(1 + 50.0 * served, np.arange(requests), cost), cost),
            (drift.share(served.mean(), requests), drift.share(fitted.mean(), 1000)),
        ]
        return any(drift.verdict(*pair, tolerance=0, good=0, figures=2) == "drift" for pair in pairs)

    assert np.mean([alarm() for _ in range(1000)]) <= 0.05


def test_calls_that_repeat_their_conversation_add_no_certainty():
    values = (np.random.default_rng(0).random(200) < 0.3).astype(float)
    once = drift.rate(values, np.arange(200))
    repeated = drift.rate(np.repeat(values, 20), np.repeat(np.arange(200), 20))
    assert (repeated.low, repeated.high, repeated.n) == pytest.approx((once.low, once.high, 200), abs=0.001)
