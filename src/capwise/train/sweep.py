"""Each family's policy at every exchange rate, and how much the training trials flatter it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.replay.calibrated import Optimism
from capwise.replay.frontier import hull
from capwise.replay.intervals import Bootstrap, ratio
from capwise.train.candidates import Candidates, Family
from capwise.train.points import Points
from capwise.train.shortlist import chosen

# Among equals, a resample's winner owes half its lead to the sample's own luck, which resampling cannot see.
_UNSEEN_LUCK = math.sqrt(2)
_DRAWS = 100  # leaves an error of a twentieth of a standard error


@dataclass(frozen=True, eq=False)
class Sweep:
    choice: Ints  # [rates, trials]
    score: Floats  # [training trials, rates], as is the cost
    cost_usd: Floats
    lost: Floats  # [rates]: the accuracy that new questions will not show; and so are the standard errors
    error: Floats
    cost_error_usd: Floats

    def optimism(self, step: int) -> Optimism:
        # Folds share most of their questions, so where one plan was very lucky they all pick it, and see
        # least of the luck. The correction is therefore taken to be as uncertain as it is large.
        error = math.hypot(self.error[step], self.lost[step])
        return Optimism(float(self.lost[step]), error, float(self.cost_error_usd[step]))


def sweep(points: Points, candidates: Candidates, family: Family) -> Sweep:
    """The optimism of fitting is what the policy appears to earn, less what it earns where each inner
    fold's plans were searched for, predicted and picked without that fold.
    """
    split, shortlist, rates = points.split, candidates.shortlist, points.rates
    final, unseen = candidates.choices(family, rates, final=True), candidates.choices(family, rates)
    score, cost = chosen(shortlist.score, final), chosen(shortlist.cost_usd, final)
    cost_gap = cost - chosen(shortlist.cost_usd, unseen)
    gap = score - chosen(shortlist.score, unseen) - rates[:, None] * cost_gap
    error = np.array([points.error(one) for one in gap])
    # One rate's gap is mostly noise. It grows with how much the folds disagree, so that ratio is pooled.
    lost = error * np.nan_to_num(ratio(split.mean(gap.T).sum(), error.sum())).clip(0)
    # The bill is the less sure, the more the folds differ in the plans that they pick.
    cost_error = np.array([points.error(one) for one in cost_gap])
    return Sweep(final, score.T[split.train], cost.T[split.train], lost, error, cost_error)


def with_selection(points: Points, sweeps: Mapping[Family, Sweep]) -> dict[Family, Sweep]:
    """Adds the optimism of picking, at each spend, the best of all these and the fixed arms.

    That is by how much the winner on a resample of the questions does better there than on the questions.
    """
    examples, split = points.examples, points.split
    bootstrap = Bootstrap(examples.grid.group[split.train], split.weight, split.seed, _DRAWS)
    scores = [examples.score[split.train], *(one.score - one.lost for one in sweeps.values())]
    costs = [examples.cost_usd[split.train], *(one.cost_usd for one in sweeps.values())]
    accuracy, cost = bootstrap.means(np.hstack(scores)), np.average(np.hstack(costs), 0, split.weight)
    lucks = accuracy[1:] - accuracy[1:].mean(axis=0)
    winners = [hull(cost, accuracy[0] + luck) for luck in lucks]

    def flattered(one: Sweep) -> Sweep:
        spend = np.average(one.cost_usd, 0, split.weight)
        each = [np.interp(spend, cost[won], luck[won]) for won, luck in zip(winners, lucks, strict=True)]
        return replace(one, lost=one.lost + _UNSEEN_LUCK * np.mean(each, axis=0).clip(0))

    return {family: flattered(one) for family, one in sweeps.items()}
