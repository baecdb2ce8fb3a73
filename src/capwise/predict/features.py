"""A request as numbers. Nothing here is fitted, so it is computed once for all folds.

Terms are hashed, so a policy holds none of a request's text. Each part of a request has columns of its own:
a word in the system prompt says something else than the same word in the question.
"""

import math
import re
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from capwise.core.arrays import Floats, Ints
from capwise.core.request import Request, RequestLike, clean_question, content_text
from capwise.core.size import text_size
from capwise.predict.rows import Rows
from capwise.predict.text import TERM_BITS, count_terms, ends, statistics

PARTS = ("question", "system prompt", "earlier turns", "tools", "shape of the request", "metadata")
QUESTION, SYSTEM, EARLIER, TOOLS, SHAPE, METADATA = range(len(PARTS))

_PART_BITS = 17  # of each part but the question
_FIRST = (0, *((1 << TERM_BITS) + (part << _PART_BITS) for part in range(len(PARTS))))
_PART_OF_BLOCK = np.repeat(np.arange(len(PARTS), dtype=np.int8), np.diff(_FIRST) >> _PART_BITS)

# What is read of each part is bounded, which bounds the time of routing and of fitting.
_ENDS = 250  # characters whose words are read, from each end of a system prompt or an earlier turn
_SENTENCE_ENDS = 8000  # characters whose sentences are read, from each end of a system prompt
_MAX_TAGS = 256  # of each part
_BATCH = 500  # requests whose terms are held as Python objects at once
_LOOK_BACK = 3  # user messages
_FOLLOW_UP_TOKENS = 8  # "Sounds good, please do that." has 7

_SENTENCE = re.compile(r"[^.!?\n]{4,}")
_DIGIT = re.compile("[0-9]")
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 64, 128)
_SIZES = tuple(round(2 ** (half / 2)) for half in range(12, 37))


@dataclass(frozen=True)
class Questions:
    """What a policy reads of some requests."""

    texts: Sequence[str]  # the questions
    terms: Rows  # of all `PARTS`
    statistics: Floats  # [requests, STATISTICS], of the question
    tokens: Floats  # estimated, of the whole request
    embeddings: Floats  # [requests, dimensions], of the question; no dimensions unless a method reads them

    @classmethod
    def of(
        cls, given: Sequence[RequestLike], tokens: Sequence[float] | None = None, route_on: Sequence[str] = ()
    ) -> "Questions":
        """Of the metadata, only the keys in `route_on` are read."""
        requests = [Request.of(one) for one in given]
        texts = [_question(request) for request in requests]
        counted = [request.size for request in requests] if tokens is None else tokens
        values = np.array([statistics(text) for text in texts], np.float32)
        terms = _terms(requests, texts, route_on)
        return cls(texts, terms, values, np.array(counted, float), np.empty((len(texts), 0), np.float32))

    def __getitem__(self, rows: Ints) -> "Questions":
        arrays = self.terms[rows], self.statistics[rows], self.tokens[rows], self.embeddings[rows]
        return Questions([self.texts[row] for row in rows], *arrays)


def part_of(columns: Ints) -> Ints:
    return _PART_OF_BLOCK.take(columns >> _PART_BITS)


def metadata_key(given: str) -> str:
    return given.strip().removeprefix("metadata.")


