"""On generated lengths. The real logs are in test_real_logs.py."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log
from tests.outcomes.logs import rows, warned


def lengths(tokens, correct=None, **columns):
    correct = np.arange(len(tokens)) % 2 if correct is None else correct
    questions = [f"q{at}" for at in range(len(tokens))]
    frame = {
        "question": questions,
        "model": "m",
        "output_tokens": tokens,
        "input_tokens": 9,
        "correct": correct,
    }
    return read_log(pd.DataFrame(frame | columns))


def spread(size=2000, median=150, seed=0):
    return np.ceil(np.random.default_rng(seed).lognormal(np.log(median), 0.7, size))


@pytest.mark.parametrize(
    ("row", "cut_by", "cap"),
    [
        ({"finish_reason": "stop", "output_tokens": 255}, None, 256),
        ({"finish_reason": "length", "output_tokens": 256, "response": ""}, "finish_reason", 256),
        ({"finish_reason": "MAX_TOKENS", "output_tokens": 254}, "finish_reason", 256),
        ({"finish_reason": "length", "output_tokens": 128}, "finish_reason", 128),
        ({"finish_reason": "length", "output_tokens": 900, "max_tokens": None}, "finish_reason", 900),
        ({"finish_reason": "stop", "output_tokens": 256}, "tokens", 256),
        ({"output_tokens": 260, "tokens_estimated": True}, "tokens", 256),
        ({"finish_reason": "stop", "output_tokens": 260, "tokens_estimated": True}, None, 256),
        ({"finish_reason": "abort", "output_tokens": 256}, None, 256),
    ],
)
def test_a_reply_is_cut_by_its_finish_reason_or_its_tokens(row, cut_by, cap):
    read = read_log(rows(row, max_tokens=256, input_tokens=9)).table.iloc[0]
    assert (read["cut_by"] if read["truncated"] else None, read["cap"]) == (cut_by, cap)


def test_a_cut_reply_is_no_success_whatever_its_label():
    log = read_log(rows({"finish_reason": "length", "response": "so far 18", "reference": "18"}))
    assert log.kinds.tolist() == [Kind.TRUNCATED]
    assert warned(log, "labelled correct in every row")


@given(st.integers(0, 10_000), st.sampled_from([200, 256, 333]), st.sampled_from([200, 2000]))
def test_a_pile_at_the_longest_length_is_a_ceiling(seed, ceiling, size):
    tokens = np.minimum(spread(size, seed=seed), ceiling)
    log = lengths(tokens)
    assert [(found.kind, found.tokens) for found in log.ceilings] == [("inferred", ceiling)]
    assert (log.table["truncated"] == (tokens == ceiling)).all()
    assert (log.table["cap"] == ceiling).all()


@given(st.integers(0, 10_000), st.sampled_from([30, 300, 5000]), st.sampled_from([1, 64]), st.booleans())
def test_a_tail_that_thins_out_is_no_ceiling(seed, size, step, estimated):
    tokens = np.ceil(spread(size, 400, seed) / step) * step
    assert lengths(tokens, tokens_estimated=estimated).ceilings == ()


@pytest.mark.parametrize(
    "tokens",
    [[6] * 200, [5] * 20 + [6] * 180, [100] * 200, [*range(10, 24), *[24] * 186], [*spread(100), *[6] * 100]],
)
def test_answers_of_a_fixed_length_are_no_ceiling(tokens):
    assert lengths(tokens).ceilings == ()


def test_six_tokens_are_no_ceiling_even_when_all_are_wrong():
    assert lengths([6] * 200, correct=0).ceilings == ()


def test_a_low_ceiling_shows_in_replies_that_score_badly():
    log = lengths([12] * 50 + [32] * 50, correct=[1] * 50 + [0] * 50)
    assert [(found.tokens, found.replies) for found in log.ceilings] == [(32, 50)]


@pytest.mark.parametrize(("longer", "found"), [(20, 1), (21, 0)])
def test_at_most_one_reply_in_a_hundred_may_exceed_a_ceiling(longer, found):
    tokens = np.minimum(spread(), 256)
    tokens[:longer] = 300 + 40 * np.arange(longer)
    assert sum(ceiling.kind == "inferred" for ceiling in lengths(tokens).ceilings) == found


@pytest.mark.parametrize("recorded", [{"finish_reason": "stop"}, {"max_tokens": 4096}])
def test_nothing_is_inferred_against_the_record(recorded):
    assert not lengths(np.minimum(spread(), 256), **recorded).table["truncated"].any()


def test_a_ceiling_blurred_by_estimates_is_only_probable():
    tokens = np.round(np.minimum(spread(), 400) * np.random.default_rng(1).normal(1, 0.04, 2000))
    log = lengths(tokens, tokens_estimated=True)
    assert [found.kind for found in log.ceilings] == ["probable"]
    assert log.ceilings[0].tokens == pytest.approx(400, rel=0.05)
    assert not log.table["truncated"].any()


@pytest.mark.parametrize(("right", "kind"), [(0.2, "runaway"), (0, "probable")])
def test_a_crowd_that_still_answers_is_runaways(right, kind):
    tokens = [*spread(900, 800), *range(31_000, 31_300, 3)]
    log = lengths(tokens, correct=[1] * 900 + list(np.arange(100) < 100 * right))
    assert [(found.kind, found.replies) for found in log.ceilings] == [(kind, 100)]
    assert not log.table["truncated"].any()
