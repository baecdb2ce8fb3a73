"""Checks as users write them: in a flag, in TOML, or stored in a policy. Reading one runs no user code."""

import dataclasses
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from capwise.core.errors import CapwiseError
from capwise.core.files import read_text, read_toml, validate
from capwise.plans.check import LIVE_COLUMNS, Agrees, Check, Finished, Reply
from capwise.plans.expression import Expression
from capwise.plans.obeys import ObeysRequest
from capwise.plans.rules import (
    AllOf,
    AnyOf,
    Choice,
    Combined,
    Function,
    GivenFunction,
    HasAnswer,
    InRange,
    Logprob,
    Matches,
    NoLoop,
)
from capwise.plans.schema import Schema

MAX_NESTING = 32

CheckLike: TypeAlias = str | Check | Callable[[str, Reply, Sequence[Reply]], object]

_KINDS: dict[str, type[Check]] = {
    "finished": Finished,
    "answer": HasAnswer,
    "agrees": Agrees,
    "request": ObeysRequest,
    "logprob": Logprob,
    "no-loop": NoLoop,
    "regex": Matches,
    "range": InRange,
    "choice": Choice,
    "schema": Schema,
    "expr": Expression,
    "python": Function,
    "all": AllOf,
    "any": AnyOf,
}
_FORMS = (
    "finished, answer, agrees, request, no-loop, logprob:LEAST, regex:PATTERN, range:LOW..HIGH, "
    "choice:A,B,C, schema:FILE, expr:EXPRESSION, python:FILE.py:NAME, "
    "all(...), any(...) or a .toml file"
)
_FLAG = re.compile(r"\s*([\w-]+)\s*(?::(.*)|\((.*)\)\s*)?", re.DOTALL)
_TOKEN = re.compile(r"\\.|.", re.DOTALL)
_EXPRESSION_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.DOTALL)
_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def parse_check(flag_text: str) -> Check:
    """A check as `--check` takes it."""
    if _kind_of(flag_text) is None and flag_text.lower().endswith(".toml"):
        path = Path(flag_text)
        data = read_toml(path, dict[str, Any])
        return check_from_data(data["check"] if set(data) == {"check"} else data, path, folder=path.parent)
    return _build(flag_text, Path(), 0)


def as_check(given: CheckLike) -> Check:
    """From a flag's text, or a function of (question, reply, earlier)."""
    if isinstance(given, Check):
        return given
    if isinstance(given, str):
        return parse_check(given)
    if not callable(given):
        raise CapwiseError(f"A check is text or a function, not {type(given).__name__}.")
    return GivenFunction(given)


def check_from_data(data: object, source: object, *, folder: Path = Path()) -> Check:
    """A check from a flag's text, or from the table that `files.plain(check)` gives.

    Errors name `source`. Files that the check names are looked for in `folder`.
    """
    try:
        return _build(data, folder, 0)
    except CapwiseError as error:
        raise CapwiseError(f"{source}: {error}") from error


def leaves(check: Check) -> Iterator[Check]:
    """The check itself, or every check inside its all(...) and any(...)."""
    if isinstance(check, Combined):
        for part in check.checks:
            yield from leaves(part)
    else:
        yield check


def python_targets(check: Check) -> tuple[str, ...]:
    """The user's functions that the check would load."""
    functions = (leaf for leaf in leaves(check) if isinstance(leaf, Function))
    return tuple(dict.fromkeys(one.target for one in functions if not isinstance(one, GivenFunction)))


def prepare(check: Check) -> None:
    """Load the user's functions now, so that a wrong name is an error and not a rejection of everything."""
    for leaf in leaves(check):
        if isinstance(leaf, Function):
            leaf.load()


def require_live(check: Check) -> None:
    """`prepare`, and raise if the check reads a column that only a log has."""
    prepare(check)
    for leaf in leaves(check):
        if isinstance(leaf, Expression) and (absent := leaf.columns - {*LIVE_COLUMNS, "max_tokens"}):
            raise CapwiseError(
                f"A policy's check cannot read the column `{min(absent)}`, as {leaf.describe()!r} does: "
                "a live reply has none."
            )


def split_checks(text: str, words: Collection[str] = ()) -> list[str]:
    """Checks with commas between. A comma stays in its check unless a check or one of `words` follows."""
    try:
        pieces = _pieces(text)
    except CapwiseError:  # as a pattern's may not, and `parse_check` says if that is wrong
        return [text]
    parts: list[str] = []
    for piece in pieces:
        begins = _kind_of(piece) or piece.strip() in words or piece.strip().lower().endswith(".toml")
        if parts and not begins and ":" in parts[-1] and _kind_of(parts[-1]) not in ("all", "any"):
            parts[-1] += f",{piece}"
        elif piece.strip():
            parts.append(piece.lstrip() if ":" in piece else piece.strip())
    return parts


