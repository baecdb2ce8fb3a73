"""The policy in each domain, and in domains that it was not fitted on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from capwise.audit.compare import Comparison
from capwise.report.economics import with_interval
from capwise.report.page.chart import (
    BLUE,
    INK,
    ORANGE,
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
from capwise.study.replay import PolicyReplay
from capwise.study.whole import Study

_GAIN = "trained_arm_gain"
_ALL = "All domains"


def domain_table(study: Study) -> pd.DataFrame:
    """The policy beside the baseline, largest loss first."""
    silent = study.fit.held_out.domains.filter(regex="^(domain|silent_failure_rate)")
    table = study.fit.domains.merge(silent, on="domain")
    return table.sort_values("accuracy_difference", kind="stable", ignore_index=True)


def transfer_chart(study: Study) -> Chart | None:
    within, transfer = study.evaluation, study.transfer
    if transfer is None or transfer.policy["domain"].isna().all():
        return None
    unseen = transfer.policy.dropna(subset="domain").sort_values(_GAIN, kind="stable")
    seen = unseen[["domain"]].merge(within.policy, on="domain", how="left")
    traces = [
        _dots(seen, "Domain in training", _GAIN, points, {"color": BLUE}, -0.16),
        _dots(unseen, "Domain held out", _GAIN, points, {"color": ORANGE, "symbol": "diamond"}, 0.16),
    ]
    axis = titled("Gain over one model", tickformat=".1~%", zeroline=True, zerolinecolor=INK)
    # Gains that are all rounding error must not be stretched over the whole axis.
    axis["autorangeoptions"] = {"include": [-0.01, 0.01]}
    return row_chart(
        "transfer", "Against one model at the same spend", list(unseen["domain"]), traces, {"xaxis": axis}
    )


def change_chart(result: Comparison) -> Chart:
    table = pd.DataFrame(
        [{"domain": _ALL, **vars(result.paired)}, *rows(result.domains.sort_values("change"))]
    )
    traces = [_dots(table, "Change", "change", points, {"color": BLUE})]
    title = f"Change in {result.score_name}"
    axis = titled(title, tickformat="+.1~%", zeroline=True, zerolinecolor=INK, rangemode="tozero")
    names = f"From {result.paired.baseline} to {result.paired.candidate}"
    return row_chart("change", names, list(table["domain"]), traces, {"xaxis": axis})


def accuracy_chart(result: PolicyReplay) -> Chart:
    each = rows(result.domains.sort_values("accuracy")) if len(result.domains) > 1 else []
    table, score = pd.DataFrame([{"domain": _ALL, **vars(result)}, *each]), result.score_name.capitalize()
    traces = [_dots(table, score, "accuracy", percent, {"color": BLUE})]
    layout = {"xaxis": titled(score, tickformat=".1~%")}
    return row_chart("accuracy", f"Policy {result.policy_id}", list(table["domain"]), traces, layout)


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
                f"Sample: {row['questions']:,.0f}",
            )
            for row in rows(table)
        ),
    }
