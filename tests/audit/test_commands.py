"""audit, compare and split as a user meets them, on constructed and generated tables."""

import numpy as np
import pandas as pd
import pytest

from capwise.audit.run import audit_log
from capwise.cli.output import emit
from capwise.report.audit import render_summary
from capwise.report.audit_tables import render_full
from tests.audit.constructed import CHECK, PRICES, adoption, obstacle, run, subjects, table
from tests.tables import planted


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def save(frame, name="log.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def test_json_counts_each_model_as_recorded(cli, saved):
    models = cli("audit", saved(adoption()), "--json").json["models"]
    counts = {"correct": 38, "wrong": 31, "unparsed": 6, "truncated": 45, "failed": 0}
    assert models[0] == {"model": "candidate", "n": 120, **counts}


@pytest.mark.parametrize(
    ("rate", "code"), [("0.1", 1), ("19%", 1), ("20%", 0), ("0.2", 0), ("20", 2), ("x", 2)]
)
def test_fail_on_truncation_sets_the_exit_status(cli, saved, rate, code):
    log = table(run("a", "RRRRT"), run("a", "TTTTT", cap=64), run("b", "RRRRR"))
    assert cli("audit", saved(log), "--fail-on-truncation", rate).code == code


def test_the_summary_fits_a_screen_and_never_prints_an_unmeasured_zero(cli, saved):
    lines = cli("audit", saved(planted(120))).out.splitlines()
    assert len(lines) <= 24
    assert any("flips cannot be measured" in line for line in lines)
    assert not any("onotone" in line for line in lines)


def test_twenty_models_and_57_domains_stay_readable(cli, saved):
    random = np.random.default_rng(0)
    domains = [f"subject {number % 57}" for number in range(228)]
    letters = random.choice(list("RRST"), (20, 228))
    log = saved(
        table(*(run(f"maker/model-{at}-instruct", letters[at], 512, domain=domains) for at in range(20)))
    )
    lines = cli("audit", log).out.splitlines()
    assert len(lines) <= 40
    assert sum(line.startswith("model-") and line.count("%") == 4 for line in lines) == 20
    assert cli("audit", log, "--full").out.count("\nsubject ") == 57
    assert "Domain subject 3" in cli("audit", log, "--domain", "subject 3").out


@pytest.mark.parametrize(
    "log",
    [
        planted(30).drop(columns=["correct", "reference"]),
        planted(30)[["question", "model", "correct"]],
        planted(30)[["question", "model"]],
        planted(30).assign(correct=np.linspace(0, 1, 90)),
        run("small", "R"),
        planted(30).assign(correct=1),
        table(run("small", "RS"), run("lost", "FF")),
        table(run("small", "RS"), run("apart", "RS", first=2)),
        table(adoption(), adoption().assign(repeat=1)).replace("candidate", "small"),
    ],
    ids=[
        "unlabelled",
        "no tokens",
        "bare",
        "fractional",
        "one row",
        "all correct",
        "all failed",
        "disjoint",
        "sweep",
    ],
)
def test_sparse_logs_are_audited(saved, capsys, log):
    audit = audit_log(saved(log))
    for render, as_json in (render_summary, False), (render_full, False), (render_full, True):
        emit(audit, render, as_json)
        shown = capsys.readouterr().out
        assert "small" in shown
        assert not {"nan", "nan%", "<NA>", "None"} & set(shown.split())


def test_an_unlabelled_summary_shows_cuts_and_savings(cli, saved):
    log = run("a", "RRRR").assign(output_tokens=[64, 64, 128, 256]).drop(columns="correct")
    assert "50%/50%" in cli("audit", saved(log)).out


def test_truncation_that_cannot_be_seen_is_not_shown_as_none(cli, saved):
    shown = cli("audit", saved(run("small", "RS")[["question", "model", "correct"]])).out
    (line,) = (line for line in shown.splitlines() if line.startswith("small"))
    assert line.split()[-2:] == ["n/a", "n/a"]


def test_names_are_not_read_as_markup(cli, saved):
    log = saved(table(run("[red]a\x1b[2J", "RS", domain=["[b]x", "y"]), run("b", "RR", domain=["[b]x", "y"])))
    for arguments in (
        ["audit", log, "--full"],
        ["compare", log, "--baseline", "[red]a\x1b[2J", "--candidate", "b"],
    ):
        result = cli(*arguments)
        assert "[red]a" in result.out
        assert "[b]x" in result.out
        assert "\x1b" not in result.out + result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--domain", "x"], "no separate domain 'x'"),
        (["--weights", "x=1"], "--weights names 'x'"),
        (["--caps", "a"], "list of caps"),
    ],
)
def test_bad_flags_exit_2(cli, saved, flags, message):
    result = cli("audit", saved(planted(30)), *flags)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("criteria", "code", "verdict"),
    [
        ("min_gain = 4", 0, "pass"),
        ("min_gain = 5", 1, "fail"),
        ("min_gain = 4\non_interval = true", 3, "inconclusive"),
    ],
)
def test_the_gate_sets_the_exit_status(cli, saved, tmp_path, criteria, code, verdict):
    (tmp_path / "gate.toml").write_text(criteria)
    arguments = [
        "compare",
        saved(adoption()),
        "--baseline",
        "incumbent@8192",
        "--candidate",
        "candidate@8192",
    ]
    arguments += ["--check", CHECK, "--fallback", "strong", "--prices", saved(PRICES, "prices.csv")]
    arguments += ["--gate", tmp_path / "gate.toml"]
    shown, dumped = cli(*arguments), cli(*arguments, "--json")
    assert shown.code == dumped.code == code
    assert f"Gate: {verdict}" in shown.out
    assert dumped.json["gate"]["verdict"] == verdict


def test_a_confounded_comparison_exits_2_and_an_override_is_in_the_result(cli, saved):
    arguments = [
        "compare",
        saved(adoption()),
        "--baseline",
        "incumbent@4096",
        "--candidate",
        "candidate@8192",
    ]
    assert cli(*arguments).code == 2
    assert cli(*arguments, "--allow-confounded", "--json").json["confounded"] is True


def test_before_and_after_in_two_files(cli, saved):
    before, after = obstacle()
    result = cli(
        "compare",
        saved(before, "a.csv"),
        saved(after, "b.csv"),
        "--baseline",
        "solver",
        "--candidate",
        "solver",
    )
    assert "The whole gain is on formerly truncated questions" in result.out


def test_subjects_that_cancel_read_as_no_effect(cli, saved):
    log = saved(subjects([4.5, 4, -3.5, 2.5, -2, -2, -1.5, 1.5, 1, 0.5, -0.5, -0.5, 0, 0]))
    result = cli("compare", log, "--baseline", "before", "--candidate", "after")
    assert "6 up, 6 down, 2 flat; mean +0.29; sign test p 1: no detectable effect." in result.out


def test_a_tie_whose_interval_leaves_out_zero_is_explained(cli, saved):
    log = saved(table(run("a", "S" * 27), run("b", "R" * 5 + "S" * 22)))
    assert "the exact test decides" in cli("compare", log, "--baseline", "a", "--candidate", "b").out


def test_split_writes_both_sides(cli, saved, tmp_path):
    arguments = ["split", saved(planted(60)), "--out", tmp_path / "split", "--holdout", "25%", "--balance"]
    assert "25.0%" in cli(*arguments).out
    assert len(pd.read_parquet(cli(*arguments, "--json").json["holdout"])) == 15 * 3
