"""A policy and its figures in the terminal, just fitted or replayed on another log."""

import math
from collections.abc import Callable
from pathlib import Path

from rich.console import Group, RenderableType

from capwise.outcomes.wording import count, some
from capwise.report.cascade import render_domains, render_figures, render_stages
from capwise.report.economics import per_thousand, seconds, spaced, with_interval
from capwise.report.terminal import percent, points, table, text, usd
from capwise.scoring.intervals import ratio
from capwise.study.fit import Fit
from capwise.study.replay import PolicyReplay
from capwise.study.standing import Standing


def render_fit(fit: Fit, folder: Path) -> RenderableType:
    return spaced(
        [
            Group(text(f"Deploy a {fit.family}", "bold"), text(fit.description)),
            render_case(fit),
            render_held_out(fit),
            Group(text(" ".join(fit.notes), "dim"), text(f"Saved policy {fit.policy_id} in {folder}")),
        ]
    )


def render_case(fit: Fit) -> RenderableType:
    """Why this policy, and what it gains."""
    if len(fit.plans) == 1 and fit.plans["plan"].iloc[0] == fit.standing.baseline:
        others = "" if not fit.standing.saving else " Some folds chose other arms, which the figures include."
        return text(f"{fit.reason} It is the baseline itself, so it saves nothing.{others}")
    return text(f"{fit.reason} {_against(fit.standing)}")


def render_held_out(fit: Fit) -> RenderableType:
    stands, values = fit.standing, vars(fit.held_out)
    per_success = float(ratio(stands.baseline_cost_usd, stands.baseline_accuracy))
    figures: list[tuple[str, str, Callable[[float], str], str]] = [
        ("Accuracy", "accuracy", percent, percent(stands.baseline_accuracy)),
        ("Cost per 1,000", "cost_usd", per_thousand, per_thousand(stands.baseline_cost_usd)),
        ("Cost per success", "cost_per_success_usd", usd, usd(per_success)),
        ("Escalation rate", "escalation_rate", percent, ""),
        ("Silent failures", "silent_failure_rate", percent, ""),
        ("Exhausted", "exhausted_rate", percent, ""),
        ("p95 latency", "p95_latency_s", seconds, ""),
    ]
    rows = [
        (label, show(values[name]), f"{show(values[f'{name}_low'])} to {show(values[f'{name}_high'])}", base)
        for label, name, show, base in figures
        if math.isfinite(values[name])
    ]
    title = f"Out of fold, {count(fit.held_out.questions, 'question')}"
    return table((title, "Policy", "95% interval", "Baseline"), rows)


def render_replay(result: PolicyReplay) -> RenderableType:
    head = [text(f"Policy {result.policy_id}", "bold"), text(result.description)]
    parts: list[RenderableType] = [Group(*head)]
    if result.standing:
        gain = with_interval(vars(result.standing), "frontier_gain", points)
        parts.append(text(f"{_against(result.standing)} Against the best mix of arms at this spend: {gain}."))
    parts.append(render_figures(result))
    if result.stages["stage"].is_unique:  # many plans' stages would fill screens, and are in --json
        parts.append(render_stages(result))
    if len(result.domains) > 1:
        parts.append(render_domains(result))
    notes = [f"{percent(result.unfamiliar_rate)} of questions were unfamiliar."]
    if result.derived_calls:
        notes.append(f"{count(result.derived_calls, 'call')} derived from runs at another cap.")
    if result.estimated_calls:
        notes.append(f"Tokens are estimated in {count(result.estimated_calls, 'call')}.")
    notes.append(f"Prices: {some(result.prices['source'].unique())}.")
    return spaced([*parts, text(" ".join(notes), "dim")])


def _against(stands: Standing) -> str:
    values = vars(stands)
    if not math.isfinite(stands.saving):
        cost = "which is free,"
    elif stands.saving >= 0:
        cost = f"it saves {with_interval(values, 'saving', percent)}, with"
    else:
        more = (percent(-share) for share in (stands.saving, stands.saving_high, stands.saving_low))
        cost = "it costs {} more ({} to {}), with".format(*more)
    difference = with_interval(values, "accuracy_difference", points)
    return f"Against {stands.baseline}, {cost} accuracy {difference} points."
