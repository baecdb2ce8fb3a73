"""Commands: collect and grade."""

import typer

app = typer.Typer()
