import pandas as pd
import pytest

from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.outcomes.grid import Grid
from capwise.outcomes.read import read_log
from capwise.plans.check import Finished
from capwise.plans.compose import compose_plan, read_plan
from capwise.plans.plan import Plan, Stage
from capwise.plans.rules import AllOf, HasAnswer, InRange, NoLoop
from capwise.policy.policy import Policy
from capwise.replay.engine import replay
from capwise.replay.recorded import Recorded


@pytest.mark.parametrize(
    ("checks", "accept_last", "expected"),
    [
        ([], False, ["finished"] * 3),
        (["answer"], False, ["answer"] * 3),
        ("answer", True, ["answer", "answer", "finished"]),
        (["answer", "agrees"], True, ["answer", "agrees", "finished"]),
        (["answer", "agrees", "no-loop"], False, ["answer", "agrees", "no-loop"]),
    ],
)
def test_one_check_goes_to_every_stage_and_several_go_in_order(checks, accept_last, expected):
    plan = compose_plan(["a@64", "b", "c@x@128"], checks, accept_last=accept_last)
    assert [stage.check.kind for stage in plan.stages] == expected
    assert [(stage.model, stage.max_tokens) for stage in plan.stages] == [
        ("a", 64),
        ("b", None),
        ("c@x", 128),
    ]


def test_checks_that_do_not_match_the_stages_are_refused():
    with pytest.raises(CapwiseError, match="2 checks for 3 checked stages"):
        compose_plan(["a", "b", "c"], ["answer", "agrees"])
    with pytest.raises(CapwiseError, match="needs stages"):
        compose_plan([])


def test_a_plan_file_has_a_default_check_and_one_for_each_stage(tmp_path):
    (tmp_path / "plan.toml").write_bytes(
        b"\xef\xbb\xbfcheck = 'answer'\r\n"
        b"[[stages]]\r\nmodel = 'a@64'\r\n"
        b"[[stages]]\r\nmodel = 'b'\r\nmax_tokens = 128\r\n"
        b"check = {kind = 'all', checks = ['no-loop', {kind = 'range', low = 0}]}\r\n"
        b"[[stages]]\r\nmodel = 'c'\r\ncheck = 'finished'\r\n"
    )
    stages = (
        Stage("a", 64, HasAnswer()),
        Stage("b", 128, AllOf((NoLoop(), InRange(0)))),
        Stage("c", None, Finished()),
    )
    assert read_plan(tmp_path / "plan.toml") == Plan(stages)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "stages: Field required"),
        ("version = 2", "has version 2"),
        ("[[stages]]\nmodel = 'a'\ncap = 3", "stage 1: cap"),
        ("[[stages]]\nmodel = 'a'\nmax_tokens = 0", "stage 1: max_tokens"),
        ("check = 'nope'\n[[stages]]\nmodel = 'a'", "plan.toml: 'nope' is not a check"),
        ("[[stages]]\nmodel = 'a'\ncheck = 'expr:correct'", "plan.toml, stage 1: .* cannot see the label"),
    ],
)
def test_a_faulty_plan_file_names_the_place(tmp_path, content, message):
    (tmp_path / "plan.toml").write_text(content)
    with pytest.raises(CapwiseError, match=message):
        read_plan(tmp_path / "plan.toml")


def test_a_function_is_a_check_and_saving_it_says_how_to_name_it(tmp_path):
    plan = compose_plan(["a", "b"], [lambda question, reply, earlier: reply.answer == "2"], accept_last=True)
    other = compose_plan(["a", "b"], lambda question, reply, earlier: True, accept_last=True)
    assert plan != other
    assert plan.id != other.id
    assert str(plan) == "a [your function accepts it] > b"
    log = pd.DataFrame(
        {"question": ["p", "q"] * 2, "model": list("aabb"), "response": ["Answer: 1", "Answer: 2"] * 2}
    )
    grid = Grid(read_log(log.assign(correct=1)))
    assert replay(Recorded(grid), plan).escalated.sum() == 1
    with pytest.raises(CapwiseError, match=r"cannot be saved.*python:checks\.py:my_check"):
        Policy.fixed(plan, {"a": Price(1, 1), "b": Price(2, 2)}).save(tmp_path / "policy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("check", "message"), [(lambda reply: True, "must take"), (3, "text or a function")])
def test_what_cannot_be_a_check_is_refused(check, message):
    with pytest.raises(CapwiseError, match=message):
        compose_plan(["a"], [check])
