"""A policy and its figures in the terminal, just fitted or replayed on another log."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rich.console import Group, RenderableType

from capwise.core.wording import count, some
from capwise.policy.forecast import Standing
from capwise.policy.objective import in_points
from capwise.policy.policy import Policy
from capwise.replay.intervals import ratio
from capwise.report.cascade import (
    Figure,
    call_notes,
    conversation_figures,
    conversation_sentences,
    counted,
    figure_table,
    has_conversations,
    render_domains,
    render_figures,
    render_stages,
    saving_phrase,
)
from capwise.report.economics import per_thousand, seconds, spaced, with_interval
from capwise.report.terminal import percent, points, table, text, usd
from capwise.study.fit import Fit
from capwise.study.replay import PolicyReplay

_SHOWN_POINTS = 6
_COMMAND_WIDTH = 72


def render_fit(fit: Fit, folder: Path) -> RenderableType:
    options = fit.ladder if fit.objective.max_drop_points is None else fit.limits
    return spaced(
        [
            Group(text(headline(fit), "bold"), text(fit.description)),
            text(" ".join(_case(fit))),
            render_held_out(fit),
            *([Group(*map(text, risks))] if (risks := list(_risks(fit))) else []),
            *([_ladder(fit) if options is fit.ladder else _limits(fit)] if len(options) > 1 else []),
            Group(text(" ".join(fit.notes), "dim"), text(f"Saved policy {fit.policy_id} in {folder}")),
        ]
    )


def render_policy(policy: Policy) -> RenderableType:
    """From what a saved policy stores."""
    head = Group(text(f"Policy {policy.id}: a {policy.at().family}", "bold"), text(policy.describe()))
    if (stated := policy.forecast) is None:
        return head
    figures = (
        f"{policy.score_name} {with_interval(vars(stated), 'accuracy', percent)}, at "
        f"{with_interval(vars(stated), 'cost_usd', per_thousand)} per 1,000 {policy.unit}s"
    )
    case = [f"Forecast: {figures}.", *([_against(stated, policy.score_name)] if stated.baseline else [])]
    return spaced([head, text(" ".join(case))])


def headline(fit: Fit) -> str:
    """The saving and the limit."""
    stands, limit = fit.standing, fit.objective.max_drop_points
    if fit.keeps_baseline:
        return f"Keep the baseline, {stands.baseline}"
    if limit is None:
        kept = f"within ${fit.objective.budget_usd_per_1000:g} per 1,000 {fit.unit}s"
    elif limit < 0:
        kept = f"at least {in_points(-limit)} above its {fit.score_name}"
    else:
        kept = f"within {in_points(limit)} of its {fit.score_name}"
    if not math.isfinite(stands.saving):
        return f"Deploy a {fit.family}, {kept}"
    if stands.saving < 0:
        return f"Spend {percent(-stands.saving, 0)} more than {stands.baseline}, {kept}"
    return f"Save {percent(stands.saving, 0)} against {stands.baseline}, {kept}"


def promise(fit: Fit) -> str:
    return bound_in_words(fit.drop_bound, fit.objective.confidence)


def bound_in_words(drop_bound: float, confidence: float) -> str:
    sure, bound = f"With {100 * confidence:g}% confidence", round(100 * drop_bound, 2)
    return (
        f"{sure} it loses at most {in_points(bound)}." if bound > 0 else f"{sure} it does as well or better."
    )


def running(fit: Fit) -> Iterator[str]:
    """What serving the policy is like."""
    yield from calls_in_words(fit.held_out.calls_per_request, fit.buffered_share, fit.unit)
    if fit.unit == "request" and has_conversations(fit.held_out):
        yield f"It decides once a {fit.decides_each}."


def calls_in_words(calls_per_request: float, buffered_share: float, unit: str) -> Iterator[str]:
    if unit == "task":
        yield "Figures are by task. One model does a whole run, chosen from its opening."
    elif not buffered_share:
        yield "Each request makes one call, and can be streamed."
    else:
        yield f"A request makes {calls_per_request:.2f} calls on average."
        yield f"{percent(buffered_share, 0)} of replies start late, since a reply is buffered for its check."


def more_data(fit: Fit) -> Iterator[str]:
    if more := fit.more_data:
        labelled = count(more.questions, f"labelled {fit.unit}")
        # It counts a narrower bound, and not the better router that more labels also give.
        yield f"With about {labelled}, the saving would be near {percent(more.saving, 0)} or more."


def _case(fit: Fit) -> Iterator[str]:
    """Why this policy, and what it gains."""
    yield fit.reason
    if not fit.keeps_baseline:
        yield _against(fit.standing, fit.score_name)
        yield promise(fit)
        if 0 < fit.policy_share < 1:
            rest = percent(1 - fit.policy_share, 0)
            yield f"To keep that, {rest} of {fit.unit}s stay with the baseline, by hash."
        yield from running(fit)
    yield from more_data(fit)


def render_held_out(fit: Fit) -> RenderableType:
    stands = fit.standing
    per_success = float(ratio(stands.baseline_cost_usd, stands.baseline_accuracy))
    figures: list[Figure] = [
        (fit.score_name.capitalize(), "accuracy", percent, percent(stands.baseline_accuracy)),
        ("Cost per 1,000", "cost_usd", per_thousand, per_thousand(stands.baseline_cost_usd)),
        *conversation_figures(fit.held_out, stands),
        ("Cost per success", "cost_per_success_usd", usd, usd(per_success)),
        ("Escalation rate", "escalation_rate", percent, ""),
        ("Silent failures", "silent_failure_rate", percent, ""),
        ("Exhausted", "exhausted_rate", percent, ""),
        ("p95 latency", "p95_latency_s", seconds, ""),
    ]
    title = f"Forecast, from {counted(fit.held_out, fit.unit)}"
    return figure_table(title, "Policy", "Baseline", fit.held_out, figures)


def render_replay(result: PolicyReplay) -> RenderableType:
    head = [text(f"Policy {result.policy_id}", "bold"), text(result.description)]
    parts: list[RenderableType] = [Group(*head)]
    if result.standing:
        gain = with_interval(vars(result.standing), "frontier_gain", points)
        against = _against(result.standing, result.score_name)
        parts.append(text(f"{against} Against the best mix of arms at this spend: {gain}."))
    parts.append(render_figures(result, result.score_name, result.unit))
    if result.standing and (costs := conversation_sentences(result, result.standing)):
        parts.append(text(" ".join(costs)))
    if result.forecast:
        stated = with_interval(vars(result.forecast), "cost_usd", per_thousand)
        parts.append(text(f"Its forecast was {stated} per 1,000."))
    if result.stages["stage"].is_unique:  # many plans' stages would fill screens, and are in --json
        parts.append(render_stages(result))
    if len(result.domains) > 1:
        parts.append(render_domains(result, result.score_name, result.unit))
    notes = [f"{percent(result.unfamiliar_rate)} of {result.unit}s were unfamiliar.", *call_notes(result)]
    notes.append(f"Prices: {some(result.prices['source'].unique())}.")
    return spaced([*parts, text(" ".join(notes), "dim")])


def _against(stands: Standing, score_name: str) -> str:
    values = vars(stands)
    cost = f"it {saving_phrase(values)}, with" if math.isfinite(stands.saving) else "which is free,"
    difference = with_interval(values, "accuracy_difference", points)
    return f"Against {stands.baseline}, {cost} {score_name} {difference} points."


def _risks(fit: Fit) -> Iterator[str]:
    asked = fit.objective
    for row in fit.domains[fit.domains["domain"] == fit.worst_domain].to_dict("records"):
        remedy = "" if asked.max_domain_drop_points is not None else " --max-domain-drop bounds that."
        loss = with_interval(row, "accuracy_difference", points)
        yield f"The worst domain is {row['domain']}: {loss} points.{remedy}"
    if caps := fit.derived_caps:
        share = f"{caps.share_of_saving:.0%} of the saving" if math.isfinite(caps.share_of_saving) else "It"
        without = f"{percent(caps.saving_without)}, at {points(caps.accuracy_difference_without)} points"
        yield (
            f"{share} leans on caps that the log was not run at ({some(caps.arms)}). Without them it saves "
            f"{without}. To test them:"
        )
        yield _command(caps.verify_command)


def _command(command: str) -> str:
    """Broken between flags, so that it can be pasted from a narrow terminal."""
    first, *flags = command.split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if len(lines[-1]) + len(flag) > _COMMAND_WIDTH:
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return " \\\n".join(lines)


def _limits(fit: Fit) -> RenderableType:
    rows = [
        (
            f"{row['max_drop_points']:g}" + (" (saved)" if row["chosen"] else ""),
            per_thousand(row["cost_usd"]),
            with_interval(row, "accuracy_difference", points),
            percent(row["saving"]),
        )
        for row in fit.limits.iloc[::-1].to_dict("records")
    ]
    return Group(
        table(("--max-drop", "Cost per 1,000", f"{fit.score_name.capitalize()}, points", "Saving"), rows),
        text("Give route, replay or serve another --max-drop, or a --budget: it needs no new fit.", "dim"),
    )


def _ladder(fit: Fit) -> RenderableType:
    """Its ends, the chosen point, and some evenly between."""
    spread = np.linspace(0, len(fit.ladder) - 1, _SHOWN_POINTS - 1).round()
    shown = fit.ladder[fit.ladder.index.isin(spread) | fit.ladder["chosen"]]
    rows = [
        (
            row["family"] + (" (saved)" if row["chosen"] else ""),
            per_thousand(row["cost_usd"]),
            with_interval(row, "accuracy", percent),
            percent(row["saving"]),
        )
        for row in shown.to_dict("records")
    ]
    return Group(
        table(("Operating point", "Cost per 1,000", fit.score_name.capitalize(), "Saving"), rows),
        text("Give route, replay or serve any --budget in this range: it needs no new fit.", "dim"),
    )
