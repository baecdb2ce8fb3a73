"""The operating point at which each conversation began, in a block of memory that workers share.

A conversation that its client named is known by that name. Any other is known by its messages: each call
begins with those of the call before. So chats that only open alike, as few-shot prompts do, are not held to
one point for ever.
"""

import hashlib
import mmap
import struct

from capwise.core.request import Request

_ENTRY = struct.Struct("8sd")  # a key and a point
_BUCKET_BYTES = 8 * _ENTRY.size  # the most recently used entry first
_BUCKETS = 2**15
SIZE_BYTES = _BUCKETS * _BUCKET_BYTES


def call_keys(request: Request, conversation_id: str) -> tuple[bytes, list[bytes]]:
    """The key to remember this call by, and those that earlier calls would have had, the latest first."""
    running = hashlib.blake2b(conversation_id.encode(), digest_size=8)
    if request.named_conversation:
        return running.digest(), [running.digest()]
    earlier = []
    for message, turn in zip(request.messages, request.turns, strict=True):
        if message["role"] == "assistant":
            earlier.append(running.digest())
        running.update(f"{turn}\1".encode(errors="replace"))
    return running.digest(), earlier[::-1]


class Points:
    """When a bucket is full, its least recently used entry is forgotten."""

    def __init__(self, memory: mmap.mmap, start: int) -> None:
        self._memory, self._start = memory, start

    def recall(self, keys: list[bytes]) -> float | None:
        return next((point for key in keys if (point := self._bucket(key).get(key)) is not None), None)

    def remember(self, key: bytes, point: float) -> None:
        others = ((other, kept) for other, kept in self._bucket(key).items() if other != key)
        packed = b"".join(_ENTRY.pack(*entry) for entry in ((key, point), *others))
        self._memory[self._place(key)] = packed[:_BUCKET_BYTES].ljust(_BUCKET_BYTES, b"\0")

    def _bucket(self, key: bytes) -> dict[bytes, float]:
        return dict(_ENTRY.iter_unpack(self._memory[self._place(key)]))

    def _place(self, key: bytes) -> slice:
        start = self._start + int.from_bytes(key) % _BUCKETS * _BUCKET_BYTES
        return slice(start, start + _BUCKET_BYTES)
