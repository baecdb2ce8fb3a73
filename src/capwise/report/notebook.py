"""Results at a prompt and in a notebook: the terminal's words, and the page's charts."""

import io
from collections.abc import Iterator
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure
from rich.console import Console, RenderableType

from capwise.audit.compare import Comparison
from capwise.audit.findings import Audit
from capwise.core.errors import CapwiseError
from capwise.core.wording import count
from capwise.policy.policy import Policy
from capwise.report.audit import render_summary
from capwise.report.cascade import render_cascade
from capwise.report.compare import render_comparison
from capwise.report.evaluation import render_evaluation
from capwise.report.fit import render_policy, render_replay
from capwise.report.page import caps, domains, frontier
from capwise.report.page.chart import Chart
from capwise.report.page.ladder import ladder_chart
from capwise.report.study import SCREEN_LINES, Summary
from capwise.report.terminal import text
from capwise.study.cascade import Cascade
from capwise.study.evaluate import Evaluation
from capwise.study.replay import PolicyReplay
from capwise.study.whole import Study

_COLUMNS = 100
_HTML = '<pre style="font-family: monospace; line-height: 1.3; overflow-x: auto">{code}</pre>'


def as_text(result: object) -> str:
    """As many whole paragraphs of the command's output as fit a screen, and where to find the rest."""
    body, more = _lines(_rendered(result)), _lines(text(" ".join(_attributes(result))))
    room = SCREEN_LINES - len(more) - 1
    if len(body) > room:
        body = body[: max((at for at in range(room + 1) if not body[at]), default=room)]
    return "\n".join([*body, "", *more]).rstrip()


def as_html(result: object) -> str:
    """All of the command's output, with its warnings."""
    warnings = (text(f"Warning: {warning}") for warning in getattr(result, "warnings", ()))
    console = _printed(_rendered(result), *warnings, text(" ".join(_attributes(result)), "dim"))
    return console.export_html(code_format=_HTML, inline_styles=True)


def figure(result: object) -> Figure:
    return Figure(_chart(result).standalone)


def _rendered(result: object) -> RenderableType:
    match result:
        case Audit():
            return render_summary(result)
        case Cascade():
            return render_cascade(result)
        case Comparison():
            return render_comparison(result)
        case Evaluation():
            return render_evaluation(result)
        case Policy():
            return render_policy(result)
        case PolicyReplay():
            return render_replay(result)
        case Study():
            return Summary(result)
    raise TypeError(type(result))


def _chart(result: object) -> Chart:
    match result:
        case Audit():
            by_cap = caps.cap_charts(result, caps.model_colours(result), legend=True)
            return by_cap[0] if by_cap else caps.kinds_chart(result)
        case Cascade() | PolicyReplay() if not result.grid.log.labelled:
            raise CapwiseError("The chart shows accuracy, and this log has no labels.")
        case Cascade():
            return frontier.cascade_chart(result)
        case Comparison():
            return domains.change_chart(result)
        case Evaluation():
            return frontier.frontier_chart(result)
        case Policy():
            return ladder_chart(result)
        case PolicyReplay():
            return domains.accuracy_chart(result)
        case Study():
            return frontier.frontier_chart(result.evaluation, result.fit)
    raise TypeError(type(result))


def _attributes(result: Any) -> Iterator[str]:
    if warnings := getattr(result, "warnings", ()):
        yield f".warnings has {count(len(warnings), 'warning')}."
    if frames := [f".{name}" for name, value in vars(result).items() if isinstance(value, pd.DataFrame)]:
        yield f"Data frames: {' '.join(frames)}"


def _lines(part: RenderableType) -> list[str]:
    return [line.rstrip() for line in _printed(part).export_text().splitlines()]


def _printed(*parts: RenderableType) -> Console:
    # In a notebook, a console would otherwise display what it is given.
    console = Console(file=io.StringIO(), record=True, width=_COLUMNS, force_jupyter=False, markup=False)
    for part in parts:
        console.print(part, emoji=False, highlight=False)
    return console
