"""Commands: route and replay."""

import typer

app = typer.Typer()
