"""Real LiteLLM proxies, each started on an exported folder."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
import pytest

from capwise.policy.policy import Policy
from capwise.serve.litellm.export import export_litellm
from tests.serve.serving import asking
from tests.serve.streaming import StreamingUpstream

# It is given what LiteLLM's own spend tracking is given, which needs a database.
_SPY = """
import json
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


@pytest.fixture(scope="module")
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
