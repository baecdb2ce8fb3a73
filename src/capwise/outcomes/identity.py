"""Which rows are the same question, which are repeats of a call, and which conflict."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.errors import CapwiseError
from capwise.core.request import question_id
from capwise.core.wording import count
from capwise.outcomes.store import Store
from capwise.readers import cells
from capwise.readers.formats.common import Loaded
from capwise.readers.requests import unify_requests

_CALL = ["question_id", "model", "max_tokens"]


class Runs:
    """A tool's second run of a model, task and cap repeats the first, though it too numbers from 0."""

    def __init__(self) -> None:
        self._starts: dict[tuple[str, ...], dict[str, int]] = {}
        self._ends: dict[tuple[str, ...], int] = {}

    def number_repeats(self, table: pd.DataFrame, run: str) -> list[str]:
        key = tuple(str(table[name].iloc[0]) for name in ("model", "domain", "max_tokens") if name in table)
        start = self._starts.setdefault(key, {}).setdefault(run, self._ends.get(key, 0))
        table["repeat"] = table.get("repeat", 0) + start
        self._ends[key] = max(self._ends.get(key, 0), int(table["repeat"].max()) + 1)
        return [f"Several runs of {key[0]} on one task and cap count as repeats."] if start else []


def name_apart(files: list[Loaded]) -> list[Loaded]:
    """Tools log one name for a model at any effort or revision. Of several, each joins the name."""
    sheets = [loaded.sheet for loaded in files if loaded.format != "table"]
    for setting in ("revision", "thinking"):
        values = [cells.labels(sheet, setting).astype("str") for sheet in sheets]
        if not any(column.notna().any() for column in values):
            continue
        models = [cells.labels(sheet, "model").astype("str") for sheet in sheets]
        # A call that failed early may not have logged its settings.
        called = np.concatenate([cells.texts(sheet, "finish_reason") != "error" for sheet in sheets])
        kinds = pd.concat(values)[called].groupby(pd.concat(models).to_numpy()[called]).nunique(dropna=False)
        for sheet, model, value in zip(sheets, models, values, strict=True):
            if (apart := model.isin(kinds.index[kinds > 1]) & value.notna()).any():
                sheet["model_id"] = cells.texts(sheet, "model_id").fillna(model)
                sheet["model"] = model.mask(
                    apart, model + ":" + value.str.replace(r"[\s,@=]+", "-", regex=True)
                )
    return files


def identify(table: pd.DataFrame, store: Store) -> tuple[pd.DataFrame, Store, list[str]]:
    """Give every row an id and a repeat number, so that id, model, cap and repeat are unique."""
    warnings = []
    explicit = table["question_id"].notna().to_numpy()
    request_ids = unify_requests(table) if "request" in table else None
    if not explicit.all():
        table["question_id"] = _fill_ids(table, explicit, request_ids)
    if request_ids is not None:
        warnings += _settle_questions(table, explicit)
    for name in ("question", "domain"):
        _require_one(table, name, store)
    table["repeat"] = table["repeat"].fillna(0).astype(np.int64)
    shared = _shares_key(table)
    if (shared & ~explicit).any():
        calls = table.sort_values("repeat", kind="stable").groupby(_CALL, observed=True, dropna=False)
        table["repeat"] = table["repeat"].where(explicit, calls.cumcount())
        repeated = table["question_id"][shared & ~explicit].nunique()
        warnings.append(
            f"With no question_id, the same request again counts as a repeat ({count(repeated, 'question')})."
        )
        shared = _shares_key(table)
    if shared.any():
        keep = _without_duplicates(table, shared, store)
        dropped = count(int((~keep).sum()), "row")
        warnings.append(f"Left out {dropped}: exact duplicates, or failed calls that were made again.")
        table, store = table[keep].reset_index(drop=True), store.take(keep)
    return table, store, warnings


