import math
from datetime import UTC, datetime

import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.policy.decisions import Feedback
from capwise.policy.policy import Policy
from capwise.serve.monitor import monitor
from capwise.study.fit import fit
from tests.serve.records import call, record
from tests.serve.serving import save_policy
from tests.tables import PRICES, planted

NOW = datetime(2026, 1, 2, tzinfo=UTC)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_policy(tmp_path_factory.mktemp("canary") / "policy", "small@64")


@pytest.fixture(scope="module")
def policy(folder):
    return Policy.load(folder)


@pytest.fixture
def traffic(policy):
    def conversations(group, count, success=None, calls=1, start=0, **fields):
        """Records, and a label for each request. The policy's calls cost a quarter of the baseline's."""
        lines = []
        for number in range(start, start + count):
            cost = (1 + number % 2) * (0.001 if group == "policy" else 0.004)
            for turn in range(calls):
                ids = {"request_id": f"cw-{group}-{number}-{turn}", "conversation_id": f"{group}-{number}"}
                known = {"version": 3, "policy_id": policy.id, "group": group, "cost_usd": cost}
                lines.append(record(**ids | known | fields))
                if success is not None:
                    correct = number - start < success * count
                    lines.append(Feedback(request_id=ids["request_id"], time=NOW, correct=correct))
        return lines

    return conversations


@pytest.fixture
def write(tmp_path):
    def log(*parts):
        path = tmp_path / "decisions.jsonl"
        path.write_text("".join(f"{line.model_dump_json()}\n" for part in parts for line in part))
        return path

    return log


@pytest.mark.parametrize(
    ("success", "verdict", "code"), [(0.87, "worse", 1), (0.935, "undecided", 0), (0.98, "within", 0)]
)
def test_the_verdict_is_the_first_line_and_sets_the_exit_code(
    cli, folder, traffic, write, success, verdict, code
):
    log = write(traffic("policy", 1000, success), traffic("baseline", 1000, 0.97))
    run = cli("monitor", folder, log, "--tolerance", 3)
    assert (run.code, run.out.split()[:2]) == (code, ["Canary:", verdict])
    assert "--tolerance stands in" in run.out
    assert max(map(len, run.out.splitlines())) <= 80
    canary = cli("monitor", folder, log, "--tolerance", 3, "--json").json["canary"]
    assert (canary["verdict"], canary["limit_points"], canary["limit_source"]) == (verdict, 3, "tolerance")
    assert canary["drop_points_low"] < canary["drop_points"] == pytest.approx(97 - 100 * success)
    assert canary["saving_low"] < canary["saving"] == pytest.approx(0.75)
    assert (canary["more_labels"] is not None) == (verdict == "undecided")


def test_without_labels_it_is_undecided_and_with_one_group_there_is_none(cli, folder, policy, traffic, write):
    run = cli("monitor", folder, write(traffic("policy", 3), traffic("baseline", 1)))
    assert run.out.startswith("Canary: undecided")
    assert "Label a random sample" in run.out
    assert "nan" not in run.out
    assert monitor(policy, [write(traffic("policy", 40, 0.9))]).canary is None


def test_a_conversation_counts_once_however_many_calls_it_has(policy, traffic, write):
    def canary(calls, **fields):
        groups = traffic("policy", 60, 0.8, calls, **fields), traffic("baseline", 60, 0.95, calls, **fields)
        return monitor(policy, [write(*groups)]).canary

    short, long = canary(1), canary(20)
    assert (long.verdict, long.policy_labels, long.drop_points_low) == (
        "undecided",
        60,
        short.drop_points_low,
    )
    older = canary(20, version=2, conversation_id=None)
    assert (older.verdict, older.policy_labels) == ("worse", 1200)


def test_a_policy_that_takes_more_calls_saves_less(cli, folder, policy, traffic, write):
    cached = [call(input_tokens=100, cached_input_tokens=80), call(input_tokens=60)]
    log = write(traffic("policy", 40, 0.5, calls=6), traffic("baseline", 40, 1, calls=2))
    result = monitor(policy, [log])
    own = result.groups.set_index("group").loc["policy"]
    assert result.canary.saving == pytest.approx(0.25)
    assert (own["conversations"], own["conversation_accuracy"]) == (40, 0.5)
    assert (own["cost_usd"], own["cost_per_conversation_usd"]) == pytest.approx((0.0015, 0.009))
    assert "Conversations" in cli("monitor", folder, log).out
    log = write([record(policy_id=policy.id, calls=cached)])
    assert monitor(policy, [log]).cached_share == 0.5
    assert "Cached input" in cli("monitor", folder, log).out


def test_a_conversations_own_label_wins_and_the_table_corrects_feedback(policy, traffic, write):
    said = [Feedback(conversation_id=f"policy-{number}", time=NOW, correct=0) for number in (0, 1)]
    mirrored = [Feedback(conversation_id="policy-2", time=NOW, correct=0, model="other")]
    log = [write(traffic("policy", 4, 1, calls=2), said, mirrored)]
    assert monitor(policy, log).groups["conversation_accuracy"][0] == 0.5
    table = pd.DataFrame({"Conversation ID": ["policy-1", "gone"], "correct": ["yes", "no"]})
    result = monitor(policy, log, labels=table)
    assert (result.groups["conversation_accuracy"][0], result.groups["accuracy"][0]) == (0.75, 1)
    assert "conversations that are not among these are left out: 1" in result.warnings[0]