def metadata_text(value: object) -> str:
    """One spelling for a value, which a table may hold as 1.0 or True, and a request as "1" or "true"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip().casefold()


def _question(request: Request) -> str:
    """The last user message. One too short to stand alone, as "yes, go ahead", follows what it answers."""
    texts = [clean_question(request.question)]
    for before in _asked(request)[-2 : -2 - _LOOK_BACK : -1]:
        if text_size(texts[0]) > _FOLLOW_UP_TOKENS or _DIGIT.search(texts[0]):
            break
        texts.insert(0, _text(before))
    return "\n".join(texts)


def _terms(requests: Sequence[Request], questions: Sequence[str], route_on: Sequence[str]) -> Rows:
    """A term outside the question counts once, however often it occurs."""
    if len(requests) > _BATCH:
        batches = (slice(at, at + _BATCH) for at in range(0, len(requests), _BATCH))
        return Rows.stack([_terms(requests[batch], questions[batch], route_on) for batch in batches])
    columns = [
        {
            _column(part, zlib.crc32(tag.encode("utf-8", "replace")))
            for part, tags in _tags(request, route_on).items()
            for tag in tags[:_MAX_TAGS]
        }
        for request in requests
    ]
    for part, texts in (
        (SYSTEM, [clean_question(ends(request.system, _ENDS)) for request in requests]),
        (EARLIER, [_earlier(request) for request in requests]),
    ):
        if any(texts):
            words = count_terms(texts)
            for own, more in zip(
                columns, np.split(_column(part, words.indices), words.indptr[1:-1]), strict=True
            ):
                own.update(more.tolist())
    asked = count_terms(questions)
    data, indices = list[Floats](), list[Ints]()
    for own, (start, end) in zip(columns, pairwise(asked.indptr.tolist()), strict=True):
        data += asked.data[start:end], np.ones(len(own), np.float32)
        indices += asked.indices[start:end], np.array(sorted(own), np.int32)
    indptr = asked.indptr + np.array([0, *accumulate(map(len, columns))], np.int32)
    return Rows(np.concatenate(data), np.concatenate(indices), indptr, _FIRST[-1])


def _column(part: int, hashed: Any) -> Any:
    return _FIRST[part] + (hashed & ((1 << _PART_BITS) - 1))


def _asked(request: Request) -> list[dict[str, Any]]:
    return [message for message in request.messages if message["role"] == "user"]


def _text(message: Mapping[str, Any]) -> str:
    return clean_question(content_text(message.get("content")))


def _earlier(request: Request) -> str:
    """What opened the conversation, the user's message before the question, and the last other turn."""
    before = _asked(request)[:-1]
    others = [one for one in request.messages if one["role"] not in ("system", "developer", "user")]
    turns = *before[:1], *before[1:][-1:], *others[-1:]
    return "\n".join(ends(_text(turn), _ENDS) for turn in turns)


def _tags(request: Request, route_on: Sequence[str]) -> dict[int, list[str]]:
    """What is read whole, not word by word. An absence is a tag too, since the ridges have no intercept."""
    system = clean_question(ends(request.system, _SENTENCE_ENDS))
    turns = [message for message in request.messages if message["role"] not in ("system", "developer")]
    history = sum(len(content_text(turn.get("content"))) for turn in turns) - len(request.question)
    steps = sum(turn["role"] == "assistant" for turn in turns)
    choice = request.body.get("tool_choice") or "auto"
    shape = [
        f"format {request.response_format}",
        f"ends with {request.messages[-1]['role']}",
        *(f"has {kind}" for kind in set(request.attachments)),
        *_at_least("attachments", len(request.attachments), _COUNTS),
        *_at_least("depth", steps, _COUNTS),
        *_at_least("history", history // 4, _SIZES),  # about its tokens
    ]
    if request.response_format == "json_schema":
        shape.append(f"schema {_named(request.body['response_format'], 'json_schema')}")
    tools = [*_at_least("tools", len(request.tools), _COUNTS), *(f"offers {name}" for name in request.tools)]
    if request.tools:
        tools.append(f"choice {choice if isinstance(choice, str) else _named(choice, 'function')}")
    calls = next((turn["tool_calls"] for turn in reversed(turns) if turn.get("tool_calls")), None)
    if isinstance(calls, list):
        tools += [f"called {_named(call, 'function')}" for call in calls]
    return {
        SYSTEM: list(dict.fromkeys(map(str.strip, _SENTENCE.findall(system)))) or [""],
        TOOLS: tools,
        SHAPE: shape,
        METADATA: [f"{key}={tag}" for key in route_on for tag in _value(request.metadata.get(key))],
    }


def _named(holder: object, key: str) -> str:
    inner = holder.get(key) if isinstance(holder, dict) else None
    return str(inner.get("name")) if isinstance(inner, dict) else ""


def _at_least(name: str, amount: int, steps: Sequence[int]) -> list[str]:
    """A tag for each step that is reached, so that a linear model can learn a threshold."""
    return [f"{name} {step}" for step in steps[: bisect_right(steps, amount)]] or [f"no {name}"]


def _value(value: object) -> Iterator[str]:
    """The value; for a number also the ranges that hold it, so that near numbers share terms."""
    yield (text := metadata_text(value))
    try:
        number = float(text)
    except ValueError:
        return
    if number and math.isfinite(number):
        for steps in (0.25, 0.5, 1, 2, 4, 8):  # to each doubling
            yield f"{number > 0} {steps} {math.floor(steps * math.log2(abs(number)))}"