def _fill_ids(table: pd.DataFrame, explicit: NDArray[np.bool_], request_ids: pd.Series | None) -> pd.Series:
    """A hash of the request, unless another file gave the same request an id."""
    questions, domains = table["question" if request_ids is None else "request"].cat, table["domain"].cat
    pairs = questions.codes.to_numpy(np.int64) * len(domains.categories) + domains.codes.to_numpy()
    codes, distinct = pd.factorize(pairs)
    texts, groups = np.divmod(distinct, len(domains.categories))
    if request_ids is None:
        ids = pd.Series([question_id(text) for text in questions.categories.take(texts)], dtype="str")
    else:
        ids = request_ids.take(texts).reset_index(drop=True)
    # A question belongs to one domain, so text that is in two is two questions.
    ids = ids.mask(ids.duplicated(keep=False), ids + "-" + domains.categories.take(groups))
    if not explicit.any():
        return ids.astype("category").take(codes).reset_index(drop=True)
    given = table["question_id"].astype("str")
    known = given.groupby(codes).first().fillna(ids)
    return given.fillna(known.take(codes).reset_index(drop=True)).astype("category")


def _settle_questions(table: pd.DataFrame, explicit: NDArray[np.bool_]) -> list[str]:
    """Rows joined by their request share its question. One id may have a prompt for each model."""
    calls = table.groupby("question_id", observed=True)
    if not explicit.all():
        table["question"] = table["question"].where(explicit, calls["question"].transform("first"))
        table["question"] = table["question"].cat.remove_unused_categories()
    models = [table.groupby(key, observed=True)["model"].nunique() for key in ("question_id", "question")]
    if models[0].max() == 1 and (models[1] > 1).mean() > 0.5:
        return ["The models got the same questions in different requests: a question_id would join them."]
    if several := int((calls["request"].nunique() > 1).sum()):
        return [f"More than one request under {count(several, 'question_id')}: a policy reads one of each."]
    return []


def _require_one(table: pd.DataFrame, name: str, store: Store) -> None:
    ids, values = table["question_id"].cat.codes.to_numpy(), table[name].cat.codes.to_numpy()
    chosen = np.empty(ids.max() + 1, values.dtype)
    chosen[ids] = values
    if (differs := chosen[ids] != values).any():
        row = int(differs.argmax())
        other = int(((ids == ids[row]) & (values != values[row])).argmax())
        raise CapwiseError(
            f"The question_id {table['question_id'].iloc[row]!r} has one {name} in {store.place(row)} and "
            f"another in {store.place(other)}: give each question an id of its own."
        )


def _shares_key(table: pd.DataFrame) -> NDArray[np.bool_]:
    """Rows whose id, model, cap and repeat another row has too."""
    key = table["question_id"].cat.codes.to_numpy(np.int64)
    for name in ("model", "max_tokens", "repeat"):
        codes, distinct = pd.factorize(table[name], use_na_sentinel=False)
        if key.max() >= 2**62 // len(distinct):
            key = pd.factorize(key)[0]
        key = key * len(distinct) + codes
    # Sorting needs far less memory than a hash table of millions of keys.
    ordered = np.sort(key)
    return np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]])


def _without_duplicates(table: pd.DataFrame, shared: NDArray[np.bool_], store: Store) -> NDArray[np.bool_]:
    """Keep one of each set of equal rows. A failed call holds no outcome, so it conflicts with nothing."""
    rows = table[shared]
    for name in ("response", "answer", "reference"):
        rows[name] = store.map(name, lambda texts: texts.fillna("").str.strip(), shared).to_numpy()
    rows = rows.sort_values("failed", kind="stable")
    calls = rows.assign(row=rows.index).groupby([*_CALL, "repeat"], observed=True, dropna=False)
    first = calls["row"].transform("first").to_numpy()
    for name in rows.columns:
        codes = pd.Series(pd.factorize(rows[name])[0], index=rows.index)
        differs = (codes.to_numpy() != codes[first].to_numpy()) & ~rows["failed"].to_numpy()
        if differs.any():
            at = int(differs.argmax())
            raise CapwiseError(
                f"{store.place(int(first[at]))} and {store.place(int(rows.index[at]))} have the same "
                f"question_id ({rows['question_id'].iloc[at]!r}), model, cap and repeat, "
                f"but conflict in '{name}': "
                "number them in a 'repeat' column, or name the models apart."
            )
    keep = ~shared
    keep[first] = True
    return keep