def test_a_row_with_both_ids_labels_its_request(policy, traffic, write):
    table = {"request_id": ["cw-policy-0-0", "cw-policy-0-1", None], "correct": [1, 0, 1]}
    table["conversation_id"] = ["policy-0", "policy-0", "policy-1"]
    groups = monitor(policy, [write(traffic("policy", 2, calls=2))], labels=pd.DataFrame(table)).groups
    assert (groups["accuracy"][0], groups["conversation_accuracy"][0]) == (0.5, 0.75)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["policy-0", "policy-0"], "row 2: this conversation already has a different label"),
        (["policy-0", " "], "row 2: this label has no request_id or conversation_id"),
        (["x", "y"], "No conversation_id in --labels"),
    ],
)
def test_bad_labels_of_conversations_are_a_clear_error(policy, traffic, write, ids, message):
    table = pd.DataFrame({"conversation_id": ids, "correct": [1, 0]})
    with pytest.raises(CapwiseError, match=message):
        monitor(policy, [write(traffic("policy", 2))], labels=table)


def test_a_conversation_that_both_groups_answered_belongs_to_neither(policy, traffic, write):
    moved = traffic("policy", 1, 0, start=99, conversation_id="baseline-0")
    result = monitor(policy, [write(traffic("policy", 5, 1), traffic("baseline", 5, 1), moved)])
    assert (result.canary.policy_labels, result.canary.baseline_labels, result.canary.drop_points) == (
        5,
        4,
        0,
    )
    assert "both groups answered" in result.warnings[0]


def test_an_unknown_cost_is_missing_and_never_zero(cli, folder, policy, traffic, write):
    unpriced = {"request_id": "cw-x", "cost_usd": None, "policy_id": policy.id, "version": 3}
    unknown = [
        record(**unpriced, conversation_id="policy-0", calls=[call(cost_usd=None, cost_estimated=True)])
    ]
    log = write(traffic("policy", 2), unknown, traffic("baseline", 2))
    result = monitor(policy, [log])
    own = result.groups.set_index("group").loc["policy"]
    assert math.isnan(result.spend_usd)
    assert (result.known_spend_usd, result.unknown_cost_requests) == pytest.approx((0.015, 1))
    assert (own["cost_usd"], own["cost_per_conversation_usd"]) == pytest.approx((0.0015, 0.002))
    assert "The cost of 1 of them is unknown" in cli("monitor", folder, log).out
    assert "Saving: unknown" in cli("monitor", folder, write(unknown, traffic("baseline", 2))).out
    assert "Their cost is unknown" in cli("monitor", folder, write(unknown)).out


def test_a_withheld_tool_call_is_no_outage_and_no_success(policy, traffic, write):
    lines = traffic("policy", 1, 1, status="failed", model=None)
    lines[0] = lines[0].model_copy(update={"calls": (call("rejected"),)})
    observed = {figure.name: figure.observed for figure in monitor(policy, [write(lines)]).figures}
    assert (observed["error_rate"], observed["exhausted_rate"], observed["accuracy"]) == (0, 1, 0)


@pytest.fixture(scope="module")
def bounded():
    return fit(planted(), PRICES, max_drop=1, max_stages=1)


def served_at(point, policy, count=300, **fields):
    """Requests that cost what `point` forecasts, and one of the baseline's."""
    said = {"version": 3, "policy_id": policy.id, "cost_usd": point.forecast.cost_usd} | fields
    return [record(number, **said) for number in range(count)] + [record(count, **said, group="baseline")]


def test_the_limit_and_the_forecast_are_those_of_the_point_that_was_served(bounded, write):
    policy, other = bounded, bounded.within(max_drop=30)
    assert other.forecast.cost_usd < 0.7 * policy.forecast.cost_usd
    logged = {"max_drop_points": 30, "confidence": other.confidence}
    result = monitor(policy, [write(served_at(other, policy, **logged))])
    assert (result.canary.limit_points, result.canary.limit_source) == (30, "policy")
    assert (result.figures[0].forecast, result.figures[0].verdict) == (other.forecast.cost_usd, "ok")

    unsaid = monitor(policy, [write(served_at(other, policy))])
    assert (unsaid.canary.limit_points, unsaid.figures[0].verdict) == (1, "drift")
    paced = monitor(policy, [write(served_at(other, policy, operating_point=1.0))], tolerance_points=4)
    assert (paced.canary.limit_points, paced.canary.limit_source) == (4, "tolerance")


def test_a_baseline_other_than_the_policys_is_pointed_out(bounded, write):
    for model, warned in ((bounded.baseline.model, False), ("another", True)):
        result = monitor(bounded, [write(served_at(bounded, bounded, 1, model=model))])
        assert any("limit counts from" in warning for warning in result.warnings) == warned


def test_a_forecast_for_whole_tasks_is_compared_by_conversation(bounded, traffic, write, monkeypatch):
    monkeypatch.setattr(Policy, "unit", "task")
    lines = traffic("policy", 40, calls=4, policy_id=bounded.id, cost_usd=bounded.forecast.cost_usd / 4)
    labels = pd.DataFrame({"conversation_id": ["policy-0", "policy-1"], "correct": [1, 0]})
    cost, success, *_ = monitor(bounded, [write(lines)], labels=labels).figures
    assert (cost.observed, cost.requests, cost.verdict) == (pytest.approx(cost.forecast), 40, "ok")
    assert success.observed == 0.5
