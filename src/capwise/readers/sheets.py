"""One reader for every table that users bring: logs, questions, prices and weights.

A sheet is a data frame with normalised headers. Its index numbers the rows as the user would, and its
`attrs` name the file, so that `where` can point at a cell. Typed parsers for its columns are in `cells`.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.readers.delimited import MAX_COLUMNS, column_name, read_delimited, read_workbook
from capwise.readers.expansion import require_dense
from capwise.readers.parquet import open_parquet, read_column, table_version
from capwise.readers.streams import is_json_lines, json_records, suffix

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", *PARQUET_SUFFIXES, *JSON_SUFFIXES, *_WORKBOOK_SUFFIXES)


def read_sheet(source: str | Path | pd.DataFrame, expected: Collection[str] = ()) -> pd.DataFrame:
    """Read CSV, TSV, JSON Lines, a JSON array (each also as .gz), Parquet or a workbook.

    `expected` holds names of columns, by which a header is told from a title above it. Text is never
    reinterpreted: "007" and "NA" stay as they are, and only an empty cell is missing.
    """
    if isinstance(source, pd.DataFrame):
        return as_sheet(source.set_axis(pd.RangeIndex(1, len(source) + 1)), "The data frame")
    path = Path(source)
    if suffix(path) in _WORKBOOK_SUFFIXES:
        return as_sheet(read_workbook(path, expected), str(path))
    if suffix(path) == ".numbers":
        raise CapwiseError(f"{path} is a Numbers document: export it to Excel or CSV.")
    if suffix(path) in (".pkl", ".pickle"):
        raise CapwiseError(f"{path} is a pickle, which can run code when read: save it as Parquet or CSV.")
    if suffix(path) in PARQUET_SUFFIXES:
        return read_parquet_sheet(path)
    if suffix(path) not in JSON_SUFFIXES:
        return as_sheet(read_delimited(path, expected), str(path))
    return records_sheet(json_records(path), str(path), "line" if is_json_lines(path) else "item")


def read_parquet_sheet(
    path: Path, only: Collection[str] | None = None, compact: Collection[str] = ()
) -> pd.DataFrame:
    """Read `only` some columns; `attrs["headers"]` still lists all. `compact` ones are for `cells.labels`."""
    with open_parquet(path) as file:
        headers = _headers(file.schema_arrow.names, str(path))
        columns = {
            name: read_column(file, header, compact=name in compact)
            for name, header in headers.items()
            if only is None or name in only
        }
        rows, version = file.metadata.num_rows, table_version(file)
    sheet = pd.DataFrame(columns, index=pd.RangeIndex(rows), copy=False).set_axis(pd.RangeIndex(1, rows + 1))
    sheet.attrs = {"source": str(path), "unit": "row", "headers": headers, "version": version}
    return sheet


def records_sheet(records: Iterable[tuple[int, Mapping[str, Any]]], source: str, unit: str) -> pd.DataFrame:
    """A sheet of numbered JSON objects. Cells keep their JSON types."""
    rows = [(number, record) for number, record in records if record]
    columns = len({key for _, record in rows for key in record})
    if columns > MAX_COLUMNS:
        raise CapwiseError(f"{source} is over the limit of {MAX_COLUMNS:,} columns.")
    require_dense(source, len(rows), columns, sum(len(record) for _, record in rows))
    frame = pd.DataFrame([record for _, record in rows], index=[number for number, _ in rows], dtype=object)
    return as_sheet(frame, source, unit)


def sheet_records(sheet: pd.DataFrame) -> dict[Hashable, dict[Any, Any]]:
    """Each row by its number, with None for an empty cell."""
    return sheet.astype(object).where(sheet.notna(), None).to_dict("index")


def as_sheet(frame: pd.DataFrame, source: str, unit: str = "row") -> pd.DataFrame:
    names = [column_name(str(header)) for header in frame.columns]
    headers = _headers(frame.columns, source)
    sheet = frame.set_axis(names, axis="columns")[list(headers)]
    sheet.attrs = {
        "source": source,
        "unit": unit,
        "headers": headers,
        "delimiter": frame.attrs.get("delimiter"),
    }
    return sheet


def _headers(written: Iterable[Hashable], source: str) -> dict[str, str]:
    """Each column's name, and its header as written. Nameless ones, such as a saved index, are left out."""
    pairs = [(column_name(str(header)), str(header)) for header in written]
    pairs = [(name, header) for name, header in pairs if name and not name.startswith("_index_level_")]
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise CapwiseError(f"{source} has {count} columns named '{name}': rename or remove one.")
    return dict(pairs)


def where(sheet: pd.DataFrame, row: Hashable, column: str | None = None) -> str:
    """As in "log.csv, row 7, column 'correct'". `row` is a label of the sheet's index."""
    place = f"{sheet.attrs.get('source', 'The table')}, {sheet.attrs.get('unit', 'row')} {row}"
    if column is None:
        return place
    return f"{place}, column '{sheet.attrs.get('headers', {}).get(column, column).strip()}'"


def require_columns(sheet: pd.DataFrame, names: Iterable[str], remedy: str = "") -> None:
    source = sheet.attrs.get("source", "The table")
    if len(sheet) == 0:
        raise CapwiseError(f"{source} has no rows.")
    for name in names:
        if name not in sheet:
            shown = some((header[:40] for header in dict.fromkeys(sheet.attrs["headers"].values())), 12)
            raise CapwiseError(f"{source} has no column '{name}' (it has: {shown}){remedy}.")
