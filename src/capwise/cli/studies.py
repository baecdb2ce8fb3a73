"""Commands: study, demo, fit and evaluate."""

import typer

app = typer.Typer()
