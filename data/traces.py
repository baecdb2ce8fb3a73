"""Write traces.jsonl: generated chats with an arithmetic helper, in the fields of Langfuse's export."""

import json
import random
from pathlib import Path


def generation(session: int, turn: int, messages: list[dict[str, str]], reply: str) -> str:
    fields = {
        "id": f"g{session}-{turn}",
        "trace_id": f"t{session}-{turn}",
        "session_id": f"chat-{session}",
        "type": "GENERATION",
        "start_time": f"2026-11-09 09:{session:02}:{20 * turn:02}",
        "provided_model_name": "large",
        "input": json.dumps(messages),
        "output": json.dumps({"role": "assistant", "content": reply}),
        "usage_details": {"input": 30 + 15 * len(messages), "output": 12},
    }
    return json.dumps(fields) + "\n"


def main() -> None:
    numbers, lines = random.Random(0), []
    for session in range(30):
        messages: list[dict[str, str]] = []
        for turn in range(1 + session % 2):
            a, b = numbers.randint(2, 30), numbers.randint(2, 30)
            messages.append({"role": "user", "content": f"What is {a} + {b}?"})
            lines.append(generation(session, turn, messages, f"{a} + {b} = {a + b}"))
            messages.append({"role": "assistant", "content": f"{a} + {b} = {a + b}"})
    Path(__file__).with_suffix(".jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
