"""Comparisons, all on constructed tables."""

import re

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise.audit.compare import compare
from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from tests.audit.constructed import CHECK, PRICES, adoption, obstacle, run, subjects, table
from tests.tables import planted


def moves(result):
    return result.moves.set_index(["baseline", "candidate"])["questions"][lambda count: count > 0].to_dict()


def factors(result):
    return [factor.name for factor in result.factors]


def test_the_paired_table_and_mcnemar():
    paired = compare(adoption(), "incumbent@4096", "candidate@4096").paired
    assert (paired.both_right, paired.only_baseline, paired.only_candidate, paired.neither) == (11, 7, 4, 38)
    assert (paired.verdict, paired.p_value) == ("tie", pytest.approx(0.5488, abs=1e-4))
    assert paired.change_low < paired.change == pytest.approx(-0.05)
    assert 0 < paired.change_high < paired.detectable_difference


def test_doubling_the_cap_shows_what_the_cut_replies_were():
    result = compare(adoption(), "candidate@4096", "candidate@8192", check=CHECK, control="incumbent")
    cut = {kind: count for (was, kind), count in moves(result).items() if was == "truncated"}
    assert cut == {"correct": 8, "wrong": 15, "truncated": 11}
    assert list(result.arms["silent_failures"]) == [5, 5 + 14]
    assert factors(result) == ["cap"]
    control = result.control
    assert (control.baseline, control.candidate) == ("incumbent@4096", "incumbent@8192")
    assert (control.only_baseline, control.only_candidate, control.verdict) == (0, 1, "tie")


def test_first_stages_of_a_cascade():
    result = compare(
        adoption(), "incumbent@4096", "candidate@4096", check=CHECK, fallback="strong@8192", prices=PRICES
    )
    before, after = result.cascade.to_dict("records")
    assert (before["escalation_rate"], after["escalation_rate"]) == (15 / 60, 40 / 60)
    assert (after["silent_failures"], after["silent_failures_fallback_right"]) == (5, 1)
    spend = (60 * (10 + 120) + 15 * (100 + 1200)) / 1e6
    assert (before["successes"], before["cost_per_success_usd"]) == (23, pytest.approx(spend / 23))
    assert after["cost_per_success_usd"] > before["cost_per_success_usd"]


def test_changes_that_cancel_across_subjects_are_no_effect():
    changes = [4.5, 4, -3.5, 2.5, -2, -2, -1.5, 1.5, 1, 0.5, -0.5, -0.5, 0, 0]
    result = compare(subjects(changes), "before", "after")
    test = result.sign_test
    assert list(result.domains["change"] * 100) == pytest.approx(changes)
    assert (test.up, test.down, test.flat, round(test.mean_change * 100, 2)) == (6, 6, 2, 0.29)
    assert test.verdict == result.paired.verdict == "tie"


def test_small_changes_that_agree_across_subjects_are_an_effect():
    test = compare(subjects([1] * 12 + [0, -1]), "before", "after").sign_test
    assert (test.up, test.down, test.flat, round(test.p_value, 4), test.verdict) == (
        12,
        1,
        1,
        0.0034,
        "better",
    )


def test_a_gain_on_formerly_truncated_items_is_an_obstacle_removed():
    result = compare(table(*obstacle()), "solver,thinking=on", "solver,thinking=off")
    finished, cut = result.attribution.to_dict("records")
    assert (result.paired.questions, result.paired.verdict, factors(result)) == (1152, "better", ["thinking"])
    assert (finished["questions"], finished["baseline_correct"], finished["candidate_correct"]) == (
        114,
        107,
        107,
    )
    assert (finished["share_of_gain"], cut["share_of_gain"]) == (0, 1)
    assert list(result.arms["wrong"]) == [7, 245]


@pytest.mark.parametrize(
    ("one", "other", "named"),
    [
        ({}, {"max_tokens": 8192}, r"model \(a against b\) and cap \(4,096 against 8,192\)"),
        ({"temperature": 0}, {"temperature": 0.7}, r"temperature \(0 against 0.7\)"),
        ({"thinking": "on"}, {"thinking": "off"}, "and thinking"),
        ({"prompt_hash": "x"}, {"prompt_hash": "y"}, r"prompt \(x against y\)"),
        ({}, {"first": 1}, r"questions \(4 against 4, 3 in common\)"),
    ],
)
def test_a_confounded_comparison_is_refused_unless_overridden(one, other, named):
    log = table(run("a", "RRSS", **one), run("b", "RRRS", **other))
    with pytest.raises(CapwiseError, match=named):
        compare(log, "a", "b")
    allowed = compare(log, "a", "b", allow_confounded=True)
    assert allowed.confounded
    assert allowed.warnings[0].startswith("Confounded")


def test_an_override_that_was_not_needed_is_not_recorded():
    assert not compare(table(run("a", "RS"), run("b", "RR")), "a", "b", allow_confounded=True).confounded


def test_naming_a_cap_that_one_arm_never_had_does_not_make_it_fair():
    log = table(run("a", "RRTT", 4096), run("b", "RRRS", 8192))
    with pytest.raises(CapwiseError, match=r"cap \(4,096 against 8,192\)"):
        compare(log, "a@8192", "b@8192")
    assert factors(compare(log, "a@4096", "b@4096")) == ["model"]


def test_an_unrecorded_cap_confounds_only_if_the_other_arm_went_past_it():
    def log(tokens):
        return table(run("a", "RRTT"), run("b", "RRRS", tokens=tokens)).drop(columns="max_tokens")

    assert factors(compare(log(300), "a", "b")) == ["model"]
    with pytest.raises(CapwiseError, match="cut at 4,096 against uncut to 9,000"):
        compare(log(9000), "a", "b")


