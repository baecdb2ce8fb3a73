"""What `serve --outcomes` appends: outcomes, and the feedback that labels them, in any order."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.core.wording import count
from capwise.readers.formats.common import Loaded
from capwise.readers.sheets import records_sheet
from capwise.readers.streams import lines, open_text, parse_json

FORMAT, VERSION = "mirror", 2  # the version is the decision log's, whose feedback lines it shares

_Line = dict[str, Any]
_BOOKKEEPING = ("kind", "version", "source")


def is_line(record: object) -> bool:
    return (
        isinstance(record, dict)
        and record.get("kind") in ("outcome", "feedback")
        and isinstance(record.get("request_id"), str)
        and isinstance(record.get("version"), int)
    )


def read(paths: Sequence[Path]) -> Iterator[Loaded]:
    """Files are read together, since feedback may have come after its request's file was rotated."""
    outcomes: dict[Path, dict[int, _Line]] = {path: {} for path in paths}
    requests: dict[str, list[_Line]] = defaultdict(list)
    feedback, damaged = [], dict.fromkeys(paths, 0)
    for path in paths:
        for number, line in _lines(path):
            if line is None:
                damaged[path] += 1
            elif line["kind"] == "feedback":
                feedback.append(line)
            else:
                outcomes[path][number] = line
                requests[line["request_id"]].append(line)
    for label in sorted(feedback, key=lambda label: str(label.get("time"))):  # a later label corrects
        rows = requests.get(label["request_id"], [])  # most requests are not mirrored
        named = [row for row in rows if row.get("model") == label.get("model")]
        for row in named[-1:] if label.get("model") else (r for r in rows if r.get("source") == "served"):
            row["correct"] = label.get("correct")
    for path, own in outcomes.items():
        if own:
            kept = ((n, {k: v for k, v in row.items() if k not in _BOOKKEEPING}) for n, row in own.items())
            warnings = (
                [f"Skipped {count(damaged[path], 'damaged line')} in {path.name}."] if damaged[path] else []
            )
            yield Loaded(path, FORMAT, records_sheet(kept, str(path), "line"), warnings)


def _lines(path: Path) -> Iterator[tuple[int, _Line | None]]:
    """None for a line that a crash or a full disk tore."""
    with open_text(path) as stream:
        for number, text in enumerate(lines(stream, path), 1):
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
