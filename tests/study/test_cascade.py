import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise.core.errors import CapwiseError
from capwise.plans.check import Verdict
from capwise.plans.compose import compose_plan
from capwise.replay.alternatives import perfect_checker
from capwise.replay.engine import replay
from capwise.replay.figures import counted_weight
from capwise.replay.recorded import Recorded
from capwise.replay.summary import summarise
from capwise.study.cascade import cascade
from tests.plans.ragged import grid_of, plain_replay, plans, ragged_rows, served_score
from tests.tables import PRICES, planted

# One question for each path through `small` and then `large` under the check `range:0..9`.
PATHS = {
    "accepted": (("Answer: 7", 1), ("Answer: 7", 1)),
    "silent": (("Answer: 8", 0), ("Answer: 7", 1)),
    "rescued": (("No idea", 0), ("Answer: 7", 1)),
    "cut": (("cut", 1), ("Answer: 8", 0)),
    "exhausted": (("Answer: 70", 1), ("cut", 0)),
    "failed": (("Answer: 7", 1), ("error", 0)),
}


def paths():
    return pd.DataFrame(
        {
            "question": name,
            "domain": "easy" if name == "accepted" else "hard",
            "model": model,
            "max_tokens": 100,
            "finish_reason": {"cut": "length", "error": "error"}.get(response, "stop"),
            "input_tokens": 0,
            "output_tokens": 100 if response == "cut" else 10,
            "latency_s": latency_s,
            "response": response,
            "correct": correct,
        }
        for name, replies in PATHS.items()
        for model, latency_s, (response, correct) in zip(("small", "large"), (1, 10), replies, strict=True)
    )


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "prices.csv").write_text(
        "model,input_usd_per_mtok,output_usd_per_mtok,source\nsmall,0,1e5,illustrative\nlarge,0,1e6,illustrative"
    )

    def command(*flags, frame=None, stages=("small@100", "large@100")):
        (paths() if frame is None else frame).to_csv(tmp_path / "log.csv", index=False)
        named = [word for stage in stages for word in ("--stage", stage)]
        return cli("cascade", tmp_path / "log.csv", "--prices", tmp_path / "prices.csv", *named, *flags)

    return command


