"""One request gets one decision, by whichever way it is asked."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from capwise import Policy, fit, replay_policy
from tests import chats


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    log, folder = chats.generate("metadata", 200), tmp_path_factory.mktemp("routes")
    prices = chats.PRICES.assign(tools=[False, True])
    fit(log, prices, max_stages=1, route_on=["team"], pin=["team=design:small"]).save(folder / "policy")
    return folder


@pytest.fixture(scope="module")
def log():
    return chats.generate("metadata", 60, seed=1)


def test_a_file_of_requests_a_table_and_the_replay_decide_alike(cli, folder, log):
    asked = log.drop_duplicates("question_id")
    bodies = [json.loads(one) for one in asked["request"]]
    lines = (
        json.dumps({"question_id": name, **one})
        for name, one in zip(asked["question_id"], bodies, strict=True)
    )
    (folder / "traffic.jsonl").write_text("\n".join(lines))
    teams = [one.pop("metadata")["team"] for one in bodies]
    table = {"question_id": asked["question_id"], "request": list(map(json.dumps, bodies)), "Team": teams}
    pd.DataFrame(table).to_csv(folder / "table.csv", index=False)
    trace = replay_policy(Policy.load(folder / "policy"), log).trace
    assert set(trace["model"]) == {"small", "large"}
    for name in ("traffic.jsonl", "table.csv"):
        printed = cli("route", folder / "policy", "--input", folder / name, "--json").json
        assert {one["question_id"]: one["model"] for one in printed["routes"]} == dict(
            trace[["question_id", "model"]].to_numpy()
        )
        assert f"Left out: {60 - len(trace)} requests that no model can take" in printed["warnings"][-1]


@pytest.mark.parametrize(("team", "model"), [("design", "small"), ("legal", "large")])
def test_text_that_is_a_chat_body_is_routed_as_one(cli, folder, team, model):
    body = {"messages": [{"role": "user", "content": "Help me?"}], "metadata": {"team": team}}
    printed = cli("route", folder / "policy", json.dumps(body), "--explain", "--json").json
    assert (printed["question"], printed["model"]) == ("Help me?", model)
    assert "[metadata]" in [row["word"] for row in printed["explanation"]["words"]]


def test_other_json_is_a_question_and_a_broken_body_an_error(cli, folder):
    assert cli("route", folder / "policy", '{"a": 1}', "--json").json["question"] == '{"a": 1}'
    assert "The request" in cli("route", folder / "policy", '{"messages": [').err


def test_routing_one_request_loads_no_table_library(router):
    code = f"""import sys
from capwise.cli.app import app
app(["route", {str(router)!r}, '[{{"role": "user", "content": "Hi"}}]'], standalone_mode=False)
assert not {{"pandas", "pyarrow", "scipy"}} & set(sys.modules)"""
    assert "Predicted" in subprocess.check_output([sys.executable, "-c", code], text=True)
