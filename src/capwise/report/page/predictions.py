"""Whether the predicted chances can be believed, and what they rest on."""

import numpy as np

from capwise.report.economics import with_interval
from capwise.report.page.chart import (
    BLUE,
    GREY,
    Chart,
    error_bars,
    hover,
    hovering,
    row_chart,
    rows,
    titled,
)
from capwise.report.terminal import percent
from capwise.study.evaluate import Evaluation

_FEATURES = 8


def calibration_chart(evaluation: Evaluation) -> Chart:
    bins = evaluation.calibration
    diagonal = {
        "mode": "lines",
        "x": [0, 1],
        "y": [0, 1],
        "line": {"color": GREY, "dash": "dot", "width": 1},
        "hoverinfo": "skip",
    }
    observed = {
        "mode": "markers",
        "x": bins["predicted"],
        "y": bins["observed"],
        "marker": {"color": BLUE, "size": 5 + 16 * np.sqrt(bins["share"]), "opacity": 1},
        "error_y": error_bars(bins["observed"], bins["observed_low"], bins["observed_high"], BLUE),
        **hovering(
            hover(
                f"Predicted {percent(row['predicted'])}",
                f"Observed {with_interval(row, 'observed', percent)}",
                f"{percent(row['share'])} of predictions",
            )
            for row in rows(bins)
        ),
    }
    axis = {"tickformat": ".0%", "range": [-0.04, 1.04]}
    layout = {
        "xaxis": titled("Predicted chance of success", **axis),
        "yaxis": titled("Observed success", **axis),
        "showlegend": False,
    }
    return Chart("calibration", "Calibration", [diagonal, observed], layout, 356)


def importance_charts(evaluation: Evaluation) -> list[Chart]:
    """One for each part of the method that uses any feature."""
    used, charts = evaluation.importance[evaluation.importance["importance"] > 0], []
    for position, (part, features) in enumerate(used.groupby("part")):
        top = features.nlargest(_FEATURES, "importance")
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": top["importance"],
            "y": np.arange(len(top)),
            "marker": {"color": BLUE},
            **hovering(hover(row["feature"], f"{row['importance']:.3f} log-odds") for row in rows(top)),
        }
        layout = {"xaxis": titled("Mean effect, log-odds"), "bargap": 0.45}
        title = f"What predicts “{part}”"
        charts.append(row_chart(f"importance-{position}", title, list(top["feature"]), [bars], layout))
    return charts
