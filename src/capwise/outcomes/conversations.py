"""A log's requests, and which of them are turns of one conversation and so must share a fold."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from capwise.core.arrays import Ints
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
        self._texts = column.categories.take(order)
        # [question_ids], then [requests].
        self.request: Ints = pd.Index(order).get_indexer(pd.Index(code))
        self.conversation: Ints = np.arange(len(order))
        named = {
            (int(request), (key, str(value)))
            for key, values in zip(CONVERSATION_KEYS, conversation_ids, strict=True)
            if values is not None
            for request, value in zip(self.request[question_id][values.notna()], values.dropna(), strict=True)
        }
        if self._whole or named:
            self.conversation = conversations(map(self.read, range(len(order))), named)

    def read(self, request: int) -> Request:
        return (stored_request if self._whole else Request.of)(self._texts[request])


def conversations(requests: Iterable[Request], named: Iterable[tuple[int, Hashable]] = ()) -> Ints:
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
    few = max(_BRANCHES, _BRANCH_SHARE * len(chats))
    links: list[tuple[int, Hashable]] = [
        (position, next((start for start in path if sharing[start] <= few), path[-1]))
        for position, path in enumerate(paths)
    ]
    sizes = Counter(name for _, name in named)
    links += [link for link in named if sizes[link[1]] <= max(_BRANCHES, _LARGEST_SHARE * len(paths))]
    return _joined(len(paths), links)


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
