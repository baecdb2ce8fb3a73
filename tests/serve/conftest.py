import pandas as pd
import pytest

from capwise.outcomes.read import read_log
from capwise.study.fit import fit
from tests.tables import PRICES, planted


@pytest.fixture(scope="session")
def router(tmp_path_factory):
    """A saved policy that sends each of three domains to another model."""
    path = tmp_path_factory.mktemp("router") / "policy"
    fit(planted(), PRICES, budget=5, max_stages=1).save(path)
    return path


@pytest.fixture(scope="session")
def reasoning_models(shared, tmp_path_factory):
    """A saved policy for a real log of reasoning models, and the twentieth that it has not seen."""
    folder, path = shared / "data/price-reversal", tmp_path_factory.mktemp("reasoning") / "policy"
    table = pd.read_parquet(folder / "outcomes.parquet")
    held_out = table["question_id"].isin(table.drop_duplicates("question")["question_id"][::20])
    prices = pd.read_csv(folder / "prices.csv")
    prices.loc[prices["model"].str.startswith("gemini-3"), "cap_effect"] = "ends_thinking"
    fit(table[~held_out], prices).save(path)
    # A twentieth is too little to infer this ceiling from.
    return path, read_log(table[held_out].assign(max_tokens=table["model"].map({"MiniMax-M2.5": 2048})))
