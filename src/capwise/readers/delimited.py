"""Spreadsheets: workbooks, and the CSV and TSV that they save."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.readers.expansion import require_dense, require_modest_workbook
from capwise.readers.parquet import as_text
from capwise.readers.streams import MAX_LINE_CHARS, lines, open_text

MAX_COLUMNS = 10_000
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_HEADER_WITHIN_LINES = 50
_BATCH_ROWS = 50_000


@lru_cache(maxsize=MAX_COLUMNS)
def column_name(header: str) -> str:
    """One spelling for "Max Tokens", "max-tokens" and "maxTokens"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower()
    return re.sub(r"[\s_-]+", "_", words.replace("\ufeff", "").strip()).replace("per_m_tok", "per_mtok")


def read_delimited(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """All cells as text, under the headers as written. The index is the row's number in a spreadsheet."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    with open_text(path) as stream:
        head = list(islice(lines(stream, path), _HEADER_WITHIN_LINES))
    if "\0" in "".join(head[:1]):
        raise CapwiseError(f"{path} is not UTF-8 text: save it as CSV in UTF-8.")
    delimiter, header_row = _find_header(head, expected)
    with open_text(path) as stream:
        rows = _under_header(_rows(lines(stream, path), delimiter, path), header_row, delimiter, path)
        return _frame(rows, delimiter, path)


def read_workbook(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """As `read_delimited`, from the one sheet that names the most expected columns."""
    try:
        require_modest_workbook(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            found = {}
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name)
                if path.suffix.lower() == ".xls":  # not packed, so it has under one cell for each byte
                    require_dense(path, sheet.total_height, sheet.total_width, path.stat().st_size)
                found[name] = sheet.to_python(False)
    except CalamineError as error:
        raise CapwiseError(f"Cannot read {path}: it is damaged or not a workbook ({error}).") from error
    except OSError as error:
        raise CapwiseError(f"Cannot read {path}: {error.strerror}.") from error
    sheets = {name: [list(map(as_text, row)) for row in rows] for name, rows in found.items()}
    headers = {name: _best_header(rows[:_HEADER_WITHIN_LINES], expected) for name, rows in sheets.items()}
    best = max(headers, key=lambda name: headers[name][:2])
    if headers[best][0] and len(rivals := [n for n in sheets if headers[n][0] == headers[best][0]]) > 1:
        raise CapwiseError(f"{path} has a table on each of {some(rivals)}: save each sheet as a file.")
    return _frame(_under_header(enumerate(sheets[best], 1), -headers[best][2], ",", path), ",", path)


def _frame(rows: Iterator[tuple[int, list[str]]], delimiter: str, path: Path) -> pd.DataFrame:
    header = next(rows, (0, []))[1]
    if len(header) > MAX_COLUMNS:
        raise CapwiseError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
    batches = [pd.DataFrame(columns=range(len(header)), dtype="str")]
    while batch := dict(islice(rows, _BATCH_ROWS)):
        batches.append(pd.DataFrame(list(batch.values()), index=list(batch), dtype="str"))
    frame = pd.concat(batches[1:] or batches)
    frame = frame.where(frame != "").set_axis(header, axis="columns")
    frame.attrs["delimiter"] = delimiter
    return frame


def _find_header(head: list[str], expected: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the header's row."""
    ranks = {
        delimiter: _best_header(csv.reader(head, delimiter=delimiter, skipinitialspace=True), expected)
        for delimiter in _DELIMITERS
    }
    delimiter = max(ranks, key=ranks.__getitem__)
    *_, place, width = ranks[delimiter]
    return delimiter if width > 1 else _NO_DELIMITER, -place


def _best_header(head: Iterable[list[str]], expected: Collection[str]) -> tuple[int, int, int, int]:
    """Ranks the row that names the most expected columns, or else the first of several cells.

    The rank is the names known, whether it looks like a header, minus its number, and its width.
    """
    ranks = []
    for number, row in enumerate(head, 1):
        if names := {column_name(cell) for cell in row if len(cell) < 200} - {""}:
            known = sum(name in expected for name in names)
            ranks.append((known, int(known > 0 or len(names) > 1), -number, len(row)))
    return max(ranks, default=(0, -1, -1, 0))


def _rows(text: Iterator[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        for number, row in enumerate(
            csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True), 1
        ):
            yield number, row
    except csv.Error as error:
        cause = "a quote that is not closed, or not doubled inside its cell"
        if "limit" in str(error):
            cause = f"a cell over the limit of {MAX_LINE_CHARS >> 20} MiB"
        raise CapwiseError(f"{path}, row {number + 1} has {cause}.") from error


def _under_header(
    rows: Iterable[tuple[int, list[str]]], header_row: int, delimiter: str, path: Path
) -> Iterator[tuple[int, list[str]]]:
    """The header, then each row that holds anything, padded to the header's width."""
    header: list[str] = []
    kept = given = 0
    for number, row in rows:
        if number == header_row:
            header = row
        elif number < header_row or row == header or not any(map(str.strip, row)) or row == ["```"]:
            continue
        if any(map(str.strip, row[len(header) :])):
            raise CapwiseError(
                f"{path}, row {number} has {len(row)} cells under a header of {len(header)}: "
                f"put quotes around cells that hold {delimiter!r}."
            )
        kept, given = kept + 1, given + len(row)
        if len(row) < len(header):
            require_dense(path, kept, len(header), given)
        yield number, row if len(row) == len(header) else (row + [""] * len(header))[: len(header)]
