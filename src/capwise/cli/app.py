"""The `capwise` program."""

import sys

import typer

from capwise.cli import audits, cascades, collection, deployment, imports, policies, studies
from capwise.errors import CapwiseError

app = typer.Typer(
    help="Decide how to spend LLM calls: which model, under which token cap, with which fallback.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    pretty_exceptions_enable=False,  # tracebacks with local variables could show a key
)
for commands in (studies, policies, cascades, audits, imports, collection, deployment):
    app.add_typer(commands.app)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="capwise")
    except (CapwiseError, OSError) as error:
        from capwise.cli.output import console
        from capwise.report.terminal import text

        console(stderr=True).print(text(f"Error: {error}", "red"), soft_wrap=True)
        sys.exit(2)
