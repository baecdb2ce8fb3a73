import math
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capwise.core.errors import CapwiseError
from capwise.readers import cells
from capwise.readers.sheets import read_sheet


def sheet(values, delimiter=","):
    result = read_sheet(pd.DataFrame({"x": values}))
    result.attrs["delimiter"] = delimiter
    return result


@pytest.mark.parametrize(
    ("written", "delimiter", "whole", "values"),
    [
        (["$0.15", "2 USD", "1e-3", "n/a", "０．５"], ",", False, [0.15, 2, 0.001, math.nan, 0.5]),
        (["0,15", "1,250"], ";", False, [0.15, 1.25]),
        (["0,15", "1.250", "1.234,5"], ";", False, [0.15, 1250, 1234.5]),
        (["0.15", "1,250", "1,234.5"], ",", False, [0.15, 1250, 1234.5]),
        (["1.250", "3"], ";", False, [1.25, 3]),
        (["4,096", "1 024", "2048.0", "1,000,000"], ",", True, [4096, 1024, 2048, 1e6]),
        (["128.000", "4.096", "64,0"], ";", True, [128_000, 4096, 64]),
    ],
)
def test_numbers_are_read_as_people_write_them(written, delimiter, whole, values):
    read = cells.numbers(sheet(written, delimiter), "x", whole=whole)
    assert read.tolist() == pytest.approx(values, nan_ok=True)


@pytest.mark.parametrize(
    ("written", "whole", "cause"),
    [
        (["3", "1,250"], False, "row 2, column 'x': '1,250' could be thousands or a decimal"),
        (["128.000"], True, "could be thousands or a decimal"),
        (["1.5"], True, "not a whole number"),
        (["-1"], False, "from 0 up"),
        (["inf"], False, "from 0 up"),
        (["€3"], False, "not a number"),
        (["1 2"], True, "not a whole number"),
        (["1,2,3"], False, "not a number"),
    ],
)
def test_a_doubtful_number_is_refused(written, whole, cause):
    with pytest.raises(CapwiseError, match=cause):
        cells.numbers(sheet(written), "x", whole=whole)


@given(st.lists(st.floats(0, 1e9), min_size=1))
def test_floats_come_back_exactly(values):
    assert cells.numbers(sheet([repr(value) for value in values]), "x").tolist() == values


def test_scores_may_be_words_fractions_or_percentages():
    written = ["TRUE", "no", True, 0, 0.25, "0,5", "75%", None]
    assert cells.scores(sheet(written), "x").tolist() == pytest.approx(
        [1, 0, 1, 0, 0.25, 0.5, 0.75, math.nan], nan_ok=True
    )


def test_numeric_ids_read_the_same_from_any_type():
    assert cells.labels(sheet([7, 7.0, "7", " 7", "007"]), "x").tolist() == ["7", "7", "7", "7", "007"]


@pytest.mark.parametrize(
    ("written", "values"),
    [(["1", "2.5"], [1, 2.5]), (["007", "8"], ["007", "8"]), (["TRUE", "false"], [True, False])],
)
def test_a_users_own_column_gets_the_type_that_loses_nothing(written, values):
    assert cells.inferred(sheet(written), "x").tolist() == values


@given(st.lists(st.none() | st.text(" \r\nab\u00e9e\u0301", max_size=4)))
def test_labels_are_equal_where_their_clean_texts_are_and_come_sorted(written):
    clean = [unicodedata.normalize("NFC", (text or "").strip().replace("\r\n", "\n")) for text in written]
    labels = cells.labels(pd.DataFrame({"x": written}, dtype=object), "x")
    assert labels.astype(object).fillna("").tolist() == clean
    assert labels.cat.categories.tolist() == sorted(set(clean) - {""})
