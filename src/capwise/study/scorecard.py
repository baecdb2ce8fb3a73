"""An evaluation's figures on one set of test trials: all of them, or one domain's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.replay.frontier import Frontier, hull, most_accurate
from capwise.replay.intervals import Bootstrap, interval, ratio
from capwise.replay.scores import Curve, FrontierScores, oracle_curve
from capwise.replay.standing import gains
from capwise.replay.two_models import apgr, cpt, gap_curve
from capwise.replay.unbiased import unbiased
from capwise.study.held_out import FIXED_ARM, HeldOut
from capwise.study.offer import MIN_QUESTIONS
from capwise.study.prepare import Job

Row = dict[str, Any]

FIXED_FRONTIER, ORACLE = "fixed frontier", "oracle"

_BINS = 10


class Scorecard:
    """Each figure is a mean over `runs`, one a seed, under the same resamples."""

    def __init__(self, job: Job, runs: Sequence[HeldOut], rows: Ints, weight: Floats, draws: int) -> None:
        self._job, self._runs, self._rows, self._weight = job, runs, rows, weight
        self._trials, self._layout = runs[0].trials[rows], job.examples.layout
        grid, examples = job.grid, job.examples
        score = np.column_stack([grid.score(arm) for arm in examples.arms])
        self._arms = Curve(score, grid.stack(examples.arms, "cost_usd"))[self._trials]
        self._logged = Curve(examples.label, examples.cost_usd)[self._trials]
        self._observed = examples.present[self._trials]
        self._bootstrap = Bootstrap(grid.group[self._trials], weight, job.seed, draws)
        self._means = self._bootstrap.means
        oracle = Curve(*map(self._of_complete, vars(oracle_curve(self._logged)).values()))
        self._frontier_scores = FrontierScores(self._arms, self._layout.top, self._bootstrap, oracle)

    def scores(self) -> Iterator[Row]:
        """Frontier gap closed and saving at -1 point, for each kind of policy."""
        for name, figures in self._figures.items():
            yield {"policy": name, **_intervals(figures)}

    def against(self, first: "Scorecard") -> Iterator[Row]:
        """This method's scores, and their paired differences from the first method's."""
        for kind in list(self._runs[0].curves)[1:]:  # a fixed arm owes nothing to the method
            own = self._figures[kind] | {"brier": self._brier("success")}
            other = first._figures.get(kind, {}) | {"brier": first._brier("success")}
            differences = {f"{name}_difference": own[name] - other.get(name, np.nan) for name in own}
            yield {"method": self._job.method.name, "policy": kind, **_intervals(own | differences)}

    def arms(self) -> Iterator[Row]:
        accuracy, cost, grid = self._frontier_scores.accuracy, self._frontier_scores.cost_usd, self._job.grid
        cut = self._means(grid.stack(self._job.examples.arms, "truncated")[self._trials])
        on_frontier = hull(cost[0], accuracy[0])
        for at, arm in enumerate(self._job.examples.arms):
            yield {
                "arm": str(arm),
                "model": arm.model,
                "cap": arm.cap,
                **interval("accuracy", accuracy[:, at]),
                **interval("cost_usd", cost[:, at]),
                **interval("truncation_rate", cut[:, at]),
                "on_frontier": at in on_frontier,
            }

    def baselines(self) -> Iterator[Row]:
        arms, best = self._arms, self._frontier_scores.best
        # Between equally accurate arms the cheaper is meant.
        thrift = 1e-9 * self._frontier_scores.cost_usd[0].argsort().argsort()
        picked = [(run.trained_domain_accuracy[self._rows] - thrift).argmax(axis=1) for run in self._runs]
        for name, curve in (
            ("random arm", arms),
            (f"best model: {self._job.examples.arms[best]}", arms[:, [best]]),
            ("best arm per domain", arms.pick(np.column_stack(picked))),
            (ORACLE, self._frontier_scores.oracle[:, :1]),
        ):
            yield {
                "baseline": name,
                **interval("accuracy", self._means(curve.score.mean(axis=1))),
                **interval("cost_usd", self._means(curve.cost_usd.mean(axis=1))),
            }

    def policy(self) -> Iterator[Row]:
        """The policy that the objective leads to. Nothing here is read off its own hull."""
        score = self._over_seeds(lambda run: run.policy.score)[:, 0]
        cost = self._over_seeds(lambda run: run.policy.cost_usd)[:, 0]
        grid, baseline = self._job.grid, self._job.baseline
        base = (
            self._means(one[self._trials]) for one in (grid.score(baseline), grid.cells(baseline).cost_usd)
        )
        fixed_score = self._over_seeds(lambda run: run.curves[FIXED_ARM].score)
        fixed_cost = self._over_seeds(lambda run: run.curves[FIXED_ARM].cost_usd)
        trained = Frontier(fixed_cost, fixed_score).accuracy_at(cost[:, None])[:, 0]
        yield {
            "questions": self._job.grid.questions(self._trials),
            **interval("accuracy", score),
            **interval("cost_usd", cost),
            **gains(score, cost, *base),
            **interval("frontier_gain", score - self._frontier_scores.fixed.accuracy_at(cost[:, None])[:, 0]),
            **interval("trained_arm_gain", score - trained),
            "unfamiliar_rate": float(self._over_seeds(lambda run: ~run.familiar)[0]),
        }

    def fixed_caps(self, hindsight_unit: Ints) -> Iterator[Row]:
        """A row for each cap, and one that pools them. Hindsight picks a model for each unit of trials."""
        unit, score, caps = hindsight_unit[self._trials], self._arms.score, np.unique(self._layout.cap)
        totals = np.zeros((unit.max() + 1, score.shape[1]))
        np.add.at(totals, unit, score * self._weight[:, None])
        per_cap = []
        for cap in caps:
            among = self._layout.at_cap(cap)
            among = among[self._layout.cap[among] <= cap]
            own = score[:, among]

            def following(values: Floats, own: Floats = own, among: Ints = among) -> Floats:
                return np.asarray(own[np.arange(len(own)), values[:, among].argmax(axis=1)])

            ways = [
                _mean(following(getattr(run, name)[self._rows]) for run in self._runs)
                for name in ("success", "success_without_cap", "trained_accuracy")
            ]
            oracle = self._of_complete(self._logged.score[:, among].max(axis=1, keepdims=True))
            per_cap.append(
                self._means(np.column_stack([*ways, following(totals[unit]), own.mean(1), oracle]))
            )
            leader = most_accurate(totals.sum(axis=0)[among], self._frontier_scores.cost_usd[0, among])
            best = self._job.examples.arms[among[leader]].model
            if len(caps) > 1:
                yield {"cap": cap, "best_model": best, **_recovered(per_cap[-1])}
        yield {"cap": None, "best_model": best if len(caps) == 1 else None, **_recovered(_mean(per_cap))}

    def predictions(self) -> Iterator[Row]:
        """Brier scores over all arms, and RouteLLM's scores where there are two models."""
        score, row = self._arms.score, interval("brier", self._brier("success"))
        row |= interval("brier_without_cap", self._brier("success_without_cap"))
        row |= interval("brier_without_question", self._brier("trained_accuracy"))
        if len(self._layout.top) == 2:
            strong = self._frontier_scores.best
            weak = next(arm for arm in self._layout.top if arm != strong)
            preferences = (run.success[self._rows][:, [weak, strong]] @ [-1, 1] for run in self._runs)
            gain = score[:, strong] - score[:, weak]
            curve = _mean(gap_curve(one, gain, self._weight, self._bootstrap) for one in preferences)
            row |= interval("apgr", apgr(curve))
            row |= interval("cpt_50", cpt(curve, 0.5)) | interval("cpt_80", cpt(curve, 0.8))
        yield row

    def calibration(self) -> Iterator[Row]:
        predicted, score = _mean(run.success[self._rows] for run in self._runs), self._arms.score
        step = np.minimum(predicted * _BINS, _BINS - 1).astype(int)
        for one in np.unique(step):
            inside = step == one
            share, said, seen = (self._means((inside * v).mean(axis=1)) for v in (1, predicted, score))
            yield {
                "share": float(share[0]),
                "predicted": float(ratio(said, share)[0]),
                **interval("observed", ratio(seen, share)),
            }

    def curves(self, commonest: dict[str, list[str]]) -> Iterator[Row]:
        """The points on each kind of policy's hull."""
        frontier_scores, arms = self._frontier_scores, [str(arm) for arm in self._job.examples.arms]
        drawn = [(FIXED_FRONTIER, [self._arms], arms)]
        drawn += [
            (kind, [run.curves[kind][self._rows] for run in self._runs], commonest[kind])
            for kind in self._runs[0].curves
            if kind != FIXED_ARM
        ]
        drawn.append((ORACLE, [frontier_scores.oracle], [""] * frontier_scores.oracle.score.shape[1]))
        for name, seeds, plans in drawn:
            cost = _mean(np.average(curve.cost_usd, 0, self._weight) for curve in seeds)
            accuracy = _mean(np.average(curve.score, 0, self._weight) for curve in seeds)
            for at in hull(cost, accuracy):
                yield {"policy": name, "cost_usd": cost[at], "accuracy": accuracy[at], "plan": plans[at]}

    @cached_property
    def _figures(self) -> dict[str, dict[str, Floats]]:
        """For each kind of policy, the resamples of each score."""
        scores = self._frontier_scores
        frontiers = {
            FIXED_FRONTIER: [scores.fixed],
            **{
                kind: [scores.frontier(run.curves[kind][self._rows]) for run in self._runs]
                for kind in self._runs[0].curves
            },
        }
        if np.isfinite(scores.oracle.score).all():
            frontiers[ORACLE] = [scores.frontier(scores.oracle)]
        return {
            name: {
                "gap_closed": _mean(map(scores.gap_closed, seeds)),
                "saving": _mean(map(scores.saving, seeds)),
            }
            for name, seeds in frontiers.items()
        }

    def _brier(self, name: str) -> Floats:
        predicted = (getattr(run, name)[self._rows] for run in self._runs)
        errors = _mean(((one - self._logged.score) ** 2 * self._observed).mean(axis=1) for one in predicted)
        return ratio(self._means(errors), self._means(self._observed.mean(axis=1)))

    def _of_complete(self, values: Floats) -> Floats:
        """For an oracle, which only trials with every outcome can show. NaN if there are too few."""
        complete = np.asarray(self._observed.all(axis=1))
        enough = complete.all() or complete.sum() >= MIN_QUESTIONS
        return unbiased(values, complete & enough, self._weight)

    def _over_seeds(self, values: Callable[[HeldOut], Any]) -> Floats:
        return self._means(_mean(values(run)[self._rows] for run in self._runs))


def _mean(values: Iterable[Any]) -> Floats:
    mean: Floats = np.mean(list(values), axis=0)
    return mean


def _intervals(figures: dict[str, Floats]) -> Row:
    return {key: value for name, draws in figures.items() for key, value in interval(name, draws).items()}


def _recovered(accuracy: Floats) -> Row:
    router, blind, trained, hindsight, random, oracle = accuracy.T
    return {
        **interval("router_accuracy", router),
        "without_cap_accuracy": blind[0],
        "trained_model_accuracy": trained[0],
        "hindsight_model_accuracy": hindsight[0],
        "random_accuracy": random[0],
        "oracle_accuracy": oracle[0],
        **interval("fixed_cap_gap_vs_trained", ratio(router - trained, oracle - trained)),
        **interval("fixed_cap_gap_vs_hindsight", ratio(router - hindsight, oracle - hindsight)),
        **interval("fixed_cap_gap_without_cap_feature", ratio(blind - trained, oracle - trained)),
        **interval("cap_feature_gain", router - blind),
    }
