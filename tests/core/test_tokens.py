import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.core.tokens import estimate_tokens
from tests.outcomes.logs import FAULTS


@given(st.text(st.characters()))
def test_any_text_costs_from_one_token_to_one_a_byte(text):
    assert bool(text) <= estimate_tokens(text) <= len(text.encode("utf-8", "replace"))


def test_other_scripts_are_within_a_quarter_of_a_current_tokenizers_count():
    replies = pd.read_csv(FAULTS / "scripts.csv")
    assert (replies["response"].map(estimate_tokens) / replies["o200k_base"]).between(0.8, 1.25).all()


@pytest.mark.parametrize("name", ["zeroeval", "mmlu-pro"])
def test_estimates_are_near_a_real_tokenizers_counts(shared, name):
    replies = pd.read_parquet(shared / "data" / name / "outcomes.parquet").query("output_tokens > 20")[::20]
    ratio = replies["response"].map(estimate_tokens) / replies["output_tokens"]
    assert ratio.between(0.8, 1.25).mean() > 0.9
