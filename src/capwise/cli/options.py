"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Logs = Annotated[
    list[Path],
    typer.Argument(metavar="LOG...", help="Outcome tables or other tools' logs: files or folders."),
]
PolicyFolder = Annotated[Path, typer.Argument(metavar="POLICY", help="A folder written by fit or study.")]
PricesFile = Annotated[
    Path | None,
    typer.Option("--prices", metavar="CSV", help="Price list. Default: list prices from genai-prices."),
]
Weights = Annotated[
    str | None,
    typer.Option("--weights", metavar="DOMAIN=W,...", help="Traffic mix by domain, inline or as a file."),
]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**31 - 1, help="Seeds folds and resampling.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
