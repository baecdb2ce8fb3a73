"""A log as arrays: what each arm gives on each question, with smaller caps derived from longer runs."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.core.finish import fills_cap
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.outcomes.bill import call_costs
from capwise.outcomes.caps import least_derived_cap
from capwise.outcomes.conversations import Chain
from capwise.outcomes.log import Log

SMALLEST_CAP = 64
_MAX_CYCLE = 12  # uneven repeats are cycled to a common multiple, up to this many trials a question
_MAX_RECORDED_CAPS = 12  # more than this is a cap set per request, not a sweep
_SOURCE_COLUMNS = (
    *("input_tokens", "cached_input_tokens", "output_tokens", "latency_s"),
    *("max_tokens", "cap", "truncated", "tokens_estimated", "agent_run"),
)


@dataclass(frozen=True)
class Cells:
    """One arm's outcome in every trial. Where `present` is false the other arrays mean nothing."""

    row: Ints  # the row of `Log.table` that the cell comes from
    present: Bools  # false if the call was never made, or failed
    derived: Bools  # recorded under another cap
    truncated: Bools
    unknown: Bools  # cut at a smaller cap than this one: also `truncated`, so never a success
    score: Floats  # the one table of success: 0 when truncated or empty; otherwise NaN in an unlabelled log
    output_tokens: Floats
    input_tokens: Floats
    cached_tokens: Floats  # of those
    cost_usd: Floats  # NaN without prices
    cache_saving_usd: Floats  # how much more it would cost with none cached
    latency_s: Floats  # a derived cut takes its share of the recorded time


def _own_ceiling(uncapped: pd.DataFrame) -> float:
    """The ceiling that held a model's rows without `max_tokens`, or infinity if only a few were cut early."""
    caps = uncapped["cap"] if uncapped["truncated"].all() else uncapped.loc[~uncapped["truncated"], "cap"]
    return float(caps.max()) if caps.notna().mean() > 0.5 else np.inf


