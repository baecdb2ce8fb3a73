"""What `serve --outcomes` appends: outcomes, and the feedback that labels them, in any order."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.request import Request
from capwise.core.wording import count
from capwise.readers.formats.common import Loaded
from capwise.readers.sheets import JSON_SUFFIXES, records_sheet
from capwise.readers.streams import lines, open_text, parse_json, suffix

FORMAT, VERSION = "mirror", 3  # the version is the decision log's, whose feedback lines it shares

_Line = dict[str, Any]
_START = re.compile(r'\{"kind": ?"(outcome|feedback)", ?"version"')
_BOOKKEEPING = ("kind", "version", "source")


def is_line(record: object) -> bool:
    return (
        isinstance(record, dict)
        and record.get("kind") in ("outcome", "feedback")
        and any(isinstance(record.get(key), str) for key in ("request_id", "conversation_id"))
        and isinstance(record.get("version"), int)
    )


def starts_file(path: Path) -> bool:
    """For a file whose first line is torn or too long to parse."""
    if suffix(path) not in JSON_SUFFIXES:
        return False
    with open_text(path) as stream:
        return _START.match(stream.read(100)) is not None


def read(paths: Sequence[Path]) -> Iterator[Loaded]:
    """Files are read together, since feedback may have come after its request's file was rotated."""
    outcomes: dict[Path, dict[int, _Line]] = {path: {} for path in paths}
    feedback, damaged, too_large = [], Counter[Path](), Counter[Path]()
    for path in paths:
        for number, line in _lines(path):
            if line is None:
                damaged[path] += 1
            elif line["kind"] == "feedback":
                feedback.append(line)
            elif _is_within_limits(line):
                outcomes[path][number] = line
            else:
                too_large[path] += 1
    _label([row for own in outcomes.values() for row in own.values()], feedback)
    for path, own in outcomes.items():
        if own:
            kept = ((n, {k: v for k, v in row.items() if k not in _BOOKKEEPING}) for n, row in own.items())
            skipped = {"damaged line": damaged[path], "over-limit request": too_large[path]}
            warnings = [
                f"Skipped {count(lines, what)} in {path.name}." for what, lines in skipped.items() if lines
            ]
            yield Loaded(path, FORMAT, records_sheet(kept, str(path), "line"), warnings)


def _label(rows: Sequence[_Line], feedback: Sequence[_Line]) -> None:
    """A later label corrects an earlier one, and a request's own goes before its conversation's."""
    for key in ("conversation_id", "request_id"):
        rows_of: dict[object, list[_Line]] = defaultdict(list)
        for row in rows:
            rows_of[str(row.get(key))].append(row)
        labels = [label for label in feedback if bool(label.get("request_id")) == (key == "request_id")]
        for label in sorted(labels, key=lambda label: str(label.get("time"))):
            own = rows_of.get(str(label.get(key)), [])  # most requests are not mirrored
            if label.get("model"):
                own = list(
                    {row.get("request_id"): row for row in own if row.get("model") == label["model"]}.values()
                )
            for row in own:
                if label.get("model") or row.get("source") == "served":
                    row["correct"] = label.get("correct")


def _is_within_limits(line: _Line) -> bool:
    """An earlier gateway took requests that a table cannot hold."""
    try:
        if isinstance(line.get("request"), str):
            Request.of(parse_json(line["request"], ""))
    except (CapwiseError, TypeError):
        return False
    return True


def _lines(path: Path) -> Iterator[tuple[int, _Line | None]]:
    """None for a line that a crash or a full disk tore, or that is too long to read."""
    with open_text(path) as stream:
        for number, text in enumerate(lines(stream, path, shorten=True), 1):
            if not text.strip():
                continue
            try:
                line = parse_json(text, path)
            except CapwiseError:
                line = None
            if is_line(line) and line["version"] > VERSION:
                raise CapwiseError(
                    f"{path}, line {number} was written by a newer capwise: upgrade to read it."
                )
            yield number, line if is_line(line) else None
