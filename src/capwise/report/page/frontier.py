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
from capwise.study.cascade import Cascade
from capwise.study.evaluate import Evaluation
from capwise.study.fit import Fit
from capwise.study.held_out import FIXED_ARM, ROUTED_CASCADE, ROUTER
from capwise.study.scorecard import FIXED_FRONTIER, ORACLE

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
ROUTING = {ROUTER, ROUTED_CASCADE}
_IDEAL = {"color": SKY, "symbol": "diamond", "size": 11}
_HEIGHT_PX = 500
_NEAR = 0.12  # of accuracy under the policy or the baseline, in the closer view


def frontier_chart(evaluation: Evaluation, fit: Fit | None = None) -> Chart:
    """The star is the saved policy if there is a `fit`, and otherwise the policies of the folds."""
    arms, curves, score = pooled(evaluation.arms), evaluation.curves, evaluation.score_name.capitalize()
    policy = vars(fit.held_out) if fit else rows(pooled(evaluation.policy))[0]
    bases = rows(arms[arms["arm"] == evaluation.baseline])
    if fit:
        bases = [{"accuracy": fit.standing.baseline_accuracy, "cost_usd": fit.standing.baseline_cost_usd}]
    marked = pd.DataFrame(
        [
            (policy["cost_usd_low"], policy["accuracy_low"]),
            (policy["cost_usd_high"], policy["accuracy_high"]),
            *((base["cost_usd"], base["accuracy"]) for base in bases),
        ],
        columns=["cost_usd", "accuracy"],
    )
    drawn = pd.concat([frame[marked.columns] for frame in (arms, curves, marked)])
    scale = CostScale(drawn["cost_usd"])
    traces = [
        _arms(arms, scale),
        *(trace for kind in _STYLES for trace in _hull(curves, kind, scale)),
        *(baseline_marker(evaluation.baseline, base["accuracy"], base["cost_usd"], scale) for base in bases),
        _star("Policy to deploy" if fit else "Chosen policy", policy, scale),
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
        "xaxis": titled(f"Cost per 1,000 {fit.unit if fit else 'question'}s (log scale)"),
        "yaxis": titled(score, tickformat=".0%"),
    }
    return Chart("frontier", f"{score} against cost", traces, layout, _HEIGHT_PX, views)


def cascade_chart(result: Cascade) -> Chart:
    """A cascade beside each of its models alone, and beside itself with a check that is never wrong."""
    alone, score = result.alone, result.score_name.capitalize()
    perfect = [result.perfect_checker] if result.perfect_checker and len(result.plan.stages) > 1 else []
    costs = [
        *alone["cost_usd"],
        result.cost_usd_low,
        result.cost_usd_high,
        *(one.cost_usd for one in perfect),
    ]
    scale, base = CostScale(costs), rows(alone[alone["arm"] == result.baseline])[0]
    traces = [
        _arms(alone, scale),
        baseline_marker(result.baseline, base["accuracy"], base["cost_usd"], scale),
        *(
            _marker("With a perfect checker", "", one.accuracy, one.cost_usd, scale, _IDEAL)
            for one in perfect
        ),
        _star("This cascade", vars(result), scale),
    ]
    layout = {
        "xaxis": titled(f"Cost per 1,000 {result.unit}s (log scale)", **scale.axis(costs)),
        "yaxis": titled(score, tickformat=".1~%"),
    }
    return Chart("cascade", "The cascade beside each model alone", traces, layout)


def _arms(arms: pd.DataFrame, scale: CostScale) -> Json:
    return {
        "name": "One model and cap",
        "mode": "markers",
        "x": scale.place(arms["cost_usd"]),
        "y": arms["accuracy"],
        "marker": {"color": PALE, "size": 7, "line": {"color": GREY, "width": 1}},
        **hovering(hover(row["arm"], *_with_intervals(row), _truncated(row)) for row in rows(arms)),
    }


def _truncated(row: Json) -> str:
    return f"Truncated {percent(row['truncation_rate'])}" if "truncation_rate" in row else ""


def _hull(curves: pd.DataFrame, kind: str, scale: CostScale) -> list[Json]:
    points = curves[curves["policy"] == kind]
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
        "line": {"color": colour, "dash": dash, "width": 2},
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
    return f"{'Commonest plan' if kind in ROUTING else 'Plan'}: {plan}"


def baseline_marker(name: str, accuracy: float, cost_usd: float, scale: CostScale) -> Json:
    style = {"color": INK, "symbol": "square-open", "size": 15, "line": {"width": 2}}
    return _marker("Baseline", name, accuracy, cost_usd, scale, style)


def _marker(name: str, detail: str, accuracy: float, cost_usd: float, scale: CostScale, style: Json) -> Json:
    return {
        "name": name,
        "mode": "markers",
        "x": scale.place([cost_usd]),
        "y": [accuracy],
        "marker": style,
        **hovering([hover(name, detail, *_plain(accuracy, cost_usd))]),
    }


def _star(name: str, figures: Json, scale: CostScale) -> Json:
    x, low, high = scale.place([[figures[f"cost_usd{end}"]] for end in ("", "_low", "_high")])
    y = np.array([figures["accuracy"]])
    return {
        "name": name,
        "mode": "markers",
        "x": x,
        "y": y,
        "marker": {"color": VERMILION, "symbol": "star", "size": 17, "line": {"color": "white", "width": 1}},
        "error_x": error_bars(x, low, high, VERMILION),
        "error_y": error_bars(y, figures["accuracy_low"], figures["accuracy_high"], VERMILION),
        **hovering([hover(name, *_with_intervals(figures))]),
    }


def _plain(accuracy: float, cost_usd: float) -> tuple[str, str]:
    return percent(accuracy), f"Per 1,000: {per_thousand(cost_usd)}"


def _with_intervals(figures: Json) -> tuple[str, str]:
    return (
        with_interval(figures, "accuracy", percent),
        f"Per 1,000: {with_interval(figures, 'cost_usd', per_thousand)}",
    )
