"""Plans that ask one arm again: until its reply passes a check, or to see whether two replies agree."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from capwise.core.arm import Arm, LaterSample
from capwise.core.arrays import Bools
from capwise.plans.check import Agrees, Finished
from capwise.plans.plan import Plan, Stage
from capwise.replay.engine import with_cache
from capwise.replay.frontier import hull
from capwise.replay.samples import with_samples
from capwise.search.verdicts import Verdicts
from capwise.train.examples import Examples

# Of the questions that an arm answered. Where only some were asked again, those are seldom a random few.
_LEAST_SAMPLED = 0.95


def retries(verdicts: Verdicts, usable: Bools, max_stages: int) -> list[Plan]:
    """Those that are best at some exchange rate. There are none on a log without samples."""
    examples, plans = verdicts.examples, list(dict.fromkeys(_tried(verdicts, usable, max_stages)))
    if not plans:
        return []
    runs = (with_cache(examples.grid, verdicts.replay(plan)) for plan in plans)
    cost_usd, score = np.array([(examples.mean(run.cost_usd), examples.mean(run.score)) for run in runs]).T
    return [plans[at] for at in hull(cost_usd, score)]


def _tried(verdicts: Verdicts, usable: Bools, max_stages: int) -> Iterator[Plan]:
    """An arm twice, alone or with a third stage before or after, under one rule for all but the last."""
    examples = verdicts.examples
    offered = usable & np.isin(examples.layout.model, verdicts.models)
    arms = [examples.arms[at] for at in np.flatnonzero(offered)]
    largest = {arm.model: arm for arm in arms}.values()
    for arm in arms:
        orders: list[tuple[Arm, ...]] = [(arm, arm)] if _has_sample(examples, arm, 1) else []
        if orders and max_stages > 2:
            others = [other for other in largest if other.model != arm.model]
            orders += [order for other in others for order in ((arm, arm, other), (other, arm, arm))]
            orders += [(arm, arm, arm)] * _has_sample(examples, arm, 2)
        for (*checked, last), check in product(orders, (Finished(), *verdicts.replies.rules)):
            if len(checked) > 1 or not isinstance(check, Agrees):  # it would reject every first reply
                stages = (Stage(one.model, one.cap, check) for one in checked)
                yield Plan((*stages, Stage(last.model, last.cap)))


def asks_again(plan: Plan) -> bool:
    return any(arm.sample for arm in with_samples(plan).arms)


def _has_sample(examples: Examples, arm: Arm, sample: int) -> bool:
    grid = examples.grid.logged
    if grid.repeat.max() < sample:
        return False
    first, later = (grid.cells(one).present for one in (arm, LaterSample(arm.model, arm.cap, sample)))
    return bool(examples.mean(later) >= _LEAST_SAMPLED * examples.mean(first))
