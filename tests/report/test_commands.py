"""Every command that the page can show is run, against a mock of the models."""

import html
import json
import re
import shlex
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from capwise import Policy, run_study, write_study
from capwise.core.price import Price
from capwise.plans.plan import Plan, Stage
from capwise.report.commands import Files, models_to_fill_in
from capwise.study.derived_caps import DerivedCaps, verify_command
from tests.serve.serving import as_program
from tests.tables import PRICES, planted

FOLDER = Path("my study $x")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CAPWISE_TOKEN", raising=False)


@pytest.fixture(scope="module")
def budgeted():
    return run_study(planted(150).assign(domain="one"), PRICES, max_stages=1, budget=0.3)


def written(study, upstream, **options):
    """The page's text, once the user has filled in models.toml."""
    write_study(study, FOLDER, **options)
    config = FOLDER / "models.toml"
    config.write_text(config.read_text().replace('base_url = ""', f'base_url = "{upstream.url}"'))
    return (FOLDER / "report.html").read_text("utf-8")


def commands(page):
    return [html.unescape(one) for one in re.findall('<code class="command">(.*?)</code>', page)]


@pytest.mark.parametrize("name", ["study", "budgeted"])
def test_each_option_is_what_its_command_serves(request, name, upstream):
    study = request.getfixturevalue(name)
    page = written(study, upstream)
    options = json.loads(re.search('id="what-if-data">(.*?)</script>', page)[1])["points"]
    assert len(options) > 1
    assert [one["command"] for one in options if one["chosen"]] == commands(page)[:1]
    questions = planted(30, seed=5)["question"].unique()
    for number, option in enumerate(options):
        program, command, folder, *flags = shlex.split(option["command"])
        assert (program, command, "--budget" in flags) == ("capwise", "serve", False)
        point = Policy.load(folder).within(float(flags[-1]) if "--max-drop" in flags else None)
        assert (point.forecast.cost_usd, point.forecast.accuracy) == pytest.approx(
            (option["cost_usd"], option["accuracy"])
        )
        upstream.requests.clear()
        with as_program(folder, Path(f"{number}.jsonl"), *flags) as gateway:
            for question in questions:
                assert gateway.post(messages=[{"role": "user", "content": question}]).status_code == 200
        called = [(one.body["model"], one.cap) for one in upstream.requests]
        assert called == [(arm.model, arm.cap) for one in questions for arm in point.route(one).arms]


def test_the_command_that_tests_derived_caps_runs(study, upstream, cli):
    Path("my logs").mkdir()
    planted(6).to_csv(log := Path("my logs/log.csv"), index=False)
    capped = study.policy.arms[0]
    caps = DerivedCaps((str(capped),), 0.5, 0.1, 0.0, verify_command(study.fit.grid, [capped]))
    page = written(replace(study, fit=replace(study.fit, derived_caps=caps)), upstream, inputs=[log])
    run = cli(*shlex.split(commands(page)[1])[1:])
    assert run.code == 0, run.err
    assert capped.cap in {request.cap for request in upstream.requests}


def test_models_toml_must_be_filled_in_and_is_never_replaced(study, cli):
    write_study(study, FOLDER)
    refused = cli("serve", FOLDER / "policy", "--config", FOLDER / "models.toml")
    assert (refused.code, "base_url" in refused.err) == (2, True)
    (FOLDER / "models.toml").write_text("# mine")
    write_study(study, FOLDER)
    assert (FOLDER / "models.toml").read_text() == "# mine"


def test_a_given_config_is_named_and_no_other_is_written(study):
    write_study(study, "out", config="ours.toml")
    assert commands(Path("out/report.html").read_text("utf-8"))[0].endswith("--config ours.toml")
    assert not Path("out/models.toml").exists()


def test_any_models_name_stays_a_name():
    name = 'a.b"\\\n\x7f[é😀]'
    policy = Policy.fixed(Plan((Stage(name, None),)), {name: Price(1, 2)})
    assert tomllib.loads(models_to_fill_in(policy))["models"] == {name: {"model": name}}
    assert Files(Path("a b")).serve(policy, 0.5) == "capwise serve 'a b' --config models.toml --max-drop 0.5"
