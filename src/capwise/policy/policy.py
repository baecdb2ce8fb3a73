"""A fitted, saved function from a request to a plan."""

import copy
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats
from capwise.core.display import Displayed
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.request import Request, RequestLike
from capwise.plans.check import Check
from capwise.plans.plan import Plan
from capwise.plans.rules import Combined, Function, UntrustedFunction
from capwise.plans.spec import prepare, python_targets
from capwise.policy import store
from capwise.policy.at_cap import best_at_cap
from capwise.policy.call_cost import CallCost, previous_call
from capwise.policy.client import AsyncClient, Client, ClientRun, Endpoints, Served, as_request
from capwise.policy.describe import operating_point
from capwise.policy.explain import Explanation, explain
from capwise.policy.fixed import fixed_policy
from capwise.policy.forecast import Forecast
from capwise.policy.ladder import OperatingPoint, StoredPoint, at_budget, cheapest_within, mix
from capwise.policy.limits import Limits, NoModel, Pin, dropped_pins
from capwise.policy.manifest import Manifest
from capwise.policy.rule import DecisionRule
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


class Policy(Displayed):
    """Made by `fit` or `Policy.load`. Safe to use from many threads.

    A `budget` is in dollars per 1,000 requests, and moves along the ladder with no new fit. Without one, the
    policy runs at the operating point that met its objective.
    """

    def __init__(self, manifest: Manifest, parts: store.Parts, *, allow_python: bool = True) -> None:
        self._manifest, self._parts, self._endpoints = manifest, parts, Endpoints()
        self._point, self._objective = manifest.point, manifest.objective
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

    def save(self, path: str | Path, *, drop_pins: bool = False, inputs: Iterable[Path] = ()) -> None:
        """Write the folder, replacing an earlier policy only once the new one is whole.

        Replacing one with a pin that this one lacks or widens takes `drop_pins`. The folder holds hashed
        words of the log, and is no more open than the files in `inputs`.
        """
        if not drop_pins and (dropped := dropped_pins(store.stored_pins(Path(path)), self.pins)):
            raise CapwiseError(
                f"The policy in {path} has the pin {dropped[0].key}={dropped[0].value}, which this one lacks "
                f"or widens: give it too, or drop it with --pin {store.NO_PINS} (in Python, drop_pins=True)."
            )
        store.save(Path(path), self._manifest, self._parts, inputs)

    def within(self, max_drop: float | None = None, confidence: float | None = None) -> "Policy":
        """This policy, at the cheapest point that loses at most `max_drop` points to the baseline.

        It needs no new fit, since each point keeps its bound. What is left out stays as it was fitted, and
        so do its id and what `save` writes.
        """
        manifest = self._manifest
        if max_drop is None and confidence is None:
            return self
        if manifest.baseline_point is None or self._objective is None:
            raise CapwiseError(
                "This policy has no bounds for --max-drop or --confidence to read: fit it again."
            )
        objective = replace(
            self._objective,
            budget_usd_per_1000=None,
            max_drop_points=self.max_drop_points if max_drop is None else max_drop,
            confidence=self._objective.confidence if confidence is None else confidence,
        )
        found = cheapest_within(manifest.limited_ladder, manifest.baseline_point, objective)
        if found is None:
            raise CapwiseError(f"This policy has no point that is {objective.describe(self.score_name)}.")
        other, (at, share) = copy.copy(self), found
        other._objective = objective
        other._point = mix(manifest.limited_ladder[at], share, manifest.baseline_point)
        if objective == manifest.objective:
            other._point = manifest.point  # the same, with intervals of its own
        vars(other).pop("_default", None)
        return other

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

        `call(body)` sends a chat body and returns the completion, as a dict or an SDK's object. What it
        raises is a failed call, but a bug such as a NameError or a TypeError is raised again. `log` is a
        decision log to append to, which `monitor` reads.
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
        allowed = self._allowed(as_request(request))
        return tuple(dict.fromkeys(arm.model for arm, fits in zip(self.arms, allowed, strict=True) if fits))

    def opening(self, request: RequestLike) -> Request:
        """What all calls of the request's conversation begin with, past any start that many share."""
        return self._parts.scope.opening(as_request(request))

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
        return operating_point(self._plans, self._at(budget))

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
        return tuple(operating_point(self._plans, point) for point in self._manifest.ladder)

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
        return self._point.forecast

    @property
    def baseline(self) -> Arm | None:
        """What its saving and its drop count from."""
        named = self._manifest.baseline
        return Arm.parse(named, self.fitted_models) if named else None

    @property
    def max_drop_points(self) -> float | None:
        """The limit that its operating point keeps. None under a budget."""
        return self._objective.max_drop_points if self._objective else None

    @property
    def confidence(self) -> float | None:
        """That the limit holds."""
        return self._objective.confidence if self._objective and self.max_drop_points is not None else None

    @property
    def decides_each(self) -> str:
        """What gets one plan: a conversation or a turn, or in a policy of an earlier format each call."""
        return self._parts.scope.unit

    @property
    def unit(self) -> str:
        """What its forecast counts: a request, or a task if it was fitted on agents' runs."""
        return self._manifest.unit

    @property
    def score_name(self) -> str:
        """What the forecast's `accuracy` measures: accuracy, judge score or agreement."""
        return self._manifest.score_name

    @cached_property
    def _default(self) -> OperatingPoint:
        return operating_point(self._plans, self._point)

    def _at(self, budget: float | None) -> StoredPoint:
        if budget is None:
            return self._point
        if not 0 <= budget <= math.inf:
            raise CapwiseError(f"--budget takes dollars per 1,000 requests, from 0 up, not {budget:g}.")
        return at_budget(self._manifest.ladder, budget)

    def _rule(self, request: Request, budget: float | None) -> DecisionRule:
        point = self._at(budget)
        return point.rule(self._parts.scope.draw(request) if len(point.rules) > 1 else 0.0)

    def _decisions(
        self, request: Request, budget: float | None, models: Collection[str] | None
    ) -> Iterator[Decision]:
        """Best first, and at least one."""
        rule, asked = self._rule(request, budget), self._parts.read(request)
        prediction, arms = self._predict(asked), self._allowed(request)
        familiar, allowed = bool(prediction.familiar[0]), np.asarray(arms[self._stage_arm].all(axis=0))
        if not allowed[[*rule.listed, *self._alone]].any():
            raise self._limits.refusal(request)
        if models is not None:
            allowed &= np.array([arm.model in models for arm in self.arms])[self._stage_arm].all(axis=0)
            if not allowed[[*rule.listed, *self._alone]].any():
                raise NoModel("None of the models that can take this request is available.")
        cost_usd, before, scope = prediction.cost_usd[0], previous_call(request), self._parts.scope
        by_call = self._parts.predictor and self.unit == "request" and scope.unit != "call"
        if by_call and (before or scope.later_tokens):
            then = prediction
            if before and len(scope.prefix(before).messages) != len(scope.prefix(request).messages):
                then = self._predict(self._parts.read(before))
            warm_model = self._plans[next(rule.ranked(then, allowed, self._alone))].stages[0].model
            call = CallCost(self.arms, self._manifest.prices, self._parts.billing, self._stage_arm)
            cost_usd = call.of(request, asked.tokens[0], cost_usd, warm_model)
        for plan in rule.ranked(prediction, allowed, self._alone):
            note = ""
            if plan not in (rule.plans if familiar else (rule.safe,)):
                note = "The usual plan calls a model that cannot take this request."
            elif not familiar and rule.plans != (rule.safe,):
                note = "The request is unlike the training data, so it gets a fixed plan and no routing."
            figures = float(prediction.success[0, plan]), float(cost_usd[plan])
            yield Decision(self._plans[plan].stages, *figures, familiar, self._parts.size(request), note)

    def _allowed(self, request: Request) -> Bools:
        """[arms]. Hard limits go by the whole request, whatever prefix the decision reads."""
        allowed: Bools = self._limits.allowed([request], self._tokens(request))[0]
        return allowed

    def _tokens(self, request: Request) -> Floats:
        return np.array([self._parts.tokens(request)], float)

    def _predict(self, asked: Questions) -> Prediction:
        if self._parts.predictor is None:
            unknown = np.full((1, len(self._plans)), np.nan)
            return Prediction(unknown, unknown, np.ones(1, bool))
        return self._parts.predictor.predict(asked, self._parts.billing)

    def _at_cap(self, request: Request, cap: int, models: Collection[str] | None) -> Decision:
        if self._parts.predictor is None:
            raise CapwiseError("This policy has one fixed plan and no predictions, so --cap cannot choose.")
        prediction, estimate = self._predict(self._parts.read(request)), self._tokens(request)
        tokens = np.maximum(self._parts.billing.input_tokens(estimate)[0], estimate)
        usable = {*(self.fitted_models if models is None else models)} - {*self._limits.barred(request)}
        if not (best := best_at_cap(cap, self._manifest, prediction, tokens, usable)):
            raise self._limits.refusal(request)
        (arm, chance, cost), familiar = best, bool(prediction.familiar[0])
        note = (
            "" if familiar else "The question is unlike the training data, so the predictions are less sure."
        )
        return Decision(Plan.single(arm).stages, chance, cost, familiar, self._parts.size(request), note)


def at_limit(
    policy: Policy,
    max_drop: float | None,
    confidence: float | None,
    *,
    budget: float | None,
    cap: int | None = None,
) -> Policy:
    """For a command's flags, of which only one kind may pick the point."""
    if (max_drop, confidence) != (None, None) and (budget, cap) != (None, None):
        raise CapwiseError(
            f"--max-drop and --confidence do not go with {'--budget' if cap is None else '--cap'}."
        )
    return policy.within(max_drop, confidence)


def _bound(check: Check, assessor: Assesses | None, allow_python: bool) -> Check:
    """Every check that a policy hands out passes here, so none can run Python that was not allowed."""
    if isinstance(check, Combined):
        return replace(check, checks=tuple(_bound(part, assessor, allow_python) for part in check.checks))
    if isinstance(check, Function) and not allow_python:
        return UntrustedFunction(check.target)
    return replace(check, assessor=assessor) if isinstance(check, Learned) else check
