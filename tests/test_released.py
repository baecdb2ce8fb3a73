"""What a release stored still opens, whole, and a stored policy keeps its id and its decisions."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from capwise import CapwiseError, Policy, read_log, replay_policy
from capwise.collect.journal import Journal
from capwise.policy.decisions import read_records

FIXTURES = Path(__file__).parent / "fixtures"


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("version", ["v1", "v2", "v2-ladder", "v3"])
def test_a_stored_policy_keeps_its_id_and_its_decisions(version, tmp_path):
    stored = FIXTURES / version
    Policy.load(stored / "policy").save(tmp_path / "again")
    for policy in map(Policy.load, (stored / "policy", tmp_path / "again")):
        for then in lines(stored / "routes.jsonl"):
            now = policy.within(then.get("max_drop")).route(
                then["request"], cap=then.get("cap"), budget=then.get("budget")
            )
            assert policy.id == then["policy_id"]
            assert now.id == then["plan_id"] if "plan_id" in then else str(now) == then["plan"]
            if "familiar" in then:
                assert (now.familiar, now.input_tokens) == (then["familiar"], then["input_tokens"])
                assert now.predicted_success == pytest.approx(then["predicted_success"], abs=1e-4)
                assert now.predicted_cost_usd == pytest.approx(then["predicted_cost_usd"], rel=1e-4)


@pytest.mark.parametrize("version", ["v1", "v2-ladder", "v3"])
def test_its_learned_checks_make_the_same_calls_on_a_stored_table(version):
    stored = FIXTURES / version
    table = FIXTURES / ("v2-ladder" if version == "v3" else version) / "outcomes.parquet"
    trace = replay_policy(Policy.load(stored / "policy"), table).trace
    then = pd.read_csv(stored / "trace.csv")
    assert trace[then.columns].to_numpy().tolist() == then.to_numpy().tolist()


def test_a_version_2_policy_keeps_its_mix_its_pins_and_its_forecast():
    policy = Policy.load(FIXTURES / "v2-ladder" / "policy")
    then = json.loads(gzip.decompress((FIXTURES / "v2-ladder" / "results.json.gz").read_bytes()))["fit"]
    assert (len(policy.ladder), [pin.models for pin in policy.pins]) == (9, [("small", "medium")])
    assert dict(zip(map(str, policy.plans), policy.plan_shares, strict=True)) == pytest.approx(
        {row["plan"]: row["share"] for row in then["plans"]}
    )
    assert {name: getattr(policy.forecast, name) for name in then["forecast"]} == then["forecast"]
    with pytest.raises(CapwiseError, match=r"no bounds .* fit it again"):
        policy.within(2)


@pytest.mark.parametrize(("version", "rows"), [("v1", 270), ("v2-ladder", 720)])
def test_a_stored_table_opens_whole(version, rows):
    path = FIXTURES / version / "outcomes.parquet"
    log, raw = read_log(path), pd.read_parquet(path)
    assert len(log.table) == rows
    for name in ("question", "model", "output_tokens", "correct", "response", "reference"):
        assert log.frame()[name].tolist() == raw[name].tolist()


@pytest.mark.parametrize(("version", "cost_usd"), [("v1", 0.005595), ("v2-ladder", 0.000144)])
def test_a_stored_journal_opens_whole(version, cost_usd):
    journal = Journal(FIXTURES / version / "journal.jsonl")
    assert (len(journal.entries), journal.damaged_lines) == (8, 0)
    assert sum(entry.cost_usd for entry in journal.entries) == pytest.approx(cost_usd, abs=1e-6)


@pytest.mark.parametrize(("version", "records"), [("v1", 40), ("v2-ladder", 12)])
def test_a_stored_decision_log_opens_whole(version, records):
    warnings = []
    assert len(list(read_records(FIXTURES / version / "decisions.jsonl", warnings))) == records
    assert warnings == []


def test_results_keep_what_scripts_read_of_every_version(cli, tmp_path):
    stored = FIXTURES / "v1"
    now = cli(
        "study", stored / "outcomes.parquet", "--prices", stored / "prices.csv", "--out", tmp_path, "--json"
    )
    written = [(FIXTURES / version / "results.json").read_bytes() for version in ("v1", "v2")]
    written += [
        gzip.decompress((FIXTURES / one / "results.json.gz").read_bytes()) for one in ("v2-ladder", "v3")
    ]
    for then in map(json.loads, written):
        assert then.keys() <= now.json.keys()
        for part in ("held_out", "standing"):
            assert then["fit"][part].keys() <= now.json["fit"][part].keys()
