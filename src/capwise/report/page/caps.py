"""What the cap does to each model, and what kinds of outcome each has."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from capwise.audit.findings import Audit, pooled
from capwise.core.wording import some
from capwise.outcomes.kinds import KINDS
from capwise.report.audit import by_accuracy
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
    label,
    row_chart,
    rows,
    titled,
)
from capwise.report.terminal import percent

_MODEL_COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, INK)
_KIND_COLOURS = dict(zip(KINDS, (BLUE, PALE, PURPLE, ORANGE, INK), strict=True))
_TICK_GAP = 0.18  # of the axis
_MEASURES: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("truncation_rate", "Truncated replies", percent),
    ("cost_usd", "Cost per 1,000", per_thousand),
    ("latency_s", "Mean latency", seconds),
)


def model_colours(audit: Audit, used: Sequence[str] = ()) -> dict[str, str]:
    """Most accurate first. The few colours go to the best model, then to those `used`."""
    ranked = list(by_accuracy(audit)["model"])
    wanted = dict.fromkeys([ranked[0], *used, *ranked])
    coloured = sorted(list(wanted)[: len(_MODEL_COLOURS)], key=ranked.index)
    return dict.fromkeys(ranked, PALE) | dict(zip(coloured, _MODEL_COLOURS, strict=False))


def cap_charts(audit: Audit, colours: dict[str, str], *, legend: bool = False) -> list[Chart]:
    """One for each measure that the log has. The page has one key for them all, in place of legends."""
    curves, charts = _with_reversals(audit), []
    cap_axis = titled("Cap, in tokens", type="log", tickvals=_ticks(curves["cap"].tolist()), tickformat=",")
    for name, title, show in (("accuracy", audit.score_name.capitalize(), percent), *_MEASURES):
        known = curves.dropna(subset=name)
        if known.empty:
            continue
        y, axis = known[name].to_numpy(float), {"rangemode": "tozero"} | _format(show)
        if show is per_thousand:
            scale = CostScale(y)
            y, axis = scale.place(y), scale.axis(y)
        known = known.assign(y=y)
        traces = [
            _line(known[known["model"] == model], model, position, colour, name, title, show)
            for position, (model, colour) in enumerate(colours.items())
        ]
        traces.sort(key=lambda trace: trace["line"]["color"] != PALE)
        if name == "accuracy":
            traces.append(_rings(known[known["overtakes"] != ""]))
        layout = {"xaxis": cap_axis, "yaxis": axis, "showlegend": legend}
        charts.append(Chart(f"cap-{name}", title, traces, layout, 300))
    return charts


def _ticks(caps: list[int]) -> list[int]:
    """Those of some rising caps that are far enough apart to be labelled."""
    ticks = caps[:1]
    for cap in caps:
        if cap / ticks[-1] > (caps[-1] / caps[0]) ** _TICK_GAP:
            ticks.append(cap)
    return ticks


def _format(show: Callable[[float], str]) -> Json:
    return {"tickformat": ".0%"} if show is percent else {"ticksuffix": " s"}


def _line(
    points: pd.DataFrame,
    model: str,
    position: int,
    colour: str,
    name: str,
    title: str,
    show: Callable[[float], str],
) -> Json:
    return {
        "name": label(model),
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
                f"Reversal: it now beats {row['overtakes']}" if row["overtakes"] else "",
                "Not run at this cap: derived by cutting longer replies" if row["derived"] else "",
            )
            for row in rows(points)
        ),
    }


def _with_reversals(audit: Audit) -> pd.DataFrame:
    """The curves, and at each point the models that it now beats after being beaten by them."""
    flips = pooled(audit.reversals).groupby(["overtaker", "later_cap"])
    overtaken = {point: some(group["ahead"]) for point, group in flips}
    leading = {point for point, group in flips if group["changes_leader"].any()}
    curves = pooled(audit.curves).dropna(subset="cap").sort_values("cap")
    points = list(zip(curves["model"], curves["cap"], strict=True))
    return curves.assign(
        overtakes=[overtaken.get(point, "") for point in points],
        changes_leader=[point in leading for point in points],
    )


def _rings(points: pd.DataFrame) -> Json:
    size = np.where(points["changes_leader"], 17, 10)
    return {
        "name": "Reversal",
        "mode": "markers",
        "x": points["cap"].astype(float),
        "y": points["y"],
        "marker": {"symbol": "circle-open", "color": INK, "size": size, "opacity": 1},
        "hoverinfo": "skip",
    }


def kinds_chart(audit: Audit) -> Chart:
    models = by_accuracy(audit)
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
                hover(
                    model,
                    f"{kind.capitalize()}: {percent(some_of / all_of if all_of else None)} of {all_of:,.0f}",
                )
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
        "xaxis": titled(f"Share of {audit.unit}s", tickformat=".0%", range=[0, 1]),
    }
    return row_chart("kinds", "Each model at its largest cap", list(models["model"]), traces, layout)
