"""Parquet: the versioned file that capwise writes, and reading one a column at a time."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from capwise.core.errors import CapwiseError
from capwise.core.files import plain, replacing
from capwise.readers.expansion import FREE_CELLS, MAX_EXPANSION

TABLE_VERSION = 3
_VERSION_KEY = b"capwise.table_version"
_BATCH_ROWS = 2**15
_BATCH_BYTES = 16 * 2**20
_ROUND_BYTES = 128 * 2**20
# Without these, one missing value would turn a column of whole numbers, such as ids, into floats.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype(), pa.bool_(): pd.BooleanDtype()}


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with path.open("rb") as stream, pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as file:
            version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY, b"1")
            if not version.isdigit() or int(version) > TABLE_VERSION:
                raise CapwiseError(
                    f"{path} is a table of version {version.decode(errors='replace')}, and this capwise "
                    f"reads up to version {TABLE_VERSION}: upgrade capwise."
                )
            cells = file.metadata.num_rows * file.metadata.num_columns
            if table_version(file) is None and cells > max(FREE_CELLS, MAX_EXPANSION * path.stat().st_size):
                raise CapwiseError(
                    f"{path} expands to over the limit of {MAX_EXPANSION} cells for each byte."
                )
            yield file
    except (pa.ArrowException, OSError) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or not Parquet"
        raise CapwiseError(f"Cannot read {path}: {cause}.") from error


def table_version(file: pq.ParquetFile) -> int | None:
    """None for a file that capwise did not write."""
    version = (file.schema_arrow.metadata or {}).get(_VERSION_KEY)
    return None if version is None else int(version)


def read_column(file: pq.ParquetFile, name: str, *, compact: bool) -> pd.Series:
    """With `compact`, text comes dictionary-encoded, and its many copies are never in memory together."""
    kind = file.schema_arrow.field(name).type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if compact and (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return pd.Series(pd.arrays.ArrowExtensionArray(_read_encoded(file, name)))
    return _series(file.read([name]).column(0))


def read_batches(path: Path, name: str, positions: NDArray[np.int64]) -> Iterator[pd.Series]:
    """A column's cells at some rising positions, a few megabytes at a time."""
    with open_parquet(path) as file:
        end = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            start, end = end, end + group.num_rows
            wanted = positions[slice(*np.searchsorted(positions, [start, end]))] - start
            if not len(wanted):
                continue
            size = min(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1, _BATCH_ROWS)
            for batch in file.iter_batches(size, [number], [name], use_threads=False):
                inside = np.searchsorted(wanted, len(batch))
                if inside:
                    yield _series((batch if inside == len(batch) else batch.take(wanted[:inside])).column(0))
                wanted = wanted[inside:] - len(batch)
                if not len(wanted):
                    break


def _series(column: pa.Array | pa.ChunkedArray) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        return pd.Series(column.to_pylist(), dtype=object)
    column.validate(full=True)  # nothing else would notice text that is not UTF-8
    # Given any mapper, pyarrow takes text through Python objects, which is slower than reading the file.
    values: pd.Series = column.to_pandas(types_mapper=_NULLABLE.get if column.type in _NULLABLE else None)
    return values


def _read_encoded(file: pq.ParquetFile, name: str) -> pa.DictionaryArray:
    known = pa.array([], pa.large_string())
    codes, waiting = [pa.array([], pa.int32())], []
    for batch in chain(file.iter_batches(_BATCH_ROWS, columns=[name]), [None]):
        if batch is not None:
            waiting.append(batch.column(0).cast(pa.large_string()))
        # Each round hashes the known texts again, so it waits for as much new text.
        if batch is None or sum(texts.nbytes for texts in waiting) >= max(known.nbytes, _ROUND_BYTES):
            encoded = pa.chunked_array([known, *waiting]).dictionary_encode()
            codes += [chunk.indices for chunk in encoded[len(known) :].chunks]
            known, waiting = encoded.chunk(0).dictionary if encoded.num_chunks else known, []
    known.validate(full=True)
    return pa.DictionaryArray.from_arrays(pa.concat_arrays(codes), known)


def write_parquet(frame: pd.DataFrame, path: Path, inputs: Iterable[str | Path] = ()) -> None:
    table = pa.table({str(name): _storable(values) for name, values in frame.items()})
    with replacing(path, inputs=inputs) as scratch:
        table = table.replace_schema_metadata({_VERSION_KEY: str(TABLE_VERSION)})
        pq.write_table(table, scratch, compression="zstd")


def _storable(values: pd.Series) -> pa.Array:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pa.array(values.astype("str"))
    try:
        array, probe = pa.array(values, from_pandas=True), pa.BufferOutputStream()
        pq.write_table(pa.table({"probe": array[:0]}), probe)
        pq.ParquetFile(pa.BufferReader(probe.getvalue())).read()
    except (pa.ArrowException, OSError, OverflowError, UnicodeEncodeError):
        # Cells of mixed shapes have no Parquet type, and deeply nested ones none that can be read again.
        return pa.array(values.map(as_text, na_action="ignore"), pa.large_string(), from_pandas=True)
    return array


def as_text(value: object) -> str:
    """Any cell as text that can be stored: 7.0 is "7", and lists and objects are JSON."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | list | tuple | np.ndarray):
        value = json.dumps(plain(value), ensure_ascii=False, default=str)
    # JSON can spell half of a surrogate pair, as in a reply cut inside an emoji; UTF-8 cannot.
    return str(value).encode("utf-8", "replace").decode()
