"""A fitted, saved function from a request to a plan."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.request import Request, RequestLike
from capwise.plans.check import Check
from capwise.plans.plan import Plan
from capwise.plans.rules import Combined, Function, UntrustedFunction
from capwise.plans.spec import prepare, python_targets
from capwise.policy import store
from capwise.policy.at_cap import best_at_cap
from capwise.policy.client import AsyncClient, Client, ClientRun, Endpoints, Served, as_request
from capwise.policy.describe import describe, family_of
from capwise.policy.explain import Explanation, explain
from capwise.policy.forecast import Forecast, mixed
from capwise.policy.ladder import DecisionRule, OperatingPoint, StoredPoint, mixture, position_of
from capwise.policy.limits import Limits, NoModel, Pin
from capwise.policy.manifest import Manifest
from capwise.predict.billing import Billing
from capwise.predict.features import Questions
from capwise.predict.layout import Prediction, stage_arms
from capwise.predict.learned import Assesses, Learned


@dataclass(frozen=True)
class Decision(Plan):
    """The plan for one request. Predictions are NaN under a policy that was not fitted."""

    predicted_success: float
    predicted_cost_usd: float
    familiar: bool
    input_tokens: int  # estimated
    note: str = ""  # why this is not the plan that the policy would otherwise choose


class Policy:
    """Made by `fit` or `Policy.load`. Safe to use from many threads.

    A `budget` is in dollars per 1,000 requests, and moves along the ladder with no new fit. Without one, the
    policy runs at the operating point that met its objective.
    """

    def __init__(self, manifest: Manifest, parts: store.Parts, *, allow_python: bool = True) -> None:
        self._manifest, self._parts, self._endpoints = manifest, parts, Endpoints()
        assessor = parts.assessor(self.fitted_models)
        self._plans = [
            Plan(tuple(replace(one, check=_bound(one.check, assessor, allow_python)) for one in plan.stages))
            for plan in manifest.plans
        ]
        self._limits = Limits(manifest.arms, manifest.prices, parts.billing, manifest.pins)
        self._stage_arm = stage_arms(self._plans, manifest.arms)
        largest_caps = {arm.model: Plan.single(arm) for arm in manifest.arms}
        self._alone = np.array([self._plans.index(plan) for plan in largest_caps.values()])

    @classmethod
    def load(cls, path: str | Path, *, allow_python: bool = False) -> "Policy":
        """Loading executes nothing. Without `allow_python`, neither do the policy's own Python checks."""
        return cls(*store.load(Path(path)), allow_python=allow_python)

    @classmethod
    def fixed(cls, plan: Plan, prices: Mapping[str, Price]) -> "Policy":
        """One plan for every request, without predictions or a forecast."""
        return cls(*fixed_policy(plan, prices))

    def save(self, path: str | Path) -> None:
        """Write the folder, replacing an earlier policy only once the new one is whole."""
        store.save(Path(path), self._manifest, self._parts)

    def route(
        self,
        question: RequestLike,
        *,
        cap: int | None = None,
        budget: float | None = None,
        models: Collection[str] | None = None,
    ) -> Decision:
        """The plan for a question, a list of messages, or a chat body. It calls only `models`, if given.

        With `cap`, the one model most likely to succeed under it, whatever that costs.
        """
        if cap is None:
            return next(self._decisions(as_request(question), budget, models))
        if budget is not None:
            raise CapwiseError("Give --cap or --budget, not both.")
        if cap < 1:
            raise CapwiseError(f"--cap is a number of tokens from 1 up, not {cap}.")
        return self._at_cap(as_request(question), cap, models)

    def fallbacks(
        self, request: RequestLike, *, budget: float | None = None, models: Collection[str] | None = None
    ) -> Iterator[Decision]:
        """The next best plans after `route`'s that the request may use, down to each fitted model alone."""
        decisions = self._decisions(as_request(request), budget, models)
        next(decisions)
        return (replace(decision, note="A fallback: a better plan failed.") for decision in decisions)

    def run(
        self,
        request: RequestLike,
        call: Client,
        *,
        budget: float | None = None,
        log: str | Path | None = None,
    ) -> Served:
        """Run the request's whole plan: its calls, its checks, and failover if a model is down.

        `call(body)` sends a chat body and returns the completion, as a dict or an SDK's object. Whatever it
        raises is a failed call. `log` is a decision log to append to, which `monitor` reads.
        """
        return ClientRun(self, self._endpoints, request, budget=budget, log=log).run(call)

    async def arun(
        self,
        request: RequestLike,
        call: AsyncClient,
        *,
        budget: float | None = None,
        log: str | Path | None = None,
    ) -> Served:
        """`run`, for an asynchronous client."""
        return await ClientRun(self, self._endpoints, request, budget=budget, log=log).arun(call)

    def allowed_models(self, request: RequestLike) -> tuple[str, ...]:
        """The fitted models that can take the request."""
        request = as_request(request)
        allowed = self._allowed(request, self._parts.read(request))
        return tuple(dict.fromkeys(arm.model for arm, fits in zip(self.arms, allowed, strict=True) if fits))

    def explain(
        self, question: RequestLike, *, cap: int | None = None, budget: float | None = None
    ) -> Explanation:
        """What drives `route`'s decision."""
        if self._parts.predictor is None:
            raise CapwiseError("This policy has one fixed plan and no predictions to explain.")
        request = as_request(question)
        asked, decision = self._parts.read(request), self.route(request, cap=cap, budget=budget)
        rule = self._rule(request, budget)
        return explain(self._manifest, self._parts.predictor, asked, self._predict(asked), rule, decision)

    def describe(self) -> str:
        """The policy in words."""
        return "\n".join([self._default.description, *(pin.describe() for pin in self.pins)])

    def at(self, budget: float | None = None) -> OperatingPoint:
        """What the policy does within a budget. Past either end of the ladder, what it does at that end."""
        if budget is None:
            return self._default
        return self._point(self._position(budget))

    def require_runnable(self) -> None:
        """Load the user's own checks and any embedding model, so that a fault shows before any request."""
        self._parts.require_embedder()
        for plan in self._plans:
            for stage in plan.stages:
                prepare(stage.check)

    @cached_property
    def id(self) -> str:
        """A short hash of all that the policy holds."""
        return store.digest(self._manifest, self._parts)[:12]

    @cached_property
    def ladder(self) -> tuple[OperatingPoint, ...]:
        """From the cheapest to the most accurate. A budget between two mixes them."""
        return tuple(map(self._point, range(len(self._manifest.ladder))))

    @property
    def plans(self) -> tuple[Plan, ...]:
        """Those of its own operating point."""
        return self._default.plans

    @property
    def plan_shares(self) -> tuple[float, ...]:
        return self._default.shares

    @property
    def models(self) -> tuple[str, ...]:
        """Those that `plans` call."""
        return tuple(dict.fromkeys(stage.model for plan in self.plans for stage in plan.stages))

    @property
    def fitted_models(self) -> tuple[str, ...]:
        """All that another budget or a fallback may call."""
        return tuple(dict.fromkeys(arm.model for arm in self.arms))

    @property
    def arms(self) -> tuple[Arm, ...]:
        """Those that it was fitted on."""
        return self._manifest.arms

    @property
    def python_checks(self) -> tuple[str, ...]:
        stages = (stage for plan in self._plans for stage in plan.stages)
        return tuple(dict.fromkeys(target for stage in stages for target in python_targets(stage.check)))

    @property
    def prices(self) -> dict[str, Price]:
        return dict(self._manifest.prices)

    @property
    def pins(self) -> tuple[Pin, ...]:
        return self._manifest.pins

    @property
    def metadata_keys(self) -> tuple[str, ...]:
        """Those that its decisions depend on."""
        return tuple(dict.fromkeys([*self._parts.route_on, *(pin.key for pin in self.pins)]))

    @property
    def served_models(self) -> Mapping[str, tuple[str, ...]]:
        """What really answered for each model in the log, where the log says."""
        return self._manifest.served_models

    @property
    def data_digest(self) -> str | None:
        """A hash of the log that it was fitted on."""
        return self._manifest.data_digest

    @property
    def forecast(self) -> Forecast | None:
        return self._manifest.forecast

    @property
    def score_name(self) -> str:
        """What the forecast's `accuracy` measures: accuracy, judge score or agreement."""
        return self._manifest.score_name

    @cached_property
    def _default(self) -> OperatingPoint:
        return replace(self._point(self._manifest.position), forecast=self.forecast)

    def _position(self, budget: float | None) -> float:
        if budget is None:
            return self._manifest.position
        if not 0 <= budget <= math.inf:
            raise CapwiseError(f"--budget takes dollars per 1,000 requests, from 0 up, not {budget:g}.")
        return position_of(budget, self._manifest.ladder)

    def _point(self, position: float) -> OperatingPoint:
        parts = mixture(position)
        points = [self._manifest.ladder[at] for at in parts]
        rules, forecasts = [one.rule for one in points], [one.forecast for one in points if one.forecast]
        shares: dict[int, float] = dict.fromkeys((plan for rule in rules for plan in rule.listed), 0.0)
        for point, weight in zip(points, parts.values(), strict=True):
            for plan, share in point.shares.items():
                shares[plan] = shares.get(plan, 0.0) + weight * share
        return OperatingPoint(
            family_of(self._plans, rules),
            describe(self._plans, rules, shares),
            tuple(self._plans[plan] for plan in sorted(shares)),
            tuple(shares[plan] for plan in sorted(shares)),
            mixed(forecasts, list(parts.values())) if len(forecasts) > 1 else points[0].forecast,
        )

    def _rule(self, request: Request, budget: float | None) -> DecisionRule:
        position = self._position(budget)
        dearer = position % 1 > 0 and request.draw < position % 1
        return self._manifest.ladder[int(position) + dearer].rule

    def _decisions(
        self, request: Request, budget: float | None, models: Collection[str] | None
    ) -> Iterator[Decision]:
        """Best first, and at least one."""
        rule, asked = self._rule(request, budget), self._parts.read(request)
        prediction, arms = self._predict(asked), self._allowed(request, asked)
        familiar, allowed = bool(prediction.familiar[0]), np.asarray(arms[self._stage_arm].all(axis=0))
        if not allowed[[*rule.listed, *self._alone]].any():
            raise self._limits.refusal(request)
        if models is not None:
            allowed &= np.array([arm.model in models for arm in self.arms])[self._stage_arm].all(axis=0)
            if not allowed[[*rule.listed, *self._alone]].any():
                raise NoModel("None of the models that can take this request is available.")
        for plan in rule.ranked(prediction, allowed, self._alone):
            note = ""
            if plan not in (rule.plans if familiar else (rule.safe,)):
                note = "The usual plan calls a model that cannot take this request."
            elif not familiar and rule.plans != (rule.safe,):
                note = "The question is unlike the training data, so it gets the safe fixed plan."
            figures = float(prediction.success[0, plan]), float(prediction.cost_usd[0, plan])
            yield Decision(
                self._plans[plan].stages, *figures, familiar, self._parts.input_tokens(request), note
            )

    def _allowed(self, request: Request, asked: Questions) -> Bools:
        """[arms]."""
        allowed: Bools = self._limits.allowed([request], asked.tokens)[0]
        return allowed

    def _predict(self, asked: Questions) -> Prediction:
        if self._parts.predictor is None:
            unknown = np.full((1, len(self._plans)), np.nan)
            return Prediction(unknown, unknown, np.ones(1, bool))
        return self._parts.predictor.predict(asked, self._parts.billing)

    def _at_cap(self, request: Request, cap: int, models: Collection[str] | None) -> Decision:
        if self._parts.predictor is None:
            raise CapwiseError("This policy has one fixed plan and no predictions, so --cap cannot choose.")
        asked = self._parts.read(request)
        prediction = self._predict(asked)
        tokens = np.maximum(self._parts.billing.input_tokens(asked.tokens)[0], asked.tokens)
        usable = {*(self.fitted_models if models is None else models)} - {*self._limits.barred(request)}
        if not (best := best_at_cap(cap, self._manifest, prediction, tokens, usable)):
            raise self._limits.refusal(request)
        (arm, chance, cost), familiar = best, bool(prediction.familiar[0])
        note = (
            "" if familiar else "The question is unlike the training data, so the predictions are less sure."
        )
        return Decision(
            Plan.single(arm).stages, chance, cost, familiar, self._parts.input_tokens(request), note
        )


