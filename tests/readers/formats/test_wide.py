import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.outcomes.read import read_log
from tests.outcomes.logs import warned

ROUTELLM = (
    "prompt,org/Weak-7B,strong,strong_response,note\nOne?,False,True,#### 1,seen\nTwo?,,TRUE,#### 2,seen\n"
)


def test_routellm_has_a_column_for_each_model(tmp_path):
    (tmp_path / "sums_responses.csv").write_text(ROUTELLM)
    log = read_log(tmp_path)
    assert log.frame()[["question", "model", "correct", "response"]].fillna("").to_numpy().tolist() == [
        ["One?", "org/Weak-7B", 0, ""],
        ["One?", "strong", 1, "#### 1"],
        ["Two?", "strong", 1, "#### 2"],
    ]
    assert log.domains == ("sums",)
    assert log.column("note").tolist() == ["seen"] * 3
    assert warned(log, "RouteLLM's tables record no caps")


def test_a_mistyped_score_is_named_by_its_model(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,Weak,Strong\n" + "a,1,0\n" * 5 + "b,ture,1\n")
    with pytest.raises(CapwiseError, match="row 7, column 'Weak': 'ture'"):
        read_log(tmp_path / "a.csv")


def test_a_long_table_with_two_flags_is_not_taken_for_a_wide_one():
    log = read_log(pd.DataFrame({"prompt": ["a"], "model_name": "m", "is_correct": True, "hard": False}))
    assert log.table[["question", "model", "correct"]].to_numpy().tolist() == [["a", "m", 1]]


def test_routerbench_has_fractional_scores_costs_and_texts_in_lists(tmp_path):
    wide = {
        "sample_id": ["s.1"],
        "prompt": ["['Be brief.', \"What's 2+2?\"]"],
        "eval_name": "sums",
        "org/M": 0.25,
    }
    pd.DataFrame(wide | {"org/M|model_response": "['\\n4']", "org/M|total_cost": 0.01}).to_parquet(
        tmp_path / "a.parquet"
    )
    row = read_log(tmp_path).frame().iloc[0]
    assert row[["question_id", "question", "domain"]].tolist() == ["s.1", "Be brief.\nWhat's 2+2?", "sums"]
    assert row[["model", "correct", "response", "cost_usd"]].tolist() == ["org/M", 0.25, "\n4", 0.01]


def test_public_routerbench_rows_keep_their_scores_and_costs(shared):
    path = shared / "formats/routerbench/reference_data.csv"
    wide, totals = pd.read_csv(path), read_log(path).table.groupby("model")[["correct", "cost_usd"]].sum()
    assert len(totals) == 11
    for model, total in totals.iterrows():
        assert total.tolist() == pytest.approx([wide[model].sum(), wide[f"{model}|total_cost"].sum()])
