"""What calls would cost: as expected from earlier replies, and at most."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from capwise.collect import judge
from capwise.collect.calls import Call
from capwise.collect.journal import Journal
from capwise.collect.traffic import REPLY_COLUMNS
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.request import estimate_input_tokens
from capwise.outcomes.read import read_log

# A judge is told to explain briefly. Other models' replies say nothing of how long that is.
ASSUMED_VERDICT_TOKENS = 150


@dataclass(frozen=True)
class DryRun:
    """A cost of None is unknown.

    `models` has the columns model, calls, saved, expected_cost_usd, worst_cost_usd, price_source and
    basis, which is what the expected length of its replies goes by.
    """

    calls: int
    saved: int
    expected_cost_usd: float | None
    worst_cost_usd: float | None
    called_caps: list[int]
    derived_caps: list[int]
    models: pd.DataFrame
    warnings: tuple[str, ...]


class Estimate:
    """Adds up calls. `earlier` are tables of replies, with REPLY_COLUMNS. The journal's are used too."""

    def __init__(
        self, prices: Mapping[str, Price], journal: Journal | None, earlier: Iterable[pd.DataFrame] = ()
    ) -> None:
        self._prices = prices
        self._rows: dict[tuple[str, str | None], dict[str, object]] = {}
        tables = [table for table in (*earlier, _saved_replies(journal)) if len(table)]
        replies = pd.concat(tables) if tables else pd.DataFrame(columns=REPLY_COLUMNS)
        replies = replies.astype(dict.fromkeys(REPLY_COLUMNS[2:], float))
        answers = replies[replies["model"] != judge.NAME]
        self._lengths = replies.dropna(subset="output_tokens")
        self._output_at: dict[tuple[str, int], tuple[dict[str, float], float, str]] = {}
        self._input = answers.groupby("question_id")["input_tokens"].median().dropna().to_dict()
        # The coldest call, since a second one of the same question finds all of it cached.
        self._cached = answers.groupby("question_id")["cached_input_tokens"].min().dropna().to_dict()

    def _output_tokens(self, call: Call) -> float:
        """NaN if there is no reply to go by."""
        by_question, mean, _ = self._outputs(call)
        return by_question.get(call.question_id, mean)

    def add(self, call: Call, *, saved: bool, judging: Call | None = None) -> None:
        """`judging` is a call still to be made, whose reply a judge's `call` will hold."""
        price = self._prices.get(call.name)
        expected = worst = 0.0 if saved else math.nan
        if price and not saved:
            worst = call.worst_cost_usd(price)
            sent, cached = self._input_tokens(call)
            sent += self._output_tokens(judging) if judging else 0
            cost = call.rates(price).cost_usd(sent, self._output_tokens(call), cached)
            expected = min(cost, worst)
        self._rows[call.key, judging.key if judging else None] = {
            "model": call.name,
            "calls": int(not saved),
            "saved": int(saved),
            "expected_cost_usd": expected,
            "worst_cost_usd": worst,
            "basis": self._outputs(call)[2],
        }

    def total(self, called_caps: list[int], derived_caps: list[int], warnings: Iterable[str]) -> DryRun:
        sums = ["calls", "saved", "expected_cost_usd", "worst_cost_usd"]
        by_model = pd.DataFrame(self._rows.values(), columns=["model", *sums, "basis"]).groupby(
            "model", sort=False
        )
        models = by_model[sums].sum(skipna=False).join(by_model["basis"].first()).reset_index()
        models["price_source"] = [getattr(self._prices.get(name), "source", None) for name in models["model"]]
        calls, saved, expected, worst = (float(models[name].sum(skipna=False)) for name in sums)
        return DryRun(
            calls=int(calls),
            saved=int(saved),
            expected_cost_usd=None if math.isnan(expected) else expected,
            worst_cost_usd=None if math.isnan(worst) else worst,
            called_caps=called_caps,
            derived_caps=derived_caps,
            models=models,
            warnings=tuple(warnings),
        )

    def _input_tokens(self, call: Call) -> tuple[float, float]:
        """All of them, and those that are cached. A server's count of the question beats an estimate."""
        estimated = estimate_input_tokens(call.request())
        if call.name == judge.NAME or call.question_id not in self._input:
            return estimated, 0
        counted = self._input[call.question_id]
        own_prompt = estimated - estimate_input_tokens(call.chat)
        return counted + own_prompt, min(self._cached.get(call.question_id, 0), counted)

    def _outputs(self, call: Call) -> tuple[dict[str, float], float, str]:
        """Output tokens under the call's cap by question, their mean, and whose replies those are."""
        key = call.name, call.cap
        if key not in self._output_at:
            model = self._lengths["model"]
            judging = call.name == judge.NAME
            own = self._lengths[model.isin([call.name] if judging else [call.name, call.model.model])]
            replies = own if len(own) or judging else self._lengths[model != judge.NAME]
            capped = replies["output_tokens"].clip(upper=call.cap).groupby(replies["question_id"]).mean()
            mean, basis = float(capped.mean()), "its own replies" if len(own) else "other models' replies"
            if judging and replies.empty:
                mean, basis = (
                    min(ASSUMED_VERDICT_TOKENS, call.cap),
                    f"assumed: {ASSUMED_VERDICT_TOKENS} tokens",
                )
            elif replies.empty:
                basis = "no replies"
            self._output_at[key] = {str(name): tokens for name, tokens in capped.items()}, mean, basis
        return self._output_at[key]


def logged_replies(path: Path | None) -> pd.DataFrame:
    """Those of an outcome log. Any other file has none."""
    try:
        table = read_log(path, grade=False).table if path and path.is_file() else None
    except CapwiseError:
        table = None
    if table is None:
        return pd.DataFrame()
    return (
        table[~table["failed"]].reindex(columns=REPLY_COLUMNS).astype({"question_id": "str", "model": "str"})
    )


def _saved_replies(journal: Journal | None) -> pd.DataFrame:
    rows = [
        (entry.question_id, entry.model, *(getattr(entry.reply, name) for name in REPLY_COLUMNS[2:]))
        for entry in (journal.entries if journal else ())
        if not entry.reply.failed
    ]
    return pd.DataFrame(rows, columns=REPLY_COLUMNS)
