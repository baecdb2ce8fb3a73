"""Whether a fit's time and memory grow faster than the rows, as a question's samples are added.

Usage: python -m experiments.samples
The logs are generated: 200 questions and three models. Each fit has a process of its own.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from capwise import fit
from experiments.common import print_table

QUESTIONS, SAMPLES = 200, (20, 80)
SKILL = {"small": 0.0, "medium": 0.7, "large": 2.0}  # log-odds of a right answer to an average question
PRICES = {"small": (1, 1), "medium": (3, 3), "large": (20, 20)}


def generated(samples: int) -> pd.DataFrame:
    random, words = np.random.default_rng(0), [f"word{number}" for number in range(500)]
    questions = [" ".join(random.choice(words, 30)) for _ in range(QUESTIONS)]
    ease, rows = random.normal(size=QUESTIONS), []
    for model, skill in SKILL.items():
        for at, repeat in np.ndindex(QUESTIONS, samples):
            right = random.logistic() < skill + ease[at]
            response = (
                f"{' '.join(random.choice(words, 12))}\nAnswer: {0 if right else random.integers(1, 9)}"
            )
            rows.append((questions[at], model, repeat, response, right, random.integers(20, 300)))
    columns = ["question", "model", "repeat", "response", "correct", "output_tokens"]
    return pd.DataFrame(rows, columns=columns).assign(input_tokens=50, finish_reason="stop")


def measure(samples: int) -> tuple[int, float, float]:
    """Rows, seconds of CPU, and the megabytes that the fit adds to the peak."""
    log = generated(samples)
    before_kb, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    fit(log, PRICES)
    added_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kb
    return len(log), time.process_time() - started, added_kb / 1000


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        few, many = pool.map(measure, SAMPLES)
    rows = [
        (name, f"{less:,.0f}", f"{more:,.0f}", f"{more / less:.1f}")
        for name, less, more in zip(("Rows", "CPU, s", "Added memory, MB"), few, many, strict=True)
    ]
    print_table(("", *(f"{samples} samples" for samples in SAMPLES), "Ratio"), rows)
