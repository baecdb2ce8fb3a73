"""Repetition loops: a reply that says the same thing until the cap stops it."""

import re

LOOP_THRESHOLD = 0.5

_WINDOW = 400
_SEQUENCE = 8
_TAIL_CHARS = 16_000
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han put no spaces between words.
_UNSPACED = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]{{1,40}}")


def loop_score(text: str) -> float:
    """The share of 8-word sequences in the last 400 words that repeat an earlier one.

    In scripts without spaces each character is a word. Any other unbroken run, such as endless digits,
    counts as a word for every 40 characters. A score over `LOOP_THRESHOLD` is a loop.
    """
    tail = text[-_TAIL_CHARS:]
    words = tail.rsplit(maxsplit=_WINDOW)[-_WINDOW:]
    if not tail.isascii() or max(map(len, words), default=0) > 40:
        words = _WORD.findall(" ".join(words))[-_WINDOW:]
    count = len(words) - _SEQUENCE + 1
    if count < 1:
        return 0.0
    distinct = set(zip(*(words[offset:] for offset in range(_SEQUENCE)), strict=False))
    return 1 - len(distinct) / count
