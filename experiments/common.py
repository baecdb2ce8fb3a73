"""What the routing experiments share: the real logs, a cache, and table cells."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Unpack

import joblib
import numpy as np
import pandas as pd
from scipy import stats

from capwise.core.arrays import Floats
from capwise.predict.embeddings import MINILM, Embedder
from capwise.replay.scores import Curve
from capwise.study.prepare import Job, Options, prepare_job
from capwise.train.parallel import quiet
from experiments.generated import GENERATED, generate

DATA = Path(os.environ.get("CAPWISE_SHARED", Path(__file__).parents[2] / "shared")) / "data"
SETS = ("zeroeval", "price-reversal", "mmlu-pro")
OUT = Path(__file__).parent / "out"

# Only embeddings and peers' results are kept between runs. capwise's own are always computed anew.
cache = joblib.Memory(OUT / "cache", verbose=0).cache


def load(name: str, **options: Unpack[Options]) -> Job:
    """With `cap_effect` stated for price-reversal's Gemini models, so that their derived caps are used."""
    if name in GENERATED:
        return prepare_job(*generate(*GENERATED[name]), options, quiet)[0]
    return prepare_job(DATA / name / "outcomes.parquet", prices_of(name), options, quiet)[0]


def prices_of(name: str) -> pd.DataFrame:
    prices = pd.read_csv(DATA / name / "prices.csv")
    return prices.assign(cap_effect=np.where(prices["model"].str.contains("gemini-3"), "ends_thinking", None))


@cache
def embeddings(texts: Sequence[str]) -> Floats:
    return Embedder(MINILM).embed(texts)


def joined(curves: Sequence[Curve]) -> Curve:
    return Curve(np.vstack([one.score for one in curves]), np.vstack([one.cost_usd for one in curves]))


def cell(figures: Mapping[str, float], name: str, digits: int = 1) -> str:
    """A share and its interval, in percent or points."""
    if not math.isfinite(figures[name]):
        return "never"
    value, low, high = (f"{100 * figures[name + end]:.{digits}f}" for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def mean_cell(values: Floats) -> str:
    """The mean of independent runs, and its 95% interval."""
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.2f} ({values.mean() - margin:.2f} to {values.mean() + margin:.2f})"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for docs/benchmarks.md."""
    for row in (headers, ["---"] * len(headers), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
