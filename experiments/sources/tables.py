"""What the three converters share: their command line, the token estimate, and the files they write."""

import argparse
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from capwise.outcomes.read import write_table
from capwise.readers.csv_output import write_csv

Rates = Mapping[str, tuple[float, float]]  # dollars for a million tokens of input, and of output


def folders(description: str | None) -> tuple[Path, Path]:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path, help="a checkout of the source's repository")
    parser.add_argument("out", type=Path, help="the folder for outcomes.parquet and prices.csv")
    arguments = parser.parse_args()
    if not arguments.checkout.is_dir():
        parser.error(f"{arguments.checkout} is not a folder")
    return arguments.checkout, arguments.out


def comparable(rows: pd.DataFrame) -> pd.DataFrame:
    """The questions that every model was asked in one form. Of those with equal text, the last."""
    forms = rows.groupby("question_id")[["model", "question", "reference"]].transform("nunique")
    everyone = forms["model"] == rows["model"].nunique()
    rows = rows[everyone & (forms["question"] == 1) & (forms["reference"] == 1)]
    return rows[rows["question_id"] == rows.groupby("question")["question_id"].transform("max")]


def with_estimated_tokens(rows: pd.DataFrame) -> pd.DataFrame:
    """Count the question and the reply in cl100k_base, without the source's template or examples."""
    import tiktoken

    encoding = tiktoken.get_encoding("cl100k_base")

    def counts(texts: pd.Series) -> pd.Series:
        return texts.map({text: len(encoding.encode_ordinary(text)) for text in texts.unique()})

    return rows.assign(
        input_tokens=counts(rows["question"]), output_tokens=counts(rows["response"]), tokens_estimated=True
    )


def write(rows: pd.DataFrame, rates: Rates, out: Path) -> None:
    write_table(rows.sort_values(["question_id", "model"]), out / "outcomes.parquet")
    prices = [(model, *rates[model]) for model in sorted(rates)]
    columns = ["model", "input_usd_per_mtok", "output_usd_per_mtok"]
    write_csv(out / "prices.csv", pd.DataFrame(prices, columns=columns))
    print(f"Wrote {rows['question_id'].nunique():,} questions x {len(rates)} models to {out}.")
