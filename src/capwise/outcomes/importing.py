"""Turning other tools' logs into one outcome table."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.outcomes.log import Source
from capwise.outcomes.read import read_log, require_parquet_name, write_table
from capwise.pricing.charges import row_costs
from capwise.pricing.prices import find_prices, price_table, require_known_costs
from capwise.readers.csv_output import write_csv
from capwise.readers.delimited import column_name
from capwise.readers.formats.common import ReadOptions

BATCH_DISCOUNT = 0.5


@dataclass(frozen=True)
class Imported:
    """`models` holds each model's n, five kinds (the first three null without labels) and cost_usd."""

    out: Path
    prices_out: Path | None
    rows: int
    questions: int
    domains: tuple[str, ...]
    sources: tuple[Source, ...]
    models: pd.DataFrame
    warnings: tuple[str, ...]


def import_logs(
    files: Sequence[Path],
    out: Path,
    *,
    columns: Mapping[str, str] | None = None,
    values: Mapping[str, str] | None = None,
    score: str | None = None,
    prices: Path | None = None,
    batch_prices: bool = False,
) -> Imported:
    """Write the logs as one table. With `prices` or `batch_prices`, each call's `cost_usd` is worked out.

    Batch prices are also written as a price list beside `out`, since other commands price calls themselves.
    """
    require_parquet_name(out)
    if any(file.resolve() == out.resolve() for file in files):
        raise CapwiseError(f"--out {out} is one of the files to import: choose another name.")
    options = ReadOptions(_by_column(columns), _by_column(values), score, leave_out=out)
    log = read_log(files, options=options)
    frame, prices_out, warnings = log.frame(), None, log.warnings
    if prices or batch_prices:
        found = find_prices(log.models, prices)
        require_known_costs(found, log)
        found = {model: _in_batch(price) for model, price in found.items()} if batch_prices else found
        for model, price in found.items():
            rows = frame[(frame["model"] == model) & frame["output_tokens"].notna()]
            frame.loc[rows.index, "cost_usd"] = row_costs(price, rows)
        warnings += tuple(dict.fromkeys(said for price in found.values() for said in price.warnings))
    models = log.counts().assign(
        cost_usd=frame.groupby("model", observed=True)["cost_usd"].sum(min_count=1).to_numpy()
    )
    write_table(frame, out, inputs=files)
    if batch_prices:
        prices_out = out.with_name(f"{out.stem}-prices.csv")
        write_csv(prices_out, price_table(found))
    questions = len(log.table["question_id"].cat.categories)
    return Imported(out, prices_out, len(frame), questions, log.domains, log.sources, models, warnings)


def _by_column(given: Mapping[str, str] | None) -> dict[str, str]:
    return {column_name(name): value for name, value in (given or {}).items()}


def _in_batch(price: Price) -> Price:
    return dataclasses.replace(price.scaled(BATCH_DISCOUNT), source=f"batch: half of {price.source}")
