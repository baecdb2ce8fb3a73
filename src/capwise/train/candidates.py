"""Everything that is learned from a set of training trials before any budget is named."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.plans.check import Agrees, Check
from capwise.plans.plan import Plan
from capwise.policy.objective import Objective
from capwise.predict.layout import Prediction
from capwise.predict.learned import Learned
from capwise.predict.predictor import Predictor
from capwise.replay.folds import FOLDS
from capwise.train.examples import Split
from capwise.train.methods import DEFAULT, Method
from capwise.train.overlap import overlapping
from capwise.train.predictor import FittedMethod
from capwise.train.search import cascade_models, search
from capwise.train.shortlist import Shortlist, best_plans
from capwise.train.shrinkage import Shrinkage, fit_shrinkage
from capwise.train.verdicts import Replies, Verdicts

_CONFIDENCES = (0.5, 0.7, 0.8, 0.9, 0.95)  # each about halves the silent failures that the last lets by


class Family(Enum):
    """Kinds of policy, simplest first."""

    FIXED_ARM = "fixed arm"
    CASCADE = "cascade"
    ROUTER = "router"
    LEARNED_CASCADE = "learned cascade"
    ROUTED_CASCADE = "routed cascade"

    @property
    def routes(self) -> bool:
        return self in (Family.ROUTER, Family.ROUTED_CASCADE)

    @property
    def reads_question(self) -> bool:
        return self not in (Family.FIXED_ARM, Family.CASCADE)

    @property
    def blind(self) -> "Family":
        """What is left of it without anything learned from wording."""
        return Family.FIXED_ARM if self in (Family.FIXED_ARM, Family.ROUTER) else Family.CASCADE


@dataclass(frozen=True)
class Candidates:
    verdicts: Verdicts
    method: str
    shortlist: Shortlist
    predictor: Predictor
    unseen: Prediction  # each trial by a version that never saw it
    final: Prediction
    shrinkage: Shrinkage  # of a routed cascade
    barred: Bools = field(default_factory=lambda: np.zeros(1, bool))  # [plans], by a constraint

    @property
    def split(self) -> Split:
        return self.verdicts.split

    def offered(self, family: Family) -> Bools:
        """[versions, plans]. A family may also use the plans of simpler ones."""
        shortlist, plans = self.shortlist, np.ones(len(self.shortlist.plans), bool)
        if family in (Family.FIXED_ARM, Family.ROUTER):
            plans = (shortlist.stages == 1) & ~shortlist.learned
        elif family is Family.CASCADE:
            plans = ~shortlist.learned
        return shortlist.offered & plans & ~self.barred

    def penalties(self, family: Family, rates: Floats) -> Floats:
        """[rates, versions, plans]."""
        shrinkage = self.shrinkage if family is Family.ROUTED_CASCADE else Shrinkage()
        return shrinkage.penalties(self.shortlist, rates)

    def fixed(self, family: Family, rates: Floats) -> Ints:
        """[rates, versions]: the family's best plan for all questions."""
        score, cost = self.shortlist.means
        return best_plans(
            score, cost, rates, self.penalties(family, rates), self.offered(family), np.arange(FOLDS + 1)
        )

    def choices(self, family: Family, rates: Floats, *, final: bool = False) -> Ints:
        """[rates, trials]: the plan that each trial gets from a version that never saw it, or the final."""
        version = np.full_like(self.split.fold, FOLDS) if final else self.split.fold
        prediction = self.final if final else self.unseen
        if family.routes:
            penalties, offered = self.penalties(family, rates), self.offered(family)
            choice = best_plans(prediction.success, prediction.cost_usd, rates, penalties, offered, version)
        else:
            choice = self.fixed(family, rates)[:, version]
        if family.reads_question:
            choice = np.where(prediction.familiar, choice, self.fixed(family.blind, rates)[:, version])
        return choice


class Learner:
    def __init__(self, replies: Replies, split: Split, method: Method = DEFAULT) -> None:
        examples, self._method = replies.examples, method
        self._usable = _usable_arms(replies, split)
        models, self._shared = overlapping(examples, split)
        chainable = self._usable & models[examples.layout.model]
        self._models = cascade_models(examples, split, chainable if chainable.any() else self._usable)
        self._fitted = FittedMethod(method, examples, split)
        self._verdicts = Verdicts(replies, split, self._fitted.difficulty, self._models)

    def candidates(self, max_stages: int, objective: Objective) -> Candidates:
        """Only the objective's limits on latency and silent failures matter here: they widen the search."""
        verdicts, examples = self._verdicts, self._verdicts.examples
        offered = {
            Plan.single(arm): np.full(FOLDS + 1, usable)
            for arm, usable in zip(examples.arms, self._usable, strict=True)
        }
        if max_stages > 1:
            searched = copy.copy(verdicts)
            searched.split = verdicts.split.among(self._shared)
            usable = self._usable & np.isin(examples.layout.model, self._models)
            for cost in self._costs(objective):
                for plan, versions in search(searched, usable, cost, max_stages).items():
                    offered[plan] = offered.get(plan, versions) | versions
        if objective.max_silent_failure_rate is not None:
            offered |= {
                Plan((*plan.stages[:-1], replace(plan.stages[-1], check=check))): versions
                for plan, versions in offered.items()
                for check in self._last_checks(plan)
                if versions.any()
            }
        shortlist = Shortlist.of(verdicts, offered)
        predictor, unseen, final = self._fitted.predictor(shortlist)
        shrinkage, split = Shrinkage(), verdicts.split
        if max_stages > 1:
            shrinkage = fit_shrinkage(shortlist, split, unseen, split.mean(examples.cost_usd))
        return Candidates(verdicts, self._method.name, shortlist, predictor, unseen, final, shrinkage)

    def _costs(self, objective: Objective) -> list[Floats]:
        """Under a latency limit, the search is also run with time as a part, and as all, of the cost."""
        examples, split = self._verdicts.examples, self._verdicts.split
        if objective.max_p95_latency_s is None:
            return [examples.cost_usd]
        latency = np.nan_to_num(examples.grid.stack(examples.arms, "latency_s"))
        as_usd = latency * split.mean(examples.cost_usd).mean() / max(split.mean(latency).mean(), 1e-9)
        return [examples.cost_usd, examples.cost_usd + as_usd, latency]

    def _last_checks(self, plan: Plan) -> Sequence[Check]:
        """A check on the last stage turns a silent failure into a reply marked as unchecked."""
        verdicts = self._verdicts
        models = {verdicts.examples.models.index(stage.model) for stage in plan.stages}
        checks = [rule for rule in verdicts.replies.rules if len(models) > 1 or not isinstance(rule, Agrees)]
        if verdicts.rule is not None and models <= set(self._models):
            checks += [Learned("confidence", threshold) for threshold in _CONFIDENCES]
        return checks


def _usable_arms(replies: Replies, split: Split) -> Bools:
    """Arms whose cap leaves room for the requests, less those that a larger cap matches at no cost."""
    examples = replies.examples
    allowed, model = split.mean(examples.allowed), examples.layout.model
    fits = (allowed > 0) & (allowed >= 0.99 * np.array([allowed[model == one].max() for one in model]))
    outcomes = np.vstack([examples.score[split.train], examples.output_tokens[split.train]])
    matched = (
        (outcomes[:, :-1] == outcomes[:, 1:]).all(axis=0) & (np.diff(examples.layout.model) == 0) & fits[1:]
    )
    usable: Bools = fits & ~np.r_[matched, False]
    return usable
