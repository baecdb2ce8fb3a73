"""Questions as a reader is shown them: from where they differ, and no longer than a glance."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from os.path import commonprefix

_LONG_START = 80  # characters: a shorter shared start hides nothing


def excerpts(texts: Sequence[str], chars: int, others: Iterable[str] = ()) -> list[str]:
    """Each text without a long start, such as a prompt's preamble, that another of these or `others` has."""
    differs_at, families = dict[str, int](), [(0, sorted({*texts, *others}))]
    while families:  # each with the length that its texts share; some of them may share a long part more
        shared, family = families.pop()
        for _, same in groupby(family, itemgetter(slice(shared, shared + _LONG_START))):
            if len(alike := list(same)) > 1:
                families.append((len(commonprefix(alike)), alike))  # noqa: RUF071 (texts, not paths)
            else:
                differs_at[alike[0]] = shared
    return [_from(text, differs_at[text], chars) for text in texts]


def shortened(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]}..."


def _from(text: str, differs_at: int, chars: int) -> str:
    """It starts with the line that differs, or some words before the difference if that line is long."""
    if not differs_at:
        return shortened(text.strip(), chars)
    earliest = differs_at - _LONG_START
    line = text.rfind("\n", earliest, min(differs_at, len(text.rstrip()))) + 1
    start = line or text.find(" ", earliest, differs_at) + 1 or earliest
    return "..." + shortened(text[start:].strip(), chars)
