"""A cascade's replay in the terminal."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType

from capwise.core.arm import Arm
from capwise.core.wording import count, some
from capwise.policy.forecast import Figures, Standing
from capwise.replay.summary import ReplaySummary
from capwise.report.economics import per_thousand, render_economics, seconds, spaced, with_interval
from capwise.report.terminal import percent, points, table, text, usd
from capwise.study.cascade import Cascade

Figure = tuple[str, str, Callable[[float], str], str]  # label, field, its format, and the text beside it

_MAX_DOMAINS = 15


def render_cascade(result: Cascade, folder: Path | None = None) -> RenderableType:
    parts: list[RenderableType] = [
        Group(text(result.description, "bold"), text(_verdict(result))),
        render_figures(result, result.score_name, result.unit),
        *([text(" ".join(costs))] if (costs := conversation_sentences(result, result)) else []),
        render_stages(result),
        _alone(result),
    ]
    if len(result.domains) > 1:
        parts.append(render_domains(result, result.score_name, result.unit))
    if result.economics:
        parts.append(render_economics(result.economics))
    parts.append(text(" ".join(_method(result)), "dim"))
    if folder:
        parts.append(text(f"Saved policy {result.policy.id} in {folder}"))
    return spaced(parts)


def render_figures(result: ReplaySummary, score_name: str, unit: str) -> RenderableType:
    figures: list[Figure] = [
        (score_name.capitalize(), "accuracy", percent, _number(result.successes)),
        ("Escalation rate", "escalation_rate", percent, _number(result.escalated)),
        ("Silent failures", "silent_failure_rate", percent, _number(result.silent_failures)),
        ("False rejections", "false_rejection_rate", percent, _number(result.false_rejections)),
        ("Exhausted", "exhausted_rate", percent, _number(result.exhausted)),
        ("Cost per 1,000", "cost_usd", per_thousand, usd(result.spend_usd)),
        ("Cost per success", "cost_per_success_usd", usd, ""),
        ("Median latency", "median_latency_s", seconds, ""),
        ("p95 latency", "p95_latency_s", seconds, ""),
    ]
    return figure_table(counted(result, unit), "", "In all", result, figures)


def has_conversations(result: Figures) -> bool:
    """Whether most requests share a conversation with another, as repeated questions alone do not make so."""
    return result.cost_per_conversation_usd >= 1.5 * result.cost_usd > 0


def counted(result: Figures, unit: str) -> str:
    among = f" in {count(result.conversations or 0, 'conversation')}" if has_conversations(result) else ""
    return count(result.questions, unit) + among


def conversation_figures(result: Figures, base: Standing | Cascade) -> Iterator[Figure]:
    if has_conversations(result):
        yield (
            "Cost per conversation",
            "cost_per_conversation_usd",
            usd,
            usd(base.baseline_cost_per_conversation_usd),
        )
    if result.cached_share > 0 or base.baseline_cached_share > 0:
        yield "Cached input", "cached_share", percent, percent(base.baseline_cached_share)


def conversation_sentences(result: Figures, base: Standing | Cascade) -> list[str]:
    return [
        f"{label}: {show(getattr(result, name))}, against {other} for the baseline."
        for label, name, show, other in conversation_figures(result, base)
    ]


def figure_table(
    title: str, column: str, beside: str, result: ReplaySummary, figures: Sequence[Figure]
) -> RenderableType:
    """A row for each figure that the log can give, with its interval."""
    values = vars(result)
    rows = []
    for label, name, show, other in figures:
        ends = [show(values[name + end]) for end in ("_low", "_high") if name + end in values]
        if math.isfinite(values[name]):
            rows.append((label, show(values[name]), " to ".join(ends), other))
    return table((title, column, "95% interval", beside), rows)


def saving_phrase(values: Mapping[str, Any]) -> str:
    """As in "saves 40.0% (35.0% to 45.0%)", for a baseline that is not free."""
    if values["saving"] >= 0:
        return f"saves {with_interval(values, 'saving', percent)}"
    more = (percent(-values[name]) for name in ("saving", "saving_high", "saving_low"))
    return "costs {} more ({} to {})".format(*more)


def call_notes(result: ReplaySummary) -> Iterator[str]:
    if result.derived_calls:
        yield f"{count(result.derived_calls, 'call')} derived from runs at another cap."
    if result.estimated_calls:
        models = result.stages.loc[result.stages["estimated_calls"] > 0, "model"].unique()
        yield f"Tokens are estimated in {count(result.estimated_calls, 'call')}, of {some(models, 20)}."


def render_stages(result: ReplaySummary) -> RenderableType:
    stages = result.stages.astype(object).where(result.stages.notna(), None).to_dict("records")
    flow = ("calls", "accepted", "escalated", "silent_failures", "false_rejections")
    kinds = list(result.outcomes["kind"])
    return Group(
        _known(
            ("", "Stage", "Calls", "Accept", "Go on", "Silent\nfail", "False\nreject", "Spend"),
            [
                (row["stage"], _arm(row), *(_number(row[name]) for name in flow), usd(row["spend_usd"]))
                for row in stages
            ],
            labels=2,
        ),
        "",
        _known(
            ("Replies", *(kind.capitalize() for kind in kinds)),
            [
                *((f"Stage {row['stage']}", *(_number(row[kind]) for kind in kinds)) for row in stages),
                ("In the end", *map(_number, result.outcomes["questions"])),
            ],
        ),
    )


def render_domains(result: ReplaySummary, score_name: str, unit: str) -> RenderableType:
    shown = result.domains.nlargest(_MAX_DOMAINS, "share").sort_index()
    rows = [
        (
            row["domain"],
            f"{row['questions']:,}",
            with_interval(row, "accuracy", percent),
            percent(row["escalation_rate"]),
            percent(row["silent_failure_rate"]),
            usd(row["cost_per_success_usd"]),
        )
        for row in shown.to_dict("records")
    ]
    headers = (
        "Domain",
        f"{unit.capitalize()}s",
        score_name.capitalize(),
        "Go on",
        "Silent\nfail",
        "Cost per\nsuccess",
    )
    domains = _known(headers, rows)
    if rest := len(result.domains) - len(shown):
        return Group(domains, text(f"and {rest} smaller domains: see --json", "dim"))
    return domains


def _verdict(result: Cascade) -> str:
    values = vars(result)
    cost = saving_phrase(values) if math.isfinite(result.saving) else "the baseline is free"
    if math.isfinite(result.accuracy_difference):
        cost += f"; {result.score_name} {with_interval(values, 'accuracy_difference', points)} points"
    return f"Against {result.baseline} alone: {cost}."


def _alone(result: Cascade) -> RenderableType:
    rows: list[tuple[str, Any]] = [("This cascade", vars(result))]
    if result.perfect_checker and len(result.plan.stages) > 1:
        rows.append(("With a perfect checker", vars(result.perfect_checker)))
    for row in result.alone.to_dict("records"):
        fewer = f" (on {row['questions']:,})" if row["questions"] < result.questions else ""
        rows.append((row["arm"] + fewer, row))
    columns: list[tuple[str, str, Callable[[float], str]]] = [
        (result.score_name.capitalize(), "accuracy", percent),
        ("Cost per\n1,000", "cost_usd", per_thousand),
        ("Cost per\nsuccess", "cost_per_success_usd", usd),
        ("p95\nlatency", "p95_latency_s", seconds),
    ]
    columns = [column for column in columns if any(math.isfinite(row[column[1]]) for _, row in rows)]
    return table(
        ("Beside each alone", *(header for header, _, _ in columns)),
        [(label, *(show(row[name]) for _, name, show in columns)) for label, row in rows],
    )


def _method(result: Cascade) -> Iterator[str]:
    if result.plan.holds_first_reply:
        yield "The first reply is only held: each counts as escalated, and if correct as a false rejection."
    if result.grid.weights:
        yield "Figures and counts follow the traffic mix of --weights."
    if len(result.grid) > result.grid.questions():
        yield "A question's repeats share one count."
    yield from call_notes(result)
    yield f"Prices: {some(result.prices['source'].unique(), 10)}."


def _known(headers: Sequence[str], rows: Sequence[Sequence[object]], labels: int = 1) -> RenderableType:
    """A table without the columns that the log cannot fill."""
    kept = [at for at in range(len(headers)) if any(row[at] != "n/a" for row in rows)]
    return table([headers[at] for at in kept], [[row[at] for at in kept] for row in rows], labels=labels)


def _arm(row: Any) -> Arm:
    return Arm(row["model"], row["max_tokens"])


def _number(amount: float | None) -> str:
    """Repeats, weights and partial credit make counts fractional."""
    return "n/a" if amount is None or not math.isfinite(amount) else f"{amount:,.1f}".removesuffix(".0")
