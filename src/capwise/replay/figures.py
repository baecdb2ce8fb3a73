"""A replay's rates and costs with their intervals, overall or in one domain."""

from typing import Any

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.errors import CapwiseError
from capwise.outcomes.grid import Grid
from capwise.policy.forecast import Figures
from capwise.replay.engine import Replay
from capwise.replay.intervals import Bootstrap, interval, ratio


def known_weight(grid: Grid, known: Bools) -> Floats:
    """Each trial's weight once the others are left out: repeats and the traffic mix are balanced anew."""
    if known.all():
        return grid.weight
    weight = np.zeros(len(grid))
    weight[known] = grid.take(known).weight
    return weight


def counted_weight(grid: Grid, replay: Replay) -> Floats:
    """`known_weight` for a replay, which must leave something to count."""
    if not replay.known.any():
        raise CapwiseError("No question in the log has an outcome for every stage of the plan.")
    return known_weight(grid, replay.known)


def own_weight(grid: Grid, trials: Ints | Bools) -> Floats:
    """[these trials]: each question counts once, whatever the traffic mix."""
    question, portion = grid.question[trials], grid.portion[trials]
    return portion / np.bincount(question, portion)[question]


def calls_per_conversation(grid: Grid, trials: Ints, bootstrap: Bootstrap) -> Floats:
    """[1 + draws]: how many of these requests a conversation has, on average."""
    group = np.unique(grid.group[trials], return_inverse=True)[1]
    own = own_weight(grid, trials)
    return ratio(1, bootstrap.means(1 / np.bincount(group, own)[group]))


def cached_share(cached_tokens: Floats, input_tokens: Floats, weight: Floats) -> float:
    return float(ratio(weight @ cached_tokens, weight @ input_tokens))


def latency_s(grid: Grid, replay: Replay) -> Floats:
    """NaN unless every stage of the trial's plan was timed, or the quick trials alone would be counted."""
    untimed = replay.gather(lambda stage: np.isnan(grid.cells(stage.arm).latency_s), False).any(axis=0)
    return np.where(untimed, np.nan, replay.latency_s)


class Tally:
    """What happened in each trial of a replay, ready to be summed over any of them."""

    def __init__(self, grid: Grid, replay: Replay, seed: int, familiar: Bools | None = None) -> None:
        self._grid, self._seed = grid, seed
        self._latency_s = latency_s(grid, replay)
        score, silent, false_rejections, correct_replies = replay.grades * (
            1 if grid.log.labelled else np.nan
        )
        self._values: dict[str, Any] = {
            "successes": score,
            "escalated": replay.escalated,
            "silent_failures": silent,
            "false_rejections": false_rejections,
            "exhausted": replay.exhausted,
            "spend_usd": replay.cost_usd,
            "correct_replies": correct_replies,
            "truncated": replay.truncated.any(axis=0),
            "calls": replay.called.sum(axis=0),
            "unfamiliar": np.full(len(grid), np.nan) if familiar is None else ~familiar,
        }
        self._tokens = replay.stage_cached_tokens.sum(axis=0), replay.stage_input_tokens.sum(axis=0)

    def figures(self, trials: Ints, weight: Floats) -> dict[str, Any]:
        """The fields of `Figures` over some known trials, with a weight for each."""
        bootstrap = Bootstrap(self._grid.group[trials], weight, self._seed)
        values = np.column_stack([column[trials] for column in self._values.values()])
        mean = dict(zip(self._values, bootstrap.means(values).T, strict=True))
        for name in "successes", "silent_failures":  # estimates of missing outcomes may stray
            mean[name] = mean[name].clip(0, 1)
        mean["spend_usd"] = bootstrap.costs(self._values["spend_usd"][trials]).clip(0)
        total = dict(zip(self._values, (weight @ values).tolist(), strict=True))
        del total["correct_replies"], total["truncated"], total["calls"], total["unfamiliar"]
        per_conversation = calls_per_conversation(self._grid, trials, bootstrap)
        return {
            "questions": self._grid.questions(trials),
            "conversations": len(np.unique(self._grid.group[trials])),
            "calls_per_request": float(mean["calls"][0]),
            "cached_share": cached_share(self._tokens[0][trials], self._tokens[1][trials], weight),
            **interval("cost_per_conversation_usd", mean["spend_usd"] * per_conversation),
            **interval("unfamiliar_rate", mean["unfamiliar"]),
            **interval("accuracy", mean["successes"]),
            **interval("escalation_rate", mean["escalated"]),
            **interval("cost_usd", mean["spend_usd"]),
            **interval("cost_per_success_usd", ratio(mean["spend_usd"], mean["successes"])),
            **interval("silent_failure_rate", mean["silent_failures"]),
            **interval("false_rejection_rate", ratio(mean["false_rejections"], mean["correct_replies"])),
            **interval("exhausted_rate", mean["exhausted"]),
            **interval("truncation_rate", mean["truncated"]),
            **_latency(self._latency_s[trials], weight, bootstrap),
            **total,
        }


def figures_of(grid: Grid, replay: Replay, seed: int, familiar: Bools | None = None) -> Figures:
    known = np.flatnonzero(replay.known)
    return Figures(**Tally(grid, replay, seed, familiar).figures(known, counted_weight(grid, replay)[known]))


def _latency(seconds: Floats, weight: Floats, bootstrap: Bootstrap) -> dict[str, float]:
    timed = np.isfinite(seconds) & (weight > 0)
    figures = interval("mean_latency_s", bootstrap.means(seconds, timed))

    def quantile(shares: Any) -> Any:
        return np.quantile(seconds[timed], shares, weights=weight[timed], method="inverted_cdf")

    for name, share in (("median_latency_s", 0.5), ("p95_latency_s", 0.95)):
        draws = np.full(2, np.nan)
        if timed.any():
            # Woodruff's interval: resample the share of trials under the quantile, and read it back as time.
            under = bootstrap.means(seconds <= quantile(share), timed)
            draws = quantile(np.clip(share + under[0] - under[np.isfinite(under)], 0, 1))
        figures |= interval(name, draws)
    return figures
