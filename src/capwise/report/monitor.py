"""The monitor's result, for a terminal."""

import math

from rich.console import Group, RenderableType

from capwise.report.terminal import percent, table, text, usd
from capwise.serve.canary import Canary
from capwise.serve.monitor import Figure, Monitoring, Unit

_LABELS = {
    "cost_usd": "Cost per 1,000",
    "accuracy": "Success",
    "escalation_rate": "Escalated",
    "truncation_rate": "With a cut call",
    "exhausted_rate": "Exhausted",
    "unfamiliar_rate": "Unfamiliar",
    "error_rate": "Errors",
    "mean_latency_s": "Mean latency",
}
_LIMIT_SOURCES = {
    "policy": "",
    "tolerance": "The policy was served with no limit, so --tolerance stands in for one.",
    "both": "Where the policy was served with no limit, --tolerance stands in for one.",
}
_PLANS_SHOWN = 5


def render_monitoring(result: Monitoring) -> RenderableType:
    parts: list[RenderableType] = [
        *(_canary(result.canary) if result.canary else ()),
        _headline(result),
        text(f"Policy {result.policy_id}, {result.first} to {result.last}."),
        text(f"The policy answered {result.policy_requests:,} of {result.requests:,} requests."),
        text(f"{_spend(result)}\n"),
    ]
    headers = "Forecast (95%)", "Observed (95%)", ""
    rows = [_row(_label(result, figure), figure) for figure in result.figures if figure.requests]
    plans = [plan for at, plan in enumerate(result.plans) if at < _PLANS_SHOWN or plan.verdict == "drift"]
    if len(result.plans) > 1:
        rows += [_row(f"Plan {number}", plan) for number, plan in enumerate(plans, 1)]
    parts += [table(("", *headers), rows), text("")]
    counted = "conversations" if result.unit == "task" else "replies"
    if result.unit == "task":
        parts.append(text("Cost, success and latency are of whole conversations, as in the forecast."))
    parts += [
        text(f"{_label(result, figure)} is over {figure.requests:,} labelled {counted}.")
        for figure in result.figures
        if figure.name == "accuracy" and figure.requests
    ]
    parts += [text(f"Plan {number}: {plan.name}") for number, plan in enumerate(plans, 1)]
    if hidden := len(result.plans) - len(plans):
        parts.append(text(f"Rarer plans, none drifting: {hidden} (see --json)."))
    if (
        result.policy_requests < result.requests
        or result.conversations < result.requests
        or result.cached_share > 0
    ):
        parts += [text(""), _groups(result)]
        if math.isfinite(result.shadow_predicted_cost_usd):
            predicted = usd(result.shadow_predicted_cost_usd * 1000)
            parts.append(text(f"For the baseline's requests the policy predicted {predicted} per 1,000."))
    return Group(*parts)


def _canary(canary: Canary) -> list[RenderableType]:
    limit = f"the limit of {canary.limit_points:.3g} point{'s' * (canary.limit_points != 1)}"
    verdict, style = {
        "within": (f"within {limit}", "bold green"),
        "worse": (f"worse than {limit}", "bold red"),
        "undecided": (f"undecided against {limit}", "bold"),
    }[canary.verdict]
    lines = [_LIMIT_SOURCES[canary.limit_source]]
    if not math.isnan(canary.drop_points):
        ends = _between(canary.drop_points_low, canary.drop_points_high, "z.1f")
        lines.append(f"Drop in success: {canary.drop_points:z.1f} points{ends}.")
    if math.isnan(canary.saving):
        lines.append("Saving: unknown.")
    else:
        ends = _between(canary.saving_low, canary.saving_high, "z.1%")
        lines.append(f"Saving per conversation: {percent(canary.saving)}{ends}.")
    lines.append(
        f"Labelled conversations: {canary.policy_labels:,} of the policy's, "
        f"{canary.baseline_labels:,} of the baseline's."
    )
    if canary.verdict == "undecided":
        lines.append(_what_would_decide(canary))
    return [text(f"Canary: {verdict}.", style), *(text(line) for line in lines if line), text("")]


