"""A log in which some models have no outcome for some requests: never asked, or the call failed.

Scores and costs are estimated by `unbiased`, for each arm and for each plan, so no request is dropped and no
missing reply counts as wrong. Whether a call was cut, went on or was slow is copied from a random trial
that has it. Nothing is learned from those copies, and none is shown.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.wording import some
from capwise.outcomes.grid import Cells
from capwise.plans.plan import Plan
from capwise.replay.engine import Replay, as_logged
from capwise.replay.recorded import Recorded
from capwise.replay.unbiased import unbiased
from capwise.train.limits import LimitedGrid


class ImputedGrid(LimitedGrid):
    """Every arm has a cell in every trial. `logged` is the same grid with only what was recorded."""

    def __init__(self, grid: LimitedGrid, arms: Sequence[Arm], prompt_tokens: Floats) -> None:
        vars(self).update(vars(grid), _cells={})
        self.logged, self._prompt_tokens = grid, prompt_tokens
        self._tops = {arm.model: arm for arm in arms}
        self._trials: Ints = np.arange(len(grid))  # in `logged`
        self._estimates: dict[Arm, tuple[Ints, Floats]] = {}
        self._covariates: dict[frozenset[str], Floats] = {}

    def take(self, trials: Bools | Ints, portion: Floats | None = None) -> Self:
        part = super().take(trials, portion)
        part._trials = self._trials[trials]
        return part

    def imputed(self, arm: Arm) -> Bools:
        return ~self.logged.cells(arm).present[self._trials]

    def score(self, arm: Arm) -> Floats:
        present = self.logged.cells(arm).present
        complete = present.all() or not present.any()
        return (self.logged.score(arm) if complete else self._of_arm(arm)[1][:, 0])[self._trials]

    def covariates(self, models: Collection[str]) -> Floats:
        """[logged trials, 3], standardised: the other models' score and cost there, and the prompt's size."""
        if (key := frozenset(models)) not in self._covariates:
            grid, totals = self.logged, np.zeros((3, len(self.logged)))
            for model, arm in self._tops.items():
                own = grid.cells(arm).present & ~grid.barred(model)
                if model not in key and own.any():
                    values = grid.score(arm)[own], grid.cells(arm).cost_usd[own]
                    totals[:, own] += *map(_standardised, values), np.ones(own.sum())
            columns = *totals[:2] / np.maximum(totals[2], 1), _standardised(self._prompt_tokens)
            self._covariates[key] = np.column_stack(columns)
        return self._covariates[key]

    def replay(self, recorded: Recorded, plan: Plan) -> Replay:
        """As the engine's on the `logged` grid, with an estimate wherever that has no outcome."""
        run = as_logged(recorded, plan)
        if run.known.all() or not run.known.any():
            return run
        models = {stage.model for stage in plan.stages}
        source, values = self._estimate(models, run.known, np.c_[run.grades.T, run.cost_usd])
        arrays = {name: one[..., source] for name, one in run.arrays().items()}
        arrays["stage_cost_usd"][0] += values[:, -1] - run.cost_usd[source]
        return replace(run, **arrays, stated_grades=values[:, :-1].T)  # type: ignore[arg-type]

    def _of_arm(self, arm: Arm) -> tuple[Ints, Floats]:
        """Its values are [trials, (score, cost)]."""
        if arm not in self._estimates:
            cells = self.logged.cells(arm)
            values = np.c_[self.logged.score(arm), cells.cost_usd]
            self._estimates[arm] = self._estimate({arm.model}, cells.present, values)
        return self._estimates[arm]

    def _estimate(self, models: Collection[str], known: Bools, values: Floats) -> tuple[Ints, Floats]:
        """For each trial, the one that it copies, and estimates of its [trials, k] `values`."""
        source = np.arange(len(known))
        # Where another model stands in, the outcome is known for sure, and says nothing of this one's.
        own = ~(known & np.logical_or.reduce([self.logged.barred(model) for model in models]))
        own = own if (known & own).any() else np.ones_like(own)
        source[~known] = np.random.default_rng(0).choice(source[known & own], (~known).sum())
        weight = self.logged.weight[own] + 1e-12
        values[own] = unbiased(values[own], known[own], weight, self.covariates(models)[own])
        return source, values

    def _derive(self, arm: Arm) -> Cells:
        cells, source = self.logged.cells(arm), self._trials
        cost_usd = cells.cost_usd
        if cells.present.any() and not cells.present.all():
            copied, values = self._of_arm(arm)
            source, cost_usd = copied[self._trials], values[:, 1]
        copies = Cells(**{name: values[source] for name, values in vars(cells).items()})
        return replace(copies, cost_usd=cost_usd[self._trials])

    def notes(self) -> list[str]:
        shares = {model: self.imputed(arm).mean() for model, arm in self._tops.items()}
        lacking = [f"{model} on {_percent(share)}" for model, share in shares.items() if share]
        return super().notes() + [f"Estimated, as if missing at random: {some(lacking)} of requests."] * bool(
            lacking
        )


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


def _standardised(values: Floats) -> Floats:
    """Clipped, so that a line through a few trials is never followed far."""
    clipped: Floats = ((values - values.mean()) / (values.std() + 1e-15)).clip(-3, 3)
    clipped -= clipped.mean()
    return clipped
