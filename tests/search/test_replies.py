from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest

from capwise import CapwiseError, compose_plan, read_log
from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.outcomes.grid import Grid
from capwise.plans.spec import parse_check
from capwise.predict.features import Questions
from capwise.replay.engine import replay, verdicts
from capwise.replay.inputs import check_warnings
from capwise.replay.recorded import Recorded
from capwise.search.replies import Replies
from capwise.train.examples import Examples
from capwise.train.limits import LimitedGrid
from tests.plans import ragged

ARMS = [Arm(model, cap) for model in "ab" for cap in (10, 30, 80)]


def examples_of(grid, arms):
    limited = LimitedGrid(grid, arms)
    return Examples(limited, arms, Questions.of(limited.requests()), np.arange(len(grid)), 0)


def examples():
    grid = ragged.grid_of(ragged.ragged_rows(1, questions=60))
    return examples_of(grid.take(grid.stack(ARMS, "present").all(axis=1)), ARMS)


def plain(**columns):
    rows = pd.DataFrame({"question": ["p", "p", "q", "q"], "model": ["a", "b"] * 2, "correct": 1, **columns})
    arms = [Arm("a"), Arm("b")]
    return examples_of(Grid(read_log(rows), dict.fromkeys("ab", Price(1, 1))), arms)


@pytest.mark.parametrize(
    "flag",
    [
        *("agrees", "request", "logprob:-0.5", "expr:agrees or number == 2", "any(agrees, regex:It)"),
        *("expr:output_tokens < max_tokens / 2", f"python:{ragged.__file__}:shorter"),
    ],
)
def test_the_search_has_the_replays_verdicts_after_any_earlier_reply(flag):
    check, known = parse_check(flag), examples()
    replies, fresh, seen = Replies(known, [check], learned=False), Recorded(known.grid), set()
    for arms in (*product(range(len(ARMS)), repeat=2), (0,), (3, 1, 4)):
        named = [ARMS[arm] for arm in arms]
        expected = fresh.usable(named[-1]).copy()
        expected[expected] = verdicts(fresh, check, named, np.flatnonzero(expected), Counter())
        assert list(replies.accepted(check, arms)) == list(expected)
        seen |= set(expected)
    assert seen == {False, True}


@pytest.mark.parametrize(
    ("body", "reads"),
    [("bool(reply.text)", False), ("not earlier", True), ("any(reply in earlier for _ in 'a')", True)],
)
def test_a_function_that_never_mentions_earlier_replies_is_asked_once_a_reply(tmp_path, body, reads):
    (tmp_path / "mine.py").write_text(f"def check(question, reply, earlier): return {body}")
    assert parse_check(f"python:{tmp_path}/mine.py:check").reads_earlier() is reads


@pytest.mark.parametrize("flag", ["expr:1 / 0", "expr:agrees and 1 / 0"])
def test_errors_that_a_check_raises_in_the_search_are_reported(flag):
    (warning,) = Replies.of(plain(response="4"), [flag]).warnings
    assert "raised 4 times" in warning
    assert "ZeroDivisionError" in warning


def test_the_default_checks_follow_what_the_log_holds():
    rich, bare = Replies.of(examples(), None), Replies.of(plain(), None)
    assert ([rule.kind for rule in rich.rules], rich.logprob) == (["agrees", "request"], True)
    assert (bare.rules, bare.logprob) == ((), False)
    named = Replies.of(examples(), ["regex:A,learned"])
    assert (named.rules, bool(named.evidence), named.logprob) == ((parse_check("regex:A"),), True, False)
    with pytest.raises(CapwiseError, match="--logprobs"):
        Replies.of(plain(), ["logprob"])


@pytest.mark.parametrize("flag", ["regex:4", "answer", "range:0..9", "expr:number == 4"])
def test_a_check_says_for_how_many_rows_its_text_is_lacking(flag, tmp_path):
    header = "question,model,correct,finish_reason"
    (tmp_path / "jan.csv").write_text(f"{header}\np,a,1,stop\nq,a,1,stop\n")
    (tmp_path / "feb.csv").write_text(f"{header},response\nr,a,1,stop,4\n")
    result = replay(
        Recorded(Grid(read_log([tmp_path / "jan.csv", tmp_path / "feb.csv"]))), compose_plan(["a"], flag)
    )
    assert (result.score.sum(), result.accepted.sum()) == (3, 1)
    (warning,) = check_warnings(result.check_errors)
    assert "2 rows" in warning
    assert "the text of a" in warning