def _build(data: object, folder: Path, depth: int) -> Check:
    if depth > MAX_NESTING:
        raise CapwiseError(f"Checks are nested over the limit of {MAX_NESTING} deep.")
    if isinstance(data, str):
        data = _table_of(data)
    if not isinstance(data, Mapping) or (kind := _known_kind(str(data.get("kind")))) is None:
        raise CapwiseError(f"A check is text, or a table whose `kind` is one of {', '.join(_KINDS)}.")
    shape, table = _KINDS[kind], {**data, "kind": kind}
    keys = [field.name for field in dataclasses.fields(shape)]
    if unknown := set(table).difference(keys):
        raise CapwiseError(f"The {kind} check has no key `{min(unknown)}`; it has {', '.join(keys)}.")
    if issubclass(shape, Combined):
        if not isinstance(table.get("checks"), list | tuple):
            raise CapwiseError(f"The {kind} check needs a list called `checks`.")
        return shape(tuple(_build(part, folder, depth + 1) for part in table["checks"]))
    if isinstance(table.get("schema"), str):
        path = folder / table["schema"]
        return check_from_data(table | {"schema": _read_schema(path)}, path)
    if isinstance(target := table.get("target"), str) and ".py:" in target and folder != Path():
        table["target"] = str(folder / target)
    if isinstance(table.get("options"), list):
        table["options"] = [str(item) if type(item) in (int, float) else item for item in table["options"]]
    return validate(shape, table, f"The {kind} check")


def _kind_of(text: str) -> str | None:
    match = _FLAG.fullmatch(text)
    return _known_kind(match[1]) if match else None


def _known_kind(name: str) -> str | None:
    kind = name.strip().lower().replace("_", "-")
    return kind if kind in _KINDS else None


def _table_of(text: str) -> dict[str, Any]:
    match, kind = _FLAG.fullmatch(text), _kind_of(text)
    argument, inner = match.group(2, 3) if match else (None, None)
    if kind in ("all", "any") and inner is not None:
        return {"kind": kind, "checks": _split(inner)}
    if kind in ("finished", "answer", "agrees", "request", "no-loop") and argument is None and inner is None:
        return {"kind": kind}
    if kind == "range" and argument is not None:
        try:
            low, high = (float(end) if end.strip() else None for end in argument.split(".."))
        except ValueError as error:
            raise CapwiseError(
                f"{text!r} is not a range: write range:LOW..HIGH, such as range:0..100."
            ) from error
        return {"kind": kind, "low": low, "high": high}
    if kind == "logprob":
        try:
            return {"kind": kind, "threshold": float(argument or "")}
        except ValueError as error:
            raise CapwiseError(
                f"{text!r} needs a number: write logprob:LEAST, such as logprob:-0.2."
            ) from error
    if kind == "choice" and argument is not None:
        return {"kind": kind, "options": [option.strip() for option in argument.split(",")]}
    key = {"regex": "pattern", "schema": "schema", "expr": "expression", "python": "target"}.get(kind or "")
    if key and argument is not None:
        return {"kind": kind, key: argument if kind == "regex" else argument.strip()}
    raise CapwiseError(f"{text[:200]!r} is not a check: write {_FORMS}.")


def _split(text: str) -> list[str]:
    """The parts of all(...) or any(...). What follows a choice and is no check is another option."""
    parts: list[str] = []
    for part in map(str.strip, _pieces(text)):
        if parts and _kind_of(parts[-1]) == "choice" and _kind_of(part) is None:
            parts[-1] += f",{part}"
        elif part:
            parts.append(part)
    return parts


def _pieces(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    parts: list[str] = []
    start = position = depth = opened_at = 0
    tokens = _TOKEN
    while position <= len(text):
        token = match[0] if (match := tokens.match(text, position)) else ","
        position += len(token)
        if token == ":" and tokens is _TOKEN:
            before = text[max(position - 6, 0) : position - 1]
            tokens = (
                _PATTERN_TOKEN if before == "regex" else _EXPRESSION_TOKEN if "expr" in before else tokens
            )
            opened_at = depth
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if tokens is not _TOKEN and (depth < opened_at or (token == "," and depth == opened_at)):
            tokens = _TOKEN
        if token == "," and depth == 0:
            parts.append(text[start : position - 1])
            start = position
    if depth:
        raise CapwiseError(f"The brackets in {text[:200]!r} do not pair up.")
    return parts


def _read_schema(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise CapwiseError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(data, dict):
        raise CapwiseError(f"{path} is not a JSON Schema, which is an object.")
    return data
