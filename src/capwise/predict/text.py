"""Text as hashed terms, and as statistics."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from capwise.predict.rows import Rows

TERM_BITS = 20  # a million columns: few of a log's repeated terms collide
STATISTICS = (
    *("characters", "words", "special characters", "LaTeX present", "word entropy", "largest number"),
    *("numbers", "lines", "share of digits", "share of capitals"),
)

_ENDS = 2000  # characters read from each end of a long text
_BATCH = 250  # texts whose characters are held as arrays at once
_SPACE, _LETTER, _DIGIT, _ALONE = range(4)
# By code point, and fixed here so that a saved policy does not depend on Python's Unicode tables.
# Symbols, and scripts from Thai on, many of which use no spaces, give a token a character.
_CLASS = np.full(0x2001, _ALONE, np.int8)
_CLASS[:0x21] = _CLASS[0xA0] = _SPACE
_CLASS[0x30:0x3A] = _DIGIT
_CLASS[0x61:0x7B] = _CLASS[0xC0:0xE00] = _CLASS[0x1E00:0x2000] = _LETTER
_MIX = np.uint64(0x9E3779B97F4A7C15)
_POWERS = np.cumprod(np.full(32, 0x100000001B3, np.uint64))
_SHIFT = np.uint64(64 - TERM_BITS)
_EDGES = np.array([-1, 2**62])  # before and after every term

_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_LATEX = re.compile(r"\\[a-zA-Z]{2}|\\[(\[]|\$[^$\d\s][^$]{0,80}\$")
_SPECIAL = re.compile(r"[^\w\s]")
_NOT_CAPITALS = bytes(set(range(256)) - set(range(65, 91)))


def count_terms(texts: Sequence[str]) -> Rows:
    """Hashed words and pairs of words, as [texts, 2 ** TERM_BITS] values of 1 + log(count).

    scikit-learn's HashingVectorizer does this in Python, term by term: too slow for a gateway, and for
    every reply of a log.
    """
    if len(texts) > _BATCH:
        return Rows.stack([count_terms(texts[at : at + _BATCH]) for at in range(0, len(texts), _BATCH)])
    lowered = [ends(text).lower() + " " for text in texts]
    codes = np.frombuffer("".join([" ", *lowered]).encode("utf-32-le", "surrogatepass"), "<u4")
    kind = _CLASS.take(codes, mode="clip")
    inside = kind[1:] != _SPACE
    opens = ((kind[1:] != kind[:-1]) | (kind[1:] == _ALONE)) & inside
    first, letters = opens[inside], codes[1:][inside]
    starts = first.nonzero()[0]
    offset = np.arange(len(letters)) - starts.take(first.cumsum() - 1)
    words = np.add.reduceat(letters * _POWERS.take(offset & 31), starts) * _MIX
    owner = np.array(list(accumulate(map(len, lowered)))).searchsorted(opens.nonzero()[0], "right")
    pairs, paired = ((words[:-1] >> np.uint64(7)) + words[1:]) * _MIX, owner[:-1] == owner[1:]
    term = (np.concatenate([words, pairs[paired]]) >> _SHIFT).astype(np.int64)
    every = np.concatenate([(np.concatenate([owner, owner[1:][paired]]) << TERM_BITS) | term, _EDGES])
    every.sort()  # and count runs: np.unique takes three times as long on one question
    last = (every[1:] != every[:-1]).nonzero()[0]
    keys, counts = every.take(last[1:]), last[1:] - last[:-1]
    rows = keys.searchsorted(np.arange(len(texts) + 1) << TERM_BITS).astype(np.int32)
    columns = (keys & ((1 << TERM_BITS) - 1)).astype(np.int32)
    values = 1 + np.log(counts, dtype=np.float32)
    return Rows(values, columns, rows, 1 << TERM_BITS)


def statistics(whole: str) -> list[float]:
    """The values of `STATISTICS`. Counts are on a log scale."""
    text = ends(whole)
    words, numbers = text.split(), _NUMBER.findall(text)
    total, length = max(len(words), 1), max(len(text), 1)
    repeated = sum(count * math.log2(count) for count in Counter(words).values() if count > 1)
    return [
        math.log1p(len(whole)),
        math.log1p(len(words)),
        math.log1p(len(_SPECIAL.findall(text))),
        float(bool(_LATEX.search(text))),
        math.log2(total) - repeated / total,
        math.log1p(max((float(number[:18]) for number in numbers), default=0)),
        math.log1p(len(numbers)),
        math.log1p(text.count("\n")),
        sum(map(len, numbers)) / length,
        len(text.encode("ascii", "ignore").translate(None, _NOT_CAPITALS)) / length,
    ]


def ends(text: str, length: int = _ENDS) -> str:
    return text if len(text) <= 2 * length else f"{text[:length]} {text[-length:]}"
