"""What a replay is set beside: single arms, and its own plans under a perfect checker."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats
from capwise.outcomes.grid import Grid
from capwise.replay.cache import cold_cost_usd
from capwise.replay.engine import Replay, with_cache
from capwise.replay.intervals import interval, ratio, weighted_quantile
from capwise.replay.recorded import Recorded
from capwise.replay.standing import paired


@dataclass(frozen=True)
class Potential:
    """What every stage would give if it were called, as [stages, trials]. Zero past the end of a plan."""

    exists: Bools
    finished: Bools
    text: Bools  # finished, and no tool call: it may be served though it was rejected
    usable: Bools  # finished, and neither a refusal nor a tool call that cannot be run
    score: Floats
    cost_usd: Floats

    @classmethod
    def of(cls, grid: Grid, replay: Replay) -> "Potential":
        finished = replay.gather(lambda stage: grid.finished(stage.arm), False)
        recorded = Recorded(grid)
        return cls(
            exists=replay.gather(lambda stage: True, False),
            finished=finished,
            text=finished & ~replay.gather(lambda stage: recorded.tool_call(stage.arm), False),
            usable=replay.gather(lambda stage: recorded.usable(stage.arm), False),
            score=replay.gather(lambda stage: grid.score(stage.arm)),
            # A call that was not made would have found its model's cache cold.
            cost_usd=np.where(
                replay.called,
                replay.stage_cost_usd,
                replay.gather(lambda stage: cold_cost_usd(grid, stage.arm)),
            ),
        )

    @property
    def good(self) -> Bools:
        """Correct replies. With fractional scores, those above 0 that no later stage would beat."""
        last_text = self.text & (self.text[::-1].cumsum(axis=0)[::-1] == 1)
        best_from_here = np.maximum.accumulate((self.score * (self.usable | last_text))[::-1])[::-1]
        good: Bools = self.usable & (self.score > 0) & (self.score >= best_from_here)
        return good


def perfect_checker(grid: Grid, replay: Replay) -> Replay:
    """The same plans under a free check that sees the label: a bound that no real check can beat."""
    potential = Potential.of(grid, replay)
    good = potential.good
    called = potential.exists & (good.cumsum(axis=0) == good)

    def of_calls(field: str, fill: Any) -> Any:
        return np.where(
            called, replay.gather(lambda stage: getattr(grid.cells(stage.arm), field), fill), fill
        )

    amounts = "score", "cost_usd", "latency_s", "input_tokens", "cached_tokens"
    run = Replay(
        replay.plans,
        replay.choice,
        replay.known,
        called=called,
        finished=called & potential.finished,
        accepted=called & good,
        **{name: of_calls(name, False) for name in ("truncated", "derived", "unknown")},
        **{f"stage_{name}": of_calls(name, 0.0) for name in amounts},
        tool_call=called & potential.finished & ~potential.text,
        check_errors=Counter(),
    )
    return with_cache(grid, run)


def compare(grid: Grid, replay: Replay, arms: Sequence[Arm], *, seed: int = 0) -> pd.DataFrame:
    """A row for each arm alone, on the questions that it shares with the replay.

    `saving` and `accuracy_difference` are the replay's gains over that arm, paired.
    """
    rows = []
    for arm in arms:
        if (pair := paired(grid, replay, [arm], seed)) is None:
            continue
        score, cost = pair.arm_accuracy[:, 0], pair.arm_cost_usd[:, 0]
        latency_s = grid.cells(arm).latency_s[pair.trials]
        rows.append(
            {
                "arm": str(arm),
                "questions": grid.questions(pair.trials),
                **interval("accuracy", score),
                **interval("cost_usd", cost),
                **interval("cost_per_success_usd", ratio(cost, score)),
                **pair.gains(),
                "median_latency_s": weighted_quantile(latency_s, pair.weight, 0.5),
                "p95_latency_s": weighted_quantile(latency_s, pair.weight, 0.95),
            }
        )
    return pd.DataFrame(rows)
