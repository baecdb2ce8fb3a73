"""Pieces of messages."""

from collections.abc import Iterable
from decimal import ROUND_CEILING, Context, Decimal


def count(number: int, noun: str) -> str:
    """As in "1 reply" and "1,936 replies"."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def some(names: Iterable[object], limit: int = 3) -> str:
    """As in "a, b, c and 4 more"."""
    words = [str(name) for name in names]
    if len(words) > limit:
        return f"{', '.join(words[:limit])} and {len(words) - limit:,} more"
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def rounded_up(limit: float, digits: int) -> str:
    """To so many significant digits, and never down, so that asking for the printed limit succeeds."""
    exact = Decimal(f"{limit:.12g}")  # less the last bits, which would turn 0.3 into 0.301
    return f"{exact.normalize(Context(digits, ROUND_CEILING)):f}"
