"""Opening users' files as text or JSON, within limits."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from capwise.core.errors import CapwiseError
from capwise.readers.expansion import require_modest_gzip

MAX_LINE_CHARS = 64 * 2**20
MAX_DOCUMENT_CHARS = 2**30
MAX_DEPTH = 150  # room for a request at its own limit, inside a row or a tool's record
_PEEK_CHARS = 2**20


def suffix(path: Path) -> str:
    """The file's type, as in ".csv" for LOG.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    """The file's name without its type, as in "log" for log.csv.gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """UTF-8 text, unpacked if the name ends in .gz. Every kind of line end reads as a line feed."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        if opener is gzip.open:
            require_modest_gzip(path)
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise CapwiseError(f"{path} is not UTF-8: save it as UTF-8 (in Excel, 'CSV UTF-8').") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise CapwiseError(f"{path} is not a whole gzip file: {error}.") from error
    except OSError as error:
        raise CapwiseError(f"Cannot read {path}: {error.strerror}.") from error


def lines(stream: IO[str], source: object, *, shorten: bool = False) -> Iterator[str]:
    """The stream's lines. One over the limit is never held whole: it is an error, unless `shorten`."""
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARS + 1), ""), 1):
        rest = line
        while len(rest) > MAX_LINE_CHARS:
            if not shorten:
                raise CapwiseError(
                    f"{source}, line {number} is over the limit of {MAX_LINE_CHARS >> 20} MiB."
                )
            rest = "" if rest.endswith("\n") else stream.readline(MAX_LINE_CHARS + 1)
        yield line


def parse_json(text: str, source: object) -> Any:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.rstrip() else ""
        raise CapwiseError(
            f"{source} is not valid JSON: {error.msg.removesuffix(' at')} at {line}character {error.colno}."
        ) from error
    except ValueError as error:
        raise CapwiseError(f"{source} holds a number with too many digits.") from error
    except RecursionError as error:
        raise CapwiseError(f"{source} is nested over the limit of {MAX_DEPTH} levels.") from error
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        raise CapwiseError(f"{source} is nested over the limit of {MAX_DEPTH} levels.")
    return value


def _too_deep(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        children = (child for node in level for child in (node.values() if isinstance(node, dict) else node))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)


def read_json(path: Path) -> Any:
    with open_text(path) as stream:
        text = stream.read(MAX_DOCUMENT_CHARS + 1)
    if len(text) > MAX_DOCUMENT_CHARS:
        raise CapwiseError(f"{path} is over the limit of {MAX_DOCUMENT_CHARS >> 30} GiB for a JSON document.")
    return parse_json(text, path)


def first_record(path: Path) -> object:
    """A JSON file's object, or the first in its array or its lines. Its reader names any fault."""
    try:
        with open_text(path) as stream:
            start = stream.read(_PEEK_CHARS).lstrip()
        if not start.startswith(("{", "[")):
            return None
        return json.JSONDecoder().raw_decode(start.removeprefix("[").lstrip())[0]
    except (CapwiseError, ValueError, RecursionError):
        if suffix(path) != ".json":
            with suppress(CapwiseError):
                return next(json_lines(path), (0, None))[1]
            return None
        return next(json_records(path), (0, None))[1]


def json_records(path: Path, wrapper: str = "") -> Iterator[tuple[int, dict[str, Any]]]:
    """The numbered objects of JSON Lines, an array, an array under the key `wrapper`, or a lone object."""
    for number, record in json_lines(path) if is_json_lines(path) else [(1, read_json(path))]:
        items = record.get(wrapper) if isinstance(record, dict) else record
        if not isinstance(items, list) and isinstance(record, dict):
            yield number, record
        elif isinstance(items, list) and all(isinstance(item, dict) for item in items):
            yield from enumerate(items, 1)
        else:
            raise CapwiseError(f"{path} must be an array of JSON objects, one for each row.")


def is_json_lines(path: Path) -> bool:
    """By the first line, as files of either kind are named .json."""
    with open_text(path) as stream:
        line = next(filter(None, map(str.strip, iter(lambda: stream.readline(MAX_LINE_CHARS), ""))), "")
    spread = line == "{" or (suffix(path) == ".json" and line.startswith("{") and not line.endswith("}"))
    return not (line.startswith("[") or spread)


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in a JSON Lines file, with its line number."""
    with open_text(path) as stream:
        for number, line in enumerate(lines(stream, path), 1):
            if line.strip():
                record = parse_json(line, f"{path}, line {number}")
                if not isinstance(record, dict):
                    raise CapwiseError(f"{path}, line {number} is not a JSON object.")
                yield number, record
