"""Commands: cascade and estimate."""

import typer

app = typer.Typer()