def fixed_policy(
    plan: Plan, prices: Mapping[str, Price], other_arms: Collection[Arm] = ()
) -> tuple[Manifest, store.Parts]:
    models = dict.fromkeys(stage.model for stage in plan.stages)
    if unpriced := [model for model in models if model not in prices]:
        raise CapwiseError(f"There is no price for {unpriced[0]}.")
    order = list(models).index
    arms = tuple(sorted({*plan.arms, *other_arms}, key=lambda arm: (order(arm.model), arm.cap or math.inf)))
    plans = tuple(dict.fromkeys([*map(Plan.single, arms), Plan(plan.stages)]))
    own = plans.index(Plan(plan.stages))
    point = StoredPoint(DecisionRule((own,), own, 0.0, {}), {own: 1.0})
    manifest = Manifest("fixed", arms, plans, (point,), {model: prices[model] for model in models})
    return manifest, store.Parts(Billing.of(arms, prices), None, None)


def _bound(check: Check, assessor: Assesses | None, allow_python: bool) -> Check:
    """Every check that a policy hands out passes here, so none can run Python that was not allowed."""
    if isinstance(check, Combined):
        return replace(check, checks=tuple(_bound(part, assessor, allow_python) for part in check.checks))
    if isinstance(check, Function) and not allow_python:
        return UntrustedFunction(check.target)
    return replace(check, assessor=assessor) if isinstance(check, Learned) else check
