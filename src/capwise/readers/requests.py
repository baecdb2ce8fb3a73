"""The `request` column: whole chat bodies, and the question that follows from each."""

import ast
import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa

from capwise.core.arrays import Ints
from capwise.core.errors import CapwiseError
from capwise.core.request import Request
from capwise.readers import cells
from capwise.readers.parquet import as_text
from capwise.readers.sheets import where
from capwise.readers.streams import parse_json

_NO_TEXT = "(no text)"


def read_requests(sheet: pd.DataFrame) -> tuple[dict[str, pd.Series], list[str]]:
    """A sheet's `question` and `request` columns. A `request` that holds no chats is the user's own."""
    codes, bodies, questions, faults = _parsed(cells.labels(sheet, "request"), plain="question" not in sheet)
    if faults:
        at = int(np.isin(codes, list(faults)).argmax())
        fault = f"{where(sheet, sheet.index[at], 'request')} is not a chat request: {faults[codes[at]]}"
        if len(bodies) or "question" not in sheet:
            raise CapwiseError(fault)
    if not len(bodies):
        own = [f"{fault} The column is kept, and policies do not read it."] if faults else []
        return {"question": cells.labels(sheet, "question", required=True)}, own

    def column(texts: pa.Array) -> pd.Series:
        return pd.Series(cells.categorical(texts).take(codes, allow_fill=True), sheet.index)

    question, derived = cells.labels(sheet, "question"), column(questions)
    if question.isna().all():
        question = derived
    elif question.hasnans:
        question = question.astype("str").fillna(derived.astype("str")).astype("category")
    if question.hasnans:
        raise CapwiseError(f"{where(sheet, question.isna().idxmax())} has no question and no request.")
    return {"question": question, "request": column(bodies)}, []


def _parsed(given: pd.Series, *, plain: bool) -> tuple[Ints, pa.Array, pa.Array, dict[int, CapwiseError]]:
    """Each row's code, and by code the body and the question, or else the fault."""
    bodies, questions, faults = [], [], {}
    for code, text in enumerate(given.cat.categories):
        try:
            request = _parse(text, plain=plain)
        except CapwiseError as error:
            faults[code] = error
        else:
            bodies.append(request.to_json())
            questions.append(as_text(request.question).strip() or _NO_TEXT)
    text_type = pa.large_string()
    return given.cat.codes.to_numpy(), pa.array(bodies, text_type), pa.array(questions, text_type), faults


def _parse(text: str, *, plain: bool) -> Request:
    """JSON, or Python's spelling of it, as pandas saves a dict. With `plain`, other text is a question."""
    if plain and not text.startswith(("{", "[{")):
        return Request.of(text)
    try:
        body = parse_json(text, "it")
    except CapwiseError as error:
        try:
            with warnings.catch_warnings(action="ignore"):
                body = json.loads(json.dumps(ast.literal_eval(text)))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise error from None
    if not isinstance(body, dict | list):
        raise CapwiseError("it must be an object with 'messages', or a list of messages.")
    return Request.of(body)


def stored_request(text: str) -> Request:
    """A cell of the table's own column, which was checked on reading."""
    return Request(json.loads(text))


def unify_requests(table: pd.DataFrame) -> pd.Series:
    """Give equal requests one spelling, so that the column's codes identify them. Returns each code's id.

    A row without a request takes the one that its question_id has elsewhere, or else its question alone.
    """
    if table["request"].hasnans:
        known = table["request"].groupby(table["question_id"], observed=True).transform("first")
        texts = table["request"].astype("str").fillna(known.astype("str"))
        alone = table["question"][texts.isna()].cat.remove_unused_categories()
        alone = alone.cat.rename_categories(lambda question: Request.of(question).to_json())
        table["request"] = texts.fillna(alone.astype("str")).astype("category")
    requests = table["request"].cat
    merged, ids = pd.factorize(pd.Series([stored_request(text).id for text in requests.categories]))
    spellings = requests.categories.take(np.unique(merged, return_index=True)[1])
    table["request"] = pd.Categorical.from_codes(merged[requests.codes], spellings)
    return pd.Series(ids, dtype="str")
