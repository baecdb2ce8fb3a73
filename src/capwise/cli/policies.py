"""Commands: route and replay."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from capwise.cli.options import (
    AsJson,
    Logs,
    PolicyFolder,
    Seed,
    Trace,
    Weights,
    option,
    share_option,
)

app = typer.Typer()

_Cap = Annotated[int | None, option("--cap", "N", "Fix the cap, and pick the model likeliest to succeed.")]
_Budget = Annotated[
    float | None,
    option("--budget", "USD_PER_1000", "Use the point on the policy's ladder that spends this much."),
]
_MaxDrop = Annotated[
    float | None,
    option("--max-drop", "POINTS", "Use the cheapest point that loses at most this to the baseline."),
]
_Confidence = Annotated[
    float | None, share_option("--confidence", "How sure that must be. Default: as fitted.")
]


@app.command()
def route(
    policy: PolicyFolder,
    text: Annotated[
        str | None,
        typer.Argument(metavar="[TEXT]", help="A question, or a chat request as JSON; - reads stdin."),
    ] = None,
    questions: Annotated[
        Path | None,
        option("--input", "FILE", "A table of questions, chat requests, or .txt with one a line."),
    ] = None,
    cap: _Cap = None,
    budget: _Budget = None,
    max_drop: _MaxDrop = None,
    confidence: _Confidence = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show what drove the decision.")] = False,
    out: Annotated[
        Path | None, option("--out", "CSV", "With --input: write a row for each question.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the plan for a request, or for each in a file."""
    from capwise.cli.output import emit, refuse_overwriting
    from capwise.core.errors import CapwiseError
    from capwise.policy.policy import Policy, at_limit
    from capwise.report.route import render_route, render_routes
    from capwise.serve.routes import route_file, route_one

    if (text is None) == (questions is None):
        raise CapwiseError("Give a question as TEXT, or a file of them with --input.")
    if text is not None and out:
        raise CapwiseError("--out goes with --input.")
    refuse_overwriting("--out", out, questions)
    loaded = at_limit(Policy.load(policy), max_drop, confidence, budget=budget, cap=cap)
    if questions is None:
        question = sys.stdin.read() if text == "-" else str(text)
        emit(route_one(loaded, question, cap=cap, budget=budget, explained=explain), render_route, as_json)
        return
    routes = route_file(loaded, questions, cap=cap, budget=budget, explained=explain)
    if out:
        from capwise.readers.csv_output import write_csv

        write_csv(out, routes.table, inputs=[questions])
    emit(routes, render_routes, as_json)


@app.command()
def replay(
    policy: PolicyFolder,
    logs: Logs,
    prices: Annotated[
        Path | None,
        option("--prices", "CSV", "Bill at these prices. Decisions still follow the policy's own."),
    ] = None,
    cap: _Cap = None,
    budget: _Budget = None,
    max_drop: _MaxDrop = None,
    confidence: _Confidence = None,
    weights: Weights = None,
    baseline: Annotated[
        str | None, option("--baseline", "ARM", "What you run today. Default: the policy's own baseline.")
    ] = None,
    allow_python: Annotated[
        bool, typer.Option("--allow-python", help="Run the Python checks that the policy names.")
    ] = False,
    trace: Trace = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Score a saved policy on another log."""
    from capwise.cli.output import emit, progress, refuse_overwriting
    from capwise.policy.policy import Policy
    from capwise.readers.csv_output import write_csv
    from capwise.report.fit import render_replay
    from capwise.study.replay import replay_policy

    refuse_overwriting("--trace", trace, *logs, prices)
    loaded = Policy.load(policy, allow_python=allow_python)
    with redirect_stdout(sys.stderr), progress() as report:  # a user's check may print
        result = replay_policy(
            loaded,
            logs,
            prices,
            cap=cap,
            budget=budget,
            max_drop=max_drop,
            confidence=confidence,
            weights=weights,
            baseline=baseline,
            seed=seed,
            progress=report,
        )
    if trace:
        write_csv(trace, result.trace, inputs=logs)
    emit(result, render_replay, as_json)
