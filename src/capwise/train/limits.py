"""A log under hard limits and pins.

A model often has no outcome for a request that it cannot take, and dropping such requests would leave the
dearest traffic out of every figure. So there it is given the outcome of a model that can: a fixed arm then
means "this arm wherever it is allowed". A policy never draws on these, since it picks among `allowed` arms.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.core.wording import some
from capwise.outcomes.grid import Cells, Grid
from capwise.policy.limits import NEEDS, Limits, Pin, left_out, needs
from capwise.predict.billing import Billing
from capwise.predict.layout import Layout
from capwise.train.billing import fit_billing

_BY_CHANCE = 1e-3  # that a model lacks an outcome on every request of a kind, at its usual rate of failure
_LEAST_REFUSED = 3  # requests: one or two failures say nothing, even of a model that never fails otherwise


class LimitedGrid(Grid):
    """Where a model may not have a request, the allowed model nearest in cost stands in for it."""

    def __init__(
        self, grid: Grid, arms: Sequence[Arm], pins: Sequence[Pin] = (), route_on: Sequence[str] = ()
    ) -> None:
        """`arms` are in order of model and then of cap."""
        vars(self).update(vars(grid), _cells={})
        self.pins, self.route_on = tuple(pins), tuple(route_on)
        self._arms, self._layout = list(arms), Layout.of(arms)
        self._keys = list(dict.fromkeys([*route_on, *(pin.key for pin in pins)]))
        requests = self.requests()
        self.prices, self.warnings = _with_refusals(grid, arms, requests)
        self._billing = billing = fit_billing(grid, arms, requests)
        limits = Limits(arms, self.prices, billing, pins)
        allowed = limits.allowed(requests, np.array([billing.estimate(one) for one in requests], float))
        # Kept by question, so that they hold for whatever trials are taken.
        self._allowed = np.ones((len(grid.log.table["question_id"].cat.categories), len(arms)), bool)
        self._allowed[grid.question] = allowed
        self._stand_ins: dict[str, Ints] = {}
        self._log_costs = {
            arm.model: _log_cost(grid, arm) for arm in (self._arms[top] for top in self._layout.top)
        }
        if len(refused := np.flatnonzero(~allowed.any(axis=1))):
            cause = limits.refusal(requests[refused[0]])
            self.warnings.append(left_out(grid.questions(refused), cause, of=grid.questions()))
        self.warnings += [
            f"No request in the log has {pin.key}={pin.value}, so the figures do not show that pin."
            for pin in pins
            if not any(map(pin.holds, requests))
        ]

    def requests(
        self, trials: Bools | Ints | slice = slice(None), route_on: Sequence[str] = ()
    ) -> list[Request]:
        return super().requests(trials, [*self._keys, *route_on])

    def allowed(self, arms: Sequence[Arm]) -> Bools:
        """[trials, arms]."""
        return self._allowed[:, [self._arms.index(arm) for arm in arms]][self.question]

    def billing(self, arms: Sequence[Arm]) -> Billing:
        return self._billing.among(np.array([self._arms.index(arm) for arm in arms]))

    @property
    def servable(self) -> Bools:
        """Trials that some model can take."""
        return np.asarray(self._allowed.any(axis=1))[self.question]

    def barred(self, model: str) -> Bools:
        """Trials that the model may not have under any cap."""
        return ~np.asarray(self.allowed([arm for arm in self._arms if arm.model == model]).any(axis=1))

    def filled(self, arms: Sequence[Arm]) -> "LimitedGrid":
        """With stand-ins from among these arms."""
        tops = [arms[top] for top in Layout.of(arms).top]
        barred = {arm.model: self.barred(arm.model) for arm in (self._arms[top] for top in self._layout.top)}
        if not any(trials.any() for trials in barred.values()):
            return self
        able = np.column_stack([self.cells(arm).present & ~barred[arm.model] for arm in tops])
        filled = copy.copy(self)
        filled._cells, filled._stand_ins = {}, {}
        for model, trials in barred.items():
            distance = np.abs(self.log_costs([arm.model for arm in tops]) - self._log_costs[model])
            nearest = np.array(list(map(self._arms.index, tops)))[
                np.where(able, distance, np.inf).argmin(axis=1)
            ]
            # The number of arms means that none can stand in; -1, that none is needed.
            filled._stand_ins[model] = np.full(len(self._allowed), -1)
            chosen = np.where(able.any(axis=1), nearest, len(self._arms))
            filled._stand_ins[model][self.question[trials]] = chosen[trials]
        return filled

    def notes(self) -> list[str]:
        shares = {model: np.average(self.barred(model), weights=self.weight) for model in self._stand_ins}
        limited = [f"{model} on {max(share, 0.01):.0%}" for model, share in shares.items() if share]
        return [
            f"Limits and pins rule out {some(limited)} of the requests. There, the baseline and each fixed "
            "arm are scored as the allowed model nearest in cost."
        ] * bool(limited)

    def log_costs(self, models: Sequence[str]) -> Floats:
        """Of each one's mean call. "Nearest in cost" goes by these."""
        return np.array([self._log_costs[model] for model in models])

    def _derive(self, arm: Arm) -> Cells:
        own = super()._derive(arm)
        if arm.model not in self._stand_ins:
            return own
        stand_in = self._stand_ins[arm.model][self.question]
        values = {field.name: getattr(own, field.name).copy() for field in fields(Cells)}
        values["present"] &= stand_in < 0
        for index in set(np.unique(stand_in).tolist()) - {-1, len(self._arms)}:
            other = super()._derive(self._arms[index])
            for name, column in values.items():
                np.copyto(column, getattr(other, name), where=stand_in == index)
        return Cells(**values)


def _log_cost(grid: Grid, arm: Arm) -> float:
    cells = grid.cells(arm)
    return float(np.log(cells.cost_usd[cells.present].sum() / max(cells.present.sum(), 1) + 1e-12))


def _with_refusals(
    grid: Grid, arms: Sequence[Arm], requests: Sequence[Request]
) -> tuple[Mapping[str, Price], list[str]]:
    """Where the price list is silent, a model that answered no request of a kind is taken to refuse it."""
    prices, warnings, needed = dict(grid.prices or {}), [], [needs(request) for request in requests]
    for need, name in NEEDS.items():
        has = np.array([need in one for one in needed])
        if (asked := grid.questions(has)) < _LEAST_REFUSED or has.all():
            continue
        for top in Layout.of(arms).top:
            model, present = arms[top].model, grid.cells(arms[top]).present
            usual = (1 + (~present[~has]).sum()) / (2 + (~has).sum())
            if getattr(prices[model], need) is None and not present[has].any() and usual**asked < _BY_CHANCE:
                prices[model] = replace(prices[model], **{need: False})  # type: ignore[arg-type]
                warnings.append(
                    f"{model} answered none of the {asked:,} requests with {name}, so it is sent none. "
                    f"If it takes them, set {need} to true in the price list, and collect those outcomes."
                )
    return prices, warnings
