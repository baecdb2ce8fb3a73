import json

import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from tests.outcomes.logs import LOGS, kinds, warned, write_jsonl

SPEND = json.loads((LOGS / "litellm-spend.json").read_text())


@pytest.mark.parametrize(
    "saved", ["litellm-standard.jsonl", "litellm-spend.json", "page.json", "export.csv", "each"]
)
def test_payloads_and_spend_logs_read_alike(tmp_path, saved):
    (tmp_path / "page.json").write_text(json.dumps({"data": SPEND, "total": 3}))
    pd.DataFrame(SPEND).map(lambda v: json.dumps(v) if isinstance(v, dict) else v).to_csv(
        tmp_path / "export.csv"
    )
    (tmp_path / "each").mkdir()
    for at, line in enumerate((LOGS / "litellm-standard.jsonl").read_text().splitlines()):
        (tmp_path / "each" / f"{at}.json").write_text(json.dumps(json.loads(line), indent=1))
    log = read_log((LOGS if saved.startswith("litellm") else tmp_path) / saved)
    assert (len(log.table), kinds(log)) == (3, {"gpt-4o-mini": {"truncated": 1, "failed": 1}})
    first = log.frame().loc[0]
    assert first[["max_tokens", "input_tokens", "output_tokens", "cost_usd", "latency_s"]].tolist() == [
        32,
        30,
        12,
        1.17e-05,
        0.8,
    ]
    assert (first["question"][:17], first["response"][-4:]) == ("A shelf holds 130", "135.")
    assert json.loads(first["request"])["messages"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("name", ["standard", "spend"])
def test_what_a_real_proxy_wrote(name):
    log = read_log(LOGS / f"litellm-recorded-{name}.jsonl")
    each = {"truncated": 1, "failed": 1}
    assert kinds(log) == {"hosted_vllm/tiny": each, "openai/gpt-4o-mini": each}
    # The proxy adds the HTTP headers, which differ, to the client's metadata.
    assert log.table["question_id"][0] == log.table["question_id"][1]
    assert json.loads(log.column("request")[0])["metadata"] == {"region": "eu"}
    assert (log.logprob[0], log.calls_tools.sum()) == (pytest.approx(-0.3), 1)
    assert warned(log, "Left out 1 LiteLLM call, since LiteLLM's cache answered")
    assert warned(log, "shortened the text of 1 call") == (name == "spend")


def test_spend_logs_without_prompts_name_the_setting(tmp_path):
    with pytest.raises(CapwiseError, match="store_prompts_in_spend_logs"):
        read_log(write_jsonl(tmp_path / "a.jsonl", [row | {"proxy_server_request": "{}"} for row in SPEND]))
