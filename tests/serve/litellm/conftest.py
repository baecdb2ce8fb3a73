"""Real LiteLLM proxies, each started on an exported folder."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import httpx2
import openai
import pytest

from capwise.core.price import Price, Tier
from capwise.plans.plan import Plan, Stage
from capwise.plans.spec import parse_check
from capwise.policy.fixed import fixed_policy
from capwise.policy.limits import Pin
from capwise.policy.policy import Policy
from capwise.serve.litellm.export import export_litellm
from tests.serve.serving import asking, lines_of, until
from tests.serve.streaming import StreamingUpstream
from tests.upstream import completion

# It is given what LiteLLM's own spend tracking is given, which needs a database.
_SPY = """
import json
import sys
import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy.auth.auth_checks import is_model_cost_zero

class Spy(CustomLogger):
    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        call = kwargs["standard_logging_object"]
        row = {name: call[name] for name in ("id", "model_group", "response_cost")}
        row["key"] = call["metadata"]["user_api_key_hash"]
        row["waives_budgets"] = is_model_cost_zero("capwise", proxy_server.llm_router)
        with open("spend.jsonl", "a") as file:
            file.write(json.dumps(row) + "\\n")

spy = Spy()

# LiteLLM's finalizer of streams sets a context variable. Before Python 3.12 the collector can run it in the
# middle of setting another, which now and then crashes the interpreter, with or without a policy.
if sys.version_info < (3, 12):
    del litellm.CustomStreamWrapper.__del__
"""


@dataclass
class Proxy:
    client: openai.OpenAI
    http: httpx2.Client
    upstream: StreamingUpstream
    policy: Policy
    folder: Path

    def ask(self, content, model="capwise", **options):
        calls = self.client.chat.completions.with_raw_response
        return calls.create(model=model, messages=asking(content), **options)


@pytest.fixture(scope="session")
def executable():
    if path := os.environ.get("CAPWISE_LITELLM"):
        return path
    reason = "CAPWISE_LITELLM is not set: run the tests through scripts/litellm.sh"
    if os.environ.get("CAPWISE_REQUIRE_LIVE") == "1":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def start_proxy(executable, tmp_path_factory):
    with ExitStack() as stack:

        def start(policy, models):
            """`models` are the tables of a models' file."""
            folder, upstream = tmp_path_factory.mktemp("litellm"), StreamingUpstream()
            stack.callback(upstream.close)
            config = folder / "out" / "config.yaml"
            (folder / "models.toml").write_text(f'[defaults]\nbase_url = "{upstream.url}"\n{models}')
            export_litellm(policy, config.parent, config=folder / "models.toml")
            config.with_name("spy.py").write_text(_SPY)
            config.write_text(config.read_text().replace("capwise_hook.hook", "capwise_hook.hook, spy.spy"))
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            key = f"sk-{os.urandom(16).hex()}"
            keys = {"MEDIUM_KEY": "sk-medium", "OPENAI_API_KEY": "sk-openai", "LITELLM_MASTER_KEY": key}
            process = subprocess.Popen(
                [executable, "--host", "127.0.0.1", "--port", str(port), "--config", config],
                env=os.environ | keys | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
                cwd=folder,
                stdout=stack.enter_context((folder / "output").open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            deadline = time.monotonic() + 300
            while "Uvicorn running on" not in (output := (folder / "output").read_text()):
                assert process.poll() is None, output
                assert time.monotonic() < deadline, output
                time.sleep(0.5)
            url, headers = f"http://127.0.0.1:{port}/v1", {"authorization": f"Bearer {key}"}
            http = stack.enter_context(httpx2.Client(base_url=url, headers=headers, timeout=120))
            client = openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http)
            return Proxy(client, http, upstream, Policy.load(config.with_name("policy")), folder)

        yield start


MODELS = """
[models.small]
model = "tiny-v2"
prompt = "{question} Be quick."
temperature = 0
extra_body = {top_k = 1}
[models.medium]
model = "gpt-4o"  # which LiteLLM has a price of its own for
api_key_env = "MEDIUM_KEY"
"""
PRICES = {"small": Price(1, 2), "medium": Price(3, 5, tiers=(Tier(200_000, 6, 10),), images=False)}
_IDS = count()


@pytest.fixture(scope="session")
def started(start_proxy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade") / "policy"
    plan = Plan((Stage("small", 8, parse_check("request")), Stage("medium", 64)))
    manifest, parts = fixed_policy(plan, PRICES)
    Policy(replace(manifest, pins=(Pin("region", "eu", ("medium",)),)), parts).save(folder)
    return start_proxy(folder, MODELS)


@pytest.fixture
def proxy(started):
    started.upstream.script.clear()
    started.upstream.requests.clear()
    started.upstream.script.append(stage := reply())
    ids = {started.ask("Hello").parse().id, stage.body["id"]}  # a reply clears the count of failures
    until(lambda: ids <= {row["id"] for row in spend(started)})
    started.upstream.requests.clear()
    for name in ("decisions.jsonl", "spend.jsonl"):
        (started.folder / name).unlink()
    return started


def spend(proxy, at_least=0):
    return lines_of(proxy.folder / "spend.jsonl", at_least)


def records(proxy, at_least=1):
    return lines_of(proxy.folder / "decisions.jsonl", at_least)


def reply(*arguments, **message):
    response = completion(*arguments, model="gpt-4o", **message)
    response.body["id"] = f"chatcmpl-{next(_IDS)}"
    return response
