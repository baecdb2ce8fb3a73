"""Questions as the calls of conversations: these are sampled whole, and sent in order."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from capwise.core.request import CONVERSATION_KEYS, Request
from capwise.endpoints.chat import digest
from capwise.outcomes.conversations import conversations
from capwise.readers.times import epoch_seconds


@dataclass(frozen=True)
class Conversation:
    """`id` is the source's own, or that of the first call. A question that stands alone has none."""

    question_ids: Sequence[str]
    id: str | None = None


@dataclass(frozen=True)
class Asked:
    question_id: str
    request: Request
    conversation_id: str | None
    time: object  # as it was logged


@dataclass(frozen=True)
class _Place:
    question_id: str
    conversation_id: str | None
    time: object
    earlier_replies: int


def group(asked: Iterable[Asked]) -> list[Conversation]:
    """In the order in which they first appear. No request is kept, since a day's traffic may not fit."""
    places: list[_Place] = []

    def requests() -> Iterator[Request]:
        for one in asked:
            given = (one.conversation_id, *map(one.request.metadata.get, CONVERSATION_KEYS))
            name = next((str(name) for name in given if name not in (None, "")), None)
            replies = sum(message["role"] == "assistant" for message in one.request.messages)
            places.append(_Place(one.question_id, name, one.time, replies))
            yield Request({**one.request.body, "metadata": {CONVERSATION_KEYS[0]: name}})

    firsts = conversations(requests())
    members: dict[tuple[int, str | None], list[tuple[_Place, float]]] = defaultdict(list)
    times_s = epoch_seconds(pd.Series([place.time for place in places], dtype=object))
    for first, place, time_s in zip(firsts, places, times_s, strict=True):
        members[first, place.conversation_id].append((place, time_s))
    return [conversation for calls in members.values() for conversation in _in_order(calls)]


def sample(everything: Sequence[Conversation], questions: int | None) -> list[Conversation]:
    """Whole conversations, until they have that many questions. A larger sample holds every smaller one."""
    if questions is None:
        return list(everything)
    drawn = set()
    for conversation in sorted(everything, key=lambda one: digest(one.question_ids[0])):
        if questions <= 0:
            break
        drawn.add(conversation.question_ids[0])
        questions -= len(conversation.question_ids)
    return [conversation for conversation in everything if conversation.question_ids[0] in drawn]


def _in_order(timed: list[tuple[_Place, float]]) -> list[Conversation]:
    """By time where every call has one, and else by the length of their histories."""
    all_timed = not any(math.isnan(time_s) for _, time_s in timed)
    timed = sorted(timed, key=lambda pair: (pair[1] if all_timed else 0, pair[0].earlier_replies))
    calls = [place for place, _ in timed]
    name = calls[0].conversation_id
    if name is None and len({call.earlier_replies for call in calls}) == 1:  # alike, and none goes on
        return [Conversation([call.question_id]) for call in calls]
    return [Conversation([call.question_id for call in calls], name or calls[0].question_id)]
