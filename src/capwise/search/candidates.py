"""One whole fit, before any spend is named: a predictor, a learned check, and a shortlist of plans."""

from dataclasses import replace

import numpy as np

from capwise.core.arrays import Bools, Ints
from capwise.plans.plan import Plan
from capwise.policy.objective import Objective
from capwise.policy.rule import DecisionRule
from capwise.predict.layout import stage_arms
from capwise.predict.predictor import Estimates, Predictor
from capwise.replay.engine import Replay, with_cache
from capwise.replay.mixing import chosen
from capwise.search.cascades import cascade_models
from capwise.search.replies import Replies
from capwise.search.shortlist import Shortlist, usable_arms
from capwise.search.verdicts import Verdicts
from capwise.train.accept import fit_accept_rule
from capwise.train.examples import Examples
from capwise.train.methods import Method
from capwise.train.overlap import overlapping
from capwise.train.predictor import FittedMethod


class Candidates:
    """Plans, with what was predicted of them and what they did on some trials."""

    def __init__(
        self,
        plans: tuple[Plan, ...],
        baseline: int,
        predictor: Predictor,
        verdicts: Verdicts,
        estimates: Estimates,
    ) -> None:
        self.plans, self.predictor, self.verdicts, self.estimates = plans, predictor, verdicts, estimates
        self.baseline = baseline  # the plan for requests in doubt, which is an arm alone
        self.examples = examples = verdicts.examples
        arm_cost_usd = examples.billing.cost_usd(examples.questions.tokens, estimates.output_tokens)
        self.prediction = predictor.extend(estimates, arm_cost_usd)
        self.allowed: Bools = np.asarray(
            examples.allowed[:, predictor.stage_arm].all(axis=1)
        )  # [trials, plans]
        self._runs: dict[int, Replay] = {}

    def on(self, examples: Examples) -> "Candidates":
        """On other trials, as a saved policy would meet them."""
        estimates = self.predictor.estimate(examples.questions[examples.first])[examples.decision]
        verdicts = self.verdicts.on(examples, self.predictor.difficulty_of(estimates))
        return Candidates(self.plans, self.baseline, self.predictor, verdicts, estimates)

    def choice(self, rule: DecisionRule) -> Ints:
        """[trials]: the plan that each gets."""
        return rule.choose(self.prediction, self.allowed, self.examples.layout.top)

    def replay(self, rule: DecisionRule) -> Replay:
        choice = self.choice(rule)
        for plan in np.unique(choice).tolist():
            if plan not in self._runs:
                self._runs[plan] = self.verdicts.replay(self.plans[plan])
        return with_cache(self.examples.grid, chosen(self._runs, choice))


def learn(
    examples: Examples, replies: Replies, method: Method, max_stages: int, objective: Objective, baseline: int
) -> tuple[Candidates, Shortlist]:
    """From these examples alone. On them, predictions and the learned check's verdicts are cross-fitted."""
    fitted = FittedMethod(method, examples)
    usable = usable_arms(examples, objective)
    chainable = usable & overlapping(examples)[examples.layout.model]
    models = cascade_models(examples, chainable if chainable.any() else usable)
    verdicts = Verdicts(replies, examples, fitted.difficulty, models)
    if replies.evidence:
        top = examples.layout.top
        evidence = {model: replies.evidence[top[model]][examples.trials] for model in models}
        rule, readings = fit_accept_rule(examples, fitted.difficulty, evidence, replies.reads_text)
        verdicts = replace(verdicts, rule=rule, readings={top[model]: one for model, one in readings.items()})
    listed = Shortlist.of(verdicts, max_stages, objective)
    stage_arm = stage_arms(listed.plans, examples.arms)
    predictor = fitted.predictor(stage_arm, listed.score, listed.called, listed.served, listed.stage_cost_usd)
    return Candidates(listed.plans, baseline, predictor, verdicts, fitted.estimates), listed
