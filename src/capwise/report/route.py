"""A policy's decisions in the terminal."""

from rich.console import Group, RenderableType

from capwise.core.wording import count
from capwise.policy.explain import Explanation
from capwise.report.economics import per_thousand, spaced
from capwise.report.terminal import percent, table, text
from capwise.serve.routes import Route, Routes


def render_route(route: Route) -> RenderableType:
    lines = [
        text(route.description, "bold"),
        text(_predicted(route.predicted_success, route.predicted_cost_usd)),
    ]
    if route.note:
        lines.append(text(route.note, "yellow"))
    return spaced([Group(*lines), *(_explanation(route.explanation) if route.explanation else ())])


def render_routes(result: Routes) -> RenderableType:
    if result.routes[0].explanation:
        return spaced(
            Group(text(_start(one.question, 80), "dim"), render_route(one)) for one in result.routes
        )
    frame = result.table
    plans = frame["plan"].value_counts()
    number = {plan: position for position, plan in enumerate(plans.index, 1)}
    rows = [
        (
            _start(route.question, 42),
            f"{number[route.plan]}{'' if route.familiar else '*'}",
            percent(route.predicted_success, 0),
            per_thousand(route.predicted_cost_usd),
        )
        for route in result.routes
    ]
    means = _predicted(frame["predicted_success"].mean(), frame["predicted_cost_usd"].mean())
    lines = [text(f"{count(len(frame), 'question')}. {means}")]
    if unfamiliar := int((~frame["familiar"]).sum()):
        lines.append(text(f"* Unlike the training data: {count(unfamiliar, 'question')}.", "yellow"))
    return spaced(
        [
            table(("Question", "Plan", "Predicted\nsuccess", "Cost per\n1,000"), rows, labels=2),
            table(("Plan", "", "Questions"), [(number[p], p, f"{n:,}") for p, n in plans.items()], labels=2),
            Group(*lines),
        ]
    )


def _predicted(success: float, cost_usd: float) -> str:
    return f"Predicted: {percent(success, 0)} success, at {per_thousand(cost_usd)} per 1,000 requests."


def _start(question: str, width: int) -> str:
    start = " ".join(question[: 10 * width].split())
    return start if len(start) <= width else f"{start[: width - 3]}..."


def _explanation(explanation: Explanation) -> list[RenderableType]:
    plans = [
        (
            row["plan"] + (" (chosen)" if row["chosen"] else ""),
            percent(row["predicted_success"], 0),
            per_thousand(row["predicted_cost_usd"]),
        )
        for row in explanation.plans.to_dict("records")
    ]
    features = [(part, name, f"{value:+.2f}") for part, name, value in explanation.features.to_numpy()]
    parts: list[RenderableType] = [table(("Plans weighed", "Predicted\nsuccess", "Cost per\n1,000"), plans)]
    if features:
        parts.append(table(("First stage (SHAP)", "Feature", "Log-odds"), features, labels=2))
    if len(explanation.words):
        words = ", ".join(f"{word} ({effect:+.2f})" for word, effect in explanation.words.to_numpy())
        parts.append(text(f"What most moves its chance of success: {words}."))
    return parts
