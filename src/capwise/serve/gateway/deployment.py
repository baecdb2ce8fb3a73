"""Everything that is loaded from the operator's files, and replaced as a whole by a reload."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.request import Request, without_metadata
from capwise.core.wording import some
from capwise.endpoints.chat import build_request
from capwise.endpoints.config import ModelConfig, load_config
from capwise.plans.plan import Plan
from capwise.policy.breaker import Breaker
from capwise.policy.ladder import budget_warnings
from capwise.policy.limits import NoModel
from capwise.policy.policy import Policy
from capwise.policy.run import sender
from capwise.serve.budget import Controller
from capwise.serve.chat import Chat, draw
from capwise.serve.deploying import OVERFLOW, Choices, require_servable, serving_prices, spare_endpoints
from capwise.serve.gateway.settings import Settings


@dataclass(frozen=True, eq=False)
class Deployment:
    settings: Settings
    policy: Policy
    awaits_policy: bool  # there is none yet, so `policy` is the baseline alone
    plans: tuple[Plan, ...]  # of the operating points that may be served
    controller: Controller | None
    models: dict[str, ModelConfig]  # all that may be called: by a plan, in a failover or by the mirror
    prices: dict[str, Price]
    mirrored: tuple[Arm, ...]
    baseline: Plan | None
    policy_share: float
    warnings: tuple[str, ...]
    token: str | None = field(repr=False)
    breaker: Breaker = field(default_factory=Breaker)  # a reload may have mended an endpoint: it starts anew

    def baseline_for(self, chat: Chat, session: str | None) -> Plan | None:
        """The baseline, if the request is its to answer. In a canary, the policy gets what it cannot take."""
        if self.baseline is None:
            return None
        named = sender(chat.request, session) or chat.request.named_conversation
        if draw(named or self.policy.opening(chat.request).question) < self.policy_share:
            return None
        model = self.baseline.stages[0].model
        if not (reason := self.choices.barred(chat.request).get(model)):
            return self.baseline
        if not self.policy_share:
            code = "context_length_exceeded" if reason == OVERFLOW else "no_model_allowed"
            raise NoModel(f"The baseline cannot be given this request ({model}: {reason}).", code)
        return None

    def body_for(self, request: Request, arm: Arm, *, logprobs: bool) -> dict[str, Any]:
        body = without_metadata(request.body, self.policy.metadata_keys)
        return build_request(self.models[arm.model], body | {"logprobs": True} if logprobs else body, arm.cap)

    def allowed_models(self, request: Request) -> set[str]:
        outside = self.models.keys() - self.policy.fitted_models
        return {*self.policy.allowed_models(request), *outside} - self.choices.barred(request).keys()

    @cached_property
    def choices(self) -> Choices:
        """In shadow mode the policy's choice is only logged, so it needs no endpoints."""
        return Choices(
            self.policy, self.prices, self.models if self.policy_share else self.policy.fitted_models
        )

    @cached_property
    def logprob_models(self) -> set[str]:
        stages = ((plan, at, stage) for plan in self.plans for at, stage in enumerate(plan.stages))
        return {stage.model for plan, at, stage in stages if plan.needs_logprob(at)}


def load_deployment(settings: Settings, *, may_await_policy: bool = True) -> Deployment:
    token, share, warnings = settings.token(), settings.policy_share, list[str]()
    listed = load_config(settings.config).models if settings.config and not settings.base_url else {}
    awaits = may_await_policy and bool(settings.baseline) and not settings.policy.exists()
    if awaits:
        arm = Arm.parse(str(settings.baseline), listed)
        prices = serving_prices(None, _endpoints(settings, [arm.model]), settings.prices)
        policy, share = Policy.fixed(Plan.single(arm), prices), 0.0
        warnings.append(f"{settings.policy} does not exist: fit a policy there, and send SIGHUP to serve it.")
    else:
        policy = Policy.load(settings.policy, allow_python=settings.allow_python)
        policy = policy.within(settings.max_drop_points, settings.confidence)
    known = [*policy.fitted_models, *listed]
    baseline = Plan.single(Arm.parse(settings.baseline, known)) if settings.baseline else None
    controller = None if awaits else _controller(policy, settings.budget, warnings)
    points = policy.ladder if controller else [policy.at()]
    plans = tuple({plan.id: plan for point in points for plan in point.plans}.values())
    require_servable(policy, plans)

    served = [*(plans if share else ()), *([baseline] if baseline else ())]
    models = _endpoints(settings, [stage.model for plan in served for stage in plan.stages])
    # A policy that was not fitted has no models of its own to be compared with.
    spare = dict.fromkeys(known if settings.mirror and policy.forecast is None else policy.fitted_models)
    if share or settings.mirror:
        models |= spare_endpoints(spare.keys() - models.keys(), partial(_endpoints, settings), warnings)
    mirrored = tuple(_largest_arm(policy, name) for name in spare if name in models)
    if settings.mirror and len(mirrored) == 1:
        warnings.append("--mirror has only one model to ask: list the others in --config.")

    prices = serving_prices(policy, models, settings.prices)
    if changed := [name for name, fitted in policy.prices.items() if not _same_rates(fitted, prices[name])]:
        warnings.append(
            f"The policy was fitted with other prices for {some(changed)}. The bill follows the new prices "
            "and the decisions do not: fit it again with them."
        )
    return Deployment(
        settings,
        policy,
        awaits,
        plans,
        controller,
        models,
        prices,
        mirrored,
        baseline,
        share,
        tuple(warnings),
        token,
    )


def _controller(policy: Policy, budget: float | None, warnings: list[str]) -> Controller | None:
    if budget is None:
        return None
    if policy.unit != "request":
        raise CapwiseError(
            "--budget counts requests, and this policy was fitted on agents' runs, so it forecasts whole "
            "tasks: give --budget to fit instead."
        )
    costs = [1000 * point.forecast.cost_usd for point in policy.ladder if point.forecast]
    if not costs:
        raise CapwiseError("--budget needs a fitted policy, and this one has no forecast of its cost.")
    warnings += budget_warnings(policy.ladder, budget)
    return Controller(budget, costs[0], costs[-1])


def _largest_arm(policy: Policy, model: str) -> Arm:
    """A model that the policy does not know gets the largest cap of any."""
    caps = [arm.cap for arm in policy.arms if arm.model == model] or [arm.cap for arm in policy.arms]
    return Arm(model, max(caps, key=lambda cap: cap or math.inf))


def _endpoints(settings: Settings, names: list[str]) -> dict[str, ModelConfig]:
    models = load_config(settings.config, settings.base_url, names, settings.api_key_env).models
    for model in models.values():
        model.api_key()
    if settings.timeout_s is None:
        return dict(models)
    return {
        name: model.model_copy(update={"timeout_s": settings.timeout_s}) for name, model in models.items()
    }


def _same_rates(one: Price, other: Price) -> bool:
    calls = (1000, 0, 0), (0, 1000, 0), (1000, 0, 1000), (0, 0, 0)  # input, output and cached tokens
    return all(math.isclose(one.cost_usd(*tokens), other.cost_usd(*tokens)) for tokens in calls)
