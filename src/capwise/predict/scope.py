"""How much of a request a policy reads. Calls that share that prefix get one plan, with no stored state."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from capwise.core.request import Request, clean_question, content_text

Unit = Literal["call", "turn", "conversation"]


@dataclass(frozen=True)
class Scope:
    unit: Unit = "call"  # what gets one decision
    # Hashes of the starts that many conversations share, such as a greeting or few-shot examples. They tell
    # nothing apart, so a conversation's opening runs on to the first user message after them.
    shared_starts: tuple[int, ...] = ()
    later_tokens: float = 0.0  # by which a call is longer than its prefix, on average

    def opening(self, request: Request) -> Request:
        """What all calls of a conversation begin with."""
        end = len(request.messages)
        for end, start in starts(request):  # noqa: B007
            if start not in self._shared:
                break
        return _up_to(request, end)

    def prefix(self, request: Request) -> Request:
        if self.unit == "call":
            return request
        if self.unit == "conversation":
            return self.opening(request)
        asked = (at + 1 for at, message in enumerate(request.messages) if message["role"] == "user")
        return _up_to(request, max(asked, default=len(request.messages)))

    def draw(self, request: Request) -> float:
        """From 0 to 1. A mix follows the conversation, so that chance never costs it its prompt cache."""
        return (request if self.unit == "call" else self.opening(request)).draw

    @cached_property
    def _shared(self) -> frozenset[int]:
        return frozenset(self.shared_starts)


def starts(request: Request) -> Iterator[tuple[int, int]]:
    """For each user message, the number of messages up to it, and a hash of what the user has said so far."""
    said = 0
    for end, message in enumerate(request.messages, 1):
        if message["role"] == "user":
            text = clean_question(content_text(message.get("content")))
            said = zlib.crc32(text.encode("utf-8", "replace") + b"\0", said)
            yield end, said


def _up_to(request: Request, end: int) -> Request:
    """Without `tool_choice`, which clients change within a tool loop."""
    if end == len(request.messages) and "tool_choice" not in request.body:
        return request
    body = {name: value for name, value in request.body.items() if name != "tool_choice"}
    return Request(body | {"messages": request.messages[:end]})
