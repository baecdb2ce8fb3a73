"""The `capwise` program."""

import sys
from typing import Annotated

import typer

from capwise.cli import audits, cascades, collection, deployment, imports, policies, studies
from capwise.core.errors import CapwiseError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    pretty_exceptions_enable=False,  # tracebacks with local variables could show a key
)
for commands in (studies, policies, cascades, audits, imports, collection, deployment):
    app.add_typer(commands.app)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"capwise {version('capwise')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", is_eager=True, callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Decide how to spend LLM calls: which model, under which token cap, with which fallback."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="capwise")
    except (CapwiseError, OSError) as error:
        from capwise.cli.output import console
        from capwise.report.terminal import text

        console(stderr=True).print(text(f"Error: {error}", "red"), soft_wrap=True)
        sys.exit(2)
