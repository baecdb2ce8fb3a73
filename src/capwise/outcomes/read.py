"""Reading and writing the outcome table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from capwise.errors import CapwiseError
from capwise.outcomes.cautions import cautions
from capwise.outcomes.identity import identify
from capwise.outcomes.log import Log
from capwise.outcomes.parquet import write_parquet
from capwise.outcomes.parts import CORE, DERIVED, FINISH_REASON, TEXTS, join_tables, parquet_part, sheet_part
from capwise.outcomes.sheets import PARQUET_SUFFIXES, read_sheet
from capwise.outcomes.store import Store
from capwise.outcomes.streams import suffix
from capwise.outcomes.truncation import mark_truncation
from capwise.outcomes.usage import settle_usage
from capwise.outcomes.wording import count

LogSource = str | Path | Sequence[str | Path] | pd.DataFrame

_NUMBERS = ("repeat", "max_tokens", "input_tokens", "output_tokens", "cached_input_tokens", "correct")
_NUMBERS += ("latency_s", "cost_usd")


def read_log(source: LogSource, *, grade: bool = True) -> Log:
    """Read outcome tables. With `grade`, replies with a reference and no labels get the default grader's."""
    sources = [source] if isinstance(source, str | Path | pd.DataFrame) else list(source)
    if not sources:
        raise CapwiseError("No log was given.")
    found = [
        parquet_part(Path(one))
        if not isinstance(one, pd.DataFrame) and suffix(Path(one)) in PARQUET_SUFFIXES
        else sheet_part(read_sheet(one, CORE + TEXTS))
        for one in sources
    ]
    store = Store([part for _, part, _ in found])
    warnings = [warning for *_, said in found for warning in said]
    table = _with_defaults(join_tables([table for table, *_ in found]))
    del found

    table, identified = identify(table, store)
    estimated, settled = settle_usage(table, store)
    ceilings = mark_truncation(table, estimated)
    warnings += [*_set_aside_unlabelled(table), *identified, *settled]
    return Log(
        table, ceilings, tuple(dict.fromkeys(cautions(table, ceilings, store.columns) + warnings)), store
    )


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write outcomes as versioned Parquet. A failure leaves an earlier file at `path` intact."""
    if Path(path).suffix.lower() not in PARQUET_SUFFIXES:
        raise CapwiseError(f"{path} would hold Parquet: give it a name that ends in .parquet.")
    write_parquet(frame.drop(columns=list(DERIVED), errors="ignore"), Path(path))


def _with_defaults(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that every log has, and settle which calls failed."""
    nothing = np.full(len(table), -1, np.int8)
    for name in ("question_id", "domain"):
        if name not in table:
            table[name] = pd.Categorical.from_codes(nothing, pd.Index([], dtype="str"))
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
    for name in ("question_id", "question", "domain", "model"):
        used = np.zeros(len(table[name].cat.categories) + 1, bool)
        used[table[name].cat.codes.to_numpy()] = True
        if not used[:-1].all():
            table[name] = table[name].cat.remove_unused_categories()

    table["failed"] |= table["finish_reason"] == "error"
    if "error" in table:
        # Beside a finish reason or a label, a column of this name says something else, such as why a grader failed.
        table["failed"] |= table["error"].notna() & table["finish_reason"].isna() & ~(table["correct"] > 0)
    table.loc[table["failed"], "finish_reason"] = "error"
    return table


def _set_aside_unlabelled(table: pd.DataFrame) -> list[str]:
    """In a labelled log, a finished reply without a label is missing data, as a failed call is."""
    unlabelled = table["correct"].isna() & ~table["failed"] & ~table["truncated"]
    if table["correct"].isna().all() or not unlabelled.any():
        return []
    table["failed"] |= unlabelled
    return [
        f"No label in {count(int(unlabelled.sum()), 'row')}: counted with the failed calls, as missing data."
    ]
