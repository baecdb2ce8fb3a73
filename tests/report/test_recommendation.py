"""The decision's sentences say no more than the figures do, and fit one screen."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from capwise import run_study
from capwise.report.recommendation import against_oracle, cascade_verdict, recommend
from capwise.report.study import Summary
from capwise.report.terminal import percent
from tests.tables import PRICES, planted


def advice(study, **changes):
    return recommend(replace(study, fit=replace(study.fit, **changes)))


def with_ends(name, values):
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


@pytest.mark.parametrize(
    ("saving", "headline", "words"),
    [
        ((0.6, 0.5, 0.7), "Save 60% against large@512, within 3 points", ": 60.0% (50.0% to 70.0%)."),
        ((-0.25, -0.3, -0.2), "Spend 25% more than large@512", "more: 25.0% (20.0% to 30.0%)."),
        ((0.03, -0.02, 0.08), "Save 3%", "which is within noise."),
        ((np.nan,) * 3, "Deploy a", "large@512 is free"),
    ],
)
def test_the_saving_is_worded_by_its_interval(study, saving, headline, words):
    said = advice(study, standing=replace(study.fit.standing, **with_ends("saving", saving)))
    assert said.headline.startswith(headline)
    assert words in said.saving


def test_the_baseline_is_credited_with_no_saving():
    alone = run_study(planted(60).query("model == 'large'").assign(domain="one"), PRICES, caps=[512])
    said = advice(alone)
    assert (said.headline, said.risk) == ("Keep the baseline, large@512", None)
    assert said.saving.startswith("This log shows no other policy")


def test_a_risk_is_named_only_if_there_is_one(study):
    assert advice(study, worst_domain=None, derived_caps=None).risk is None
    loss = study.fit.domains.assign(**with_ends("accuracy_difference", (-0.3, -0.4, -0.2)))
    assert advice(study, domains=loss, worst_domain="algebra").risk.startswith(
        "The mean hides a loss in algebra"
    )


def test_consensus_labels_are_never_called_accuracy(study):
    said = advice(study, score_name="agreement")
    assert said.quality.startswith("Agreement changes")
    assert "own vote" in said.risk


def test_calls_and_late_replies_are_counted(study):
    assert advice(study).running == "Each request makes one call, and can be streamed."
    twice = advice(study, buffered_share=0.9, held_out=replace(study.fit.held_out, calls_per_request=1.86))
    assert twice.running.startswith("A request makes 1.86 calls on average. 90% of replies start late")


def test_conversations_get_their_own_cost_and_cached_share(study):
    held_out = study.fit.held_out
    chats = replace(held_out, cost_per_conversation_usd=0.25, cached_share=0.7, conversations=30)
    base = replace(study.fit.standing, baseline_cost_per_conversation_usd=0.5, baseline_cached_share=0.8)
    said = advice(study, held_out=chats, standing=base, decides_each="turn").running
    for words in ("once a turn", "conversation: $0.2500, against $0.5000", "input: 70.0%, against 80.0%"):
        assert words in said


@pytest.mark.parametrize(
    ("saving", "difference", "verdict"),
    [
        ((0.5, 0.4, 0.6), (0.0, -0.02, 0.02), "Your cascade pays"),
        ((0.5, 0.4, 0.6), (-0.2, -0.3, -0.1), "Your cascade does not pay"),
        ((-0.2, -0.3, -0.1), (0.0, -0.01, 0.01), "Your cascade does not pay"),
        ((0.5, 0.4, 0.6), (-0.02, -0.05, 0.01), "This log cannot tell"),
        ((0.05, -0.1, 0.2), (0.0, -0.01, 0.01), "This log cannot tell"),
    ],
)
def test_a_cascade_is_judged_by_its_own_figures_and_the_studys_limit(study, saving, difference, verdict):
    own = replace(
        study.cascade, **with_ends("saving", saving), **with_ends("accuracy_difference", difference)
    )
    assert cascade_verdict(own).startswith(verdict)


def test_the_gap_to_the_oracle_is_that_of_evaluate(study):
    for evaluation in (study.evaluation, study.transfer):
        [router] = evaluation.scores.query("domain.isna() and policy == 'router'").to_dict("records")
        ends = (percent(router[f"gap_closed{end}"]) for end in ("", "_low", "_high"))
        assert "{} ({} to {})".format(*ends) in against_oracle(study)


def test_a_plan_is_told_by_what_is_true_of_most_that_the_saved_policy_gives_it(study):
    profiles = study.profiles.to_dict("records")
    for profile in profiles:
        assert all(trait["share"] > 0.5 for trait in profile["traits"])
        assert {str(study.policy.route(one["question"])) for one in profile["examples"]} <= {profile["plan"]}
    history = next(one for one in profiles if one["plan"].startswith("medium") and one["traits"])
    assert (history["traits"][0]["trait"], len(history["examples"])) == ("are in history", 3)


def test_the_terminal_gives_the_decision_in_24_lines(study):
    console = Console(width=80, record=True)
    console.print(Summary(replace(study, cascade=None), Path("out")))
    printed, said = console.export_text(), advice(study)
    assert len(printed.splitlines()) <= 24
    for sentence in filter(None, (said.headline, said.saving, said.quality, said.risk, said.running)):
        assert sentence in " ".join(printed.split())
    assert printed.endswith("  capwise serve out/policy --config out/models.toml\n")