class Grid:
    """Trials by arms. A trial is a question, or one repeat of it; a question's trials share its weight."""

    def __init__(
        self,
        log: Log,
        prices: Mapping[str, Price] | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        self.log, self.prices, self.weights = log, prices, weights
        table = log.table
        self._row_question = table["question_id"].cat.codes.to_numpy()
        # The cap asked for: a reply that a provider cut early still belongs with its run's other repeats.
        self._row_cap = table["max_tokens"].fillna(np.inf).to_numpy(float, copy=True)
        usable = ~table["failed"].to_numpy(bool)
        if log.labelled:
            usable &= table["correct"].notna().to_numpy() | table["truncated"].to_numpy(bool)
        model_of_row = table["model"].cat.codes.to_numpy()
        self._rows: dict[str, Ints] = {}  # per model, sorted by question, largest cap first, then repeat
        self._shorter_caps: dict[str, set[float]] = {}  # per model, caps recorded beside a larger one
        repeats = np.ones(len(table["question_id"].cat.categories), np.int64)
        most = repeats.copy()
        for code, model in enumerate(table["model"].cat.categories):
            rows = np.flatnonzero(usable & (model_of_row == code))
            uncapped = rows[np.isinf(self._row_cap[rows])]
            self._row_cap[uncapped] = _own_ceiling(table[["cap", "truncated"]].iloc[uncapped])
            keys = table["repeat"].to_numpy()[rows], -self._row_cap[rows], self._row_question[rows]
            self._rows[model] = rows = rows[np.lexsort(keys)]
            starts, counts = self._runs(rows)
            shorter = rows[starts[np.diff(self._row_question[rows[starts]], prepend=-1) == 0]]
            self._shorter_caps[model] = set(np.unique(self._row_cap[shorter]))
            np.lcm.at(repeats, self._row_question[rows[starts]], np.minimum(counts, _MAX_CYCLE + 1))
            np.maximum.at(most, self._row_question[rows[starts]], counts)
        repeats = np.where(repeats <= _MAX_CYCLE, repeats, most)

        first_row = np.unique(self._row_question, return_index=True)[1]
        # All [trials]. `question` indexes the question_id categories, `domain` indexes `domains`, `request`
        # is equal where the whole request is, and `group` within a conversation. Groups, not trials, are
        # split into folds and resampled.
        self.question: Ints = np.repeat(np.arange(len(repeats)), repeats)
        self.repeat: Ints = np.arange(len(self.question)) - (np.cumsum(repeats) - repeats)[self.question]
        self.row: Ints = first_row[self.question]
        self.request: Ints = log.asked.request[self.question]
        self.group: Ints = log.asked.conversation[self.request]
        self.domain: Ints = table["domain"].cat.codes.to_numpy()[self.row]
        self.domains: tuple[str, ...] = tuple(table["domain"].cat.categories)
        self.portion: Floats = np.ones(len(self.question))
        self.weight: Floats = self._mixed(1.0 / repeats[self.question])
        self._cells: dict[Arm, Cells] = {}
        self._latest: tuple[Arm | None, dict[str, NDArray[Any]]] = None, {}

    def __len__(self) -> int:
        return len(self.question)

    def questions(self, trials: Bools | Ints | slice = slice(None)) -> int:
        """How many distinct questions these trials cover."""
        return int(np.count_nonzero(np.bincount(self.question[trials])))

    def texts(self, trials: Bools | Ints | slice = slice(None)) -> list[str]:
        questions = self.log.table["question"].cat
        return list(questions.categories.take(questions.codes.to_numpy()[self.row[trials]]))

    def requests(
        self, trials: Bools | Ints | slice = slice(None), route_on: Sequence[str] = ()
    ) -> list[Request]:
        """Each trial's whole request, with the log's `route_on` columns in its metadata."""
        columns = {name: self.log.question_values(name) for name in route_on}
        requests, made = [], {}
        for code, question in zip(self.request[trials].tolist(), self.question[trials].tolist(), strict=True):
            added = {name: values[question] for name, values in columns.items() if question in values}
            if (key := (code, repr(added))) not in made:
                made[key] = self.log.asked.kept(code).with_metadata(added)
            requests.append(made[key])
        return requests

    def question_ids(self) -> NDArray[np.object_]:
        return self.log.table["question_id"].cat.categories.to_numpy(object)[self.question]

    def take(self, trials: Bools | Ints, portion: Floats | None = None) -> Self:
        """The same grid on some of its trials, reweighted to the traffic mix if there is one.

        A question's weight is split between its trials evenly, or by their `portion`.
        """
        part = copy.copy(self)
        for name in ("question", "repeat", "row", "request", "group", "domain"):
            setattr(part, name, getattr(self, name)[trials])
        part.portion = self.portion[trials] if portion is None else portion
        part.weight = part._mixed(part.portion / np.bincount(part.question, part.portion)[part.question])
        part._cells, part._latest = {}, (None, {})
        vars(part).pop("chain", None)
        return part

    @cached_property
    def chain(self) -> Chain:
        """The order of calls. Each repeat of a conversation is one of its own, with its own cache."""
        input_tokens = self.log.table["input_tokens"].to_numpy(float)[self.row]
        # The earliest of a request's calls is the traffic's own: other models may have been asked later.
        time_s = pd.Series(self.log.time_s).groupby(self._row_question).min().to_numpy()[self.question]
        conversation = self.group * (self.repeat.max() + 1) + self.repeat
        return Chain.of(conversation, time_s, self.log.asked.depth[self.request], input_tokens)

    def ceiling(self, model: str) -> int | None:
        """The largest cap that the model was run at, or None if it was run without one."""
        self.log.require_model(model)
        largest = self._row_cap[self._rows[model]].max(initial=0)
        return int(largest) if 0 < largest < np.inf else None

    def arms(self, models: Sequence[str] | None = None, caps: Sequence[int] | None = None) -> list[Arm]:
        """Each model at those of `caps` that were run or can be derived, and last at its ceiling.

        The default is the recorded caps, and powers of two up to the ceiling or past the longest reply.
        """
        arms = []
        for model in models or self.log.models:
            ceiling, price = self.ceiling(model), (self.prices or {}).get(model)
            rows = self.log.table[["max_tokens", "output_tokens"]].iloc[self._rows[model]]
            recorded = {int(cap) for cap in rows["max_tokens"].dropna().unique()}
            recorded = recorded if len(recorded) <= _MAX_RECORDED_CAPS else set()
            reach = ceiling or max(rows["output_tokens"].fillna(0).to_numpy().max(initial=0), SMALLEST_CAP)
            powers = [
                2**power for power in range(SMALLEST_CAP.bit_length() - 1, math.ceil(math.log2(reach)) + 1)
            ]
            least = least_derived_cap(self.log, model, price)
            smaller = (
                cap for cap in sorted(set(caps or (*recorded, *powers))) if cap < (ceiling or math.inf)
            )
            arms += [Arm(model, cap) for cap in smaller if cap in recorded or cap >= least]
            arms.append(Arm(model, ceiling))
        return arms

    def cells(self, arm: Arm, *, keep: bool = True) -> Cells:
        """`keep=False` leaves the result out of the cache, for one pass over many arms of a large log."""
        cells = self._cells.get(arm) or self._derive(arm)
        if keep:
            self._cells[arm] = cells
        return cells

    def finished(self, arm: Arm) -> Bools:
        """Trials in which the arm's reply is neither cut nor empty."""
        cells = self.cells(arm)
        finished: Bools = cells.present & ~cells.truncated & ~self.log.empty[cells.row]
        return finished

    def imputed(self, arm: Arm) -> Bools:
        """Trials whose cell is an estimate and not a reply. Only a grid that is fitted on has any."""
        return np.zeros(len(self), bool)

    def score(self, arm: Arm) -> Floats:
        """[trials]: the arm's success; 0 where it has no outcome, unless the grid estimates those."""
        cells = self.cells(arm)
        return np.where(cells.present, cells.score, 0.0)

    def failed(self, arm: Arm) -> Bools:
        """Trials that have no outcome because the model's call failed, as against never being made."""
        table = self.log.table
        rows = table["failed"].to_numpy(bool) & (table["model"] == arm.model).to_numpy()
        return np.isin(self.question, self._row_question[rows]) & ~self.cells(arm).present

    def stack(self, arms: Sequence[Arm], field: str) -> NDArray[Any]:
        """One field of `Cells` as a [trials, arms] array."""
        return np.column_stack([getattr(self.cells(arm), field) for arm in arms])

    def _derive(self, arm: Arm) -> Cells:
        self.log.require_model(arm.model)
        source = self._source(arm)
        row, length, was_cut, run_cap = (
            source[name] for name in ("row", "output_tokens", "truncated", "run_cap")
        )
        cap = np.inf if arm.cap is None else arm.cap
        effect = price.cap_effect if (price := (self.prices or {}).get(arm.model)) else None
        as_run = source["max_tokens"] == cap
        if effect == "visible_only":  # its thinking may take a whole reply past the cap
            was_cut = was_cut & ~(source["said_finished"] & ~np.isnan(source["correct"]))
        # At the cap that it was run with, the log has already ruled on a reply, but not knowing the provider.
        open_to_doubt = ~as_run | (
            (effect == "ends_thinking") & ~source["tokens_estimated"] & ~source["agent_run"]
        )
        cut_here = open_to_doubt & fills_cap(length, cap, effect, may_fit=~source["calls_tools"])
        derived = ((run_cap != cap) & (arm.cap is not None)) | (cut_here & ~as_run)
        cut_at = np.where(np.isnan(source["cap"]), length, source["cap"])
        truncated = was_cut | cut_here
        output_tokens = np.where(cut_here & ~as_run, np.minimum(length, cap), length)
        cost_usd = cold_usd = np.full(len(row), np.nan)
        if self.prices is not None:
            if price is None:
                raise CapwiseError(f"There is no price for {arm.model}: add it to the --prices file.")
            billed = output_tokens
            if (uncounted := np.isnan(length)).any():
                # Such a reply is not free: it is billed for the cap that cut it, or at the arm's mean.
                counted = output_tokens[(row >= 0) & ~uncounted]
                billed = np.where(uncounted & was_cut, np.minimum(cut_at, cap), output_tokens)
                billed = np.nan_to_num(billed, nan=counted.mean() if len(counted) else 0.0)
            cost_usd = cold_usd = self._cost(price, row, billed, cold=False)
            if source["cached_input_tokens"].any():
                cold_usd = self._cost(price, row, billed, cold=True)
        return Cells(
            row=row,
            present=(row >= 0) & ~(derived & (cap < run_cap) & np.isnan(length) & ~was_cut),
            derived=derived,
            truncated=truncated,
            unknown=derived & was_cut & ~cut_here & ~(cap <= cut_at),
            score=np.where(truncated, 0.0, source["correct"]),
            output_tokens=output_tokens,
            input_tokens=source["input_tokens"].astype(float),
            cached_tokens=source["cached_input_tokens"].astype(float),
            cost_usd=cost_usd,
            cache_saving_usd=cold_usd - cost_usd,
            latency_s=source["latency_s"] * np.where(cut_here, output_tokens / np.fmax(length, 1), 1.0),
        )

    def _cost(self, price: Price, row: Ints, output_tokens: Floats, *, cold: bool) -> Floats:
        """With a `cold` cache, what was read is fresh input, or a write if the model's calls have those."""
        log, calls, own = self.log, self.log.calls, row
        if calls is not None:  # tiers and fees go by the call, not by a run's totals
            own = np.flatnonzero(np.isin(calls.run, row))
            log, output_tokens = (
                calls.log,
                np.nan_to_num(calls.log.table["output_tokens"].to_numpy(float)[own]),
            )
        cached, written = (
            log.table[name].to_numpy(float)[own] if name in log.table else np.zeros(len(own))
            for name in ("cached_input_tokens", "cache_write_tokens")
        )
        if cold:
            cached, written = 0 * cached, written + cached * written[own >= 0].any()
        cost_usd = call_costs(log, price, own, output_tokens, cached, written)
        if calls is None:
            return cost_usd
        return np.bincount(calls.run[own], cost_usd, len(self.log.table))[row].astype(float)

    def _source(self, arm: Arm) -> dict[str, NDArray[Any]]:
        """Columns of each trial's source row. A model's caps mostly share theirs, so the latest are kept."""
        key = arm if arm.cap in self._shorter_caps[arm.model] else replace(arm, cap=None)
        latest_key, source = self._latest
        if key != latest_key:
            row = self._source_rows(key)
            table, none = self.log.table, np.zeros(len(row), bool)
            source = {
                name: table[name].to_numpy()[row] if name in table else none for name in _SOURCE_COLUMNS
            }
            source["correct"] = self.log.success[row]
            source |= {"row": row, "run_cap": self._row_cap[row], "calls_tools": self.log.calls_tools[row]}
            source["said_finished"] = table["finish_reason"].isin(("stop", "tool_calls")).to_numpy()[row]
            self._latest = key, source
        return source

    def _source_rows(self, arm: Arm) -> Ints:
        """Per trial, a row recorded at this very cap, else one from the longest run, else -1.

        A later sample is the next in a circle, so each sample comes first in one trial and trials stay few.
        """
        rows = self._rows[arm.model]
        if not len(rows):
            return np.full(len(self), -1)
        starts, counts = self._runs(rows)
        question = self._row_question[rows[starts]]
        longest = np.flatnonzero(np.diff(question, prepend=-1))
        exact = np.flatnonzero(self._row_cap[rows[starts]] == arm.cap)
        run_of_question = np.full(len(self.log.table["question_id"].cat.categories), -1)
        run_of_question[question[longest]] = longest
        run_of_question[question[exact]] = exact
        run = run_of_question[self.question]
        recorded = (run >= 0) & (counts[run] > arm.sample)
        return np.where(recorded, rows[starts[run] + (self.repeat + arm.sample) % counts[run]], -1)

    def _runs(self, rows: Ints) -> tuple[Ints, Ints]:
        """Start and length of each stretch of sorted rows that has one question and one cap."""
        question, cap = self._row_question[rows], self._row_cap[rows]
        changes = np.ones(len(rows), bool)
        changes[1:] = (question[1:] != question[:-1]) | (cap[1:] != cap[:-1])
        starts = np.flatnonzero(changes)
        return starts, np.diff(starts, append=len(rows))

    def _mixed(self, weight: Floats) -> Floats:
        """Rescale each domain to its share of traffic, keeping the total."""
        if self.weights is None:
            return weight
        mass = np.bincount(self.domain, weight, len(self.domains))
        share = np.array([self.weights.get(name, 0.0) for name in self.domains]) * (mass > 0)
        if not share.sum():
            return weight  # only domains without traffic: there is no mix to follow
        mixed: Floats = weight * share[self.domain] / mass[self.domain] * mass.sum() / share.sum()
        return mixed
