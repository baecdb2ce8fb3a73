"""Typed parsers for a sheet's columns. An absent column reads as all missing; an error names the cell."""

import math
import unicodedata
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_numeric_dtype

from capwise.core.errors import CapwiseError
from capwise.readers.parquet import as_text
from capwise.readers.sheets import where

# These mean "missing" only where a number is expected. In text they are text.
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "\u2013", "\u2014", "\\n"]
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "correct", "right", "pass", "passed"], "1"),
    **dict.fromkeys(["false", "f", "no", "n", "incorrect", "wrong", "fail"], "0"),
}
_DECIMAL_COMMA = r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+(e[-+]?\d+)?"
_GROUPED_BY_COMMA = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
_GROUPED_BY_POINT = r"[-+]?[1-9]\d{0,2}(\.\d{3})+"
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d+)?"


def texts(sheet: pd.DataFrame, name: str) -> pd.Series:
    """Text as written. Numbers become their digits, and lists and objects JSON."""
    if name not in sheet:
        return pd.Series(None, index=sheet.index, dtype="str")
    return _as_texts(sheet[name])


def labels(sheet: pd.DataFrame, name: str, *, required: bool = False) -> pd.Series:
    """Text without the space around it, as a categorical with sorted categories. Blank is missing."""
    values = sheet[name] if name in sheet else texts(sheet, name)
    if not isinstance(values.dtype, pd.ArrowDtype) or not pa.types.is_dictionary(values.dtype.pyarrow_dtype):
        values = _as_texts(values)
    encoded = pa.table({name: values}).column(0).combine_chunks().dictionary_encode()
    distinct = categorical(encoded.dictionary)
    codes = np.append(distinct.codes, -1)[encoded.indices.fill_null(-1).to_numpy()]
    if required and (codes < 0).any():
        raise CapwiseError(f"{where(sheet, sheet.index[int(codes.argmin())], name)} is empty.")
    return pd.Series(pd.Categorical.from_codes(codes, dtype=distinct.dtype), index=sheet.index)


def categorical(texts: pa.Array) -> pd.Categorical:
    """As `labels` gives them. Texts are ranked and not hashed, since each hash table would copy them all."""
    texts = pc.utf8_trim_whitespace(texts)
    if pc.any(pc.match_substring(texts, "\r\n")).as_py():
        texts = pc.replace_substring(texts, "\r\n", "\n")
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        # macOS stores an accent apart from its letter, which would make two domains of one.
        texts = pa.array([unicodedata.normalize("NFC", text.as_py()) for text in texts], texts.type)
    _, first, codes = np.unique(pc.rank(texts, tiebreaker="dense"), return_index=True, return_inverse=True)
    blank = int(len(first) > 0 and texts[first[0]].as_py() == "")
    return pd.Categorical.from_codes(codes - blank, pd.Index(texts.take(first[blank:]).to_pandas()))


def require_plain_references(sheet: pd.DataFrame, name: str) -> None:
    """Graders read "3,142" as thousands and "1.250" as a decimal. Between semicolons, either may be wrong."""
    if name in sheet and sheet.attrs.get("delimiter") in (";", "\t"):
        words = texts(sheet, name).str.strip()
        by_comma = words.str.fullmatch(_DECIMAL_COMMA) & ~words.str.fullmatch(_GROUPED_BY_COMMA)
        by_point = words.str.fullmatch(r"-?\d*\.\d+") & ~words.str.fullmatch(_GROUPED_BY_POINT)
        if sheet.attrs["delimiter"] == "\t" and not by_comma.any():
            return
        marks = "," if by_point.any() and not by_comma.any() else "[,.]"
        doubtful = words.str.fullmatch(rf"-?[1-9]\d{{0,2}}({marks}\d{{3}}|(\.\d{{3}}){{2,}})")
        _refuse(sheet, name, doubtful, "could be thousands or a decimal: write it as 1250, or as 1.2500")


def numbers(
    sheet: pd.DataFrame, name: str, *, whole: bool = False, low: float = 0.0, high: float = math.inf
) -> pd.Series:
    """Floats from `low` up, NaN where missing. Reads "$0.15", "0,15" and, if `whole`, "4,096"."""
    values = _floats(sheet, name, "a whole number" if whole else "a number", whole=whole)
    wanted = f"a number from {low:g} up" if math.isfinite(low) else "a finite number"
    _refuse(sheet, name, np.isinf(values) | (values < low), f"must be {wanted}")
    _refuse(sheet, name, values > high, f"is too large to be real (over {high:,.0f})")
    if whole:
        _refuse(sheet, name, values % 1 > 0, "is not a whole number")
    return values


def scores(sheet: pd.DataFrame, name: str) -> pd.Series:
    """Floats from 0 to 1, NaN where missing. Reads TRUE, Yes, 1, 0.5 and 50%."""
    values = _floats(sheet, name, "true, false or a score from 0 to 1", truth=True)
    _refuse(sheet, name, (values < 0) | (values > 1), "is not a score from 0 to 1")
    return values


def mostly_scores(sheet: pd.DataFrame, name: str) -> bool:
    """Whether a column is meant to hold scores, even if some cell in it is mistyped."""
    words = texts(sheet, name).dropna().str.strip().str.lower()
    return bool((words.isin(list(_TRUTH)) | words.str.fullmatch(r"0([.,]\d+)?|1([.,]0+)?")).mean() >= 0.7)


