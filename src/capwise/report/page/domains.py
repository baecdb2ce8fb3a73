"""The policy in each domain, and in domains that it was not fitted on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from capwise.report.economics import with_interval
from capwise.report.page.chart import (
    BLUE,
    INK,
    ORANGE,
    VERMILION,
    Chart,
    Json,
    error_bars,
    hover,
    hovering,
    row_chart,
    rows,
    titled,
)
from capwise.report.terminal import percent, points
from capwise.study.evaluate import Evaluation
from capwise.study.whole import Study

_GAIN = "trained_arm_gain"


def domain_table(study: Study) -> pd.DataFrame:
    """The policy's own figures beside the baseline's, largest loss first. Empty for one domain."""
    mix = study.economics.mix_sensitivity
    if mix.empty:
        return mix
    alone = mix[mix["change"] == "alone"]
    against = alone[["domain", "accuracy_difference", "saving"]].assign(
        baseline_accuracy=alone["accuracy"] - alone["accuracy_difference"]
    )
    table = study.fit.held_out.domains.merge(against, on="domain")
    return table.sort_values("accuracy_difference", kind="stable", ignore_index=True)


def domain_charts(study: Study, table: pd.DataFrame) -> list[Chart]:
    charts = [] if table.empty else [_accuracy(table)]
    if study.transfer and study.transfer.policy["domain"].notna().any():
        charts.append(_transfer(study.evaluation, study.transfer))
    return charts


def _accuracy(table: pd.DataFrame) -> Chart:
    baseline = {
        "name": "Baseline",
        "mode": "markers",
        "x": table["baseline_accuracy"],
        "y": np.arange(len(table)),
        "marker": {"color": INK, "symbol": "square-open", "size": 10},
        **hovering(
            hover(row["domain"], f"Baseline: {percent(row['baseline_accuracy'])}") for row in rows(table)
        ),
    }
    policy = _dots(table, "Policy", "accuracy", percent, {"color": VERMILION})
    layout = {"xaxis": titled("Accuracy", tickformat=".0%")}
    title = "Accuracy by domain, largest loss first"
    return row_chart("domains", title, list(table["domain"]), [policy, baseline], layout)


def _transfer(within: Evaluation, transfer: Evaluation) -> Chart:
    unseen = transfer.policy.dropna(subset="domain").sort_values(_GAIN, kind="stable")
    seen = unseen[["domain"]].merge(within.policy, on="domain", how="left")
    traces = [
        _dots(seen, "Domain in training", _GAIN, points, {"color": BLUE}, -0.16),
        _dots(unseen, "Domain held out", _GAIN, points, {"color": ORANGE, "symbol": "diamond"}, 0.16),
    ]
    axis = titled("Accuracy over a fixed arm", tickformat=".1~%", zeroline=True, zerolinecolor=INK)
    # Gains that are all rounding error must not be stretched over the whole axis.
    axis["autorangeoptions"] = {"include": [-0.01, 0.01]}
    return row_chart("transfer", "Transfer, worst first", list(unseen["domain"]), traces, {"xaxis": axis})


def _dots(
    table: pd.DataFrame, name: str, column: str, show: Callable[[float], str], marker: Json, shift: float = 0
) -> Json:
    values, low, high = (table[column + end] for end in ("", "_low", "_high"))
    return {
        "name": name,
        "mode": "markers",
        "x": values,
        "y": np.arange(len(table)) + shift,
        "marker": marker | {"size": 8},
        "error_x": error_bars(values, low, high, marker["color"]),
        **hovering(
            hover(
                row["domain"],
                f"{name}: {with_interval(row, column, show)}",
                f"Questions: {row['questions']:,}",
            )
            for row in rows(table)
        ),
    }