def test_every_path_is_counted_by_the_rules(run):
    done = run("--check", "range:0..9", "--json")
    result = done.json
    expected = {
        "questions": 5,
        "questions_left_out": 1,
        "accuracy": 3 / 5,
        "escalation_rate": 3 / 5,
        "silent_failures": 2,
        "false_rejections": 1,
        "exhausted": 1,
        "spend_usd": 14 + 120,
        "cost_per_success_usd": 134 / 3,
        "median_latency_s": 11,
        "mean_latency_s": 7,
        "baseline": "large",
        "saving": 1 - 134 / 140,
        "accuracy_difference": 0,
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    kinds = ("correct", "wrong", "unparsed", "truncated", "failed")
    assert [[stage[kind] for kind in kinds] for stage in result["stages"]] == [
        [2, 1, 1, 1, 0],
        [1, 1, 0, 1, 1],
    ]
    assert [row["questions"] for row in result["outcomes"]] == [3, 2, 0, 0, 1]
    assert result["perfect_checker"]["accuracy"] == pytest.approx(4 / 5)
    assert [(row["domain"], row["accuracy"]) for row in result["domains"]] == [("easy", 1), ("hard", 0.5)]
    assert {row["question"] for row in result["silent_failure_samples"]} == {"silent", "cut"}
    assert "Left out of every figure: 1 question" in done.err


def test_weights_set_the_mix_and_a_domain_without_traffic_keeps_its_figures(run):
    assert run("--check", "range:0..9", "--weights", "easy=3,hard=1", "--json").json[
        "accuracy"
    ] == pytest.approx(7 / 8)
    only_easy = run("--check", "range:0..9", "--weights", "easy=1", "--json").json
    assert (only_easy["accuracy"], only_easy["domains"][1]["accuracy"]) == (1, 0.5)


def test_the_trace_has_a_row_for_each_call(run, tmp_path):
    run(
        "--check",
        "range:0..9",
        "--trace",
        tmp_path / "trace.csv",
        frame=paths().assign(question_id=paths()["question"]),
    )
    trace = pd.read_csv(tmp_path / "trace.csv")
    assert list(trace) == ["question_id", "model", "max_tokens", "served"]
    assert len(trace) == 8
    assert trace.query("question_id == 'exhausted'").to_numpy().tolist() == [
        ["exhausted", "small", 100, True],
        ["exhausted", "large", 100, False],
    ]


def test_an_unlabelled_log_without_latency_still_gives_escalations_and_spend(run):
    frame = paths().drop(columns=["correct", "latency_s"])
    result = run("--check", "range:0..9", "--economics", "--json", frame=frame).json
    assert (result["escalation_rate"], result["spend_usd"]) == pytest.approx((3 / 5, 134))
    for name in ("accuracy", "cost_per_success_usd", "silent_failures", "p95_latency_s", "perfect_checker"):
        assert result[name] is None
    assert [stage["silent_failures"] for stage in result["stages"]] == [None, None]
    assert result["economics"]["checker_sweep"] == []
    shown = run("--economics", frame=frame).out
    assert "Escalation rate" in shown
    assert "n/a" not in shown


def test_latency_is_not_given_from_the_first_stage_alone(run):
    frame = paths()
    frame.loc[frame["model"] == "large", "latency_s"] = None
    assert run("--json", frame=frame).json["median_latency_s"] is None


def test_only_the_plans_models_need_prices(run):
    frame = pd.concat([paths(), paths().query("model == 'large'").assign(model="in-house", correct=1)])
    done = run("--json", frame=frame)
    assert done.json["baseline"] == "large"
    assert "but without a price: in-house" in done.err
    assert "No price for in-house" in run("--baseline", "in-house", frame=frame).err


def test_warnings_concern_only_the_models_in_play():
    frame = planted(30)
    frame.loc[frame["model"] == "medium", "correct"] = 0
    for first, warned in (("small", False), ("medium", True)):
        warnings = cascade(frame, compose_plan([first, "large"]), PRICES).warnings
        assert any("Exactly 0%" in warning for warning in warnings) == warned


def test_a_price_of_zero_works():
    prices = PRICES.assign(input_usd_per_mtok=[0, 1, 1], output_usd_per_mtok=[0, 1, 1])
    result = cascade(planted(30), compose_plan(["small@128", "large"]), prices)
    assert result.stages["spend_usd"][0] == 0 < result.spend_usd


def test_an_empty_reply_at_the_cap_is_billed_and_a_call_without_usage_is_left_out(run):
    frame = paths().query("question in ('accepted', 'silent')").reset_index(drop=True)
    frame.loc[0, ["response", "output_tokens"]] = "", 100
    frame.loc[2, ["response", "output_tokens", "finish_reason"]] = "", 0, None
    result = run("--json", frame=frame).json
    assert (result["questions"], result["questions_left_out"], result["escalated"]) == (1, 1, 1)
    assert (result["stages"][0]["truncated"], result["stages"][0]["spend_usd"]) == (1, 10)


def test_a_function_is_a_check_but_is_saved_only_by_name(tmp_path):
    seven = compose_plan(["small", "large"], [lambda question, reply, earlier: reply.answer == "7"])
    given, named = (
        cascade(planted(30), one, PRICES) for one in (seven, compose_plan(seven.arms, "choice:7"))
    )
    assert given.escalated > 0
    assert given.trace.equals(named.trace)
    with pytest.raises(CapwiseError, match=r"python:checks\.py:my_check"):
        given.policy.save(tmp_path / "policy")
    assert not list(tmp_path.iterdir())


def test_a_model_named_with_a_date_is_not_read_as_a_cap():
    frame, prices = (table.replace({"model": {"large": "large@20240229"}}) for table in (planted(30), PRICES))
    result = cascade(frame, compose_plan(["small@64", "large@20240229"]), prices, baseline="large@20240229")
    assert (result.plan.stages[1].model, result.plan.stages[1].max_tokens) == ("large@20240229", None)


@pytest.mark.parametrize(
    ("flags", "stages", "warning"),
    [
        (["--check", "expr:number > 5"], ["small", "large"], "A check raised 1 time"),
        (["--check", "regex:nowhere"], ["small", "large"], "Stage 1 accepts no reply"),
        ([], ["small@4096"], "The outcome of 1 call of small is unknown"),
        (["--check", "regex:nowhere"], ["small@2000", "small"], "replay the same recorded reply"),
        (["--check", "regex:nowhere"], ["large", "small"], "does not pay: small alone costs less"),
        (["--check-cost", "1"], ["small", "large"], "`finished` is free"),
    ],
)
def test_what_could_mislead_is_a_warning(run, flags, stages, warning):
    done = run(*flags, stages=stages)
    assert done.code == 0
    assert warning in done.err


def test_a_check_that_reads_a_copy_of_the_label_is_suspect():
    frame = planted(150).assign(judge=lambda rows: rows["correct"])
    result = cascade(frame, compose_plan(["small", "large"], "expr:judge"), PRICES)
    assert any("never wrong" in warning for warning in result.warnings)
    assert result.accuracy == pytest.approx(result.perfect_checker.accuracy)


@pytest.mark.parametrize(
    ("flags", "dropped", "message"),
    [
        (["--stage", "huge"], [], "no model 'huge'"),
        (["--check", "expr:correct"], [], "cannot see the label"),
        (["--check", "expr:confidence > 1"], [], "needs a column `confidence`"),
        (["--check", "no-loop"], ["response"], "needs a `response` column"),
        (["--check", "agrees"], ["response"], "`response` or `answer` column"),
        (["--check", "python:absent.py:check"], [], "no file absent.py"),
        (["--stage", "small@50"], ["response", "output_tokens"], "small@50 cannot be derived"),
        (["--plan", "plan.toml"], [], "--plan holds the stages"),
        (["--volume", "-1"], [], "--volume must be"),
        (["--check-cost", "nan"], [], "--check-cost must be"),
    ],
)
def test_bad_input_is_one_clear_error(run, flags, dropped, message):
    done = run(*flags, frame=paths().drop(columns=dropped))
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_a_check_that_prints_leaves_the_json_whole(run, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "def check(question, reply, earlier):\n    print('hm')\n    return True\n"
    )
    assert run("--check", f"python:{tmp_path}/noisy.py:check", "--json").json["escalated"] == 1


def test_the_terminal_shows_names_as_text_within_80_columns(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    out = run("--check", "answer", "--economics", frame=paths().replace({"easy": "[bold]x\x1b[2J"})).out
    assert "[bold]x" in out
    assert "\x1b" not in out
    assert "Prices: illustrative" in out
    assert max(map(len, out.splitlines())) <= 80


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.lists(plans, min_size=1, max_size=3))
def test_the_summary_of_a_routed_replay_equals_a_plain_loop(seed, some_plans):
    rows = ragged_rows(seed)
    grid = grid_of(rows)
    choice = np.random.default_rng(seed).integers(len(some_plans), size=grid.questions())[grid.question]
    result = replay(Recorded(grid), some_plans, choice)
    summary = summarise(grid, result)
    expected = pd.DataFrame(
        {
            "question": question_id,
            "successes": served_score(calls),
            "spend_usd": sum(call.cost_usd for call in calls),
            "escalated": len(calls) > 1,
            "exhausted": all(call.verdict is not Verdict.ACCEPTED for call in calls),
            "silent_failures": sum(1 - call.score for call in calls if call.verdict is Verdict.ACCEPTED),
            "false_rejections": sum(
                c.score for c in calls if c.finished and c.verdict is not Verdict.ACCEPTED
            ),
        }
        for question_id, plan, repeat in zip(grid.question_ids(), choice, grid.repeat, strict=True)
        if (calls := plain_replay(rows, some_plans[plan], question_id, repeat))
    )
    for name, total in expected.groupby("question").mean().sum().items():
        assert getattr(summary, name) == pytest.approx(total), name
        assert summary.domains[name].sum() == pytest.approx(total), name
        if name in ("spend_usd", "silent_failures", "false_rejections"):
            assert summary.stages[name].sum() == pytest.approx(total), name
    kinds = ["correct", "wrong", "unparsed", "truncated"]
    assert summary.stages[kinds].sum(axis=1).tolist() == pytest.approx(summary.stages["calls"].tolist())
    withheld = counted_weight(grid, result) @ result.withheld  # a rejected tool call ends in an error
    assert summary.outcomes["questions"][:4].sum() + withheld == pytest.approx(summary.questions)
    assert (perfect_checker(grid, result).score >= result.score).all()


def test_intervals_hold_the_figure_and_narrow_with_more_questions():
    plan = compose_plan(["small@128", "large"])
    few, many = (vars(cascade(planted(size), plan, PRICES)) for size in (100, 1600))
    for name in ("accuracy", "escalation_rate", "cost_per_success_usd", "median_latency_s", "saving"):
        assert many[f"{name}_low"] < many[name] < many[f"{name}_high"]
        assert many[f"{name}_high"] - many[f"{name}_low"] < (few[f"{name}_high"] - few[f"{name}_low"]) / 2


def test_price_reversal_strong_model_first(shared):
    folder = shared / "data" / "price-reversal"
    plan = compose_plan(["gemini-3.1-pro-preview@2048", "gemini-3-flash-preview@32768"])
    result = cascade(folder / "outcomes.parquet", plan, folder / "prices.csv")
    assert (result.questions, result.escalated, result.successes, result.exhausted) == (4378, 1020, 3135, 48)
    assert result.stages["silent_failures"][0] == 575
    assert (round(result.spend_usd, 3), round(result.cost_per_success_usd, 5)) == (68.989, 0.02201)
