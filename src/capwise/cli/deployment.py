"""Commands: serve, monitor and export."""

import typer

app = typer.Typer()
