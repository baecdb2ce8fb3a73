"""Spot checks of derived caps: is a real call at a small cap what cutting the long reply predicts?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from capwise.collect.calls import Call
from capwise.collect.journal import Journal
from capwise.core.completion import Completion
from capwise.core.finish import CapEffect, was_cut
from capwise.core.wording import count
from capwise.endpoints.chat import digest

# A second call with the first one's seed. No table holds a negative repeat, so its key is its own.
_AGAIN = -1


@dataclass(frozen=True)
class SpotCheck:
    recorded: Call
    real: Call
    again: Call


@dataclass(frozen=True)
class Verification:
    """How many derived cells a real call at the cap reproduced, and how many a same-cap repeat did.

    The same outcome is: truncated in both, or finished in both with the same label. The same text is: the
    real reply begins the recorded one, or the repeat matches it for the same share of its length.
    """

    cells: int
    real_same_outcome: int
    repeat_same_outcome: int
    real_same_text: int
    repeat_same_text: int
    p_value: float  # one-sided exact McNemar: do real calls differ more often than repeats do?
    refused: int = 0  # further cells, whose call at the small cap the server would not take


def choose_checks(calls: Sequence[Call], derived_caps: Sequence[int], number: int) -> list[SpotCheck]:
    """Chosen by hash, so that a rerun checks the same cells. Each reply is used once before any twice."""
    first = [call for call in calls if call.repeat == 0] if number else []
    first.sort(key=lambda call: digest([call.question_id, call.name]))
    cells = [
        (call, derived_caps[(position + turn) % len(derived_caps)])
        for turn in range(len(derived_caps))
        for position, call in enumerate(first[:number])
    ]
    return [
        SpotCheck(call, replace(call, cap=cap), replace(call, repeat=_AGAIN)) for call, cap in cells[:number]
    ]


def compare(
    caps: Sequence[int],
    effects: Sequence[CapEffect | None],
    replies: Sequence[Completion],
    graded: pd.DataFrame,
) -> Verification:
    """`replies` and `graded` hold three rows for each of `caps`: recorded, real and repeat."""
    # Shapes: (cells, 3).
    labels = graded.reindex(columns=["correct"])["correct"].fillna(-1.0).to_numpy(float).reshape(-1, 3)
    cut = np.array(
        [
            was_cut(reply.finish_reason, reply.output_tokens, caps[at // 3], effects[at // 3], derived=True)
            for at, reply in enumerate(replies)
        ]
    ).reshape(-1, 3)
    outcomes = np.where(cut, -2.0, labels)
    real, repeat = (outcomes[:, 1:] == outcomes[:, :1]).T
    worse, better = int((repeat & ~real).sum()), int((real & ~repeat).sum())

    real_text = repeat_text = 0
    for position, cap in enumerate(caps):
        trio = replies[3 * position : 3 * position + 3]
        recorded, at_cap, again = ((reply.reasoning or "") + reply.text for reply in trio)
        if cut[position, 0]:
            # The last character may be half of one, or a space that the server trimmed.
            length = (
                len(at_cap) - 1
                if cut[position, 1]
                else len(recorded) * cap // max(trio[0].output_tokens, cap)
            )
            length = max(length, 0)
            real_text += bool(cut[position, 1]) and recorded[:length] == at_cap[:length]
            repeat_text += recorded[:length] == again[:length]
        else:
            real_text += recorded == at_cap
            repeat_text += recorded == again
    p_value = float(bdtr(better, worse + better, 0.5)) if worse else 1.0
    return Verification(len(caps), int(real.sum()), int(repeat.sum()), real_text, repeat_text, p_value)


def refused_calls(checks: Sequence[SpotCheck], journal: Journal) -> list[tuple[Call, Completion]]:
    """Small-cap calls that the server would not take, of requests that it took at the large cap."""
    taken = (check.real for check in checks if journal.has_finished(check.recorded.key))
    replies = ((call, journal.reply(call.key)) for call in taken)
    return [(call, reply) for call, reply in replies if reply and reply.fault == "request"]


def spot_check_warnings(
    checks: Sequence[SpotCheck], journal: Journal, checked: Verification | None
) -> Iterator[str]:
    refusals = refused_calls(checks, journal)
    errors = {(call.name, call.cap): reply.error for call, reply in refusals}
    for (name, cap), number in Counter((call.name, call.cap) for call, _ in refusals).items():
        yield (
            f"{name} refused {count(number, 'call')} at a cap of {cap}, so that cap cannot be deployed: "
            f"set min_cap in its table. {errors[name, cap]}"
        )
    if missed := len(checks) - len(refusals) - (checked.cells if checked else 0):
        yield f"{count(missed, 'derived cell')} went unchecked, since a call failed or was not made."
    if checked and checked.p_value < 0.05:
        yield "Real calls differ from derived cells more than repeats do: record each cap with --sweep."
