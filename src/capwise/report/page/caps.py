"""What the cap does to each model, and what kinds of outcome each has."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from capwise.audit.curves import KINDS
from capwise.audit.findings import Audit, pooled
from capwise.outcomes.wording import some
from capwise.report.audit import by_accuracy, cap_name, number, short_names
from capwise.report.economics import per_thousand, seconds, with_interval
from capwise.report.page.chart import (
    BLUE,
    GREEN,
    INK,
    ORANGE,
    PALE,
    PURPLE,
    SKY,
    VERMILION,
    Chart,
    CostScale,
    Json,
    hover,
    hovering,
    row_chart,
    rows,
    titled,
)
from capwise.report.terminal import percent
from capwise.study.whole import Study

_MODEL_COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)
_KIND_COLOURS = dict(zip(KINDS, (BLUE, VERMILION, PURPLE, ORANGE, PALE), strict=True))
_MEASURES: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("accuracy", "Accuracy", percent),
    ("truncation_rate", "Truncated replies", percent),
    ("cost_usd", "Cost per 1,000 requests", per_thousand),
    ("latency_s", "Mean latency", seconds),
)


def model_colours(study: Study) -> dict[str, str]:
    """Most accurate first. Colours run out, so they go to the best model, then the policy's; the rest are pale."""
    ranked = list(by_accuracy(study.audit)["model"])
    wanted = dict.fromkeys([ranked[0], *study.policy.models, *ranked])
    coloured = sorted(list(wanted)[: len(_MODEL_COLOURS)], key=ranked.index)
    return dict.fromkeys(ranked, PALE) | dict(zip(coloured, _MODEL_COLOURS, strict=False))


def cap_charts(audit: Audit, colours: dict[str, str]) -> list[Chart]:
    """One for each measure that the log has."""
    curves, charts = pooled(audit.curves).dropna(subset="cap").sort_values("cap"), []
    caps = curves["cap"].unique().tolist()
    # Recorded caps may be too many, or too close together, to label each.
    ticks = [cap for cap in caps if cap.bit_count() == 1] if len(caps) > 4 else caps
    cap_axis = titled("Cap, in tokens", type="log", tickvals=ticks or None, tickformat=",")
    for name, title, show in _MEASURES:
        known = curves.dropna(subset=name)
        if known.empty:
            continue
        y, axis = known[name].to_numpy(float), {"rangemode": "tozero"} | _format(show)
        if show is per_thousand:
            scale = CostScale(y)
            y, axis = scale.place(y), scale.axis("")
        known = known.assign(y=y)
        traces = [
            _line(known[known["model"] == model], position, colour, name, title, show)
            for position, (model, colour) in enumerate(colours.items())
        ]
        traces.sort(key=lambda trace: trace["line"]["color"] != PALE)
        if name == "accuracy":
            traces.append(_reversals(audit, known))
        layout = {"xaxis": cap_axis, "yaxis": axis, "showlegend": False}
        charts.append(Chart(f"cap-{name}", title, traces, layout, 300))
    return charts


def _format(show: Callable[[float], str]) -> Json:
    return {"tickformat": ".0%"} if show is percent else {"ticksuffix": " s"}


def _line(
    points: pd.DataFrame, position: int, colour: str, name: str, title: str, show: Callable[[float], str]
) -> Json:
    return {
        "meta": {"model": position},  # for the key that picks one out
        "mode": "lines+markers",
        "x": points["cap"].astype(float),
        "y": points["y"],
        "line": {"color": colour, "width": 1.2 if colour == PALE else 2},
        "marker": {"size": 5},
        **hovering(
            hover(
                f"{row['model']}@{row['cap']}",
                f"{title}: {with_interval(row, name, show)}",
                "Derived from a run at another cap" if row["derived"] else "",
            )
            for row in rows(points)
        ),
    }


def _reversals(audit: Audit, curves: pd.DataFrame) -> Json:
    """A ring on each model at the cap where it is first significantly ahead of one that had beaten it."""
    flips = pooled(audit.reversals).merge(
        curves[["model", "cap", "y"]].set_axis(["overtaker", "later_cap", "y"], axis=1)
    )
    rings = [group for _, group in flips.groupby(["overtaker", "later_cap"])]
    firsts = [rows(group)[0] for group in rings]
    leads = np.array([group["changes_leader"].any() for group in rings], bool)
    return {
        "name": "Reversals",
        "mode": "markers",
        "x": [first["later_cap"] for first in firsts],
        "y": [first["y"] for first in firsts],
        "marker": {"symbol": "circle-open", "color": INK, "size": np.where(leads, 17, 10)},
        **hovering(
            hover(
                f"Reversal at {cap_name(first['later_cap'])}",
                f"{first['overtaker']} ({percent(first['y'])}) now beats {some(group['ahead'])}.",
            )
            for first, group in zip(firsts, rings, strict=True)
        ),
    }


def kinds_chart(audit: Audit) -> Chart:
    models, names = by_accuracy(audit), short_names(audit)
    total = models[list(KINDS)].sum(axis=1)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": kind.capitalize(),
            "x": models[kind] / total,
            "y": np.arange(len(models)),
            "marker": {"color": colour, "line": {"color": "white", "width": 1}},
            "text": [percent(share, 0) if share >= 0.04 else "" for share in models[kind] / total],
            "textposition": "inside",
            "insidetextanchor": "middle",
            "textangle": 0,
            **hovering(
                hover(model, f"{kind.capitalize()}: {number(some_of)} of {number(all_of)}")
                for model, some_of, all_of in zip(models["model"], models[kind], total, strict=True)
            ),
        }
        for kind, colour in _KIND_COLOURS.items()
    ]
    layout = {
        "barmode": "stack",
        "bargap": 0.25,
        "legend": {"traceorder": "normal"},
        "uniformtext": {"mode": "hide", "minsize": 11},
        "xaxis": titled("Share of questions", tickformat=".0%", range=[0, 1]),
    }
    labels = [names[model] for model in models["model"]]
    return row_chart("kinds", "Each model at its largest cap", labels, traces, layout)
