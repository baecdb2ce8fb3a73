"""What the routing experiments share: the real logs, a cache, and table cells."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import joblib
import numpy as np
import pandas as pd

from capwise import Price, read_log
from capwise.core.arrays import Floats
from capwise.predict.embeddings import MINILM, Embedder
from capwise.study.prepare import Job, Options, prepare_job
from capwise.train.parallel import quiet

DATA = Path(os.environ.get("CAPWISE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
SETS = ("zeroeval", "price-reversal", "mmlu-pro")
OUT = Path(__file__).parent / "out"

# Only embeddings are kept between runs.
cache = joblib.Memory(OUT / "cache", verbose=0).cache


def load(name: str, **options: Unpack[Options]) -> Job:
    """With `cap_effect` stated for price-reversal's Gemini models, so that their derived caps are used."""
    if name == "routellm":  # its MMLU. It has no tokens, so a call has an illustrative price.
        log = read_log(sorted((DATA / name).rglob("mmlu*.csv")))
        prices = {
            model: Price(0, 0, usd_per_call=0.01 if "gpt-4" in model else 0.0005) for model in log.models
        }
        return prepare_job(log, prices, options, quiet)[0]
    return prepare_job(DATA / name / "outcomes.parquet", prices_of(name), options, quiet)[0]


def prices_of(name: str) -> pd.DataFrame:
    prices = pd.read_csv(DATA / name / "prices.csv")
    return prices.assign(cap_effect=np.where(prices["model"].str.contains("gemini-3"), "ends_thinking", None))


@cache
def embeddings(texts: Sequence[str]) -> Floats:
    return Embedder(MINILM).embed(texts)


def cell(figures: Mapping[str, float], name: str, digits: int = 1) -> str:
    """A share and its interval, in percent or points."""
    if not math.isfinite(figures[name]):
        return "never"
    value, low, high = (f"{100 * figures[name + end]:.{digits}f}" for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for docs/benchmarks.md."""
    for row in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
