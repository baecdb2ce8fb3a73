"""A pinned request reaches no other model, however it is spelt and whatever is reloaded."""

import json
import signal
from dataclasses import replace

import pytest

from capwise import CapwiseError, Policy, compose_plan
from capwise.policy.fixed import fixed_policy
from capwise.policy.limits import Pin, dropped_pins
from capwise.serve.litellm.export import export_litellm
from tests.serve.serving import PRICES, as_program, lines_of

OSLO = Pin("site", "oslo", ("small", "medium"))


def save(folder, *pins):
    manifest, parts = fixed_policy(compose_plan(["large", "medium", "small"]), PRICES)
    Policy(replace(manifest, pins=pins), parts).save(folder, drop_pins=True)
    return folder


@pytest.mark.parametrize(
    "metadata",
    [
        {"Site": "OSLO"},
        {"site": "bergen", " SITE ": ["oslo"]},
        '{"site": "oslo"}',
        {"site": '["oslo"]'},
        {"tags": {"site": "oslo"}},
        "site=oslo",
    ],
    ids=range(6),
)
def test_a_pin_holds_in_any_spelling_and_the_mirrors_rows_carry_it(serve, upstream, tmp_path, metadata):
    outcomes = tmp_path / "outcomes.jsonl"
    gateway = serve(policy=save(tmp_path / "policy", OSLO), mirror=1, outcomes=outcomes)
    gateway.post(metadata=metadata).raise_for_status()
    assert [json.loads(row["allowed_models"]) for row in lines_of(outcomes, 2)] == [["medium", "small"]] * 2
    assert {model for model, _ in upstream.calls} == {"small", "medium"}
    assert gateway.post(metadata={"site": "bergen", "to": "oslo"}).headers["x-capwise-model"] == "large"
    assert not any("allowed_models" in row for row in lines_of(outcomes, 5)[2:])


def test_a_pin_is_dropped_if_it_is_gone_or_wider():
    narrower, wider = Pin("Site", "Oslo", ("small",)), replace(OSLO, models=("small", "large"))
    assert [dropped_pins([OSLO], new) for new in ([], [wider], [narrower], [wider, OSLO])] == [
        [OSLO],
        [OSLO],
        [],
        [],
    ]


def test_a_reload_that_drops_a_pin_is_refused(upstream, tmp_path):
    policy = save(tmp_path / "policy", OSLO)
    with as_program(policy, tmp_path / "log", "--base-url", upstream.url) as gateway:
        gateway.ask()
        save(policy)
        gateway.process.send_signal(signal.SIGHUP)
        assert "metadata.site = oslo" in gateway.said("The reload is refused")
        assert gateway.post(metadata={"site": "oslo"}).headers["x-capwise-model"] != "large"


def test_an_export_that_drops_a_pin_is_refused_and_a_private_policy_stays_private(upstream, tmp_path):
    policy, out = save(tmp_path / "policy", OSLO), tmp_path / "out"
    (policy / "policy.json").chmod(0o600)
    export_litellm(policy, out, base_url=upstream.url)
    assert (out / "policy" / "policy.json").stat().st_mode & 0o077 == 0
    with pytest.raises(CapwiseError, match="drops that pin"):
        export_litellm(save(policy), out, base_url=upstream.url)
