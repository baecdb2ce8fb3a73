import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise import audit_log, cascade, compare, compose_plan, fit
from capwise.audit.findings import pooled
from capwise.core.arm import Arm
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.outcomes.grid import Grid
from capwise.outcomes.read import read_log, write_table
from tests.plans.ragged import grid_of, ragged_rows

PRICE = {"m": Price(1e6, 1e6)}  # a dollar a token


def grid(*rows, prices=PRICE, weights=None):
    base = {"question": "q", "model": "m", "max_tokens": 512, "finish_reason": "stop", "correct": 1}
    frame = pd.DataFrame([base | {"input_tokens": 10, "output_tokens": 100} | row for row in rows])
    return Grid(read_log(frame.assign(question_id=frame["question"])), prices, weights)


CUT = {"finish_reason": "length", "output_tokens": 512}


@pytest.mark.parametrize(
    ("row", "cap", "score", "cost_usd", "flags"),
    [
        ({}, 512, 1, 110, ""),
        ({}, None, 1, 110, ""),
        ({}, 100, 1, 110, "derived"),
        ({}, 99, 0, 109, "derived truncated"),
        ({}, 4096, 1, 110, "derived"),
        (CUT, 512, 0, 522, "truncated"),
        (CUT, 64, 0, 74, "derived truncated"),
        (CUT, 1024, 0, 522, "derived truncated unknown"),
        (CUT | {"output_tokens": 200}, 512, 0, 210, "truncated"),
        (CUT | {"output_tokens": 200}, 256, 0, 210, "derived truncated unknown"),
        (CUT | {"output_tokens": None}, 64, 0, 74, "derived truncated"),
        (CUT | {"response": ""}, 512, 0, 522, "truncated"),
        ({"output_tokens": 512}, 512, 0, 522, "truncated"),
    ],
)
def test_one_run_gives_every_smaller_cap_and_every_call_is_billed(row, cap, score, cost_usd, flags):
    cells = grid(row).cells(Arm("m", cap))
    assert (cells.present[0], cells.score[0], cells.cost_usd[0]) == (True, score, cost_usd)
    assert [name for name in ("derived", "truncated", "unknown") if getattr(cells, name)[0]] == flags.split()


def test_a_recorded_outcome_beats_a_derived_one():
    swept = grid({"output_tokens": 50}, {"max_tokens": 64, "output_tokens": 40, "correct": 0})
    assert [swept.cells(Arm("m", cap)).score[0] for cap in (60, 64, 128, 512)] == [1, 0, 1, 1]


def test_a_failed_call_is_missing_and_not_wrong():
    ragged = grid(
        {"finish_reason": "error", "correct": 0}, {"question": "r"}, {"question": "s", "model": "n"}
    )
    assert list(ragged.cells(Arm("m")).present) == [False, True, False]
    assert list(ragged.failed(Arm("m"))) == [True, False, False]


def test_a_repeat_that_the_provider_cut_early_is_not_dropped():
    repeats = grid({"repeat": 0}, CUT | {"repeat": 1, "output_tokens": 200})
    assert list(repeats.cells(Arm("m", 512)).score) == [1, 0]


def test_a_reply_of_unknown_length_is_not_free():
    assert list(grid({}, {"question": "r", "output_tokens": None}).cells(Arm("m")).cost_usd) == [110, 110]


def test_an_unknown_price_is_an_error_and_zero_works():
    assert grid({}, prices={"m": Price(0, 0)}).cells(Arm("m")).cost_usd[0] == 0
    with pytest.raises(CapwiseError, match="no price for m"):
        grid({}, prices={}).cells(Arm("m"))


@pytest.mark.parametrize(
    ("rows", "caps"),
    [
        ([{"max_tokens": 300}], [64, 128, 256, 300]),
        ([{"max_tokens": None, "output_tokens": 200}], [64, 128, 256, None]),
        ([{"max_tokens": None, "output_tokens": None}], [None]),
        (
            [{"max_tokens": None}, CUT | {"question": "r", "max_tokens": None, "output_tokens": 200}],
            [64, 128, 200],
        ),
        (
            [
                {"max_tokens": None, "output_tokens": 500},
                CUT | {"question": "r", "max_tokens": None, "output_tokens": 70},
            ],
            [64, 128, 256, 512, None],
        ),
    ],
)
def test_default_caps_are_powers_of_two_up_to_the_ceiling(rows, caps):
    assert [arm.cap for arm in grid(*rows).arms()] == caps


def test_weights_give_each_domain_its_share():
    rows = [{"question": f"q{n}", "domain": "a" if n else "b"} for n in range(4)]
    mixed = grid(*rows, weights={"a": 0.25, "b": 0.75})
    assert mixed.weight == pytest.approx([3, 1 / 3, 1 / 3, 1 / 3])
    assert mixed.take(np.array([0, 1])).weight == pytest.approx([1.5, 0.5])


@given(st.integers(0, 10**6))
def test_a_question_counts_once_and_its_repeats_count_equally(seed):
    rows = [row | {"response": "Yes"} for row in ragged_rows(seed)]  # an empty reply would be no success
    ragged = grid_of(rows)
    assert np.bincount(ragged.question, ragged.weight) == pytest.approx(1)
    frame = pd.DataFrame(rows).query("model == 'a' and finish_reason != 'error'")
    longest = frame[frame["max_tokens"] == frame.groupby("question_id")["max_tokens"].transform("max")]
    expected = (
        longest["correct"]
        .where(longest["finish_reason"] != "length", 0)
        .groupby(longest["question_id"])
        .mean()
    )
    cells = ragged.cells(Arm("a"))
    assert (ragged.weight * cells.score)[cells.present].sum() == pytest.approx(expected.sum())


@given(st.integers(0, 10**6))
def test_from_one_run_a_larger_cap_never_scores_or_costs_less(seed):
    one_run = grid_of(
        [row for row in ragged_rows(seed) if row["max_tokens"] == 80 or row["question_id"] == "q00"]
    )
    arms = [Arm("b", cap) for cap in (1, 10, 20, 50, 80, 100)]
    present = one_run.stack(arms, "present").all(axis=1)
    for field in ("score", "cost_usd", "latency_s"):
        assert (np.diff(one_run.stack(arms, field)[present]) >= 0).all()


def test_an_empty_reply_that_is_labelled_correct_is_no_success_in_any_command(tmp_path):
    rows = {"question": [f"q{n}" for n in range(40)], "correct": [1] * 36 + [0] * 4, "finish_reason": "stop"}
    own = pd.DataFrame(rows | {"model": "a", "response": [""] * 16 + ["Answer: 4"] * 24})
    write_table(
        pd.concat([own, own.assign(model="b", response="Answer: 5")]), log := tmp_path / "log.parquet"
    )
    prices = dict.fromkeys("ab", Price(1, 1))
    audited = pooled(audit_log(log, prices).recorded).set_index("model")["accuracy"]
    alone = cascade(log, compose_plan(["a"]), prices).accuracy
    fitted = fit(log, prices, baseline="a", max_stages=1).forecast.baseline_accuracy
    assert [audited["a"], alone, fitted] == pytest.approx([0.5] * 3)
    assert compare(log, "a", "b").paired.change == pytest.approx(0.4)
