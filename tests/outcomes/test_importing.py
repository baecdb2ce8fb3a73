import pytest

from capwise.outcomes.read import read_log
from tests.outcomes.logs import rows, write_jsonl


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "log.parquet"


def test_any_table_comes_in_through_a_mapping(tmp_path, cli, out):
    (tmp_path / "mine.csv").write_text("Export\nTask;Passed?;Used\nOne;yes;12\nTwo;no;64\n")
    mapping = ["--column", "question=Task", "--column", "correct=passed?", "--column", "Output tokens=Used"]
    done = cli(
        "import",
        tmp_path / "mine.csv",
        "--out",
        out,
        *mapping,
        "--set",
        "model=[red]m",
        "--set",
        "max_tokens=64",
    )
    assert done.code == 0
    assert "Wrote 2 outcomes (2 questions, 1 domain)" in done.out
    assert "[red]m" in done.out
    log = read_log(out)
    assert log.table[["question", "correct", "truncated"]].to_numpy().tolist() == [
        ["One", 1, False],
        ["Two", 0, True],
    ]
    assert log.columns == ()  # the label is not left under its old name for a check to see


def test_a_mapping_reaches_into_json(tmp_path, cli, out):
    record = {
        "model": "m",
        "request": {"messages": [{"role": "user", "content": "Hi"}]},
        "choices": [{"why": "length"}],
    }
    mapping = ["--column", "question=request.messages", "--column", "finish_reason=choices.0.why"]
    done = cli("import", write_jsonl(tmp_path / "a.jsonl", [record]), "--out", out, *mapping, "--json").json
    assert done["models"] == [
        {
            "model": "m",
            "n": 1,
            "correct": None,
            "wrong": None,
            "unparsed": None,
            "truncated": 1,
            "failed": 0,
            "cost_usd": None,
        }
    ]
    assert read_log(out).table["question"].tolist() == ["Hi"]


def test_a_value_can_be_set_on_parquet_whose_text_is_still_on_disk(tmp_path, cli, out):
    rows({}, response="Kept").to_parquet(tmp_path / "a.parquet")
    assert cli("import", tmp_path / "a.parquet", "--out", out, "--set", "model=n", "--set", "run=2").code == 0
    assert read_log(out).frame().loc[0, ["model", "response", "run"]].tolist() == ["n", "Kept", "2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--column", "correct=absent"], "no column 'absent' for --column"),
        (["--column", "correct=question"], "row 2, column 'question': 'Question q0' is not true"),
        (["--column", "correct"], "needs a name, = and a value"),
        (["--set", "max_tokens=many"], "'many' is not a whole number"),
        (["--batch-prices"], "No price for m"),
        (["absent.csv"], "no such file"),
    ],
)
def test_bad_input_exits_2_and_leaves_earlier_output_intact(tmp_path, cli, out, arguments, cause):
    rows({}).to_csv(tmp_path / "a.csv")
    cli("import", tmp_path / "a.csv", "--out", out)
    before = out.read_bytes()
    done = cli("import", tmp_path / "a.csv", "--out", out, *arguments)
    assert (done.code, out.read_bytes()) == (2, before)
    assert cause in done.err


def test_a_source_is_never_overwritten(tmp_path, cli):
    rows({}).to_parquet(tmp_path / "a.parquet")
    assert (
        "one of the files to import"
        in cli("import", tmp_path / "a.parquet", "--out", tmp_path / "a.parquet").err
    )
