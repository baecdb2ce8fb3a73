"""What the page needs to answer "what if" by itself: the operating points, and each model's own figures."""

from pathlib import Path

import numpy as np

from capwise.audit.findings import pooled
from capwise.core.arm import Arm
from capwise.core.files import plain
from capwise.core.wording import rounded_up
from capwise.report.economics import per_thousand, with_interval
from capwise.report.page.chart import (
    BLUE,
    VERMILION,
    Chart,
    CostScale,
    Json,
    hover,
    hovering,
    rows,
    titled,
)
from capwise.report.page.frontier import baseline_marker
from capwise.report.recommendation import serve_command
from capwise.report.terminal import percent, points
from capwise.study.whole import Study


def what_if(study: Study, policy: Path) -> Json:
    fit, standing, command = study.fit, study.fit.standing, serve_command(study, policy)
    models = list(study.policy.prices)
    others = pooled(study.evaluation.arms).groupby("model").tail(1).sort_values("accuracy", ascending=False)
    baseline = {
        "arm": standing.baseline,
        "model": Arm.parse(standing.baseline, models).model,
        "accuracy": standing.baseline_accuracy,
        "cost_usd": standing.baseline_cost_usd,
    }
    data: Json = plain(
        {
            "points": [_point(row, command) for row in rows(fit.ladder)],
            "baselines": [baseline, *rows(others.loc[others["arm"] != standing.baseline, list(baseline)])],
            "models": list(dict.fromkeys([*models, baseline["model"]])),
        }
    )
    return data


def _point(row: Json, command: str) -> Json:
    """Figures that nothing on the page can change come as text, spelled as everywhere else."""
    budget = rounded_up(row["budget_usd_per_1000"], 4)
    return {
        **{name: row[name] for name in ("chosen", "cost_usd", "accuracy", "model_cost_usd")},
        "name": f"{per_thousand(row['cost_usd'])} per 1,000, {percent(row['accuracy'])}",
        "saving": with_interval(row, "saving", percent),
        "difference": with_interval(row, "accuracy_difference", points),
        "escalated": percent(row["escalation_rate"]),
        "plans": [f"{plan['share']:.0%}: {plan['description']}" for plan in row["plans"]],
        "command": command if row["chosen"] else f"{command} --budget {budget}",
    }


def ladder_chart(study: Study) -> Chart:
    ladder, standing, score = study.fit.ladder, study.fit.standing, study.fit.score_name.capitalize()
    costs = [*ladder["cost_usd"], standing.baseline_cost_usd]
    scale = CostScale(costs)
    x = scale.place(ladder["cost_usd"])
    band = {
        "name": "95% interval",
        "mode": "none",
        "x": np.r_[x, x[::-1]],
        "y": np.r_[ladder["accuracy_high"], ladder["accuracy_low"][::-1]],
        "fill": "toself",
        "fillcolor": "rgba(0,114,178,0.12)",
        "hoverinfo": "skip",
    }
    options = {
        "name": "Options",
        "mode": "lines+markers",
        "x": x,
        "y": ladder["accuracy"],
        "line": {"color": BLUE, "width": 1},
        "marker": {"size": 9},
        **hovering(
            hover(f"{per_thousand(row['cost_usd'])} per 1,000", f"{score} {percent(row['accuracy'])}")
            for row in rows(ladder)
        ),
    }
    chosen = ladder["chosen"].to_numpy(bool)
    picked = {
        "name": "Picked",
        "mode": "markers",
        "x": x[chosen],
        "y": ladder["accuracy"][chosen],
        "marker": {"color": VERMILION, "symbol": "circle-open", "size": 19, "line": {"width": 3}},
        "hoverinfo": "skip",
    }
    layout = {
        "xaxis": titled("Cost per 1,000 requests (log scale)", **scale.axis(costs)),
        "yaxis": titled(score, tickformat=".1~%"),
    }
    traces = [band, options, baseline_marker(study, scale), picked]
    return Chart("ladder", "Press a point to pick it", traces, layout, 340)
