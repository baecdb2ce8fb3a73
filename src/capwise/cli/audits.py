"""Commands: audit, compare and split."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from capwise.cli.options import AsJson, Logs, PricesFile, Seed

app = typer.Typer()

_SHOWN_WARNINGS = 4
_GATE_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}


def _share(value: str) -> float:
    try:
        share = float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise typer.BadParameter(f"{value!r} is not a share from 0 to 1: write 0.05 or 5%.")
    return share


def _caps(value: str | None) -> list[int] | None:
    pieces = [] if value is None else [piece.strip() for piece in value.split(",")]
    if not all(piece.isdecimal() for piece in pieces):
        raise typer.BadParameter(f"{value!r} is not a list of caps, such as 256,1024.", param_hint="--caps")
    return [int(piece) for piece in pieces] or None


@app.command()
def audit(
    logs: Logs,
    prices: PricesFile = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(metavar="DOMAIN=W,...", help="Weights for a composite score, or a file. Repeatable."),
    ] = None,
    caps: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Caps to try. Default: powers of two from 64.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Show every table and warning.")] = False,
    domain: Annotated[str | None, typer.Option(metavar="NAME", help="Show one domain's tables.")] = None,
    fail_on_truncation: Annotated[
        float | None,
        typer.Option(
            metavar="RATE",
            parser=_share,
            help="Exit 1 if any model, at its largest cap, is cut more often than this (0.05 or 5%).",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check whether a log measured the models or their token caps."""
    from capwise.audit.run import audit_log
    from capwise.cli.output import emit, progress, warn
    from capwise.outcomes.wording import some
    from capwise.report.audit import render_summary
    from capwise.report.audit_tables import render_domain, render_full

    with progress() as report:
        result = audit_log(logs, prices, weights=weights, caps=_caps(caps), progress=report)
    over = () if fail_on_truncation is None else result.truncated_over(fail_on_truncation)
    if domain is not None:
        emit(result, partial(render_domain, domain=domain), as_json)
    elif full or as_json:
        emit(result, render_full, as_json)
    else:
        brief = replace(result, warnings=result.warnings[:_SHOWN_WARNINGS])
        hidden = len(result.warnings) - len(brief.warnings)
        emit(brief, partial(render_summary, weighted=bool(weights), hidden_warnings=hidden), as_json)
    if over:
        warn([f"--fail-on-truncation: over {fail_on_truncation:.2%} truncated for {some(over, 20)}."])
        raise typer.Exit(1)
