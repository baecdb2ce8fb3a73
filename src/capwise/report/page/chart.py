"""What the charts share. A figure is Plotly's JSON, and users' text enters it only through `label`."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.arrays import Floats

Json = dict[str, Any]

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#1b2430", "#8b95a1", "#c9cfd6"

_GRID = "#eceff2"
_HOVER_CHARS = 44  # fits a phone
_HOVER_LINES = 8
_NAME_CHARS = 22
_ROW_PX = 32
_TITLE_PX = 110  # with room for a legend under it
_MOST_ROWS = 20
# Plotly reads %{...} as a template, and $...$ as TeX. It decodes entities after both.
_SIGILS = str.maketrans({"%": "&#37;", "$": "&#36;"})


@dataclass(frozen=True)
class View:
    """A state of a chart that a button switches to."""

    name: str
    height_px: int
    axes: Json  # what to change in each


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    traces: list[Json]
    layout: Json
    height_px: int = 320
    views: Sequence[View] = ()  # the first is shown at the start

    @property
    def figure(self) -> Json:
        axis = {"gridcolor": _GRID, "linecolor": PALE, "zeroline": False, "automargin": True}
        shared = {
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "margin": {"l": 8, "r": 16, "t": 12, "b": 8},
            # Starting outside the plot lets a legend use the margin's width too, which a phone needs.
            "legend": {"orientation": "h", "x": -0.001, "xanchor": "left", "y": 1.02, "yanchor": "bottom"},
            "hoverlabel": {"bgcolor": "white", "bordercolor": GREY, "align": "left", "font": {"color": INK}},
            "hovermode": "closest",
            "dragmode": False,  # a finger on a chart must still scroll the page
            "xaxis": axis | {"title": {"standoff": 8, "font": {"size": 12}}},
            "yaxis": axis | {"title": {"standoff": 8, "font": {"size": 12}}, "ticklabelstandoff": 4},
        }
        return {
            "data": self.traces,
            "layout": {"template": {"layout": shared}, **self.layout},
            "views": [vars(view) for view in self.views],
        }

    @property
    def standalone(self) -> Json:
        """The figure outside the page, which would give it its title, its height and its first view."""
        layout = self.figure["layout"]
        for axis, changes in self.views[0].axes.items() if self.views else ():
            layout[axis] = layout[axis] | changes
        title = {"text": label(self.title), "yref": "container", "y": 0.98, "yanchor": "top"}
        frame = {"title": title, "height": self.height_px + _TITLE_PX, "margin": {"t": _TITLE_PX}}
        return {"data": self.traces, "layout": layout | frame | {"dragmode": "zoom"}}


def rows(frame: pd.DataFrame) -> list[Any]:
    return frame.to_dict("records")


def label(text: str) -> str:
    """Text that Plotly shows as it is."""
    return html.escape(text, quote=False).translate(_SIGILS)


def hover(heading: str, *lines: str) -> str:
    def wrapped(text: str) -> str:
        return "<br>".join(map(label, textwrap.wrap(text, _HOVER_CHARS, max_lines=_HOVER_LINES)))

    return "<br>".join([f"<b>{wrapped(heading)}</b>", *map(wrapped, filter(None, lines))])


def hovering(texts: Iterable[str]) -> Json:
    return {"hoverinfo": "text", "hovertext": list(texts)}


def error_bars(values: Any, low: Any, high: Any, colour: str) -> Json:
    return {"array": high - values, "arrayminus": values - low, "color": colour, "thickness": 1.5, "width": 0}


def titled(title: str, **axis: Any) -> Json:
    return {"title": {"text": title}, **axis}


def row_chart(name: str, title: str, names: Sequence[str], traces: list[Json], layout: Json) -> Chart:
    """A row for each name, from the top. y is a position, so that no name is read as a number or a date."""

    def view(words: str, shown: int) -> View:
        return View(words, 100 + _ROW_PX * shown, {"yaxis": {"range": [shown - 0.5, -0.5]}})

    views = [view(f"All {len(names)}", len(names))]
    if len(names) > _MOST_ROWS:
        views.insert(0, view(f"First {_MOST_ROWS // 2}", _MOST_ROWS // 2))
    ticks = {"tickvals": list(range(len(names))), "ticktext": [_two_lines(name) for name in names]}
    axis = ticks | {"type": "linear", "tickfont": {"size": 11}}
    return Chart(name, title, traces, layout | {"yaxis": axis}, views[0].height_px, views)


def _two_lines(name: str) -> str:
    """A long name keeps its start and its end, where versions differ."""
    if len(name) <= _NAME_CHARS:
        return label(name)
    cut = 1 + max(name.rfind(joint, 0, _NAME_CHARS) for joint in " -_/")
    if len(name) - cut > _NAME_CHARS:
        cut = _NAME_CHARS
    end = name[cut:] if len(name) - cut <= _NAME_CHARS else f"…{name[1 - _NAME_CHARS :]}"
    return f"{label(name[:cut])}<br>{label(end)}"


class CostScale:
    """Dollars per 1,000 requests on a log axis. Zero has no place on one, so it gets a tick of its own."""

    def __init__(self, costs_usd: Any) -> None:
        costs = 1000 * np.asarray(costs_usd, float)
        self._paid = costs[costs > 0]
        self._free = self._paid.min() / 10 if len(self._paid) else 1.0

    def place(self, costs_usd: Any) -> Floats:
        placed: Floats = np.maximum(1000 * np.asarray(costs_usd, float), self._free)
        return placed

    def axis(self, costs_usd: Any) -> Json:
        """One that spans these costs."""
        placed = self.place(costs_usd)
        low, high = np.log10([placed.min(), placed.max()])
        margin = max(0.1, 0.03 * (high - low), (1 - (high - low)) / 2)  # a decade holds enough ticks
        steps = (1,) if high - low > 3 else (1, 3) if high - low > 1.5 else (1, 2, 5)
        powers = range(int(low - margin) - 1, int(high + margin) + 1) if len(self._paid) else ()
        ticks = {self._free: "free"} if placed.min() == self._free else {}
        for power, step in product(powers, steps):
            if (value := step * 10.0**power) > 3 * self._free:
                ticks[value] = label(f"${value:,.{max(2, -power) if power < 0 else 0}f}")
        span = [low - margin, high + margin]
        return {"type": "log", "tickvals": list(ticks), "ticktext": list(ticks.values()), "range": span}
