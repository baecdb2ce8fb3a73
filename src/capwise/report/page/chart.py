"""What the charts share. A figure is Plotly's JSON, and users' text enters it only through `label`."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from capwise.outcomes.grid import Floats

Json = dict[str, Any]

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
INK, GREY, PALE = "#1b2430", "#8b95a1", "#c9cfd6"

_GRID = "#eceff2"
_HOVER_CHARS = 44  # fits a phone
_HOVER_LINES = 8
_NAME_CHARS = 22
_ROW_PX = 32
_MOST_ROWS = 20
# Plotly reads %{...} as a template, and $...$ as TeX. It decodes entities after both.
_SIGILS = str.maketrans({"%": "&#37;", "$": "&#36;"})


@dataclass(frozen=True)
class View:
    """A state of a chart that a button switches to."""

    name: str
    height_px: int
    layout: Json


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    traces: list[Json]
    layout: Json
    height_px: int = 320
    views: Sequence[View] = field(default=())  # the first is shown at the start

    @property
    def figure(self) -> Json:
        axis = {"gridcolor": _GRID, "linecolor": PALE, "zeroline": False, "automargin": True}
        shared = {
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
            "margin": {"l": 8, "r": 16, "t": 12, "b": 8},
            "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 1.02, "yanchor": "bottom"},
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
    """A row for each name, from the top. Traces give y as a position, so no name is read as a number or date."""

    def view(words: str, shown: int) -> View:
        return View(words, 100 + _ROW_PX * shown, {"yaxis.range": [shown - 0.5, -0.5]})

    views = [view(f"All {len(names)}", len(names))]
    if len(names) > _MOST_ROWS:
        views.insert(0, view(f"First {_MOST_ROWS // 2}", _MOST_ROWS // 2))
    ticks = {"tickvals": list(range(len(names))), "ticktext": [_two_lines(name) for name in names]}
    axis = ticks | {"type": "linear", "tickfont": {"size": 11}}
    return Chart(name, title, traces, layout | {"yaxis": axis}, views[0].height_px, views)


def _two_lines(name: str) -> str:
    """A long name keeps its start and its end, where versions differ."""
    lines = textwrap.wrap(name, _NAME_CHARS)
    if len(lines) > 2:
        start, end = name[:_NAME_CHARS], name[_NAME_CHARS:]
        lines = [start, end if len(end) <= _NAME_CHARS else f"…{end[1 - _NAME_CHARS :]}"]
    return "<br>".join(map(label, lines))


class CostScale:
    """Dollars per 1,000 requests on a log axis. Zero has no place on one, so it gets a tick of its own."""

    def __init__(self, costs_usd: Any) -> None:
        costs = 1000 * np.asarray(costs_usd, float)
        paid = costs[costs > 0]
        self._any_free = bool((costs == 0).any())
        self._low, self._high = (paid.min(), paid.max()) if len(paid) else (1.0, 0.0)
        self._free = self._low / 4

    def place(self, costs_usd: Any) -> Floats:
        placed: Floats = np.maximum(1000 * np.asarray(costs_usd, float), self._free)
        return placed

    def axis(self, title: str) -> Json:
        ticks = {self._free: "free"} if self._any_free else {}
        if self._high:
            first, last = np.log10([self._low, self._high])
            steps = (1,) if last - first > 3 else (1, 3) if last - first > 1.2 else (1, 2, 5)
            for power in range(int(np.floor(first)) - 1, int(last) + 2):
                for value in (step * 10.0**power for step in steps):
                    if value > 2 * self._free:
                        ticks[value] = label(f"${value:,.{max(0, -power)}f}")
        ends = [self._free if self._any_free else self._low, max(self._high, self._free)]
        span = np.log10(ends) + np.array([-0.25, 0.25])
        return titled(title, type="log", tickvals=list(ticks), ticktext=list(ticks.values()), range=span)