def _between(low: float, high: float, style: str) -> str:
    return "" if math.isnan(low) else f" ({low:{style}} to {high:{style}})"


def _what_would_decide(canary: Canary) -> str:
    if canary.more_labels is not None:
        return f"At these rates, about {canary.more_labels:,} more would decide."
    if canary.policy_labels and canary.baseline_labels:
        return "The drop is so near the limit that more labels may not decide."
    return "Label a random sample of both groups, with --labels or POST /feedback."


def _spend(result: Monitoring) -> str:
    if result.unknown_cost_requests == result.requests:
        return "Their cost is unknown."
    estimated = f", of which {usd(result.estimated_spend_usd)} is estimated" * bool(
        result.estimated_spend_usd
    )
    if result.unknown_cost_requests:
        rest = f"The rest cost {usd(result.known_spend_usd)}{estimated}."
        return f"The cost of {result.unknown_cost_requests:,} of them is unknown. {rest}"
    return f"All of them cost {usd(result.spend_usd)}{estimated}."


def _label(result: Monitoring, figure: Figure) -> str:
    judged = figure.name == "accuracy" and result.score_name == "judge score"
    return "Judge score" if judged else _LABELS[figure.name]


def _headline(result: Monitoring) -> RenderableType:
    drifted = [_label(result, figure).lower() for figure in result.figures if figure.verdict == "drift"]
    drifted += ["plan mix"] * any(plan.verdict == "drift" for plan in result.plans)
    if drifted:
        return text(f"Drift: {'; '.join(drifted)}.", "bold red")
    if any(figure.verdict in ("ok", "better") for figure in (*result.figures, *result.plans)):
        return text("No drift found.", "bold")
    return text("Nothing can be compared yet.", "bold")


def _row(label: str, figure: Figure) -> tuple[str, ...]:
    return (
        label,
        _cell(figure.unit, figure.forecast, figure.forecast_low, figure.forecast_high),
        _cell(figure.unit, figure.observed, figure.observed_low, figure.observed_high),
        {"drift": "DRIFT", "no forecast": ""}.get(figure.verdict, figure.verdict),
    )


def _groups(result: Monitoring) -> RenderableType:
    groups = result.groups.to_dict("records")
    rows = [["Requests", *(f"{group['requests']:,}" for group in groups)]]

    def add(label: str, name: str, unit: Unit) -> None:
        if result.groups[name].notna().any():
            ends = [[group[name + end] for end in ("", "_low", "_high")] for group in groups]
            rows.append([label, *(_cell(unit, *values) for values in ends)])

    for figure in result.figures:
        if figure.name in result.groups:
            add(_label(result, figure), figure.name, figure.unit)
    if result.cached_share > 0:
        rows.append(["Cached input", *(percent(group["cached_share"]) for group in groups)])
    by_conversation = result.conversations < result.requests
    if by_conversation:
        rows.append(["Conversations", *(f"{group['conversations']:,}" for group in groups)])
        add("  Cost per 1,000", "cost_per_conversation_usd", "usd")
    if by_conversation or result.groups["accuracy"].isna().all():
        add("  Success" if by_conversation else "Success", "conversation_accuracy", "share")
    return table(["", *(f"{group['group'].title()} (95%)" for group in groups)], rows)


def _cell(unit: Unit, value: float, low: float, high: float) -> str:
    if math.isnan(value):
        return "n/a"
    if unit == "share":
        shown, scale, digits = percent(value), 100, 1
    else:
        scale = 1000 if unit == "usd" else 1
        digits = max(0, 2 - math.floor(math.log10(value * scale))) if value else 2
        shown = ("${}" if unit == "usd" else "{} s").format(f"{value * scale:,.{digits}f}")
    return f"{shown} ({low * scale:.{digits}f}-{high * scale:.{digits}f})" if low < high else shown
