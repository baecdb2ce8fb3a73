"""Fitting, routing and start-up, each as a ratio to something else measured in the same run.

Usage: python -m experiments.speed
Needs the `embed` extra and the zeroeval log. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from capwise import Policy
from capwise.policy.limits import NoModel
from capwise.predict.embeddings import MINILM, Embedder
from experiments.common import DATA, OUT, embeddings, load, print_table

CAPWISE = Path(sys.executable).with_name("capwise")
# A child's ru_maxrss starts from its parent's, so the process reads its own peak.
DEPLOYMENT = """
import sys
from capwise import Policy
Policy.load(sys.argv[1]).route("What is 12 * 7?")
print(next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line) / 1024)
"""


def run(*command: object) -> tuple[float, float]:
    """Seconds, and peak GiB."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def fit(name: str, *flags: object) -> tuple[float, float]:
    log = DATA / "zeroeval"
    return run(
        CAPWISE, "fit", log / "outcomes.parquet", "--prices", log / "prices.csv", "--out", OUT / name, *flags
    )


def medians(*calls: Callable[[], object], rounds: int, burst: int = 1) -> list[float]:
    """Seconds a call. The calls take turns, so that a busy machine slows them alike."""
    times = np.zeros((rounds, len(calls), burst))
    for at in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[at[1]]()
        times[at] = time.perf_counter() - start
    return np.median(times, axis=(0, 2)).tolist()


def routing() -> list[float]:
    """A 500-character question, a chat of 1 MB, and MiniLM with 50 neighbours on the question."""
    examples = load("zeroeval", max_stages=1).examples
    known = embeddings(examples.questions.texts)
    question = next(text for text in examples.questions.texts if len(text) >= 500)[:500]
    policy = Policy.load(OUT / "default")
    chat = [{"role": role, "content": question * 20} for role in ("system", *["assistant", "user"] * 50)]

    def huge() -> None:
        with suppress(NoModel):  # raised only once the request is read and predicted for
            policy.route(chat)

    def neighbours() -> object:
        nearest = np.argpartition(-known @ Embedder(MINILM).embed([question])[0], 50)[:50]
        return (examples.score[nearest] - 100 * examples.cost_usd[nearest]).mean(axis=0).argmax()

    return medians(lambda: policy.route(question), huge, neighbours, rounds=20, burst=20)


def main() -> None:
    Embedder.of(MINILM)  # so that the download is not timed
    _, memory = fit("default")
    paper, default = medians(lambda: fit("paper", "--method", "paper"), lambda: fit("default"), rounds=1)
    route, huge, minilm = routing()
    deployed = float(subprocess.check_output([sys.executable, "-c", DEPLOYMENT, OUT / "default"]))
    xgboost = sys.executable, "-c", "import xgboost"
    shown, imported = medians(lambda: run(CAPWISE, "--help"), lambda: run(*xgboost), rounds=5)
    rows = [
        ("`fit` / `fit --method paper`", default, paper, 0.5),
        ("Peak GiB of `fit` / 2", memory, 2, 1),
        ("`Policy.route` / MiniLM with neighbours", route, minilm, 0.1),
        ("`Policy.route` on 1 MB / MiniLM with neighbours on 500 characters", huge, minilm, 2),
        ("Peak MiB to load a policy and route / 100", deployed, 100, 1),
        ("`capwise --help` / `import xgboost`", shown, imported, 0.25),
    ]
    print_table(
        ("Seconds, unless stated", "Measured", "Ratio", "At most"),
        [(name, f"{a:.3g} / {b:.3g}", f"{a / b:.3f}", limit) for name, a, b, limit in rows],
    )
    sys.exit(any(a / b > limit for _, a, b, limit in rows))


if __name__ == "__main__":
    main()
