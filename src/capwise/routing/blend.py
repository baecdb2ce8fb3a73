"""The default predictor: ridges and neighbours on the wording, then XGBoost and a second ridge on those.

Models differ little and labels are noisy, so an unshrunk router loses to a fixed model. The second ridge
pulls each plan's chance towards its average, by an amount that the inner folds pick.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from capwise.outcomes.grid import Bools, Floats, Ints
from capwise.routing.billing import Billing
from capwise.routing.examples import Examples, Layout, Split
from capwise.routing.hazard import Hazard, fit_hazard
from capwise.routing.linear import moments, ridge
from capwise.routing.menu import Menu, Prediction, Trust, stage_arms
from capwise.routing.signals import Reader, Signals, fit_reader
from capwise.routing.text import Questions
from capwise.routing.tuning import ALPHAS, tune

_SHARED_PENALTY = 0.1  # how hard a question is for all models needs far less shrinking than who is best at it
_REACH_ALPHA = 50.0
_UNFAMILIAR_TRUST = 0.5
_BUMPS = np.array([(right, length) for right in (-1.5, 0, 1.5) for length in (-1.5, 0, 1.5)], np.float32)


@dataclass(frozen=True)
class Blend:
    layout: Layout
    reader: Reader
    hazard: Hazard
    weights: Floats  # [basis, (success, reaches stage 2, reaches stage 3), plans]
    tree_share: Floats  # []
    tree_offset: Floats  # [arms]: moves the trees' mean to the recorded one
    served: Floats  # [arms, plans]: the share of a plan's replies that each arm gives
    stage_arm: Ints  # [stages, plans]
    stage_scale: Floats  # [stages, plans]: questions that get this far cost more than the arm's average
    run: Ints  # [arms]: equal over caps along which success may not fall
    average: Floats  # [plans]: success on the training trials

    def predict(self, questions: Questions, billing: Billing) -> Prediction:
        signals = self.reader.read(questions)
        success, tokens = self.hazard.predict(signals, self.layout, serving=len(questions.texts) == 1)
        linear = (_basis(signals) @ self.weights.reshape(len(self.weights), -1)).reshape(len(success), 3, -1)
        cost = self._cost(linear[:, 1:], billing.cost_usd(questions.tokens, tokens))
        return Prediction(self._success(linear[:, 0], success, signals.familiar), cost, signals.familiar)

    def select(self, plans: Ints) -> "Blend":
        """For these plans only, which begin with all the arms."""
        names = ("weights", "served", "stage_arm", "stage_scale", "average")
        kept: dict[str, Any] = {name: np.ascontiguousarray(getattr(self, name)[..., plans]) for name in names}
        return replace(self, **kept)

    def _success(self, linear: Floats, trees: Floats, familiar: Bools) -> Floats:
        arms = len(self.run)
        pull = (self.tree_share * (trees + self.tree_offset - linear[:, :arms])).astype(np.float32)
        success: Floats = np.minimum(np.maximum(linear + pull @ self.served, 0), 1)
        if not familiar.all():
            success[~familiar] += (1 - _UNFAMILIAR_TRUST) * (self.average - success[~familiar])
        lift = 2.0 * self.run  # keeps one running maximum from crossing between runs
        success[:, :arms] = np.maximum.accumulate(success[:, :arms] + lift, axis=1) - lift
        return success

    def _cost(self, reach: Floats, arm_cost: Floats) -> Floats:
        stages = arm_cost.astype(np.float32)[:, self.stage_arm]
        later = np.minimum(np.maximum(reach, 0), 1) * stages[:, 1:] * self.stage_scale[1:]
        cost: Floats = stages[:, 0] + later[:, 0] + later[:, 1]
        return cost


class BlendLearner:
    """Learns about arms once; `fit` then serves any menu of plans."""

    def __init__(self, examples: Examples, split: Split, billing: Billing) -> None:
        self._examples, self._split = examples, split
        self._reader, self.signals = fit_reader(examples, split)
        self._hazard, self._trees, tokens = fit_hazard(examples, split, self.signals)
        self._arm_cost = billing.cost_usd(examples.questions.tokens, tokens)

    def fit(self, menu: Menu) -> tuple[Blend, Prediction, Prediction, Trust]:
        """The predictor; each trial's prediction by a version that never saw it, and by the final version;
        and how far to trust them.
        """
        examples, split, train = self._examples, self._split, self._split.train
        basis, count = _basis(self.signals), len(menu.plans)
        targets: Floats = np.hstack(
            [menu.score[train][:, None], menu.called[train][:, 1:].astype(np.float32)]
        )
        gram, cross = moments(basis[train], targets.reshape(len(train), -1), split.sees.astype(np.float32))
        penalty = np.r_[
            1e-6, np.full(2 + len(_BUMPS), _SHARED_PENALTY), np.ones(basis.shape[1] - 3 - len(_BUMPS))
        ]

        def unseen(weights: Floats) -> Floats:
            values = np.empty((len(basis), weights.shape[2]), np.float32)
            for fold in np.unique(split.fold):
                values[split.fold == fold] = basis[split.fold == fold] @ weights[fold]
            return values

        def solve(alpha: float, columns: slice) -> Floats:
            return ridge(gram, cross[:, :, columns], alpha * penalty).astype(np.float32)

        reach_weights = solve(_REACH_ALPHA, slice(count, None))
        reach = unseen(reach_weights).reshape(len(basis), 2, count)
        stage_arm = stage_arms(menu.plans, examples.arms)
        served = np.zeros((len(examples.arms), count), np.float32)
        np.add.at(
            served, (stage_arm, np.arange(count)), menu.served / np.maximum(menu.served.sum(axis=0), 1e-9)
        )
        served[:, : len(served)] = np.eye(len(served))
        scale = np.ones(stage_arm.shape, np.float32)
        for stage in (1, 2):
            expected = split.mean(reach[:, stage - 1].clip(0, 1) * self._arm_cost[:, stage_arm[stage]])
            scale[stage] = menu.stage_cost_usd[stage] / np.maximum(expected, 1e-18)
        offset = split.mean(examples.score) - split.mean(self._trees)
        shape = offset, served, stage_arm, scale, _runs(examples, split), menu.means[0, -1]
        blend = Blend(examples.layout, self._reader, self._hazard, np.empty(0), np.empty(0), *shape)
        cost = blend._cost(reach, self._arm_cost)

        linear = {alpha: unseen(solve(alpha, slice(count))) for alpha in ALPHAS}

        def success(alpha: float, share: float) -> Floats:
            return replace(blend, tree_share=np.array(share))._success(
                linear[alpha][train], self._trees[train], np.ones(len(train), bool)
            )

        alpha, share, trust = tune(examples, split, menu, success, cost[train])
        weights = np.concatenate([solve(alpha, slice(count))[-1], reach_weights[-1]], axis=1)
        blend = replace(blend, weights=weights.reshape(len(weights), 3, count), tree_share=np.array(share))
        final, familiar = (basis @ weights).reshape(len(basis), 3, count), self.signals.familiar
        return (
            blend,
            Prediction(blend._success(linear[alpha], self._trees, familiar), cost, familiar),
            Prediction(
                blend._success(final[:, 0], self._trees, familiar),
                blend._cost(final[:, 1:], self._arm_cost),
                familiar,
            ),
            trust,
        )


def _basis(signals: Signals) -> Floats:
    """[questions, basis]: 1, what holds for all models, and then the rest."""
    overall = signals.overall
    bumps = np.exp(-((overall[:, None] - _BUMPS) ** 2).sum(axis=2) / 2)
    scores = signals.scores.reshape(len(overall), -1)
    parts = np.ones((len(overall), 1)), overall, 1.5 * bumps, scores, 0.2 * signals.statistics
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _runs(examples: Examples, split: Split) -> Ints:
    """A run ends with its model, or where recorded outcomes are significantly worse than at the cap below."""
    change = np.diff(examples.score, axis=1, prepend=0)
    mean = split.mean(change)
    error = np.sqrt(split.mean((change - mean) ** 2) / examples.grid.questions(split.train))
    starts: Bools = (np.diff(examples.layout.model, prepend=-1) > 0) | (mean < -1.96 * error - 1e-9)
    return np.cumsum(starts)
