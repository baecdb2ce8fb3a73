"""Public logs, against their published figures and their known faults."""

import functools

import pytest

from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log
from capwise.pricing.prices import find_prices
from tests.outcomes.logs import warned


@pytest.fixture(scope="module")
def real(shared):
    return functools.cache(lambda name: read_log(shared / "data" / name))


def found(log):
    return {ceiling.model: ceiling for ceiling in log.ceilings}


@pytest.mark.parametrize(
    ("model", "published"),
    [
        ("gpt-4o-mini-2024-07-18", [94.24, 52.15, 75.88]),
        ("claude-3-5-sonnet-20241022", [96.66, 59.36, 83.88]),
        ("Meta-Llama-3.1-8B-Instruct", [84.00, 22.19, 39.88]),
    ],
)
def test_zeroeval_accuracy_equals_the_published_cells(real, model, published):
    log = real("zeroeval")
    accuracy = log.table.assign(right=log.kinds == Kind.CORRECT).groupby(["model", "domain"])["right"].mean()
    assert (100 * accuracy[model][["gsm", "math-l5", "crux"]]).tolist() == pytest.approx(
        published, abs=0.0051
    )
    assert log.table["truncated"].sum() == 171


def test_lineage_is_cut_by_finish_reason_and_by_tokens(real):
    log = real("lineage")
    assert log.table.groupby(["cut_by", "model"]).size().to_dict() == {
        ("finish_reason", "minimax/minimax-m2"): 26,
        ("finish_reason", "z-ai/glm-4.6:exacto"): 17,
        ("finish_reason", "qwen/qwen3-235b-a22b-thinking-2507"): 7,
        ("finish_reason", "qwen/qwen3-32b"): 4,
        ("tokens", "openai/gpt-oss-120b:exacto"): 12,
    }
    for words in ("No finish reason in 4 rows", "than the cap in 3 rows", "than output tokens in 112 rows"):
        assert warned(log, words)


def test_price_reversal_has_one_ceiling_and_two_models_that_run_away(real):
    log = real("price-reversal")
    assert {model: (ceiling.kind, round(ceiling.tokens, -3)) for model, ceiling in found(log).items()} == {
        "MiniMax-M2.5": ("inferred", 2000),
        "gemini-3-flash-preview": ("runaway", 63_000),
        "gemini-3.1-pro-preview": ("runaway", 63_000),
    }
    assert log.table["truncated"].sum() == 1936
    assert warned(log, "2,048 tokens: 1,936 replies (44%) count as truncated, so its score measures the cap")


def test_price_reversals_prices_give_its_recorded_cost(real, shared):
    log = real("price-reversal")
    for model, price in find_prices(log.models, shared / "data/price-reversal/prices.csv").items():
        calls = log.table[log.table["model"] == model]
        cost = price.cost_usd(calls["input_tokens"], calls["output_tokens"])
        assert cost.sum() == pytest.approx(calls["cost_usd"].sum())


def test_mmlu_pro_has_two_ceilings_and_two_probable_ones(real):
    log = real("mmlu-pro")
    assert {model: ceiling.kind for model, ceiling in found(log).items()} == {
        "Meta-Llama-3.1-70B-Instruct": "inferred",
        "Meta-Llama-3.1-8B-Instruct": "inferred",
        "Mistral-7B-Instruct-v0.2": "probable",
        "Phi-3-mini-4k-instruct": "probable",
    }
    cut = log.table[log.table["truncated"]]
    assert (len(cut), cut["correct"].sum(), set(cut["cap"])) == (1177, 118, {2048})


def test_routellm_accuracy_is_as_labelled(real):
    log = real("routellm")
    gsm = log.table[log.table["domain"] == "gsm8k"]
    assert (100 * gsm.groupby("model")["correct"].mean()).round(2).tolist() == [85.67, 63.84]
    assert (len(log.table), len(log.domains), log.ceilings) == (2 * (1319 + 14_042), 58, ())
    assert warned(log, "counts as a repeat")
    assert not log.empty[log.table["domain"] != "gsm8k"].any()


def test_every_file_in_another_tools_format_loads_by_itself(shared):
    files = sorted((shared / "formats").glob("*/*"))
    assert files
    for file in files:
        assert read_log(file).table["output_tokens"].notna().all(), file
