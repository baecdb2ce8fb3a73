"""How often the canary's verdict is false when it is read every day, and how soon it comes.

Usage: python experiments/canary.py [RUNS]
The labels and costs are generated. Exits 1 if a verdict is false in over 5% of the runs of any setting.
"""

import sys
from collections.abc import Iterator
from itertools import product

import numpy as np

from capwise.serve.canary import verdict
from capwise.serve.sequential import Sample, cost_ratio, score_difference

LIMIT = 0.03
SHARES = 0.5, 0.2, 0.1, 0.05
SUCCESSES = 0.6, 0.8, 0.97  # of the baseline


def looks(
    random: np.random.Generator, success: float, drop: float, share: float, daily: int, days: int
) -> Iterator[tuple[Sample, Sample]]:
    """The baseline's and the policy's labels so far, at the end of each day."""
    own = random.binomial(daily, share, days)
    counts = np.stack([daily - own, own], axis=1)
    passes = random.binomial(counts, [success, success - drop]).cumsum(axis=0)
    means = passes / np.maximum(counts.cumsum(axis=0), 1)
    for today in zip(counts.cumsum(axis=0).tolist(), means.tolist(), strict=True):
        baseline, policy = (
            Sample(count, mean, mean * (1 - mean)) for count, mean in zip(*today, strict=True)
        )
        yield baseline, policy


def verdicts(seen: Iterator[tuple[Sample, Sample]]) -> list[str]:
    return [verdict(score_difference(*groups), LIMIT) for groups in seen]


def false_verdicts(random: np.random.Generator, runs: int) -> float:
    """At a drop of exactly the limit, which is the hardest case, either verdict counts as false."""
    print("Runs with a false verdict on any of 90 days, at 30 and at 1,000 labels a day")
    worst = 0.0
    for success, share in product(SUCCESSES, SHARES):
        rates = [
            np.mean(
                [
                    set(verdicts(looks(random, success, LIMIT, share, daily, 90))) != {"undecided"}
                    for _ in range(runs)
                ]
            )
            for daily in (30, 1000)
        ]
        print(f"  baseline {success:.0%}, canary {share:.0%}: {rates[0]:.1%}, {rates[1]:.1%}")
        worst = max(worst, *rates)
    return worst


def time_to_verdict(random: np.random.Generator, runs: int, drop: float, right: str, daily: int) -> None:
    print(
        f"A drop of {100 * drop:g} points, {daily} labels a day: '{right}' by 3,000 labels; the median labels"
    )
    for success, share in product(SUCCESSES, SHARES):
        needed = [labels_needed(looks(random, success, drop, share, daily, 500), right) for _ in range(runs)]
        in_time = np.mean(np.array(needed) <= 3000)
        print(f"  baseline {success:.0%}, canary {share:.0%}: {in_time:.0%}; {np.median(needed):,.0f}")


def labels_needed(seen: Iterator[tuple[Sample, Sample]], right: str) -> float:
    for baseline, policy in seen:
        if verdict(score_difference(baseline, policy), LIMIT) == right:
            return baseline.count + policy.count
    return np.inf


def saving_misses(random: np.random.Generator, runs: int) -> None:
    print("Runs in which the saving's interval missed on any of 30 days: log-normal costs, 300 a day")
    for sigma, share in product((0.5, 1.0, 1.5), (0.5, 0.05)):
        own = round(300 * share)
        misses = 0
        for _ in range(runs):
            policy, baseline = (random.lognormal(0, sigma, (30, count)) for count in (own, 300 - own))
            ratios = (cost_ratio(Sample.of(policy[:day]), Sample.of(baseline[:day])) for day in range(1, 31))
            misses += any(ratio.low > 1 or ratio.high < 1 for ratio in ratios)
        print(f"  sigma {sigma}, canary {share:.0%}: {misses / runs:.1%}")


def main(runs: int = 500) -> int:
    random = np.random.default_rng(0)
    worst = false_verdicts(random, runs)
    time_to_verdict(random, runs, 0.10, "worse", 100)
    time_to_verdict(random, runs, 0.0, "within", 500)
    saving_misses(random, runs)
    return int(worst > 0.05)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