def test_failed_calls_are_left_out_and_shown():
    result = compare(table(run("a", "RRRS"), run("b", "RFFR")), "a", "b")
    assert (result.paired.questions, result.paired.only_baseline, result.missing) == (2, 0, 2)
    assert moves(result)["correct", "failed"] == 2


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("column", "values"), [("prompt_hash", ["1a", "2b"]), ("temperature", [0, 0.5]), ("build", [7, 8])]
)
def test_one_model_is_told_apart_by_a_column(column, values, ids):
    log = table(run("m", "RSS", **{column: values[0]}), run("m", "RRR", **{column: values[1]}))
    result = compare(
        log if ids else log.drop(columns="question_id"), *(f"m@512,{column}={v}" for v in values)
    )
    assert (result.paired.questions, result.paired.only_candidate) == (3, 2)


def test_one_model_is_told_apart_by_its_file(tmp_path):
    paths = [tmp_path / "before.csv", tmp_path / "after.csv"]
    for path, letters in zip(paths, ["RSS", "RRR"], strict=True):
        run("candidate", letters).to_csv(path, index=False)
    result = compare(paths, "candidate", "candidate", prices=PRICES)
    assert (result.paired.only_candidate, list(result.arms["cost_usd"])) == (2, pytest.approx([130e-6] * 2))
    assert compare(paths, "candidate,file=after.csv", "candidate,file=before.csv").paired.only_baseline == 2


def test_reworded_questions_are_different_questions():
    after = run("m", "RR", build=2).assign(question=["Constructed question 0", "Something else"])
    log = table(run("m", "RS", build=1), after)
    with pytest.raises(CapwiseError, match="differ in questions"):
        compare(log, "m,build=1", "m,build=2")
    assert compare(log, "m,build=1", "m,build=2", allow_confounded=True).paired.only_candidate == 1


def test_a_model_name_that_looks_like_a_filter_is_a_name():
    log = table(run("pretrained=x,dtype=half", "RS"), run("b@7", "RR"))
    assert compare(log, "pretrained=x,dtype=half@512", "b@7@512").paired.only_candidate == 1


def test_the_baseline_run_again_is_a_control():
    log = table(run("a", "RRSS", repeat=0), run("a", "RSRS", repeat=1), run("b", "RRRS", repeat=0))
    control = compare(read_log(log), "a", "b", control="a").control
    assert (control.candidate, control.only_baseline, control.only_candidate) == ("a,repeat=1", 1, 1)


def test_a_control_that_moves_is_a_warning():
    log = table(*(run(model, letter * 20) for model, letter in zip("abcd", "SRSR", strict=True)))
    assert "The control moved too, by +100.0" in compare(log, "a", "b", control=["c", "d"]).warnings[0]


@pytest.mark.parametrize(
    ("candidate", "options", "message"),
    [
        ("z", {}, "no model 'z'; it has a, b and lost"),
        ("a", {}, "both a: give two logs"),
        ("b,colour=red", {}, "no column 'colour'"),
        ("b,max_tokens=9", {}, "max_tokens=9 matches no row"),
        ("lost", {}, "No question has an outcome for both a and lost"),
        ("b", {"control": "a"}, "no second `repeat`"),
        ("b", {"check": "agrees"}, "needs an earlier reply"),
    ],
)
def test_bad_requests_name_their_cause(candidate, options, message):
    with pytest.raises(CapwiseError, match=message):
        compare(table(run("a", "RS"), run("b", "RR"), run("lost", "FF")), "a", candidate, **options)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("RSTF"), st.sampled_from("RSTF")), max_size=12))
def test_swapping_the_arms_mirrors_the_result(pairs):
    a, b = zip(*pairs, "RR", strict=True)
    log = read_log(table(run("a", a), run("b", b)))
    forth, back = compare(log, "a", "b", prices={}), compare(log, "b", "a", prices={})
    assert (forth.paired.change_low, forth.paired.p_value) == pytest.approx(
        (-back.paired.change_high, back.paired.p_value)
    )
    names = {"R": "correct", "S": "wrong", "T": "truncated", "F": "failed"}
    assert moves(forth) == pd.DataFrame({"a": a, "b": b}).replace(names).value_counts().to_dict()
    assert forth.attribution["gain"].sum() == forth.paired.only_candidate - forth.paired.only_baseline


def test_a_function_is_a_check_and_a_baseline_without_a_second_sample_stands_alone():
    log = planted(60)
    result = compare(log, "large", "small", check=lambda _, reply, __: "7" in reply.text, fallback="large")
    alone, _ = result.cascade.to_dict("records")
    assert (alone["escalation_rate"], alone["accuracy"]) == (0, result.arms["accuracy"][0])
    assert result.cascade["accuracy"][1] > result.arms["accuracy"][1]
    assert any("compared alone" in warning for warning in result.warnings)


def test_agent_runs_are_counted_by_task_and_called_so(cli, shared):
    log = shared / "data" / "tau2-airline" / "outcomes.parquet"
    audit = cli("audit", log).out
    assert audit.startswith("25 tasks")
    assert re.search(r"sonnet-4-5 +80\.0%", audit)
    compared = cli(
        "compare", log, "--baseline", "sonnet-4-5", "--candidate", "gpt-4o", "--allow-confounded"
    ).out
    assert all("by task" in " ".join(shown.split()) and "25 tasks" in shown for shown in (audit, compared))
