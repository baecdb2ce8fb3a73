"""A policy that was not fitted: one plan for every request."""

import math
from collections.abc import Collection, Mapping

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.plans.check import Agrees
from capwise.plans.plan import Plan
from capwise.plans.spec import leaves
from capwise.policy.ladder import StoredPoint
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts
from capwise.policy.rule import DecisionRule
from capwise.predict.billing import Billing


def fixed_policy(
    plan: Plan, prices: Mapping[str, Price], other_arms: Collection[Arm] = ()
) -> tuple[Manifest, Parts]:
    models = dict.fromkeys(stage.model for stage in plan.stages)
    if unpriced := [model for model in models if model not in prices]:
        raise CapwiseError(f"There is no price for {unpriced[0]}.")
    order = list(models).index
    arms = tuple(sorted({*plan.arms, *other_arms}, key=lambda arm: (order(arm.model), arm.cap or math.inf)))
    # A request that one model cannot take goes to another alone, and is still checked as its stage says.
    checked = [
        Plan((stage,))
        for stage in plan.stages
        if not any(isinstance(one, Agrees) for one in leaves(stage.check))
    ]
    plans = tuple(dict.fromkeys([*map(Plan.single, arms), Plan(plan.stages), *checked]))
    own = plans.index(Plan(plan.stages))
    rule = DecisionRule((own,), own, 0.0, nearest=tuple(map(plans.index, checked)))
    point = StoredPoint(((1.0, rule),), {own: 1.0})
    manifest = Manifest("fixed", arms, plans, point, (point,), {model: prices[model] for model in models})
    return manifest, Parts(Billing.of(arms, prices))
