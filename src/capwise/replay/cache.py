"""Prompt caches in a replay: a call is billed by what its model has seen, not by what the log's model had.

In the log, each model was sent every call of a conversation. A plan may skip some. A call's cached tokens
are then at most what its model was last sent, or else the prefix that all conversations share.
"""

import numpy as np

from capwise.core.arm import Arm
from capwise.core.arrays import Bools, Floats, Ints
from capwise.outcomes.grid import Cells, Grid

_LEAST_LIFETIME_S = 300.0  # Anthropic's, the shortest of the large providers'


def cached_tokens(grid: Grid, arm: Arm, called: Bools, first: Bools) -> Floats:
    """[trials]: what the arm would read from its cache, if its model is called in the `called` trials.

    `first` marks those in which it is the plan's first stage.
    """
    cells, chain = grid.cells(arm), grid.chain
    last = chain.latest(called)
    # Where the log begins in mid-conversation, a first stage is taken to have had the calls before too.
    unbroken = np.where(chain.previous < 0, first | chain.opens, last == chain.previous)
    seen = np.where(unbroken, np.inf, np.where(last < 0, 0, cells.input_tokens[last]))
    shared = _shared_prefix(grid, cells)
    expired = (last >= 0) & (chain.time_s - chain.time_s[last] > _lifetime_s(grid, cells, shared))
    return np.minimum(cells.cached_tokens, np.maximum(np.where(expired, 0, seen), shared))


def cost_usd(cells: Cells, cached: Floats) -> Floats:
    """With only so many of the log's cached tokens. The cost is linear in them."""
    lost = 1 - cached / np.maximum(cells.cached_tokens, 1)
    cost: Floats = cells.cost_usd + np.where(cells.cached_tokens > 0, lost * cells.cache_saving_usd, 0)
    return cost


def cold_cost_usd(grid: Grid, arm: Arm) -> Floats:
    """[trials]: for a model that has seen nothing of the conversation."""
    cells = grid.cells(arm)
    if not cells.cached_tokens.any():
        return cells.cost_usd
    nowhere = np.zeros(len(grid), bool)
    return cost_usd(cells, cached_tokens(grid, arm, nowhere, nowhere))


def _shared_prefix(grid: Grid, cells: Cells) -> float:
    """What the first calls of conversations usually find cached. It is no longer than any prompt."""
    first = cells.present & (grid.chain.previous < 0)
    if not first.any():
        return 0.0
    return float(min(np.median(cells.cached_tokens[first]), cells.input_tokens[cells.present].min()))


def _lifetime_s(grid: Grid, cells: Cells, shared: float) -> float:
    """The longest pause after which the log shows a conversation still cached."""
    previous: Ints = grid.chain.previous
    time_s = grid.log.time_s[cells.row]
    hit = cells.present & cells.present[previous] & (previous >= 0) & (cells.cached_tokens > shared)
    return float(np.nanmax((time_s - time_s[previous])[hit], initial=_LEAST_LIFETIME_S))
