"""An operating point in words."""

from collections.abc import Sequence

from capwise.plans.plan import Plan
from capwise.policy.ladder import OperatingPoint, StoredPoint
from capwise.policy.rule import DecisionRule
from capwise.predict.learned import Learned

_MAX_LISTED = 5


def operating_point(plans: Sequence[Plan], point: StoredPoint) -> OperatingPoint:
    rules = [rule for _, rule in point.rules]
    shares = dict.fromkeys((plan for rule in rules for plan in rule.listed), 0.0) | point.shares
    used = sorted(shares)
    return OperatingPoint(
        _family(plans, rules),
        _describe(plans, rules, shares),
        tuple(plans[plan] for plan in used),
        tuple(shares[plan] for plan in used),
        point.forecast,
    )


def _family(plans: Sequence[Plan], rules: Sequence[DecisionRule]) -> str:
    """Named after what the rules do with a familiar request."""
    used = [plans[plan] for rule in rules for plan in rule.plans]
    if any(len(rule.plans) > 1 for rule in rules):
        return "routed cascade" if any(len(plan.stages) > 1 for plan in used) else "router"
    if len(set(used)) > 1:
        return "mix"
    if used[0].stages == Plan.single(used[0].arms[0]).stages:
        return "fixed arm"
    return "learned cascade" if any(isinstance(one.check, Learned) for one in used[0].stages) else "cascade"


def _describe(plans: Sequence[Plan], rules: Sequence[DecisionRule], shares: dict[int, float]) -> str:
    ranked = sorted(shares, key=lambda plan: (-shares[plan], plan))
    if len(ranked) == 1:
        return plans[ranked[0]].describe()
    routes, mixes = any(len(rule.plans) > 1 for rule in rules), len({rule.plans for rule in rules}) > 1
    how = ", by predicted success and cost" if routes else ", at random by its hash" if mixes else ""
    listed = ranked if len(ranked) <= _MAX_LISTED else ranked[: _MAX_LISTED - 1]
    lines = [f"Give each request one of {len(ranked)} plans{how}{', and by its hash' * (routes and mixes)}:"]
    lines += [f"{_share(shares[plan])}: {plans[plan].describe()}" for plan in listed]
    if rest := ranked[len(listed) :]:
        lines.append(f"{_share(sum(shares[plan] for plan in rest))}: {len(rest)} more, listed by fit --json.")
    if any(rule.plans != (rule.safe,) for rule in rules):
        safe = (plans[plan].describe() for plan in dict.fromkeys(rule.safe for rule in rules))
        lines.append(f"Unfamiliar requests: {' Or: '.join(safe)}")
    return "\n".join(lines)


def _share(share: float) -> str:
    return f"{share:.1%}" if 0 < min(share, 1 - share) < 0.01 else f"{share:.0%}"
