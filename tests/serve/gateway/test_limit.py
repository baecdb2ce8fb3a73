"""Serving another point of a fitted policy's ladder."""

import signal

import pytest

from capwise.policy.policy import Policy
from capwise.study.fit import fit
from tests.serve.serving import as_program, asking
from tests.tables import PRICES, planted


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    path = tmp_path_factory.mktemp("strict") / "policy"
    fit(planted(), PRICES, max_drop=0.1, max_stages=1).save(path)
    return path


def test_a_limit_picks_the_point_and_lasts_through_a_reload(strict, upstream, tmp_path):
    policy, questions = Policy.load(strict), planted(30, seed=1)["question"].unique()
    own, loose = ([one.route(text).id for text in questions] for one in (policy, policy.within(60, 0.8)))
    flags = "--base-url", upstream.url, "--max-drop", "60", "--confidence", "0.8"
    with as_program(strict, tmp_path / "log", *flags) as gateway:
        assert "--confidence 0.8" in gateway.said("--max-drop 60")
        gateway.ask(messages=asking(questions[0]))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.said("Reloaded")
        for text in questions[1:]:
            gateway.ask(messages=asking(text))
    assert [record["plan_id"] for record in gateway.records()] == loose != own
    assert {(record["max_drop_points"], record["confidence"]) for record in gateway.records()} == {(60, 0.8)}


def test_the_log_has_the_policys_own_limit_but_none_under_a_budget(serve, strict):
    for settings, limit in (({}, 0.1), ({"budget": 5}, None)):
        gateway = serve(policy=strict, **settings)
        gateway.ask()
        assert gateway.records()[0]["max_drop_points"] == limit


def test_an_export_keeps_its_limit(cli, strict, upstream, tmp_path):
    cli(
        "export", strict, "--litellm", "--base-url", upstream.url, "--out", tmp_path / "out", "--max-drop", 60
    )
    assert ", max_drop=60.0)" in (tmp_path / "out" / "capwise_hook.py").read_text()
