"""Commands: import."""

import typer

app = typer.Typer()
