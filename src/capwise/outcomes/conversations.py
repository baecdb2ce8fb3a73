"""A log's requests, and which of them are turns of one conversation and so must share a fold."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from capwise.core.arrays import Bools, Floats, Ints
from capwise.core.request import CONVERSATION_KEYS, Request
from capwise.readers.requests import stored_request

# Retries and edits branch a conversation a few times. An opening that more chats share is a greeting or a
# template. Joining a few strangers does no harm to folds, so a large log allows more.
_BRANCHES, _BRANCH_SHARE = 5, 0.01
# An id that covers more of the log than this names a client or a run.
_LARGEST_SHARE = 0.2


class Asked:
    """A table's distinct requests, numbered in the order of their questions."""

    def __init__(self, table: pd.DataFrame, conversation_ids: Sequence[pd.Series | None]) -> None:
        question_id = table["question_id"].cat.codes.to_numpy()
        self._whole = "request" in table
        column = table["request" if self._whole else "question"].cat
        # Where an id has several requests, the choice does not hang on the order of rows.
        code = pd.Series(column.codes.to_numpy(np.int64)).groupby(question_id).min().to_numpy()
        question = pd.Series(table["question"].cat.codes.to_numpy()).groupby(question_id).first().to_numpy()
        order = pd.unique(code[np.lexsort([code, question])])
        self._texts, self._codes = column.categories, order
        self._kept: dict[int, Request] = {}
        self._parts: dict[int, Any] = {}
        # [question_ids], then [requests].
        self.request: Ints = pd.Index(order).get_indexer(pd.Index(code))
        self.conversation: Ints = np.arange(len(order))
        self.depth: Ints = np.zeros(len(order), int)  # the replies in its history
        named = {
            (int(request), (key, str(value)))
            for key, values in zip(CONVERSATION_KEYS, conversation_ids, strict=True)
            if values is not None
            for request, value in zip(self.request[question_id][values.notna()], values.dropna(), strict=True)
        }
        if self._whole or named:
            self.conversation = conversations(map(self._measured, range(len(order))), named)

    def read(self, request: int) -> Request:
        return (stored_request if self._whole else Request.of)(self._texts[self._codes[request]])

    def kept(self, request: int) -> Request:
        """`read`, once. A conversation's calls repeat its messages and tools, so those are held only once."""
        if not self._whole:
            return self.read(request)
        if request not in self._kept:
            body = self.read(request).body
            rest = {name: self._shared(value) for name, value in body.items() if name != "messages"}
            self._kept[request] = Request({"messages": list(map(self._shared, body["messages"])), **rest})
        return self._kept[request]

    def _shared(self, part: Any) -> Any:
        earlier = self._parts.setdefault(hash(repr(part)), part)
        return earlier if earlier == part else part

    def _measured(self, position: int) -> Request:
        request = self.read(position)
        self.depth[position] = sum(message["role"] == "assistant" for message in request.messages)
        return request


@dataclass(frozen=True)
class Chain:
    """Trials as the calls of conversations. Arrays are [trials]."""

    order: Ints  # conversation by conversation, and call by call
    previous: Ints  # the call before in its conversation, or -1
    opens: Bools  # it is the first of its conversation, and has no history
    time_s: Floats

    @classmethod
    def of(cls, conversation: Ints, time_s: Floats, depth: Ints, input_tokens: Floats) -> "Chain":
        """Without times, a call comes after those with a shorter history."""
        timed = np.nan_to_num(time_s) * np.isfinite(time_s).all()
        order = np.lexsort((input_tokens, depth, timed, conversation))
        previous = np.full(len(order), -1)
        previous[order[1:]] = np.where(np.diff(conversation[order]) == 0, order[:-1], -1)
        return cls(order, previous, (previous < 0) & (depth == 0), time_s)

    def latest(self, among: Bools) -> Ints:
        """For each trial, the last earlier one of its conversation that is `among` these, or -1."""
        place = np.arange(len(self.order))
        start = np.maximum.accumulate(np.where(self.previous[self.order] < 0, place, 0))
        last = np.r_[-1, np.maximum.accumulate(np.where(among[self.order], place, -1))[:-1]]
        latest = np.empty_like(self.order)
        latest[self.order] = np.where(last >= start, self.order[last], -1)
        return latest


def conversations(requests: Iterable[Request], named: Iterable[tuple[int, tuple[str, str]]] = ()) -> Ints:
    """For each request, the position of the first of its conversation. `named` pairs positions with ids.

    Requests belong together if they share an id, or a start that few other chats have.
    """
    named = set(named)
    paths = []
    for position, request in enumerate(requests):
        paths.append(_starts(request))
        ids = ((key, request.metadata.get(key)) for key in CONVERSATION_KEYS)
        named |= {(position, (key, str(value))) for key, value in ids if value not in (None, "")}
    continued = {start for path in paths for start in path[:-1]}
    chats = {path[-1]: path for path in paths if path[-1] not in continued}
    sharing = Counter(start for path in chats.values() for start in path)
    few = few_of(len(chats))
    links: list[tuple[int, Hashable]] = [
        (position, next((start for start in path if sharing[start] <= few), path[-1]))
        for position, path in enumerate(paths)
    ]
    sizes = Counter(name for _, name in named)
    claims = Counter((position, name[0]) for position, name in named)  # a greeting is in many conversations
    largest = max(_BRANCHES, _LARGEST_SHARE * len(paths))
    links += [(at, name) for at, name in named if sizes[name] <= largest and claims[at, name[0]] <= few]
    return _joined(len(paths), links)


def few_of(chats: int) -> float:
    """How many of so many chats may share a start, and still be branches of one conversation."""
    return max(_BRANCHES, _BRANCH_SHARE * chats)


def _starts(request: Request) -> list[int]:
    """A hash of each longer start of the chat. The first skips the system prompt, which may hold a date."""
    turns = request.turns
    first = next((at for at, message in enumerate(request.messages) if message["role"] == "user"), 0)
    steps = [(*turns[:first], *sorted(request.tools)), *turns[first + 1 :]]
    return list(accumulate(steps, lambda start, step: hash((start, step)), initial=hash(turns[first])))


def _joined(count: int, links: Sequence[tuple[int, Hashable]]) -> Ints:
    nodes: dict[Hashable, int] = {}
    ends = np.array([(position, count + nodes.setdefault(key, len(nodes))) for position, key in links]).T
    graph = coo_array((np.ones(len(links), bool), tuple(ends)), shape=(count + len(nodes),) * 2)
    component = connected_components(graph, directed=False)[1][:count]
    _, first, inverse = np.unique(component, return_index=True, return_inverse=True)
    return first[inverse]
