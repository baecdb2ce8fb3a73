"""Constructed tables: rows written to match given counts. No model produced any of them."""

import pandas as pd

# What a reply looks like, by a letter. The check `range:0..100` accepts the right and the silent ones.
_REPLIES = {
    "R": ("Answer: 7", 1),  # right
    "S": ("Answer: 8", 0),  # wrong, and silent
    "C": ("Answer: 900", 0),  # wrong, and caught by the check
    "U": ("I would rather not say", 0),  # unparsed
    "T": ("Let me think", 0),  # truncated
    "F": (None, None),  # a failed call
}
CHECK = "range:0..100"
PRICES = pd.DataFrame(
    {
        "model": ["incumbent", "candidate", "strong"],
        "input_usd_per_mtok": [0.1, 0.1, 1.0],
        "output_usd_per_mtok": [0.4, 0.4, 4.0],
    }
)


def run(model, letters, cap=4096, *, tokens=300, first=0, **columns):
    """One arm's rows: a letter of `_REPLIES` for each question."""
    rows = [
        {
            "question_id": f"q{number:05}",
            "question": f"Constructed question {number}",
            "model": model,
            "max_tokens": cap,
            "finish_reason": {"T": "length", "F": "error"}.get(letter, "stop"),
            "input_tokens": 100,
            "output_tokens": {"T": cap, "F": None}.get(letter, tokens),
            "response": _REPLIES[letter][0],
            "correct": _REPLIES[letter][1],
        }
        for number, letter in enumerate(letters, first)
    ]
    return pd.DataFrame(rows).assign(**columns)


def table(*runs):
    return pd.concat(runs, ignore_index=True)


def adoption():
    """60 items, an incumbent and a slow candidate at two caps, and a fallback."""
    # (items, incumbent at 4,096, candidate at 4,096, incumbent at 8,192, candidate at 8,192)
    groups = [
        (11, "RRRR"),
        (4, "SRSR"),
        (1, "RTRR"),
        (6, "RTRS"),
        (1, "STRS"),
        (7, "STSR"),
        (7, "STSS"),
        (1, "STSC"),
        (7, "STST"),
        (4, "CTCT"),
        (5, "CSCS"),
        (3, "CCCC"),
        (3, "CUCU"),
    ]
    letters = ["".join(kinds[at] * items for items, kinds in groups) for at in range(4)]
    return table(
        run("incumbent", letters[0], 4096, latency_s=6.0),
        run("candidate", letters[1], 4096, tokens=3000, latency_s=71.0),
        run("incumbent", letters[2], 8192, latency_s=6.0),
        run("candidate", letters[3], 8192, tokens=3000, latency_s=95.0),
        run("strong", "R" * 50 + "S" * 10, 8192, latency_s=10.0),
    )


def subjects(changes, questions=200):
    """A domain for each change, in points, with ten more questions flipping each way as noise."""
    runs = []
    for number, change in enumerate(changes):
        net = round(change * questions / 100)
        gained, lost = 10 + max(net, 0), 10 + max(-net, 0)
        rest = ("R" * 100).ljust(questions - gained - lost, "S")
        shared = {"first": number * questions, "domain": f"subject {number:02}"}
        runs.append(run("before", "S" * gained + "R" * lost + rest, **shared))
        runs.append(run("after", "R" * gained + "S" * lost + rest, **shared))
    return table(*runs)


def obstacle():
    """1,152 problems for one model, before and after its thinking is switched off."""
    before = "R" * 107 + "S" * 7 + "T" * 1038
    after = "R" * 107 + "S" * 7 + "R" * 700 + "S" * 238 + "T" * 100
    return run("solver", before, thinking="on"), run("solver", after, thinking="off")
