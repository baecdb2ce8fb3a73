"""A token count for text that no server has counted."""

import math
import string

import numpy as np

# Tokens for each character, by the first of its bytes in UTF-8. Those outside ASCII follow `o200k_base`.
_TOKENS = np.zeros(256)
_TOKENS[:0x80] = 0.8  # digits and punctuation hardly merge
_TOKENS[list((string.ascii_letters + " ").encode())] = 0.19
_TOKENS[0xC2:0xCE] = 0.7  # Latin letters with accents
_TOKENS[0xCE:0xE0] = 0.28  # Greek, Cyrillic, Armenian, Hebrew, Arabic
_TOKENS[0xE0:0xE2] = 0.35  # the scripts of India and South-East Asia
_TOKENS[0xE2] = 0.9  # symbols
_TOKENS[0xE3:0xF0] = 0.72  # Chinese, Japanese, Korean
_TOKENS[0xF0:] = 1.3  # emoji
_HUNDREDTHS = bytes(round(100 * tokens) for tokens in _TOKENS)


def estimate_tokens(text: str) -> int:
    """About what a byte-pair tokenizer would count, with no vocabulary to load."""
    hundredths = np.frombuffer(text.encode("utf-8", "replace").translate(_HUNDREDTHS), np.uint8)
    return math.ceil(int(hundredths.sum()) / 100)
