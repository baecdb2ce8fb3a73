import numpy as np
import pytest

from capwise.serve.canary import more_labels, verdict
from capwise.serve.sequential import Sample, cost_ratio, score_difference

LIMIT = 0.03


def daily_verdicts(random, success, drop, share, daily, days):
    own = random.binomial(daily, share, days)
    counts = np.stack([daily - own, own], axis=1)
    passes = random.binomial(counts, [success, success - drop]).cumsum(axis=0)
    for sizes, hits in zip(counts.cumsum(axis=0), passes, strict=True):
        groups = (passing(size, hit / max(size, 1)) for size, hit in zip(sizes, hits, strict=True))
        yield verdict(score_difference(*groups), LIMIT)


def passing(count, rate):
    return Sample(count, rate, rate * (1 - rate))


@pytest.mark.parametrize(("success", "share"), [(0.8, 0.5), (0.97, 0.5), (0.97, 0.05)])
def test_looking_daily_gives_at_most_5_percent_false_verdicts(success, share):
    random = np.random.default_rng(0)
    runs = [set(daily_verdicts(random, success, LIMIT, share, 200, 40)) for _ in range(400)]
    assert np.mean([run != {"undecided"} for run in runs]) <= 0.05


@pytest.mark.parametrize(
    ("success", "share", "power"), [(0.97, 0.5, 0.99), (0.9, 0.5, 0.95), (0.97, 0.2, 0.95), (0.97, 0.1, 0.85)]
)
def test_a_loss_of_ten_points_is_worse_by_3000_labels(success, share, power):
    random = np.random.default_rng(0)
    runs = [set(daily_verdicts(random, success, 0.10, share, 300, 10)) for _ in range(300)]
    assert np.mean(["worse" in run for run in runs]) >= power
    assert not any("within" in run for run in runs)


def test_a_small_group_that_has_not_failed_yet_is_not_within():
    assert verdict(score_difference(passing(100_000, 0.97), passing(60, 1.0)), LIMIT) == "undecided"


def test_steady_scores_decide_sooner_than_passes_and_fails():
    steady, binary = Sample(500, 0.8, 0.05**2), passing(500, 0.8)
    assert verdict(score_difference(steady, steady), LIMIT) == "within"
    assert verdict(score_difference(binary, binary), LIMIT) == "undecided"


@pytest.mark.parametrize(("rate", "decided"), [(0.85, "worse"), (0.95, "within")])
def test_the_labels_asked_for_would_just_decide(rate, decided):
    more = more_labels(passing(50, rate), passing(200, 0.95), LIMIT)
    for share_of_them, expected in ((0.85, "undecided"), (1.1, decided)):
        growth = 1 + share_of_them * more / 250
        drop = score_difference(passing(200 * growth, 0.95), passing(50 * growth, rate))
        assert verdict(drop, LIMIT) == expected


def test_no_number_of_labels_decides_a_drop_at_the_limit():
    assert more_labels(passing(500, 0.87), passing(500, 0.9), LIMIT) is None


def test_the_savings_interval_holds_at_every_look():
    random = np.random.default_rng(0)

    def misses():
        own, baseline = random.lognormal(0, 1, (2, 10, 50))
        ratios = (cost_ratio(Sample.of(own[:day] / 2), Sample.of(baseline[:day])) for day in range(1, 11))
        return any(not ratio.low < 0.5 < ratio.high for ratio in ratios)

    assert np.mean([misses() for _ in range(200)]) <= 0.05
