"""Commands: audit, compare and split."""

import typer

app = typer.Typer()
