"""The latency that `capwise serve` adds to a call, against what a LiteLLM proxy adds.

Usage: scripts/litellm.sh -- python experiments/gateway_latency.py [ROUNDS]
Each round sends one 500-character question directly, through the gateway and through LiteLLM, in random
order, to a generated upstream that answers at once with 20 tokens. The gateway routes with a fitted policy,
and keeps its log and metrics. LiteLLM forwards to one fixed model, with no hook or database.
Each one's CPU time for a request is shown too, since other load on the machine changes that less.
Exits 1 if the gateway's median addition is over half of LiteLLM's.
"""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import gateway_rig as rig
import numpy as np

TARGET = 1 / 2
WARM_UP = 50
KEY = f"sk-{os.urandom(16).hex()}"


async def measure(ports: dict[str, int], questions: list[str], rounds: int, stream: bool) -> dict[str, list]:
    seconds, order = {name: [] for name in ports}, random.Random(0)
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}) as session:
        for number in range(WARM_UP + rounds):
            messages = [{"role": "user", "content": questions[number % len(questions)]}]
            body = {"model": "capwise", "messages": messages, "stream": stream}
            for name in order.sample(list(ports), len(ports)):
                await asyncio.sleep(0.01)  # LiteLLM works on after replying, which must not slow the next
                url, started = f"http://127.0.0.1:{ports[name]}/v1/chat/completions", time.perf_counter()
                async with session.post(url, json=body) as response:
                    text = await response.text()
                seconds[name].append(time.perf_counter() - started)
                if response.status != 200 or "Answer:" not in text:
                    sys.exit(f"{name} answered {response.status}: {text}")
    return {name: values[WARM_UP:] for name, values in seconds.items()}


def cpu_s(processes) -> np.ndarray:
    return np.array([sum(process.cpu_times()[:2]) for process in processes])


def main(rounds: int) -> bool:
    litellm = os.environ.get("CAPWISE_LITELLM") or sys.exit("Run this through scripts/litellm.sh.")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        folder = Path(scratch)
        policy, questions = rig.fitted_policy(folder / "policy", budget=5, max_stages=1)
        ports = {name: rig.free_port() for name in ("direct", "capwise", "litellm")}
        url = f"http://127.0.0.1:{ports['direct']}/v1"
        forward = {"model": "openai/small", "api_base": url, "api_key": "none"}
        config = {"model_list": [{"model_name": "capwise", "litellm_params": forward}]}
        (folder / "litellm.yaml").write_text(json.dumps(config))
        commands = {
            "direct": (sys.executable, rig.__file__, ports["direct"], 0),
            "capwise": (rig.CAPWISE, "serve", "policy", "--base-url", url, "--port", ports["capwise"]),
            "litellm": (
                litellm,
                *f"--host 127.0.0.1 --port {ports['litellm']} --config litellm.yaml".split(),
            ),
        }
        env = os.environ | {"CAPWISE_TOKEN": KEY, "LITELLM_MASTER_KEY": KEY}
        env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        processes = {}
        for name, command in commands.items():
            processes[name] = servers.enter_context(
                rig.running(ports[name], folder / f"{name}.txt", *command, env=env, cwd=folder)
            )

        plans = {str(policy.route(question)) for question in questions}
        print(f"{rounds:,} rounds; the policy gives these questions {len(plans)} plans. Times in ms.")
        print(f"{'':16}{'direct':>8}{'capwise adds':>14}{'LiteLLM adds':>14}{'ratio':>8}")
        met = True
        for stream in (False, True):
            kind, proxies = "streamed" if stream else "plain", (processes["capwise"], processes["litellm"])
            before = cpu_s(proxies)
            seconds = asyncio.run(measure(ports, questions, rounds, stream))
            own_cpu, their_cpu = (cpu_s(proxies) - before) * 1000 / (WARM_UP + rounds)
            for label, share in (("median", 0.5), ("p95", 0.95)):
                direct, ours, theirs = (np.quantile(seconds[name], share) * 1000 for name in ports)
                ratio = (ours - direct) / (theirs - direct)
                met &= label != "median" or ratio <= TARGET
                name = f"{kind} {label}"
                print(f"{name:16}{direct:8.2f}{ours - direct:14.2f}{theirs - direct:14.2f}{ratio:8.2f}")
            print(f"{kind + ' CPU':24}{own_cpu:14.2f}{their_cpu:14.2f}{own_cpu / their_cpu:8.2f}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    return met


if __name__ == "__main__":
    sys.exit(0 if main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000) else 1)
