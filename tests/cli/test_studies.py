import json
import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pytest

import capwise
from tests.tables import FLAT, PRICES, planted

COOKING = "Tell me about recipe oven flour bake sugar dough, case 12?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    planted(120).to_csv(folder / "log.csv", index=False)
    planted(60, seed=3).to_csv(folder / "later.csv", index=False)
    PRICES.to_csv(folder / "prices.csv", index=False)
    capwise.fit(folder / "log.csv", PRICES, budget=1, max_stages=1).save(folder / "policy")
    return folder


@pytest.fixture
def inputs(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return folder / "log.csv", "--prices", folder / "prices.csv"


def test_the_demo_fits_one_screen_and_labels_its_prices(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)
    run = cli("demo")
    assert run.code == 0
    assert len(run.out.splitlines()) <= 28
    assert "illustrative" in run.out
    assert {item.name for item in (tmp_path / "out/demo").iterdir()} == {
        "report.html",
        "results.json",
        "models.toml",
        "policy",
    }


def test_study_prints_what_it_writes_and_bad_input_leaves_that_intact(cli, inputs, tmp_path):
    run = cli("study", *inputs, "--out", tmp_path, "--max-stages", 1, "--volume", 5000, "--json")
    written = (tmp_path / "results.json").read_text()
    assert run.json == json.loads(written)
    assert run.json["fit"]["policy_id"] == capwise.Policy.load(tmp_path / "policy").id
    assert run.json["economics"]["monthly_spend_usd"] == pytest.approx(
        5000 * run.json["fit"]["held_out"]["cost_usd"]
    )
    (tmp_path / "bad.csv").write_text("question,model,correct\nq,small,perhaps\n")
    refused = cli("study", tmp_path / "bad.csv", "--out", tmp_path)
    assert (refused.code, refused.out) == (2, "")
    assert "row 2, column 'correct'" in refused.err
    assert (tmp_path / "results.json").read_text() == written


def test_fit_takes_its_flags_and_will_not_replace_other_files(cli, inputs, tmp_path):
    flags = "--models", "small, medium", "--caps", "128", "--checks", "finished,agrees", "--max-drop", 2
    run = cli("fit", *inputs, *flags, "--out", tmp_path / "policy")
    assert "within 2 points" in " ".join(run.out.split())
    arms = capwise.Policy.load(tmp_path / "policy").arms
    assert {str(arm) for arm in arms} == {"small@128", "small@512", "medium@128", "medium@512"}
    assert "no part of a policy" in cli("fit", *inputs, "--out", inputs[0].parent).err
    assert "--caps takes whole numbers" in cli("fit", *inputs, "--caps", "1k", "--out", tmp_path / "b").err


def test_evaluate_shows_the_router_beside_every_baseline(cli, inputs):
    shown = cli("evaluate", *inputs, "--max-stages", 1).out
    for name in (
        "router",
        "fixed frontier",
        "oracle",
        "random arm",
        "best arm per domain",
        "Brier",
        "cooking",
    ):
        assert name in shown


def test_route_one_question(cli, folder):
    route = cli("route", folder / "policy", COOKING, "--cap", 300, "--json").json
    assert (route["model"], route["max_tokens"]) == ("small", 300)
    assert "SHAP" in cli("route", folder / "policy", COOKING, "--explain").out
    assert "unlike the training data" in cli("route", folder / "policy", "[bold]Hej[/bold]").out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.txt", f"\ufeff{COOKING}\r\n\r\n=1+1\r\n"),
        ("q.csv", f'Question\n"{COOKING}"\n=1+1\n'),
        ("q.jsonl", f'{{"question": "{COOKING}"}}\n{{"question": "=1+1"}}\n'),
    ],
)
def test_route_a_file(cli, folder, tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    run = cli("route", folder / "policy", "--input", tmp_path / name, "--out", tmp_path / "routes.csv")
    assert "2 questions" in run.out
    routes = pd.read_csv(tmp_path / "routes.csv")
    assert routes["question"].tolist() == [COOKING, "'=1+1"]
    assert (routes["model"][0], routes["familiar"].tolist()) == ("small", [True, False])


@pytest.mark.parametrize(("arguments", "message"), [((), "Give a question"), (("  ",), "is empty")])
def test_route_needs_a_question(cli, folder, arguments, message):
    run = cli("route", folder / "policy", *arguments)
    assert run.code == 2
    assert message in run.err


def test_a_replays_trace_accounts_for_its_figures(cli, folder, tmp_path):
    run = cli("replay", folder / "policy", folder / "later.csv", "--trace", tmp_path / "t.csv", "--json")
    trace = pd.read_csv(tmp_path / "t.csv")
    assert list(trace) == ["question_id", "model", "max_tokens", "served"]
    calls = trace.merge(planted(60, seed=3).drop(columns="max_tokens")).merge(PRICES)
    output = calls["output_tokens"].clip(upper=calls["max_tokens"]) * calls["output_usd_per_mtok"]
    assert run.json["spend_usd"] == pytest.approx((20 * calls["input_usd_per_mtok"] + output).sum() / 1e6)
    assert run.json["accuracy"] == pytest.approx(calls.query("served")["correct"].sum() / 60)


def test_replaying_the_training_log_is_called_flattering(cli, folder):
    run = cli("replay", folder / "policy", folder / "log.csv")
    assert "fitted on this very log" in run.err
    assert "Escalation rate" in run.out


def test_a_policys_python_check_runs_only_when_allowed(cli, folder, tmp_path):
    planted(60, skill=FLAT).to_csv(tmp_path / "log.csv", index=False)
    inputs = tmp_path / "log.csv", "--prices", folder / "prices.csv"
    (tmp_path / "rule.py").write_text(
        "def seven(question, reply, earlier):\n    return reply.answer == '7'\n"
    )
    check = f"python:{tmp_path / 'rule.py'}:seven"
    assert cli("fit", *inputs, "--checks", check, "--out", tmp_path / "policy").code == 0
    assert "--allow-python" in cli("replay", tmp_path / "policy", inputs[0]).err
    assert cli("replay", tmp_path / "policy", inputs[0], "--allow-python", "--json").json["accuracy"] > 0.6


def test_help_imports_nothing_heavy():
    script = "import sys, capwise.cli.app; print(*{'numpy', 'pandas', 'rich', 'pydantic'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
    )


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"capwise {version('capwise')}\n"


def test_every_public_name_is_what_it_says():
    assert [getattr(capwise, name).__name__ for name in capwise.__all__] == capwise.__all__


def test_a_study_written_from_python_is_no_more_open_than_its_log(tmp_path):
    planted(30).drop(columns="domain").to_csv(log := tmp_path / "private.csv", index=False)
    log.chmod(0o600)
    capwise.write_study(capwise.run_study(log, PRICES, max_stages=1, method="ridge"), tmp_path / "out")
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o077 for path in written} == {0}
    assert str(tmp_path) not in (tmp_path / "out/results.json").read_text()
