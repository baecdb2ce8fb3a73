"""A study's decision in plain words. The terminal and the page both print these very sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from capwise.audit.findings import pooled
from capwise.core.wording import count
from capwise.plans.check import Check
from capwise.plans.plan import Plan
from capwise.plans.rules import Logprob
from capwise.predict.learned import Learned
from capwise.report.cascade import conversation_sentences, saving_phrase
from capwise.report.economics import with_interval
from capwise.report.fit import headline, more_data, promise, running
from capwise.report.terminal import dollars, percent, points
from capwise.study.cascade import Cascade
from capwise.study.fit import Fit
from capwise.study.held_out import ROUTER
from capwise.study.offer import FEW_QUESTIONS
from capwise.study.whole import Study

_SHOWS = 0.0005  # a smaller share is printed as 0.0
_MUCH_OF_THE_SAVING = 0.25


@dataclass(frozen=True)
class Recommendation:
    headline: str
    saving: str
    quality: str
    risk: str | None
    running: str  # what serving it is like
    plans: tuple[tuple[Plan, float], ...]  # with their shares, commonest first
    outline: tuple[tuple[Plan, float], ...]  # the same, as one where only a check's threshold differs


def recommend(study: Study) -> Recommendation:
    fit = study.fit
    plans = sorted(zip(study.policy.plans, study.policy.plan_shares, strict=True), key=lambda one: -one[1])
    if fit.keeps_baseline:
        saving = [fit.reason, *_wider_limit(fit)]
        quality = f"Its {fit.score_name} is {with_interval(vars(fit.held_out), 'accuracy', percent)}."
    else:
        saving = list(_saving(study))
        change = with_interval(vars(fit.standing), "accuracy_difference", points)
        quality = f"{fit.score_name.capitalize()} changes by {change} points. {promise(fit)}"
    return Recommendation(
        headline=headline(fit),
        saving=" ".join([*saving, *more_data(fit)]),
        quality=quality,
        risk=next(_risks(fit), None),
        running=" ".join([*running(fit), *conversation_sentences(fit.held_out, fit.standing)]),
        plans=tuple(plans),
        outline=_outline(plans),
    )


def condition(check: Check, brief: bool = False) -> str:
    """To follow "serve it if". A brief one leaves out the threshold."""
    if isinstance(check, Learned):
        return "the learned check " + ("trusts it" if brief else f"scores it {check.threshold:g} or more")
    return "the model is sure of it" if brief and isinstance(check, Logprob) else check.describe()


def gaps(study: Study) -> pd.DataFrame:
    """The scores of each kind of policy. Those with domains held out start with `across_`."""
    within = pooled(study.evaluation.scores).set_index("policy")
    if study.transfer is None:
        return within
    return within.join(pooled(study.transfer.scores).set_index("policy").add_prefix("across_"))


def against_oracle(study: Study) -> str:
    """How much reading the request is worth, on familiar domains and on new ones."""
    router = gaps(study).loc[ROUTER].to_dict()
    if not math.isfinite(router["gap_closed"]):
        return "The gap to the oracle was not measured: one model does as well, or outcomes are missing."
    closed = f"A router closes {with_interval(router, 'gap_closed', percent)} of the gap to the oracle"
    if not math.isfinite(router.get("across_gap_closed", math.nan)):
        return f"{closed}."
    return f"{closed} within domains, and {with_interval(router, 'across_gap_closed', percent)} across them."


def cascade_verdict(own: Cascade) -> str:
    """It pays if it costs less than the baseline and keeps the limit, each by its whole interval."""
    assert own.economics
    limit = own.economics.assumptions.max_drop
    if not math.isfinite(own.saving):
        return f"Your cascade cannot pay: {own.baseline} is free."
    if own.saving_high <= 0 or own.accuracy_difference_high < -limit / 100:
        verdict = "Your cascade does not pay"
    elif own.saving_low > 0 and own.accuracy_difference_low >= -limit / 100:
        verdict = "Your cascade pays"
    else:
        verdict = "This log cannot tell if your cascade pays"
    change = with_interval(vars(own), "accuracy_difference", points)
    return (
        f"{verdict}: it {saving_phrase(vars(own))}, and {own.score_name} changes by {change} points, "
        f"against a limit of {limit:g}."
    )


def _outline(plans: Sequence[tuple[Plan, float]]) -> tuple[tuple[Plan, float], ...]:
    alike: dict[object, tuple[Plan, float]] = {}
    for plan, share in (one for one in plans if one[1]):
        look = tuple((stage.arm, condition(stage.check, brief=True)) for stage in plan.stages)
        first, earlier = alike.get(look, (plan, 0.0))
        alike[look] = first, earlier + share
    return tuple(sorted(alike.values(), key=lambda one: -one[1]))


def _saving(study: Study) -> Iterator[str]:
    standing, month = study.fit.standing, study.economics
    traffic = f"At {count(month.assumptions.volume, study.fit.unit)} a month it"
    if not math.isfinite(standing.saving):
        yield f"{traffic} costs {dollars(month.monthly_spend_usd)}, while {standing.baseline} is free."
        return
    amount = dollars(abs(month.monthly_saving_usd))
    if standing.saving < 0:
        change = f"costs {amount} more"
        low, share, high = -standing.saving_high, -standing.saving, -standing.saving_low
    else:
        change = f"saves {amount}"
        low, share, high = standing.saving_low, standing.saving, standing.saving_high
    doubt = ", which is within noise" if low < 0 < high else ""
    yield f"{traffic} {change}: {percent(share)} ({percent(low)} to {percent(high)}){doubt}."
    if (caps := study.fit.derived_caps) and caps.share_of_saving >= 0.005:
        yield f"{percent(caps.share_of_saving, 0)} of that rests on derived caps."


def _wider_limit(fit: Fit) -> Iterator[str]:
    saving = [row for row in fit.limits.to_dict("records") if row["policy_share"]]
    if saving and fit.objective.max_drop_points is not None:
        nearest = min(saving, key=lambda row: row["max_drop_points"])
        yield f"--max-drop {nearest['max_drop_points']:g} would save {percent(nearest['saving'], 0)}."


def _risks(fit: Fit) -> Iterator[str]:
    """What is likeliest to make the decision wrong comes first."""
    if fit.score_name == "agreement":
        yield "The labels are the models' own vote, so a mistake that most of them share counts as right."
    if fit.keeps_baseline:
        return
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
        yield "Its caps are derived by cutting longer replies. Test them first, as the report shows."
    if fit.held_out.questions < FEW_QUESTIONS:
        yield f"The log has only {count(fit.held_out.questions, fit.unit)}, and may lack rare kinds."
    if fit.score_name == "judge score":
        yield "The labels are a judge model's, and share its mistakes."
