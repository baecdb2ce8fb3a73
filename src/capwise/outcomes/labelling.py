"""Which rows are missing data, and what happens to replies that come without a label."""

import numpy as np
import pandas as pd

from capwise.answers.graders import auto
from capwise.core.wording import count
from capwise.outcomes.store import Store
from capwise.outcomes.usage import recorded


def settle_failures(table: pd.DataFrame, store: Store) -> list[str]:
    """Users' own `error` and `failed` columns may describe a wrong answer, which is no missing data."""
    unexplained = table["finish_reason"].isna() & (table["error"].notna() if "error" in table else False)
    marked = table["failed"] & (table["finish_reason"] != "error")
    warnings = []
    if (unexplained | marked).any():
        replied = (
            (table["output_tokens"] > 0) | (store.lengths("response") > 0) | (store.lengths("answer") > 0)
        )
        if "error" in table:  # some tools put the error where the reply would be
            copied = store.map("response", lambda texts: texts.str.strip(), unexplained.to_numpy()).to_numpy()
            replied[unexplained] &= copied != table["error"][unexplained].astype("str").to_numpy()
        scored = replied & table["correct"].notna()
        errors = unexplained & ~scored & ~(table["correct"] > 0)
        table["failed"] |= errors
        wrong = table["correct"] == 0
        if (errors & replied).any() or (wrong.any() and errors[wrong].all()):
            warnings.append(
                f"The 'error' column takes out {count(int((errors & (replied | wrong)).sum()), 'row')} with "
                "a reply or a label: if it describes wrong answers, rename it."
            )
        if doubtful := int((marked & scored).sum()):
            warnings.append(
                f"The 'failed' column takes out {count(doubtful, 'row')} with a reply and a label: "
                "if it marks wrong answers, rename it."
            )
    table["failed"] |= table["finish_reason"] == "error"
    table.loc[table["failed"], "finish_reason"] = "error"
    return warnings


def grade_unlabelled(table: pd.DataFrame, store: Store) -> list[str]:
    """Grade a model's replies in a domain where it has references and no labels at all."""
    wanted = table["correct"].isna() & ~table["failed"]
    if not wanted.any() or "reference" not in store.columns:
        return []
    # A gap among labels is where another grader could not decide, and this one should not either.
    wanted &= table.groupby(["model", "domain"], observed=True)["correct"].transform("count") == 0
    if not wanted.any():
        return []
    responses, references = store.column("response"), store.column("reference")
    if responses is None or references is None:
        return []
    wanted &= (references.str.strip().str.len() > 0) & recorded(table, store, "response")
    if not wanted.any():
        return []
    pairs = zip(responses[wanted].fillna(""), references[wanted], strict=True)
    table.loc[wanted, "correct"] = np.array([auto(*pair).score for pair in pairs], float)
    return [
        f"Graded {count(int(wanted.sum()), 'unlabelled reply')} against the reference, as a number, "
        "a letter or exact text; capwise grade has other graders."
    ]


def set_aside_unlabelled(table: pd.DataFrame) -> list[str]:
    """In a labelled log, a finished reply without a label is missing data, as a failed call is."""
    unlabelled = table["correct"].isna() & ~table["failed"] & ~table["truncated"]
    if table["correct"].isna().all() or not unlabelled.any():
        return []
    table["failed"] |= unlabelled
    return [
        f"No label in {count(int(unlabelled.sum()), 'row')}: counted with the failed calls, as missing data."
    ]


def empty_but_correct(table: pd.DataFrame, store: Store) -> list[str]:
    right = (table["correct"] > 0) & ~table["failed"] & ~table["truncated"]
    silent = right & (table["output_tokens"] <= np.fmax(table.get("reasoning_tokens", 0), 0))
    # Text that is on disk stays there, unless a count of tokens hints at such a reply.
    if "response" not in store.columns or not (right if store.in_memory("response") else silent).any():
        return []
    empty = right & (table["finish_reason"] != "tool_calls") & (store.lengths("response") == 0)
    if empty.any():
        empty &= recorded(table, store, "response") & (store.lengths("tool_calls") <= len("null"))
    said = f"An empty reply is labelled correct in {count(int(empty.sum()), 'row')}: it is no success."
    return [said] if empty.any() else []
