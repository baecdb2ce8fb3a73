"""Reading and writing the outcome table."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.wording import count, some
from capwise.outcomes.cautions import absences, cautions
from capwise.outcomes.identity import Runs, identify, name_apart
from capwise.outcomes.labelling import (
    empty_but_correct,
    grade_unlabelled,
    set_aside_unlabelled,
    settle_failures,
)
from capwise.outcomes.log import Log, Source
from capwise.outcomes.store import Store
from capwise.outcomes.truncation import mark_truncation
from capwise.outcomes.usage import settle_usage
from capwise.readers import times
from capwise.readers.formats.common import ReadOptions
from capwise.readers.formats.detect import load_files, load_frame
from capwise.readers.parquet import write_parquet
from capwise.readers.parts import DERIVED, FINISH_REASON, drop_unused, join_tables, split_sheet
from capwise.readers.sheets import PARQUET_SUFFIXES
from capwise.readers.spellings import suggestions

LogSource = str | Path | Sequence[str | Path] | pd.DataFrame

_UNKNOWN_IF_ABSENT = ("response", "logprob", "latency_s", "cost_usd", "cached_input_tokens")
_NUMBERS = (
    *("repeat", "max_tokens", "input_tokens", "output_tokens", "cached_input_tokens"),
    *("correct", "latency_s", "cost_usd"),
)


def read_log(source: LogSource, *, grade: bool = True, options: ReadOptions | None = None) -> Log:
    """Read outcome tables and other tools' logs, from files, folders or a data frame.

    With `grade`, replies that have a reference and no labels get the default grader's.
    """
    table, store, sources, warnings = _gather(source, options or ReadOptions())
    suggested = suggestions([*table, *store.columns]) if all(one.format == "table" for one in sources) else []
    failures = settle_failures(_with_defaults(table), store)
    table, store, identified = identify(table, store)
    estimated, settled = settle_usage(table, store)
    settled += _add_time(table, store)
    graded = grade_unlabelled(table, store) if grade else []
    ceilings = mark_truncation(table, estimated)
    warnings = [*graded, *set_aside_unlabelled(table), *failures, *identified, *settled, *warnings]
    warnings += empty_but_correct(table, store)
    warnings = [*suggested, *cautions(table, ceilings), *warnings, *absences(table, store.columns)]
    return Log(table, sources, ceilings, tuple(dict.fromkeys(warnings)), store)


def read_rows(source: LogSource) -> pd.DataFrame:
    """The typed rows before any are counted or compared, to select from and give to `read_log`."""
    table, store, _, _ = _gather(source, ReadOptions())
    return pd.concat([table, *(store.column(name) for name in store.columns)], axis="columns")


def log_files(source: LogSource) -> list[Path]:
    """The files and folders that a log is read from: the `inputs` of whatever is written from it."""
    if isinstance(source, pd.DataFrame):
        return []
    return [Path(source)] if isinstance(source, str | Path) else [Path(one) for one in source]


def write_table(frame: pd.DataFrame, path: str | Path, *, inputs: Iterable[str | Path] = ()) -> None:
    """Write outcomes as versioned Parquet, no more open than `inputs`. A failure leaves `path` as it was."""
    require_parquet_name(path)
    timeless = ["time"] if "time" in frame and frame["time"].isna().all() else []
    write_parquet(frame.drop(columns=[*DERIVED, *timeless], errors="ignore"), Path(path), inputs)


def require_parquet_name(path: str | Path) -> None:
    if Path(path).suffix.lower() not in PARQUET_SUFFIXES or Path(path).is_dir():
        raise CapwiseError(f"Cannot write the table to {path}: give a file name that ends in .parquet.")


def _gather(
    source: LogSource, options: ReadOptions
) -> tuple[pd.DataFrame, Store, tuple[Source, ...], list[str]]:
    passed: list[Path] = []
    paths = log_files(source)
    found = (
        [load_frame(source, options)]
        if isinstance(source, pd.DataFrame)
        else load_files(paths, options, passed)
    )
    tables, parts, sources, warnings = [], [], [], []
    runs = Runs()
    for loaded in name_apart(list(found)):
        table, part, said = split_sheet(loaded.sheet, loaded.path)
        if loaded.run is not None:
            said += runs.number_repeats(table, loaded.run)
        tables.append(table)
        parts.append(part)
        name, path = (loaded.path.name, loaded.path.absolute()) if loaded.path else (None, None)
        sources.append(Source(name, loaded.format, len(table), path))
        warnings += [*loaded.warnings, *said]
    if not tables:
        seen = f" ({some(path.name for path in passed)}: no 'question' and 'model')" if passed else ""
        raise CapwiseError(f"Found no log in {some(paths)}{seen}." if paths else "No log was given.")
    if passed := [path for path in passed if "price" not in path.name.lower()]:
        warnings.append(f"Passed over files that hold no outcomes: {some(path.name for path in passed)}.")
    # A tool's file of failed calls lacks all of these, and its reader says what the format lacks.
    for name in _UNKNOWN_IF_ABSENT if all(one.format == "table" for one in sources) else ():
        lacking = [len(t) for t, part in zip(tables, parts, strict=True) if name not in (*t, *part.columns)]
        if 0 < len(lacking) < len(tables):
            warnings.append(f"Only some files have {name}: it is unknown in {count(sum(lacking), 'row')}.")
    return join_tables(tables), Store(parts), tuple(sources), warnings


def _add_time(table: pd.DataFrame, store: Store) -> list[str]:
    """Add `time`, unless the user has a column of that name that holds something else, such as a duration."""
    seconds, warnings = pd.Series(np.nan, table.index), []
    for name in (name for name in times.SPELLINGS if name in store.columns and seconds.hasnans):
        read = store.map(name, times.epoch_seconds)
        unread = store.map(name, pd.Series.notna) & read.isna()
        meant = "stamp" in name or "start" in name
        if unread.any() and (meant or store.map(name, _looks_like_a_date, unread.to_numpy()).any()):
            warnings.append(f"The '{name}' column {times.UNREAD}.")
        if name == "time" and unread.any():
            return warnings
        seconds = seconds.fillna(read)
    table["time"] = seconds
    return warnings


def _looks_like_a_date(values: pd.Series) -> pd.Series:
    return values.astype("str").str.contains(times.DATE)


def _with_defaults(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that every log has."""
    nothing = np.full(len(table), -1, np.int8)
    for name in ("question_id", "domain"):
        if name not in table:
            table[name] = pd.Categorical.from_codes(nothing, pd.Index([], dtype="str"))
    if table["domain"].hasnans and table["domain"].notna().any():
        # A file without domains may hold the questions of one that has them.
        for key in ("question_id", "question"):
            known = table.groupby(key, observed=True)["domain"]
            table["domain"] = table["domain"].fillna(
                known.transform("first").where(known.transform("nunique") == 1)
            )
    if table["domain"].hasnans:
        domains = table["domain"].cat.categories.union(["all"])
        table["domain"] = table["domain"].cat.set_categories(domains).fillna("all")
    if "finish_reason" not in table:
        table["finish_reason"] = pd.Categorical.from_codes(nothing, dtype=FINISH_REASON)
    for name, default in {
        **dict.fromkeys(_NUMBERS, np.nan),
        "tokens_estimated": False,
        "failed": False,
    }.items():
        if name not in table:
            table[name] = default
    drop_unused(table)
    return table
