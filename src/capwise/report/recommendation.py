"""A study's decision in plain words. The terminal and the page both print these very sentences."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capwise.audit.findings import pooled
from capwise.core.wording import count
from capwise.plans.check import Check
from capwise.plans.plan import Plan
from capwise.plans.rules import Logprob
from capwise.predict.learned import Learned
from capwise.report.economics import with_interval
from capwise.report.fit import more_data, promise
from capwise.report.terminal import dollars, percent, points
from capwise.study.evaluate import Evaluation
from capwise.study.fit import Fit
from capwise.study.offer import FEW_QUESTIONS
from capwise.study.whole import Study

_SHOWS = 0.0005  # a smaller share is printed as 0.0
_MUCH_OF_THE_SAVING = 0.25


@dataclass(frozen=True)
class Recommendation:
    headline: str
    plans: tuple[tuple[Plan, float], ...]  # with their shares, commonest first
    saving: str
    quality: str
    risk: str
    command: str


def recommend(study: Study, policy: Path) -> Recommendation:
    """`policy` is the folder that the policy is saved in."""
    fit = study.fit
    named = {str(plan): plan for plan in study.policy.plans}
    plans = tuple(
        (named[name], share) for name, share in zip(fit.plans["plan"], fit.plans["share"], strict=True)
    )
    risk, command = next(_risks(study)), serve_command(study, policy)
    if fit.keeps_baseline:
        saving = " ".join(["Nothing cheaper was found that this log can vouch for.", *more_data(fit)])
        quality = f"Its {fit.score_name} is {with_interval(vars(fit.held_out), 'accuracy', percent)}."
        return Recommendation(
            f"Keep the baseline, {fit.standing.baseline}", plans, saving, quality, risk, command
        )
    return Recommendation(
        _headline(plans), plans, " ".join([_saving(study), *more_data(fit)]), _quality(fit), risk, command
    )


def serve_command(study: Study, policy: Path) -> str:
    trust = ["--allow-python"] if study.policy.python_checks else []
    return shlex.join(["capwise", "serve", str(policy), "--config", "models.toml", *trust])


def condition(check: Check) -> str:
    """To follow "serve it if". Thresholds are left to the plan's own sentence."""
    if isinstance(check, Logprob):
        return "the model is sure of it"
    return "the learned check trusts it" if isinstance(check, Learned) else check.describe()


def against_oracle(study: Study) -> str:
    """How much reading the request is worth, on familiar domains and on new ones."""

    def closed(evaluation: Evaluation) -> float:
        return float(pooled(evaluation.scores).set_index("policy")["gap_closed"].loc["router"])

    within = closed(study.evaluation)
    if not math.isfinite(within):
        return "There is no gap to an oracle to measure: one model does as well, or outcomes are missing."
    sentence = (
        f"A router alone gains {percent(within, 0)} of what an oracle, knowing every outcome, "
        "would gain over single models"
    )
    unseen = f"; in domains it never saw, {percent(closed(study.transfer), 0)}" if study.transfer else ""
    return f"{sentence}{unseen}."


def _headline(plans: tuple[tuple[Plan, float], ...]) -> str:
    first = plans[0][0].stages[0]
    if len(plans) == 1 and len(plans[0][0].stages) == 1:
        cap = f", capped at {first.max_tokens:,} tokens" if first.max_tokens else ""
        return f"Send every request to {first.model}{cap}"
    if all(len(plan.stages) == 1 for plan, _ in plans):
        alike = all(plan.stages[0].model == first.model for plan, _ in plans)
        return f"Ask {first.model}, with a cap for each request" if alike else "Pick a model for each request"
    if all(plan.stages[0].model == first.model for plan, _ in plans):
        return f"Ask {first.model} first, and ask again only when needed"
    return "Pick a first model for each request, and ask again only when needed"


def _saving(study: Study) -> str:
    standing, month = study.fit.standing, study.economics
    traffic = f"At {count(month.assumptions.volume, study.fit.unit)} a month it"
    if not math.isfinite(standing.saving):
        return f"{traffic} costs {dollars(month.monthly_spend_usd)}, while {standing.baseline} is free."
    amount = dollars(abs(month.monthly_saving_usd))
    if standing.saving < 0:
        change = f"costs {amount} more than {standing.baseline}"
        low, share, high = -standing.saving_high, -standing.saving, -standing.saving_low
    else:
        change = f"saves {amount} against {standing.baseline}"
        low, share, high = standing.saving_low, standing.saving, standing.saving_high
    doubt = ", which is within noise" if low < 0 < high else ""
    sentence = f"{traffic} {change}: {percent(share)} ({percent(low)} to {percent(high)}){doubt}."
    if (caps := study.fit.derived_caps) and standing.saving > 0:
        return f"{sentence} {percent(min(caps.share_of_saving, 1), 0)} of that rests on derived caps."
    return sentence


def _quality(fit: Fit) -> str:
    change = with_interval(vars(fit.standing), "accuracy_difference", points)
    return f"{fit.score_name.capitalize()} changes by {change} points. {promise(fit)}"


def _risks(study: Study) -> Iterator[str]:
    """What is likeliest to make the decision wrong comes first."""
    fit = study.fit
    if fit.score_name == "agreement":
        yield "The labels are the models' own vote: where most are wrong alike, nothing here can tell."
    if fit.worst_domain is not None:
        worst = fit.domains.set_index("domain").loc[fit.worst_domain].to_dict()
        lost = worst["accuracy_difference"] < fit.standing.accuracy_difference - _SHOWS
        if lost and worst["accuracy_difference_high"] <= -_SHOWS:
            change = with_interval(worst, "accuracy_difference", points)
            yield (
                f"The mean hides a loss in {fit.worst_domain}: {change} points. "
                "--max-domain-drop sets a limit for each domain."
            )
    if fit.derived_caps and fit.derived_caps.share_of_saving >= _MUCH_OF_THE_SAVING:
        yield "Its caps were never run, but derived by cutting longer replies. collect --verify tests them."
    if fit.held_out.questions < FEW_QUESTIONS:
        yield f"The log has only {count(fit.held_out.questions, 'request')}, so rare kinds are not in it."
    if fit.score_name == "judge score":
        yield "The labels are a judge model's, and share its mistakes."
    yield "The figures hold for traffic like this log's. capwise monitor tells you when that changes."
