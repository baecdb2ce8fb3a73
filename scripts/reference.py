"""Write the command and Python references from the code: python scripts/reference.py [--check]

With --check nothing is written, and the exit status is 1 if a page is out of date.
"""

import ast
import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import typer.main

import capwise
from capwise.cli.app import app
from capwise.study.prepare import Options

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "Generated from the code by `python scripts/reference.py`."


def commands() -> Iterator[str]:
    program = typer.main.get_command(app)
    yield f"# Command reference\n\n{NOTICE} `capwise COMMAND --help` prints the same."
    rows = (f"| [`{name}`](#{name}) | {_first(one.help)} |" for name, one in program.commands.items())
    yield "\n".join(["| Command | What it does |", "|---|---|", *rows])
    for name, command in program.commands.items():
        context = command.context_class(command, info_name=f"capwise {name}", terminal_width=110)
        yield f"## {name}\n\n```text\n{command.get_help(context)}\n```"


def python() -> Iterator[str]:
    yield f"# Python reference\n\n{NOTICE}\n\n{inspect.getdoc(capwise)}"
    for name in capwise.__all__:
        value = getattr(capwise, name)
        yield f"## {name}"
        if inspect.isfunction(value):
            yield _described(name, value)
            continue
        if dataclasses.is_dataclass(value):
            yield from _fields(value)
            continue
        yield inspect.getdoc(value)
        for member, attribute in vars(value).items():
            if not member.startswith("_"):
                yield f"### {name}.{member}"
                shown = getattr(value, member)
                yield _described(member, shown) if callable(shown) else inspect.getdoc(attribute) or ""
    fields = inspect.getsource(Options).split('"""')[-1]
    yield f"## Options\n\n{inspect.getdoc(Options)}\n\n```text\n{inspect.cleandoc(fields)}\n```"


def _fields(kind: type) -> Iterator[str]:
    """A dataclass's own words, and each field with its type, default and comment."""
    source = inspect.getsource(kind)
    lines, definition = source.splitlines(), ast.parse(source).body[0]
    yield ast.get_docstring(definition) or ""
    fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    shown = [line.strip() for node in fields for line in lines[node.lineno - 1 : node.end_lineno]]
    yield "\n".join(["```text", *shown, "```"])


def _described(name: str, function: object) -> str:
    """With the signature as the source spells it, since type aliases say more than what they stand for."""
    source = inspect.cleandoc("\n" + inspect.getsource(function))
    signature = re.search(r"^(async )?def .*?\) -> [^\n]*(?=:$)", source, re.DOTALL | re.MULTILINE)[0]
    signature = re.sub(r"\b(self|cls)(,\s*|(?=\)))", "", signature.replace("def ", "", 1))
    return f"```text\n{signature}\n```\n\n{inspect.getdoc(function) or ''}".strip()


def _first(text: str) -> str:
    return " ".join(text.split("\n\n")[0].split())


if __name__ == "__main__":
    for file, parts in (("reference-commands.md", commands()), ("reference-python.md", python())):
        page, text = DOCS / file, "\n\n".join(filter(None, parts)) + "\n"
        if "--check" not in sys.argv:
            page.write_text(text, encoding="utf-8")
        elif not page.exists() or page.read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{file} is out of date: run python scripts/reference.py.")
