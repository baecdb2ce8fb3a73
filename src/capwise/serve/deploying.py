"""What the gateway and the LiteLLM hook must do alike."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.price import LIMITS, Price
from capwise.core.request import Request
from capwise.endpoints.config import ModelConfig, known_prices
from capwise.plans.plan import Plan
from capwise.plans.spec import require_live
from capwise.policy.limits import Limits, NoModel
from capwise.policy.policy import Decision, Policy
from capwise.predict.billing import Billing

MODEL_NAME = "capwise"
OVERFLOW = "too small a context window"


class Choices:
    """A policy's decisions among the `reachable` models, under today's limits as well as its own."""

    def __init__(self, policy: Policy, prices: Mapping[str, Price], reachable: Collection[str]) -> None:
        self._policy, self._prices, self._reachable = policy, prices, set(reachable)
        arms = list(map(Arm, prices))
        self._limits = Limits(arms, prices, Billing.of(arms, prices), policy.pins)

    def decisions(self, request: Request, budget: float | None = None) -> Iterator[Decision]:
        """The policy's choice, and then its fallbacks, which are worked out only if they are asked for."""
        policy, barred = self._policy, self.barred(request)
        if all(model in barred for model in policy.fitted_models):
            policy.route(request)  # its own refusal, if it has one, says more
            reasons = "; ".join(f"{model}: {barred[model]}" for model in policy.fitted_models)
            raise NoModel(f"No model in the policy can take this request ({reasons}).")
        usable = self._reachable - barred.keys()
        yield policy.route(request, budget=budget, models=usable)
        yield from policy.fallbacks(request, budget=budget, models=usable)

    def barred(self, request: Request) -> dict[str, str]:
        """The models that cannot be given it, each with the reason. They need not be the policy's."""
        windows = ((model, price.context_window) for model, price in self._prices.items())
        overflowed = (model for model, window in windows if window and request.input_tokens > window)
        return dict.fromkeys(overflowed, OVERFLOW) | self._limits.barred(request)


def require_servable(policy: Policy, plans: Collection[Plan]) -> None:
    """Whatever can be wrong with a check or is loaded lazily shows here, and not in the first request."""
    policy.require_runnable()
    for stage in (stage for plan in plans for stage in plan.stages):
        require_live(stage.check)
    with suppress(NoModel):
        policy.route("Hello")


def spare_endpoints(
    names: Collection[str], load: Callable[[list[str]], dict[str, ModelConfig]], warnings: list[str]
) -> dict[str, ModelConfig]:
    """Of models that no plan needs: one that is not set up costs only a warning."""
    models: dict[str, ModelConfig] = {}
    for name in sorted(names):
        try:
            models |= load([name])
        except CapwiseError as error:
            warnings.append(f"{name} cannot be called, even in a failover. {error}")
    return models


def serving_prices(
    policy: Policy | None, models: dict[str, ModelConfig], prices_file: Path | None
) -> dict[str, Price]:
    """Today's prices where the operator gives them, else those that the policy was fitted with."""
    fitted = policy.prices if policy else {}
    stated = {name: m for name, m in models.items() if m.price or prices_file or name not in fitted}
    prices = {**fitted, **known_prices(stated, prices_file)}
    if unpriced := set(models).difference(prices):
        raise CapwiseError(f"There is no price for {min(unpriced)}: set it in --config or --prices.")
    for name, model in models.items():  # a limit that today's files do not state stays the policy's
        sources = fitted.get(name), prices[name], model
        known = ({limit: getattr(source, limit, None) for limit in LIMITS} for source in sources)
        prices[name] = replace(
            prices[name], **{k: v for one in known for k, v in one.items() if v is not None}
        )
    return prices
