"""The scopes that a log lets a policy decide in, and what the policy reads under each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from capwise.core.arrays import Ints
from capwise.core.request import Request
from capwise.outcomes.conversations import few_of
from capwise.predict.billing import Billing
from capwise.predict.features import Questions
from capwise.predict.scope import Scope, starts
from capwise.train.limits import LimitedGrid


def scopes(grid: LimitedGrid, requests: Sequence[Request]) -> list[Scope]:
    """Once a conversation, once a turn, or both where the log can tell them apart."""
    turn = Scope("turn", _shared_starts(requests, grid.group))
    conversation = replace(turn, unit="conversation")
    if grid.log.unit == "task":
        return [conversation]
    opened = [len(turn.opening(one).messages) == len(turn.prefix(one).messages) for one in requests]
    if all(opened):
        return [turn]
    # In a sample of single calls, nothing shows what a change of model in mid-conversation costs.
    sampled = np.mean(np.array(opened)[grid.chain.previous < 0]) < 0.5
    if sampled and grid.log.table["cached_input_tokens"].any():
        return [conversation]
    return [conversation, turn]


def read_requests(
    scope: Scope, grid: LimitedGrid, requests: Sequence[Request], billing: Billing
) -> tuple[Scope, Questions, Ints]:
    """The scope with its `later_tokens`, what it reads of each trial, and which trials share a decision."""
    prefixes = _prefixes(scope, requests, grid.group)
    keys = pd.MultiIndex.from_arrays([grid.group, [prefixes[request].id for request in requests]])
    decision = keys.factorize()[0]
    distinct = [prefixes[requests[first]] for first in np.unique(decision, return_index=True)[1]]
    tokens = np.array([billing.estimate(prefix) for prefix in distinct])
    whole = {request: billing.estimate(request) for request in prefixes}
    later_tokens = float(np.mean([whole[request] for request in requests] - tokens[decision]))
    questions = Questions.of(distinct, (tokens + later_tokens).tolist(), grid.route_on)
    return replace(scope, later_tokens=later_tokens), questions[decision], decision


def _prefixes(scope: Scope, requests: Sequence[Request], group: Ints) -> dict[Request, Request]:
    """Calls with equal prefixes get one object, so that it is hashed and measured once."""
    prefixes, earlier = {}, dict[tuple[int, int], Request]()
    for request, conversation in zip(requests, group.tolist(), strict=True):
        prefix = scope.prefix(request)
        first = earlier.setdefault((conversation, len(prefix.messages)), prefix)
        prefixes[request] = first if first.body == prefix.body else prefix
    return prefixes


def _shared_starts(requests: Sequence[Request], group: Ints) -> tuple[int, ...]:
    """Those that many conversations go on from, unless work is done in them: a tool loop."""
    continued, worked = set[tuple[int, int]](), set[int]()
    for request, conversation in zip(requests, group.tolist(), strict=True):
        said = [start for _, start in starts(request)]
        continued.update((start, conversation) for start in said[:-1])
        if request.messages[-1]["role"] == "tool":
            worked.update(said[-1:])
    sharing, few = Counter(start for start, _ in continued), few_of(len(np.unique(group)))
    return tuple(sorted(start for start, chats in sharing.items() if chats > few and start not in worked))
