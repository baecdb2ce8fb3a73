"""A text's size, in rough tokens, as a policy reads it.

Stored policies decide by this count, so it is part of their format and must not change. A policy learns from
the log how billed tokens follow from it.
"""

import math
import string

_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


def text_size(text: str) -> int:
    data = text.encode("utf-8", "replace")
    rest = data.translate(None, _PROSE)
    wide = len(rest.translate(None, _ASCII))
    return math.ceil(0.19 * (len(data) - len(rest)) + 0.8 * (len(rest) - wide) + 0.3 * wide)
