"""Generated conversations with tool loops: how the time and memory of `fit` and `cascade` grow with them.

Usage: python -m experiments.conversations [CONVERSATIONS ...]
Each has 20 calls. The tests send such conversations through the gateway, to a provider like the one here.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from capwise.core.price import Price
from capwise.pricing.lists import price_table
from experiments.common import OUT, print_table

# Illustrative. Reads cost a tenth of the input rate, and writes a quarter more.
PRICES = {
    "small": Price(1, 4, 0.1, cache_write_usd_per_mtok=1.25),
    "large": Price(4, 16, 0.4, cache_write_usd_per_mtok=5),
}
SYSTEM = {"role": "system", "content": "You are the agent of a ferry company. " + "Follow each rule. " * 60}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
_WORDS = {
    "timetable": "when next sailing leaves arrives morning harbour island crossing",
    "refund": "refund charged twice cancelled voucher dispute money back card",  # the small model fails these
}


@dataclass(frozen=True)
class Call:
    conversation: str
    kind: str
    body: dict[str, Any]


@dataclass
class Provider:
    """Keeps a prefix cache for each model, and bills by it. A word is a token."""

    prices: dict[str, Price] = field(default_factory=PRICES.copy)
    bill_usd: float = 0.0
    _seen: set[int] = field(default_factory=set)

    def usage(self, model: str, messages: list[dict[str, Any]]) -> dict[str, int]:
        prefix, sent, cached = hash(model), 0, 0
        for message in messages:
            prefix, sent = (
                hash((prefix, message["content"])),
                sent + 4 + (message["content"] or "").count(" "),
            )
            cached = sent if prefix in self._seen else cached
            self._seen.add(prefix)
        self.bill_usd += self.prices[model].cost_usd(sent, 30, cached, sent - cached)
        return {
            "input_tokens": sent,
            "output_tokens": 30,
            "cached_input_tokens": cached,
            "cache_write_tokens": sent - cached,
        }


def calls(
    conversations: int, seed: int, *, turns: int = 3, steps: int = 2, drifting: bool = False
) -> Iterator[Call]:
    """Each turn is a question and a tool loop of `steps` calls. A `drifting` one changes subject by turn."""
    random = np.random.default_rng(seed)
    for number in range(conversations):
        messages = [SYSTEM]
        for turn in range(turns):
            kind = list(_WORDS)[(number >> turn if drifting else number) % 2]
            asked = " ".join(random.choice(_WORDS[kind].split(), 9))
            messages = [*messages, {"role": "user", "content": f"Booking {seed}-{number}: {asked}?"}]
            for step in range(steps):
                yield Call(f"{seed}-{number}", kind, {"messages": messages, "tools": TOOLS})
                call = {
                    "id": f"call{turn}x{step}",
                    "type": "function",
                    "function": {"name": "look_up", "arguments": "{}"},
                }
                result = {
                    "role": "tool",
                    "tool_call_id": call["id"],
                    "content": "row " * int(random.integers(20, 120)),
                }
                looked_up = [{"role": "assistant", "content": None, "tool_calls": [call]}, result]
                messages = [
                    *messages,
                    *(looked_up if step < steps - 1 else [{"role": "assistant", "content": "Done."}]),
                ]


def is_right(model: str, call: Call) -> bool:
    return model == "large" or call.kind != "refund"


def log_of(traffic: Iterator[Call]) -> pd.DataFrame:
    """Every model answers every call, in order, as `collect` asks them."""
    provider = Provider()
    return pd.DataFrame(
        {
            "conversation_id": call.conversation,
            "request": request,
            "model": model,
            "finish_reason": "stop",
            "correct": is_right(model, call),
            **provider.usage(model, call.body["messages"]),
        }
        for call in traffic
        for request in [json.dumps(call.body)]
        for model in PRICES
    )


def measure(*command: object) -> tuple[float, float]:
    """Seconds of CPU, and peak GiB."""
    program = Path(sys.executable).with_name("capwise")
    process = subprocess.Popen(
        [program, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def write_log(conversations: int, path: Path) -> None:
    log_of(calls(conversations, 0, turns=5, steps=4)).to_parquet(path)


def main() -> None:
    OUT.mkdir(exist_ok=True)
    price_table(PRICES).to_csv(prices := OUT / "conversation-prices.csv", index=False)
    rows = []
    for size in [int(given) for given in sys.argv[1:]] or [1000, 10_000]:
        with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts from its parent's
            apart.submit(write_log, size, log := OUT / "conversations.parquet").result()
        fit = measure("fit", log, "--prices", prices, "--out", OUT / "conversations")
        cascade = measure("cascade", log, "--prices", prices, "--stage", "small", "--stage", "large")
        rows.append((f"{size:,}", *(f"{value:.3g}" for value in (*fit, *cascade))))
    print_table(
        ("Conversations", "`fit`, CPU seconds", "Peak GiB", "`cascade`, CPU seconds", "Peak GiB"), rows
    )


if __name__ == "__main__":
    main()
