"""The decision's sentences say no more than the figures do, and fit one screen."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from capwise import compose_plan, run_study
from capwise.report.recommendation import recommend
from capwise.report.study import Summary
from tests.tables import PRICES, planted


@pytest.fixture(scope="module")
def study():
    return run_study(planted(300), PRICES, max_stages=1, plan=compose_plan(["small", "large"], "answer"))


def advice(study, folder="policy", **changes):
    return recommend(replace(study, fit=replace(study.fit, **changes)), Path(folder))


@pytest.mark.parametrize(
    ("saving", "words"),
    [
        ((0.6, 0.5, 0.7), "against large@512: 60.0% (50.0% to 70.0%)."),
        ((-0.25, -0.3, -0.2), "more than large@512: 25.0% (20.0% to 30.0%)."),
        ((0.03, -0.02, 0.08), "which is within noise."),
        ((np.nan,) * 3, "large@512 is free"),
    ],
)
def test_the_saving_is_worded_by_its_interval(study, saving, words):
    figures = dict(zip(("saving", "saving_low", "saving_high"), saving, strict=True))
    assert words in advice(study, standing=replace(study.fit.standing, **figures)).saving


def test_the_baseline_is_credited_with_no_saving():
    alone = run_study(planted(60).query("model == 'large'").assign(domain="one"), PRICES, caps=[512])
    assert advice(alone).headline == "Keep the baseline, large@512"
    assert advice(alone).saving.startswith("Nothing cheaper")


def test_a_domain_that_the_mean_hides_is_the_largest_risk(study):
    """Only the dear model knows algebra, and the router matches its mean without it."""
    assert advice(study).risk.startswith("The mean hides a loss in algebra")


def test_consensus_labels_are_never_called_accuracy(study):
    said = advice(study, score_name="agreement")
    assert said.quality.startswith("Agreement changes")
    assert "own vote" in said.risk


def test_the_command_can_be_pasted_whatever_the_folder(study):
    assert advice(study, "my out/$x").command == "capwise serve 'my out/$x' --config models.toml"


def test_each_plan_is_told_by_the_requests_that_get_it(study):
    profile = study.profiles.set_index("plan").loc[lambda frame: frame.index.str.startswith("medium")].iloc[0]
    assert profile["traits"][0]["trait"] == "are in history"
    assert set(profile["words"]) & {"empire", "treaty", "king", "war", "dynasty"}
    assert {example["score"] for example in profile["examples"]} <= {0, 1, None}


@pytest.mark.parametrize("copies", [1, 10])
def test_the_terminal_gives_the_decision_in_24_lines(study, copies):
    many = replace(
        study, fit=replace(study.fit, plans=study.fit.plans.loc[study.fit.plans.index.repeat(copies)])
    )
    console = Console(width=80, record=True)
    console.print(Summary(many, Path("out")))
    printed = console.export_text()
    assert len(printed.splitlines()) <= 24
    said = advice(study, "out/policy")
    for sentence in (said.headline, said.saving, said.quality, said.risk, said.command, "Your cascade"):
        assert sentence in " ".join(printed.split())
