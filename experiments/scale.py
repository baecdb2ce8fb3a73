"""How the time and peak memory of fit, cascade and audit grow with the log, on generated logs of 8 models.

Usage: python experiments/scale.py [--million] [COMMAND...]
Exits 1 if a target is missed. Each measurement is a process of its own, on Linux or macOS.

fit learns from a sample of at most 30,000 questions, so the tenfold step stays under that: above it, the
ratio would flatter. Time is processor time after a warm-up on a small log, since start-up would flatter too.
`--million` measures a million questions instead, and the step to them from 100,000.
"""

import argparse
import io
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

MAX_TIME_RATIO, MAX_MEMORY_RATIO, MAX_GIB = 12, 10, 8
MAX_TEXT_HELD = 0.25  # of the bytes of reply text, for commands that need no more than a look at it
MODELS, CAP, BATCH = 8, 2048, 5_000
WARM_UP, REPLY_CHARS, LONG_REPLY_CHARS = 100, 200, 8_000
COMMANDS = {
    "fit": ["--out", "{folder}/policy"],
    "cascade": ["--stage", "model-1@512", "--stage", "model-2@1024", "--stage", "model-8"],
    "audit": [],
}
COMMANDS["cascade"] += ["--check", "agrees", "--accept-last", "--economics"]


def generate(path: Path, questions: int, reply_chars: int) -> None:
    """Ten domains with their own words. Harder questions run longer, and larger models do better."""
    import numpy as np
    import pandas as pd
    import pyarrow as pa
    from pyarrow import parquet

    random = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in random.choice(list("abcdefghijklmnop"), (5000, 5))])
    workings = pd.array([" ".join(row) for row in random.choice(words, (2000, reply_chars // 6))], "str")
    skill = random.normal(0, 0.5, (10, MODELS)) + np.linspace(0, 2, MODELS)  # [domains, models]

    def batch(ids: np.ndarray) -> pa.Table:
        domain, hard = ids % 10, random.normal(size=len(ids))
        texts = words[domain[:, None] * 500 + random.integers(500, size=(len(ids), 25))]
        asked = {"question_id": ids.astype(str), "question": list(map(" ".join, texts))}
        rows = pd.DataFrame(asked).take(np.arange(len(ids)).repeat(MODELS)).reset_index(drop=True)
        tokens = np.minimum(random.lognormal(5.3 + 0.5 * hard.repeat(MODELS), 0.7).astype(int) + 1, CAP)
        right = random.logistic(size=len(rows)) < (skill[domain] - hard[:, None]).ravel()
        answer = pd.Series(np.where(right, 7, random.integers(8, 20, len(rows)))).astype("str")
        working = pd.Series(workings.take(random.integers(len(workings), size=len(rows))))
        rows = rows.assign(
            domain=np.char.add("domain-", domain.astype(str)).repeat(MODELS),
            model=[f"model-{size + 1}" for size in range(MODELS)] * len(ids),
            max_tokens=CAP,
            finish_reason=np.where(tokens == CAP, "length", "stop"),
            input_tokens=50,
            output_tokens=tokens,
            latency_s=tokens / 80,
            response="On "
            + rows["question_id"]
            + ": "
            + working
            + ("\nAnswer: " + answer).where(tokens < CAP, ""),
            correct=right & (tokens < CAP),
        )
        return pa.Table.from_pandas(rows)

    batches = map(batch, np.split(np.arange(questions), range(BATCH, questions, BATCH)))
    first = next(batches)
    with parquet.ParquetWriter(path, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in batches:
            writer.write_table(table)


def run(command: str, warm_up: Path, log: Path) -> tuple[float, float]:
    """Processor seconds and peak GiB."""
    from capwise.cli.app import main as capwise

    flags = [flag.format(folder=log.parent) for flag in COMMANDS[command]]
    for path in (warm_up, log):
        started, output = time.process_time(), io.StringIO()
        try:
            with redirect_stdout(output), redirect_stderr(output):
                capwise([command, str(path), "--prices", str(log.with_name("prices.csv")), *flags])
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(output.getvalue()) from stop
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - started, peak / 2 ** (30 if sys.platform == "darwin" else 20)


def apart(function, *arguments):
    """In a fresh process. This one imports nothing heavy, since a child inherits its peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(
    folder: Path, command: str, questions: int, reply_chars: int = REPLY_CHARS
) -> tuple[float, float]:
    logs = []
    for size in ((WARM_UP, REPLY_CHARS), (questions, reply_chars)):
        logs.append(folder / "{}-{}.parquet".format(*size))
        if not logs[-1].exists():
            apart(generate, logs[-1], *size)
    seconds, gib = apart(run, command, *logs)
    print(f"{command:8}{questions:>10,} questions, {reply_chars:>5,} characters a reply:", end=" ")
    print(f"{seconds:7.1f} s {gib:5.2f} GiB", flush=True)
    return seconds, gib


def within(what: str, found: float, limit: float) -> bool:
    print(f"{'':8}{what}: {found:.2f} (at most {limit:g}){'' if found <= limit else ' MISSED'}", flush=True)
    return found <= limit


def main(folder: Path, commands: list[str], million: bool) -> bool:
    prices = (
        f"model-{size},{0.1 * size**2:g},{0.4 * size**2:g},illustrative" for size in range(1, MODELS + 1)
    )
    header = "model,input_usd_per_mtok,output_usd_per_mtok,source"
    (folder / "prices.csv").write_text("\n".join([header, *prices]))
    met, size = [], 1_000_000 if million else 20_000
    for command in commands:
        seconds, gib = measure(folder, command, size)
        if million:
            met.append(within("GiB", gib, MAX_GIB))
        if not (million and command == "fit"):
            small_s, small_gib = measure(folder, command, size // 10)
            met.append(within("times the time", seconds / small_s, MAX_TIME_RATIO))
            met.append(within("times the memory", gib / small_gib, MAX_MEMORY_RATIO))
        if not million and command != "fit":
            text_gib = size * MODELS * (LONG_REPLY_CHARS - REPLY_CHARS) / 2**30
            held = (measure(folder, command, size, LONG_REPLY_CHARS)[1] - gib) / text_gib
            met.append(within(f"share held of {text_gib:.2f} GiB more text", held, MAX_TEXT_HELD))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=f"Of {', '.join(COMMANDS)}.")
    parser.add_argument("--million", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch), asked.commands or list(COMMANDS), asked.million) else 1)
