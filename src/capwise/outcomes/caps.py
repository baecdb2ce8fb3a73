"""Where cutting a recorded reply does not show what a smaller cap would do."""

import math
from collections.abc import Iterable, Iterator, Mapping

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.wording import some
from capwise.outcomes.log import Log

_BY_EFFECT: dict[str | None, str] = {
    "sets_thinking": "the provider sets the thinking budget by the cap, or refuses a cap under it "
    "(give min_cap if the budget is fixed)",
    "visible_only": "the provider's cap does not limit thinking",
}
_BY_COLUMN = {
    "agent_run": "a row adds up the calls of an agent's run, and a cap limits each call",
    "thinking_removed": "the thinking is not in the log, so the replies were longer than they look",
}
_NO_TOKENS = "the log has no output tokens"


def why_not_derived(log: Log, model: str, price: Price | None) -> str | None:
    """Why no cap can be derived for this model, if none can."""
    table, rows = log.table, (log.table["model"] == model).to_numpy()
    if table["output_tokens"][rows].isna().all():
        return _NO_TOKENS
    for column, reason in _BY_COLUMN.items():
        if column in table and table[column][rows].any():
            return reason
    return _BY_EFFECT.get(price.cap_effect if price else None)


def least_derived_cap(log: Log, model: str, price: Price | None) -> float:
    """Infinite if none can be derived."""
    return math.inf if why_not_derived(log, model, price) else (price and price.min_cap) or 1


def is_untested(log: Log, arm: Arm, price: Price, ceiling: int | None) -> bool:
    """A derived cap of a model that ends its thinking early, which neither the log nor the user vouches for.

    Such a model may also think less under a smaller cap, and then cutting a longer reply shows nothing.
    """
    if price.cap_effect != "ends_thinking" or not price.cap_effect_assumed or arm.cap == ceiling:
        return False
    return not (log.table.loc[log.table["model"] == arm.model, "max_tokens"] == arm.cap).any()


def cap_notes(log: Log, prices: Mapping[str, Price]) -> Iterator[str]:
    """For these models, the caps that are not derived and the rule for those whose thinking a cap ends."""
    barred: dict[str, list[str]] = {}
    prices = {model: price for model, price in prices.items() if model in log.models}
    for model, price in prices.items():
        if reason := why_not_derived(log, model, price):
            barred.setdefault(reason, []).append(model)
        elif price.min_cap:
            yield f"No cap under {price.min_cap:,} is derived for {model}: the provider would refuse it."
    for reason, models in barred.items():
        yield f"No smaller cap is derived for {some(models)}: {reason}."
    yield from _forced_note(prices)


def check_caps(log: Log, arms: Iterable[Arm], prices: Mapping[str, Price]) -> Iterator[str]:
    """For arms named by hand: an error if one cannot be replayed or sent, and a warning if it may mislead."""
    capped = [arm for arm in dict.fromkeys(arms) if arm.cap is not None]
    for arm in capped:
        run_at, price = log.table.loc[log.table["model"] == arm.model, "max_tokens"], prices[arm.model]
        if (run_at == arm.cap).any() or (run_at <= arm.cap).all():
            continue
        if price.min_cap and arm.cap and arm.cap < price.min_cap:
            raise CapwiseError(f"The provider would refuse {arm}: its cap must be {price.min_cap:,} or more.")
        reason = why_not_derived(log, arm.model, price)
        if reason == _NO_TOKENS:
            raise CapwiseError(
                f"{arm} cannot be derived, since {reason} for {arm.model}: "
                "leave out the cap to take its replies as recorded."
            )
        if reason:
            yield f"The figures for {arm} are not what real calls would give: {reason}."
    yield from _forced_note({arm.model: prices[arm.model] for arm in capped})


def _forced_note(prices: Mapping[str, Price]) -> Iterator[str]:
    if forced := [model for model, price in prices.items() if price.cap_effect == "ends_thinking"]:
        yield (
            f"A cap ends the thinking of {some(forced)} early, so a reply that used 95% of its cap counts as "
            "cut. Derived caps assume that it thinks no less under a smaller one."
        )
