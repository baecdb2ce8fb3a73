"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(flag: str, metavar: str, description: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=description)


def share_option(flag: str, description: str) -> Any:
    """A flag that takes 0.05 or 5%."""
    return typer.Option(flag, metavar="SHARE", parser=_share, help=description)


def given(**flags: Any) -> dict[str, Any]:
    """The flags that were set, so that defaults are stated once, in the library."""
    return {name: value for name, value in flags.items() if value is not None}


def _share(written: str | float) -> float:
    text = str(written).strip()
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise typer.BadParameter(f"{written!r} is not a share: write 0.05 or 5%.") from None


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
Baseline = Annotated[
    str | None, option("--baseline", "ARM", "What you run today. Default: the most accurate model.")
]
Volume = Annotated[int | None, option("--volume", "N", "Requests a month. Default: 100,000.")]
Trace = Annotated[Path | None, option("--trace", "CSV", "Write a row for each call made.")]
