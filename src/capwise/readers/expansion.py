"""Refusing a small file that would fill the memory, before it is read."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import IO
from xml.parsers import expat

from capwise.core.errors import CapwiseError

# Either limit holds only past its free amount. Real logs pack 5 to 50 times, and fill most of their cells.
MAX_EXPANSION, FREE_BYTES = 200, 8 * 2**20
MAX_SPARSENESS, FREE_CELLS = 20, 2_000_000
_CHUNK_BYTES = 2**20
_CELL = re.compile(r"([A-Za-z]{1,7})([0-9]{1,10})")


def require_dense(source: object, rows: int, columns: int, filled: int) -> None:
    """A table is held whole, its empty cells too."""
    if rows * columns > max(FREE_CELLS, MAX_SPARSENESS * filled):
        raise CapwiseError(
            f"{source} spans {rows:,} rows and {columns:,} columns, nearly all empty, which is over the "
            f"limit of {MAX_SPARSENESS} cells for each that is filled: delete the stray columns or cells."
        )


def require_modest_gzip(path: Path) -> None:
    status = path.stat()
    _check_gzip(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=64)  # a file is opened several times
def _check_gzip(path: Path, packed_bytes: int, _modified: int) -> None:
    budget = _Budget(path, packed_bytes, "unpack it first")
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as stream:  # its reader says so
        for chunk in _chunks(stream):  # type: ignore[arg-type]
            budget.spend(len(chunk))


def require_modest_workbook(path: Path) -> None:
    """For .xlsx and .ods, whose reader fills in every cell up to the furthest, each with its own text."""
    if not zipfile.is_zipfile(path):
        return
    budget = _Budget(path, path.stat().st_size, "save it as CSV")
    try:
        with zipfile.ZipFile(path) as book:
            members = sorted(
                book.infolist(), key=lambda member: "sharedstrings" not in member.filename.lower()
            )
            budget.spend(sum(member.file_size for member in members))
            shared_lengths: list[int] = []
            for member in (member for member in members if member.filename.lower().endswith(".xml")):
                with book.open(member) as stream:
                    _Survey(path, budget, shared_lengths).read(stream)
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, RuntimeError, ValueError) as error:
        raise CapwiseError(f"Cannot read {path}: it is damaged or not a workbook ({error}).") from error


class _Budget:
    def __init__(self, path: Path, packed_bytes: int, remedy: str) -> None:
        self._left = max(FREE_BYTES, MAX_EXPANSION * packed_bytes)
        self._refusal = f"{path} expands to over the limit of {MAX_EXPANSION} times its size: {remedy}."

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise CapwiseError(self._refusal)


class _Survey:
    """Goes through one XML part of a workbook, for how far its cells reach and how much text they repeat."""

    def __init__(self, path: Path, budget: _Budget, shared_lengths: list[int]) -> None:
        self._path, self._budget, self._shared_lengths = path, budget, shared_lengths
        self._row = self._column = self._rows = self._columns = self._filled = 0
        self._row_repeats = self._repeats = 1
        self._text: list[str] = []
        self._shared = self._valued = False

    def read(self, stream: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text.append
        for chunk in _chunks(stream):
            parser.Parse(chunk)
        require_dense(self._path, self._rows, self._columns, self._filled)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        if name == "table":
            self._row = 0
        elif name in ("row", "table-row"):
            self._row_repeats = _repeats(attributes, "table:number-rows-repeated")
            self._row, self._column = int(attributes.get("r", self._row + self._row_repeats)), 0
        elif name in ("c", "table-cell", "covered-table-cell", "si"):
            repeats = _repeats(attributes, "table:number-columns-repeated")
            self._column += repeats
            if place := _CELL.fullmatch(attributes.get("r", "")):
                letters = reversed(place[1].upper())
                self._column = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters))
                self._row = int(place[2])
            self._repeats, self._shared = repeats * self._row_repeats, attributes.get("t") == "s"
            self._valued = "office:value-type" in attributes
            self._text.clear()
        elif name in ("v", "is", "f"):
            self._valued = True
        elif tag == "text:s":  # a run of spaces
            self._budget.spend(_repeats(attributes, "text:c") * self._repeats)

    def _end(self, tag: str) -> None:
        name = tag.rpartition(":")[2]
        if name == "si":
            self._shared_lengths.append(sum(map(len, self._text)))
        elif name in ("c", "table-cell", "covered-table-cell") and self._valued:
            text = "".join(self._text).strip()
            shared = self._shared and text.isdecimal() and int(text) < len(self._shared_lengths)
            self._budget.spend((self._shared_lengths[int(text)] if shared else len(text) + 1) * self._repeats)
            self._rows, self._columns = max(self._rows, self._row), max(self._columns, self._column)
            self._filled += 1


def _repeats(attributes: dict[str, str], name: str) -> int:
    return max(int(attributes.get(name, 1)), 1)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, _CHUNK_BYTES), b"")
