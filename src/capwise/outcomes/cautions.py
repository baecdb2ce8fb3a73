"""What a reader of a log's figures should be told first."""

from collections.abc import Iterator, Sequence

import pandas as pd

from capwise.core.names import same_model
from capwise.core.wording import count, some
from capwise.outcomes.ceilings import Ceiling
from capwise.outcomes.kinds import PASS_SCORE
from capwise.outcomes.usage import estimated_note

# From this share of replies at a ceiling, a model's score says more about the cap than about the model.
MEASURES_THE_CAP = 0.05
# An estimate of a cut reply's tokens can be this far under the cap.
_NEAR_THE_CAP = 0.75


def cautions(table: pd.DataFrame, ceilings: Sequence[Ceiling]) -> list[str]:
    """One sentence for each kind of trouble, those that can change a decision first."""
    return [*map(ceiling_warning, ceilings), *_models(table), *_rows(table), *estimated_note(table)]


def ceiling_warning(ceiling: Ceiling) -> str:
    replies = f"{count(ceiling.replies, 'reply')} ({ceiling.share:.0%})"
    if ceiling.kind == "inferred":
        meaning = ", so its score measures the cap" if ceiling.share >= MEASURES_THE_CAP else ""
        return (
            f"{ceiling.model} has an inferred ceiling of {ceiling.tokens:,} tokens: "
            f"{replies} count as truncated{meaning}."
        )
    around = f"{float(f'{ceiling.tokens:.2g}'):,.0f}"
    if ceiling.kind == "probable":
        return (
            f"{ceiling.model} has a probable ceiling near {around} tokens: "
            f"{replies} may be cut, but count as finished."
        )
    return f"{ceiling.model} has runaways: {replies} run to about {around} tokens and still answer."


def misspellings(table: pd.DataFrame) -> Iterator[str]:
    for name in ("model", "domain"):
        spellings = table[name].cat.categories
        if len(alike := spellings[spellings.str.casefold().duplicated(keep=False)]):
            yield f"These differ only in case, but each counts as a {name} of its own: {some(alike, 4)}."


def _models(table: pd.DataFrame) -> Iterator[str]:
    finished = table["correct"].mask(table["failed"] | table["truncated"])
    best = finished.groupby(table["model"], observed=True).max()
    if (best == 0).any():
        yield f"Exactly 0% correct for {some(best.index[best == 0])}: the grader may not fit the replies."
    yield from misspellings(table)
    if "served_model" in table:
        # `model` may be the user's own name for what the endpoint knows as `model_id`.
        names = table[
            [name for name in ("model_id", "model", "served_model") if name in table]
        ].drop_duplicates()
        names = names.dropna(subset="served_model").astype("str").bfill(axis="columns")
        pairs = set(zip(names.iloc[:, 0], names["served_model"], strict=True))
        if swaps := sorted(f"{got} for {asked}" for asked, got in pairs if not same_model(asked, got)):
            yield f"The served model differs from the one asked for: {some(swaps)}."
    for name in ("temperature", "thinking", "prompt_hash"):
        if name in table:
            settings = table.groupby(["model", "domain"], observed=True)[name].nunique()
            if mixed := sorted({model for model, _ in settings[settings > 1].index}):
                yield f"More than one {name} is pooled under {some(mixed)}: name each setting as a model."


def unexplained_rows(table: pd.DataFrame) -> pd.Series:
    """Rows that count as finished, though neither a finish reason nor a server's count says so."""
    return table["finish_reason"].isna() & table["tokens_estimated"] & ~table["truncated"] & ~table["failed"]


def _rows(table: pd.DataFrame) -> Iterator[str]:
    tokens, reason, called = table["output_tokens"], table["finish_reason"], ~table["failed"]
    exact = called & ~table["tokens_estimated"]
    unexplained, score = unexplained_rows(table), table["correct"].mask(table["truncated"] | ~called)
    nowhere = pd.Series(False, index=table.index)
    checks = {
        "The reply is empty, with no finish reason, in {}: thinking may have spent the cap, so scores and "
        "costs may be too low.": unexplained & (tokens == 0),
        "The thinking is not in the log in {}, so tokens and costs are too low.": table.get(
            "thinking_removed", nowhere
        ),
        "The call failed in {}: that is missing data, not a wrong answer.": reason == "error",
        "The server said it finished, yet the tokens reach the cap, in {}: counted as truncated.": (
            (table["cut_by"] == "tokens") & reason.notna()
        ),
        "More output tokens than the cap in {}: the server may ignore max_tokens.": (
            exact & (tokens > table["max_tokens"]) & ~table.get("agent_run", nowhere)
        ),
        "Estimated tokens come near the cap in {}: those replies may be cut, but count as finished.": (
            unexplained & (tokens >= _NEAR_THE_CAP * table["max_tokens"])
        ),
        "The server cut the reply well under the requested cap in {}.": table["cap"] < table["max_tokens"],
        "A truncated reply is labelled correct in {}: it is not counted as a success.": (
            table["truncated"] & (table["correct"] > 0)
        ),
        "The score is partial in {}: shares use the score itself, and counts of rows take "
        f"{PASS_SCORE} or more as correct.": (score > 0) & (score < 1),
        "No finish reason in {}: only tokens can show a truncation there.": reason.isna()
        & bool((called & reason.notna()).any()),
        "No output tokens and no reply text in {}: length and cost are unknown there.": (
            called & tokens.isna() & bool(tokens.notna().any())
        ),
    }
    if "reasoning_tokens" in table:
        checks["More reasoning tokens than output tokens in {}: costs there may be too low."] = (
            table["reasoning_tokens"] > tokens
        )
    for sentence, rows in checks.items():
        if rows.any():
            yield sentence.format("every row" if rows.all() else count(int(rows.sum()), "row"))


def absences(table: pd.DataFrame, columns: Sequence[str]) -> Iterator[str]:
    """The optional columns that the log lacks, and what each one turns off."""
    has_tokens = table["output_tokens"].notna().any()
    lost = {
        "correct (no accuracy)": table["correct"].isna().all(),
        "output_tokens (no derived caps or output cost)": not has_tokens,
        f"finish_reason (truncation is {'read from tokens' if has_tokens else 'unknown'})": (
            (table["finish_reason"].isna() | table["failed"]).all()
        ),
        "response (no checks on reply text)": "response" not in columns,
        "latency_s (no latency figures)": table["latency_s"].isna().all(),
    }
    if any(lost.values()):
        yield f"Not in the log: {', '.join(what for what, absent in lost.items() if absent)}."
