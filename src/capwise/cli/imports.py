"""Commands: import."""

from pathlib import Path
from typing import Annotated

import typer

from capwise.cli.options import AsJson

app = typer.Typer()


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Logs or tables: files or folders.")],
    out: Annotated[Path, typer.Option("--out", metavar="PARQUET", help="The outcome table to write.")],
    column: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="NAME=YOURS", help="Read a column from one of yours. Repeatable."),
    ] = None,
    value: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Give every row this value. Repeatable."),
    ] = None,
    score: Annotated[
        str | None,
        typer.Option(
            "--score", metavar="NAME", help="The metric, filter or scorer to use. Default: the first."
        ),
    ] = None,
    prices: Annotated[
        Path | None, typer.Option("--prices", metavar="CSV", help="Work out each call's cost from this list.")
    ] = None,
    batch_prices: Annotated[
        bool, typer.Option("--batch-prices", help="Cost calls at half price, and write that price list too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Turn other tools' logs into one outcome table.

    Reads OpenTelemetry's and Langfuse's traces, lm-evaluation-harness, Inspect, promptfoo, LiteLLM's logs,
    OpenAI's and Anthropic's batches, RouteLLM and RouterBench, and with --column any CSV, TSV, Excel,
    JSON Lines or Parquet table.
    """
    from capwise.cli.output import emit
    from capwise.outcomes.importing import import_logs
    from capwise.report.imports import render_import

    imported = import_logs(
        files,
        out,
        columns=_pairs(column, "--column"),
        values=_pairs(value, "--set"),
        score=score,
        prices=prices,
        batch_prices=batch_prices,
    )
    emit(imported, render_import, as_json)


def _pairs(given: list[str] | None, flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given or ():
        name, _, value = (piece.strip() for piece in pair.partition("="))
        if not name or not value:
            raise typer.BadParameter(f"{pair!r} needs a name, = and a value.", param_hint=flag)
        if pairs.setdefault(name, value) != value:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
    return pairs
