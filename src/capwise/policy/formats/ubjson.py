"""Universal Binary JSON, as far as XGBoost writes it. Format 1 policies hold their trees in it."""

import io
from typing import Any

import numpy as np

_NUMBERS = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}


def loads(content: bytes) -> Any:
    """Raises ValueError or KeyError for anything else."""
    read = io.BytesIO(content).read

    def numbers(marker: bytes, count: int) -> Any:
        kind = np.dtype(_NUMBERS[marker])
        return np.frombuffer(read(count * kind.itemsize), kind, count)

    def text(marker: bytes) -> str:
        return read(value(marker)).decode()

    def value(marker: bytes) -> Any:
        if marker == b"{":
            return {text(length): value(read(1)) for length in iter(lambda: read(1), b"}")}
        if marker == b"[":
            kind = read(2)[:1] if read(1) == b"$" else None  # the count follows either way
            count = value(read(1))
            return numbers(kind, count) if kind else [value(read(1)) for _ in range(count)]
        return text(read(1)) if marker == b"S" else numbers(marker, 1).item()

    return value(read(1))
