"""Turning a chosen option into a policy that stands without its training data."""

import numpy as np

from capwise.outcomes.grid import Ints
from capwise.routing.candidates import Candidates
from capwise.routing.choose import Option
from capwise.routing.manifest import Entry, Manifest
from capwise.routing.menu import stage_arms
from capwise.routing.paper import Paper
from capwise.routing.store import Parts
from capwise.scoring.folds import FOLDS


def assemble(candidates: Candidates, option: Option) -> tuple[Manifest, Parts]:
    menu, split, examples = candidates.menu, candidates.split, candidates.bench.examples
    kept = np.union1d(np.arange(len(examples.arms)), [*option.plans, option.safe])
    shares = np.bincount(option.choice[split.train], split.weight, len(menu.plans)) / split.weight.sum()
    reserves, handicap = (
        _reserves(candidates, option),
        menu.handicaps(np.array([option.rate]), candidates.trust)[0, FOLDS],
    )
    entries = tuple(
        Entry(
            menu.plans[index],
            "chosen" if index in option.plans else "reserve" if index in reserves else "unused",
            float(handicap[index]),
            float(shares[index]),
        )
        for index in kept
    )
    manifest = Manifest(
        method="paper" if isinstance(candidates.predictor, Paper) else "blend",
        family=option.family.value,
        arms=examples.arms,
        entries=entries,
        safe=int(np.searchsorted(kept, option.safe)),
        success_per_usd=option.rate,
        prices={model: (examples.grid.prices or {})[model] for model in examples.models},
    )
    rule = candidates.bench.rule if menu.learned[kept].any() else None
    return manifest, Parts(candidates.billing, candidates.predictor.select(kept), rule and rule.final())


def _reserves(candidates: Candidates, option: Option) -> Ints:
    """Arms for requests too long for the chosen plans: the best that has more room, and so on."""
    arms, room = candidates.bench.examples.arms, candidates.billing.room
    plans = [candidates.menu.plans[index] for index in (*option.plans, option.safe)]
    most = room[stage_arms(plans, arms)].min(axis=0).max()
    score, cost = candidates.menu.means[:, FOLDS, : len(arms)]
    reserves = []
    for arm in np.argsort(option.rate * cost - score, kind="stable"):
        # A smaller cap on the same window frees a little room at the price of cutting most replies.
        if candidates.menu.offered[FOLDS, arm] and room[arm] > 1.5 * most:
            reserves.append(arm)
            most = room[arm]
    return np.array(reserves, int)