def mostly_numbers(sheet: pd.DataFrame, name: str) -> bool:
    """Whether a column is meant to hold numbers, even if some cell in it is mistyped."""
    if is_numeric_dtype(sheet[name]):
        return True
    words = texts(sheet, name).dropna().str.normalize("NFKC").str.strip().str.lower()
    is_number = words.str.fullmatch("[-+\u2212]?[0-9.,][0-9., '\u2019]*(e[-+]?[0-9]+)?")
    return not (~words.isin(_MISSING) & ~is_number).mean() > 0.3


def flags(sheet: pd.DataFrame, name: str) -> pd.Series:
    """Booleans, false where missing."""
    values = _floats(sheet, name, "true or false", truth=True).fillna(0.0)
    _refuse(sheet, name, (values != 0) & (values != 1), "is not true or false")
    return values == 1


def inferred(sheet: pd.DataFrame, name: str) -> pd.Series:
    """A column of the user's own. CSV has no types, so there one of only numbers or booleans becomes so."""
    values = sheet[name]
    if values.dtype == object:
        kind = infer_dtype(values, skipna=True)
        return _as_texts(values) if kind == "string" else values.infer_objects()
    if isinstance(values.dtype, pd.ArrowDtype) and pa.types.is_dictionary(values.dtype.pyarrow_dtype):
        return _as_texts(values)
    if not sheet.attrs.get("delimiter") or values.isna().all():
        return values
    words = values.str.strip().str.lower()
    if words.dropna().isin(["true", "false"]).all():
        return (words == "true").astype("boolean").mask(words.isna())
    if sheet.attrs["delimiter"] == ";":
        words = words.str.replace(",", ".")
    return pd.to_numeric(words) if words.dropna().str.fullmatch(_PLAIN_NUMBER).all() else values


def _as_texts(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.StringDtype):
        return values.astype("str")
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.categories.dtype == "str":
        return values.astype("str")
    return values.astype(object).map(as_text, na_action="ignore").astype("str")


def _floats(
    sheet: pd.DataFrame, name: str, wanted: str, *, whole: bool = False, truth: bool = False
) -> pd.Series:
    if name not in sheet:
        return pd.Series(math.nan, index=sheet.index)
    if is_numeric_dtype(sheet[name]):
        # A copy of its own: the table is filled in later, and the sheet may be the caller's frame.
        return pd.Series(sheet[name].to_numpy(float, na_value=math.nan).copy(), index=sheet.index, copy=False)
    codes, distinct = pd.factorize(texts(sheet, name))

    def refuse(bad: pd.Series, problem: str) -> None:
        _refuse(sheet, name, np.append(bad.to_numpy(bool), False)[codes], problem)

    words = pd.Series(distinct, dtype="str").str.normalize("NFKC").str.strip().str.lower()
    missing = words.isin(_MISSING)
    if truth:
        words = words.replace(_TRUTH)
    percent = words.str.endswith("%") & (not whole)
    words = words.mask(percent, words.str[:-1])
    words = words.str.replace(r"us\$|usd|\$", "", regex=True).str.strip().str.replace("\u2212", "-")
    words = words.str.replace("[ '\u2019]([0-9]{3})", r"\1", regex=True)  # as in 4 096 and 4'096
    words = _with_decimal_points(words, refuse, whole=whole, semicolons=sheet.attrs.get("delimiter") == ";")
    refuse(pd.to_numeric(words, errors="coerce").isna() & ~missing, f"is not {wanted}")
    # Unlike to_numeric, astype rounds exactly, so that a CSV gives the same floats as Parquet.
    values: pd.Series = words.mask(missing).astype(float) / np.where(percent, 100, 1)
    return pd.Series(np.append(values, math.nan)[codes], index=sheet.index)


def _with_decimal_points(words: pd.Series, refuse: Any, *, whole: bool, semicolons: bool) -> pd.Series:
    """Settle what commas and points mean from the whole column, and refuse where nothing settles it."""
    comma, by_comma, by_point = map(
        words.str.fullmatch, (_DECIMAL_COMMA, _GROUPED_BY_COMMA, _GROUPED_BY_POINT)
    )
    says_comma = (comma & ~by_comma).any()
    says_point = ((words.str.contains(".", regex=False) & ~by_point & ~comma) | (by_comma & ~comma)).any()
    if whole:
        # A count has no fraction, so "4,096" and "4.096" are thousands. Only "4.000" could be either.
        either = words.str.fullmatch(r"[1-9]\d{0,2}\.000")
        by_point &= ~either | bool(semicolons or (by_point & ~either).any())
        refuse(either & ~by_point, "could be thousands or a decimal: write plain digits")
        by_comma &= not says_comma
    else:
        if not says_point and (says_comma or (semicolons and comma.any())):
            by_comma &= False
        else:
            by_point &= False
        if says_comma == says_point:
            refuse(comma & by_comma, "could be thousands or a decimal: write it with a decimal point")
    words = words.mask(by_comma, words.str.replace(",", ""))
    words = words.mask(by_point | (comma & ~by_comma), words.str.replace(".", ""))
    return words.mask(comma, words.str.replace(",", "."))


def _refuse(sheet: pd.DataFrame, name: str, bad: Any, problem: str) -> None:
    if bad.any():
        _fail(sheet, name, int(np.argmax(bad)), problem)


def _fail(sheet: pd.DataFrame, name: str, position: int, problem: str) -> NoReturn:
    value = as_text(sheet[name].iloc[position])
    shown = value if len(value) <= 40 else value[:37] + "..."
    raise CapwiseError(f"{where(sheet, sheet.index[position], name)}: {shown!r} {problem}.")
