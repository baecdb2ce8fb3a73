"""The recorded example in data/, and the claims that its page makes."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from capwise.answers.extract import extract_answer
from capwise.answers.functions import load_function
from capwise.outcomes.kinds import Kind
from capwise.outcomes.read import read_log

DATA = Path(__file__).parents[2] / "data"
QUESTION = "Double the recipe (12-cup pan): 3 cups flour, 2 cups milk, 1 tsp salt, 180 C, 20 min"
REFERENCE = "6 cups flour, 4 cups milk, 1 tsp salt, 180 C, 20 min"


@pytest.fixture(scope="module")
def example():
    log = read_log(DATA / "outcomes.parquet")
    return log.frame().assign(success=log.kinds == Kind.CORRECT)


def accepts(question, response):
    check = load_function(f"{DATA / 'recipes.py'}:check")
    return check(question, SimpleNamespace(answer=extract_answer(response)), [])


def test_the_questions_are_the_generators_and_every_model_was_asked_them_all(example):
    generated = pd.DataFrame(runpy.run_path(str(DATA / "generate.py"))["questions"]()).astype(str)
    assert pd.read_csv(DATA / "questions.csv", dtype=str).equals(generated)
    asked = example.drop_duplicates("question_id")[list(generated)].astype(str)
    assert asked.to_numpy().tolist() == generated.to_numpy().tolist()
    assert len(example) == 3 * len(generated) >= 1200


@pytest.mark.parametrize("name", ["outcomes.parquet", "sweep.parquet"])
def test_the_labels_are_what_the_graders_give_today(cli, tmp_path, name):
    run = cli("grade", DATA / name, "--config", DATA / "models.toml", "--out", tmp_path / name, "--json")
    assert run.json["compared"] > 100
    assert (run.json["now_correct"], run.json["now_wrong"]) == (0, 0)


def test_each_model_is_the_cheapest_right_one_somewhere_and_the_best_changes_with_the_cap(example):
    right = example[example["success"]]
    assert right.sort_values("cost_usd").drop_duplicates("question_id")["model"].nunique() == 3
    best = [right["model"][right["output_tokens"] <= cap].value_counts().idxmax() for cap in (32, 256)]
    assert best == ["1.7b-terse", "1.7b-steps"]


def test_the_recipe_check_passes_every_right_reply_and_only_some_wrong_ones(example):
    recipes = example[(example["domain"] == "recipes") & ~example["failed"] & ~example["truncated"]]
    accepted = recipes.apply(lambda row: accepts(row["question"], row["response"]), axis="columns")
    assert set(accepted[recipes["success"]]) == {True}
    assert set(accepted[~recipes["success"]]) == {True, False}


@pytest.mark.parametrize(
    ("recipe", "accepted", "correct"),
    [
        (REFERENCE, True, True),
        ("6 cups of flour, 4 cups of milk, 1.5 teaspoons salt, 180°C, 20 minutes", True, True),
        ("6 cups flour, 4 cups milk, 2 tsp salt, 180 C, 20 min", True, False),
        ("3 cups flour, 2 cups milk, 1 tsp salt, 180 C, 20 min", True, False),
        ("6 cups flour, 2 cups milk, 1 tsp salt, 180 C, 20 min", False, False),
        ("9 cups flour, 6 cups milk, 1 tsp salt, 180 C, 20 min", False, False),
        ("6 cups flour, 4 cups milk, 1 tsp salt, 360 C, 20 min", False, False),
        ("6 cups flour, 4 cups milk, 1 tsp salt, 180 C, 200 min", False, False),
        ("24-cup pan", False, False),
    ],
)
def test_the_recipe_grader_knows_the_factor_and_the_salt_and_the_check_does_not(recipe, accepted, correct):
    grade = load_function(f"{DATA / 'recipes.py'}:grade")
    response = f"Answer: {recipe}"
    assert (accepts(QUESTION, response), grade(response, REFERENCE, QUESTION)) == (accepted, correct)
