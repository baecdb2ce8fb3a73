"""Cost against accuracy: every arm, each kind of policy's hull, the oracle, and the policy to deploy."""

import numpy as np
import pandas as pd

from capwise.audit.findings import pooled
from capwise.report.economics import per_thousand, with_interval
from capwise.report.page.chart import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALE,
    SKY,
    VERMILION,
    Chart,
    CostScale,
    Json,
    View,
    error_bars,
    hover,
    hovering,
    rows,
    titled,
)
from capwise.report.terminal import percent
from capwise.study.held_out import FIXED_ARM, ROUTED_CASCADE, ROUTER
from capwise.study.scorecard import FIXED_FRONTIER, ORACLE
from capwise.study.whole import Study

# Colour, dash and marker, so that no curve is told by colour alone.
_STYLES = {
    FIXED_FRONTIER: (INK, "solid", "circle"),
    ROUTER: (ORANGE, "5px,4px", "square"),
    ROUTED_CASCADE: (BLUE, "solid", "diamond"),
    ORACLE: (SKY, "dot", "circle"),
}
NAMES = {
    FIXED_FRONTIER: "Best mix of single models",
    FIXED_ARM: "One model",
    ROUTER: "Router",
    ROUTED_CASCADE: "Router over cascades",
    ORACLE: "Oracle",
}
_ROUTING = {ROUTER, ROUTED_CASCADE}
_HEIGHT_PX = 500
_NEAR = 0.12  # of accuracy under the policy or the baseline, in the closer view


def frontier_chart(study: Study) -> Chart:
    arms, curves = pooled(study.evaluation.arms), study.evaluation.curves
    held_out, standing, score = study.fit.held_out, study.fit.standing, study.fit.score_name.capitalize()
    marked = pd.DataFrame(
        [
            (held_out.cost_usd_low, held_out.accuracy_low),
            (held_out.cost_usd_high, held_out.accuracy_high),
            (standing.baseline_cost_usd, standing.baseline_accuracy),
        ],
        columns=["cost_usd", "accuracy"],
    )
    drawn = pd.concat([frame[marked.columns] for frame in (arms, curves, marked)])
    scale = CostScale(drawn["cost_usd"])
    traces = [
        _arms(arms, scale),
        *(trace for kind in _STYLES for trace in _hull(study, kind, scale)),
        baseline_marker(study, scale),
        _policy(study, scale),
    ]

    def view(name: str, floor: float) -> View:
        costs = scale.axis(drawn["cost_usd"][drawn["accuracy"] >= floor])
        accuracies = {"range": [floor - 0.02, drawn["accuracy"].max() + 0.02]}
        return View(name, _HEIGHT_PX, {"xaxis": costs, "yaxis": accuracies})

    lowest, near = drawn["accuracy"].min(), marked["accuracy"].min() - _NEAR
    views = [view("Every model", lowest)]
    if lowest < near - _NEAR:
        views.insert(0, view("Near the policy", near))
    layout = {
        "xaxis": titled("Cost per 1,000 requests (log scale)"),
        "yaxis": titled(score, tickformat=".0%"),
    }
    return Chart("frontier", f"{score} against cost", traces, layout, _HEIGHT_PX, views)


def _arms(arms: pd.DataFrame, scale: CostScale) -> Json:
    return {
        "name": "One model and cap",
        "mode": "markers",
        "x": scale.place(arms["cost_usd"]),
        "y": arms["accuracy"],
        "marker": {"color": PALE, "size": 7, "line": {"color": GREY, "width": 1}},
        **hovering(
            hover(row["arm"], *_with_intervals(row), f"Truncated {percent(row['truncation_rate'])}")
            for row in rows(arms)
        ),
    }


def _hull(study: Study, kind: str, scale: CostScale) -> list[Json]:
    points = study.evaluation.curves[study.evaluation.curves["policy"] == kind]
    if points.empty:
        return []
    colour, dash, symbol = _STYLES[kind]
    x = scale.place(points["cost_usd"])
    # A mix of two plans is straight in dollars. Drawn straight on a log axis it would look better than it is.
    between = np.union1d(x, np.geomspace(x.min(), x.max(), 120))
    line = {
        "name": NAMES[kind],
        "legendgroup": kind,
        "mode": "lines",
        "x": between,
        "y": np.interp(between, x, points["accuracy"]),
        "line": {"color": colour, "dash": dash, "width": 3 if kind == study.fit.family else 1.6},
        "hoverinfo": "skip",
    }
    # The oracle's corners are many and have no plan, so only its end is marked.
    size = [0] * (len(x) - 1) + [7] if kind == ORACLE else 6
    corners = {
        "name": NAMES[kind],
        "legendgroup": kind,
        "showlegend": False,
        "mode": "markers",
        "x": x,
        "y": points["accuracy"],
        "marker": {"color": colour, "symbol": symbol, "size": size},
        **hovering(
            hover(NAMES[kind], _plan(kind, row["plan"]), *_plain(row["accuracy"], row["cost_usd"]))
            for row in rows(points)
        ),
    }
    return [line, corners]


def _plan(kind: str, plan: str) -> str:
    if kind == ORACLE:
        return "Knows every outcome beforehand, so cannot be deployed"
    return f"{'Commonest plan' if kind in _ROUTING else 'Plan'}: {plan}"


def baseline_marker(study: Study, scale: CostScale) -> Json:
    standing = study.fit.standing
    figures = _plain(standing.baseline_accuracy, standing.baseline_cost_usd)
    return {
        "name": "Baseline",
        "mode": "markers",
        "x": scale.place([standing.baseline_cost_usd]),
        "y": [standing.baseline_accuracy],
        "marker": {"color": INK, "symbol": "square-open", "size": 15, "line": {"width": 2}},
        **hovering([hover("Baseline", standing.baseline, *figures)]),
    }


def _policy(study: Study, scale: CostScale) -> Json:
    held_out, plans = study.fit.held_out, study.fit.plans
    x, low, high = scale.place([[held_out.cost_usd], [held_out.cost_usd_low], [held_out.cost_usd_high]])
    y = np.array([held_out.accuracy])
    plan = f"{'Plan' if len(plans) == 1 else 'Commonest plan'}: {plans['plan'].iloc[0]}"
    return {
        "name": "Policy to deploy",
        "mode": "markers",
        "x": x,
        "y": y,
        "marker": {"color": VERMILION, "symbol": "star", "size": 17, "line": {"color": "white", "width": 1}},
        "error_x": error_bars(x, low, high, VERMILION),
        "error_y": error_bars(y, held_out.accuracy_low, held_out.accuracy_high, VERMILION),
        **hovering([hover("Policy to deploy", plan, *_with_intervals(vars(held_out)))]),
    }


def _plain(accuracy: float, cost_usd: float) -> tuple[str, str]:
    return percent(accuracy), f"Per 1,000: {per_thousand(cost_usd)}"


def _with_intervals(figures: Json) -> tuple[str, str]:
    return (
        with_interval(figures, "accuracy", percent),
        f"Per 1,000: {with_interval(figures, 'cost_usd', per_thousand)}",
    )
