"""Silent failures are distinct, and shown from where they differ."""

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise import cascade, compose_plan
from capwise.replay.excerpts import excerpts
from tests.tables import PRICES, planted

PREAMBLE = "Read the task below with care, and answer it. " * 20 + "\n"


def test_only_a_long_shared_start_is_left_out():
    second = "Here is the passage that two of them ask about. " * 3 + "\n"
    texts = [PREAMBLE + "def f(x):\n  a", PREAMBLE + "def f(x):\n  b", PREAMBLE + second + "Who?"]
    texts += [PREAMBLE + second + "Why?", "What is 1 + 1?", "What is 1 + 2?"]
    assert excerpts(texts, 100) == [
        "...def f(x):\n  a",
        "...def f(x):\n  b",
        "...Who?",
        "...Why?",
        *texts[4:],
    ]
    assert excerpts([PREAMBLE, PREAMBLE], 8) == ["Read the..."] * 2


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.lists(st.sampled_from(["a" * 50, "b ", "\n", "c"]), max_size=8).map("".join)))
def test_an_excerpt_is_the_end_of_its_text(texts):
    for text, shown in zip(texts, excerpts(texts, 1000), strict=True):
        assert text.strip().endswith(shown.removeprefix("..."))


def test_each_domain_shows_distinct_failures_and_all_of_them_if_they_are_few():
    log = planted(90).query("model == 'small'").assign(question=lambda rows: PREAMBLE + rows["question"])
    twice = pd.concat([log.assign(repeat=0), log.assign(repeat=1, response="Answer: 0")])
    samples = cascade(twice, compose_plan(["small"]), PRICES).silent_failure_samples
    wrong = log.query("correct == 0 and finish_reason == 'stop'")["domain"].value_counts()
    assert wrong.min() < 10 < wrong.max()
    assert samples["domain"].value_counts().to_dict() == wrong.clip(upper=10).to_dict()
    assert samples["question_id"].is_unique
    assert samples["question"].str.startswith("...Tell me about").all()
