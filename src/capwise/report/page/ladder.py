"""What a saved policy offers, drawn from what it stores."""

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.policy.policy import Policy
from capwise.report.economics import per_thousand, with_interval
from capwise.report.page.chart import (
    BLUE,
    GREY,
    VERMILION,
    Chart,
    CostScale,
    hover,
    hovering,
    rows,
    titled,
)
from capwise.report.page.frontier import baseline_marker
from capwise.report.terminal import percent
from capwise.study.ladder import at_limits


def ladder_chart(policy: Policy) -> Chart:
    if (own := policy.forecast) is None:
        raise CapwiseError("This policy has one fixed plan and no forecast, so there is nothing to draw.")
    ladder = pd.DataFrame(vars(point.forecast) for point in policy.ladder)
    forecasts = {one.cost_usd: one for other in at_limits(policy).values() if (one := other.forecast)}
    options = pd.DataFrame(map(vars, (forecasts | {own.cost_usd: own}).values()))
    costs = [*ladder["cost_usd"], *options["cost_usd"], own.baseline_cost_usd]
    scale, score = CostScale(costs), policy.score_name.capitalize()
    x = scale.place(ladder["cost_usd"])
    band = {
        "name": "95% interval",
        "mode": "none",
        "x": np.r_[x, x[::-1]],
        "y": np.r_[ladder["accuracy_high"], ladder["accuracy_low"][::-1]],
        "fill": "toself",
        "fillcolor": "rgba(139,149,161,0.15)",
        "hoverinfo": "skip",
    }
    budgets = {
        "name": "At each budget",
        "mode": "lines",
        "x": x,
        "y": ladder["accuracy"],
        "line": {"color": GREY, "width": 1.5},
        "hoverinfo": "skip",
    }
    offered = {
        "name": "Options",
        "mode": "markers",
        "x": scale.place(options["cost_usd"]),
        "y": options["accuracy"],
        "marker": {"color": BLUE, "size": 9},
        **hovering(
            hover(
                f"{per_thousand(row['cost_usd'])} per 1,000",
                f"{score} {with_interval(row, 'accuracy', percent)}",
            )
            for row in rows(options)
        ),
    }
    picked = {
        "name": "Picked",
        "mode": "markers",
        "x": scale.place([own.cost_usd]),
        "y": [own.accuracy],
        "marker": {"color": VERMILION, "symbol": "circle-open", "size": 19, "line": {"width": 3}},
        "hoverinfo": "skip",
    }
    baseline = baseline_marker(own.baseline, own.baseline_accuracy, own.baseline_cost_usd, scale)
    layout = {
        "xaxis": titled(f"Cost per 1,000 {policy.unit}s (log scale)", **scale.axis(costs)),
        "yaxis": titled(score, tickformat=".1~%"),
    }
    return Chart("ladder", "What the policy offers", [band, offered, baseline, picked, budgets], layout, 340)
