import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capwise.answers.graders import has_same_letters
from capwise.answers.values import read_choice, read_number
from tests.answers.test_specs import grade

# A reply, the references that it meets, and those that it does not.
NUMBERS = [
    ("Answer: 3 Million", ["3000000", "3 million", "3,000 thousand"], ["3", "3 billion"]),
    ("It is **2.5** billion people.", ["2500000000"], ["2.5"]),
    (r"\boxed{1.2 \text{ trillion}}", ["1200000000000"], ["1.2"]),
    (r"So \boxed{1.2} billion.", ["1.2 billion"], ["1.2"]),
    (r"It has $4.1$ million.", ["4100000"], ["4.1"]),
    ('{"answer": "$7 thousand"}', ["7000"], ["7"]),
    ("A 3-million budget", ["3000000"], ["3"]),
    ("Answer: 3 hundred thousand", ["300000"], ["300"]),
    ("Answer: 2 million 300 thousand", ["2300000"], ["2000000", "300000"]),
    ("Answer: 1 1/2 million", ["1500000"], ["500000"]),
    ("Answer: 1.5 million (1,500,000)", ["1500000"], []),
    ("It cost $3.5M.", ["3500000"], ["3.5"]),
    ("It cost $40k in all.", ["40000"], ["40"]),
    ("It is 5m long.", ["5"], ["5000000"]),
    ("Answer: 4 thousandths", [], ["4000"]),
    ("Of 3 million people, 12 came.", ["12"], []),
    ("Answer: 18 km", ["18"], []),
    ("Answer: -2 million", ["negative 2 million", "-2000000"], ["2 million"]),
    (
        "Answer: at least 5",
        ["5 or more", ">=5", "no fewer than 5"],
        ["5", "at most 5", "over 5", "6 or more"],
    ),
    ("Answer: up to 300 seats", ["at most 300", "300 or fewer"], ["300", "under 300"]),
    ("Answer: 5", [], ["at least 5", "5 or fewer"]),
    (r"\boxed{x \geq 5}", ["at least 5"], ["5"]),
    ("It takes no more than 9 days.", ["at most 9"], ["9", "more than 9"]),
    ("It is not less than 9.", ["at least 9"], ["9", "less than 9"]),
    ("The price is under $20.", ["less than 20"], ["20"]),
    ("The price is over **$20**.", ["more than 20"], ["20"]),
    (r"It is at most $\frac{1}{2}$.", [], ["0.5"]),
    (r"\boxed{\text{at least } 5}", [], ["5"]),
    ("It holds\n**over 70**", ["more than 70", ">70"], ["70"]),
    ("<answer>70</answer>", ["70"], ["over 70"]),
    ("The answer is <b>70</b>", ["70"], ["over 70"]),
    ("Answer: 16 people or more", ["at least 16"], ["16"]),
    ("Answer: 16, or fewer", [], ["16"]),
    ("Answer: 16 (or more)", [], ["16"]),
    ("Answer: 40% or higher", [], ["40"]),
    ("Answer: 5+", ["at least 5"], ["5"]),
    ("Answer: anything but 12", [], ["12"]),
    ("It is no longer 12.", [], ["12"]),
    ("It is no longer than 12.", ["at most 12"], ["12"]),
    ("Answer: 5 at most", [], ["5"]),
    ("Answer: more than 2 million", ["over 2,000,000"], ["2000000", "2"]),
    ("Answer: between 5 and 7", ["between 5 and 7"], ["5", "7"]),
    ("It is between 5 and 7.", [], ["7"]),
    ("She needs at least 5, and not 6. Answer: 8", ["8"], []),
    ("She needs at least 5 a day, so 35.", ["35"], []),
    ("Answer: 12 over 3 days", ["12"], []),
    ("Answer: 12 apples and more pears", ["12"], []),
    ("These add up to 300.", ["300"], []),
    ("We round it up to 13.", ["13"], []),
    ("She has left over 4.", ["4"], []),
    ("Moreover 4 remain.", ["4"], []),
    ("The answer is not 12.", [], ["12"]),
    ("It can\u2019t be 12.", [], ["12"]),
    ("The sum is **not** equal to $12$.", [], ["12"]),
    ("We have 5 apples. The answer is not 12.", [], ["5", "12"]),
    ("It is neither 5 nor 6.", [], ["5", "6"]),
    ("It is not 5 or 6.", [], ["5", "6"]),
    ("12 is not the answer.", [], ["12"]),
    ("I don't think the answer is 12.", [], ["12"]),
    ("Answer: 12\nNo, the answer is not 12.", [], ["12"]),
    ("Answer: 15\nThe answer is not 12.", ["15"], ["12"]),
    ("Answer: not 12 but 15", ["15"], ["12"]),
    ("The answer is not 12, but 15.", ["15"], ["12"]),
    ("It is 15, not 12.", ["15"], ["12"]),
    ("It is 15 (not 12).", ["15"], ["12"]),
    ("She pays 15 rather than 12.", ["15"], ["12"]),
    ("It is not 12 at first. Then it is. Answer: 12", ["12"], []),
    ("Those who did not come number 12.", ["12"], []),
    ("The number who did not is 12.", ["12"], []),
    ("Answer: Negative 7.5", ["-7.5", "minus 7.5"], ["7.5"]),
    ("The balance is negative $40.", ["-40"], ["40"]),
    ("Answer: minus 3/4", ["-0.75"], ["0.75"]),
    ("At 5 it was minus 11.", ["-11"], ["11"]),
    ("The gauge showed minus 11.", ["-11"], ["11"]),
    ("Answer: 50 minus 8", [], ["-8"]),
    ("She has 50 dollars minus 8.", [], ["-8"]),
    ("50 minus 8 is 42", ["42"], []),
]
LETTERS = [
    ("Answer: not (B)", [], ["B"]),
    ("It isn't B.", [], ["B"]),
    ("B is not the answer.", [], ["B"]),
    ("Option D gives 5. So it cannot be D.", [], ["D"]),
    ("I do not think the answer is B.", [], ["B"]),
    ("Answer: neither A nor B", [], ["A", "B", "A, B"]),
    ("Answer: all except B", [], ["B"]),
    ("It is C, not B.", ["C"], ["B", "B, C"]),
    ("Answer: A but not B", ["A"], ["B", "AB"]),
    ("Answer: not B but A", ["A"], ["B", "AB"]),
    ("The answer is not A, it is C.", ["C"], ["A"]),
    ("It is not B at first sight.\nAnswer: B", ["B"], []),
    ("Answer: B and D, not A or C", ["B, D", "BD"], ["A, B, C, D", "B"]),
    ("Answer: B and D (not A)", ["BD"], ["ABD"]),
    ("Answer: not only B but also D", ["B, D"], ["D"]),
    ("Answer: DB", ["BD", "B, D"], ["B", "BCD", "BC"]),
    ("Answer: DB, not A", ["BD"], ["ABD"]),
    ("The right options are DB.", ["BD"], ["B"]),
    ("Answer: B", [], ["BD"]),
    (r"\boxed{\text{not } B}", [], ["B"]),
    ("A and C are right, but B is not.", ["AC"], ["ABC"]),
    ("B is wrong, and C is right.", ["C"], ["B"]),
    ("Answer: B\nStatement B is incorrect.", ["B"], []),
    ("Answer: B or D", [], ["BD"]),
]


@pytest.mark.parametrize(
    ("spec", "response", "right", "wrong"),
    [(spec, *case) for spec in ("number", "auto") for case in NUMBERS]
    + [(spec, *case) for spec in ("choice", "auto") for case in LETTERS],
)
def test_a_reply_meets_only_what_it_says(spec, response, right, wrong):
    scores = {reference: grade(spec, response, reference).score for reference in right + wrong}
    assert scores == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("response", "reference", "score"),
    [
        ("Answer: 3 million", "3000000", 1),
        (r"\boxed{3 \text{ million}}", "3", 0),
        ("Answer: at least 5", "5", 0),
        ("Answer: negative 7", "-7", 1),
        (r"\boxed{{1 \over 2}}", r"{1 \over 2}", 1),
    ],
)
def test_the_math_grader_reads_the_words_too(response, reference, score):
    pytest.importorskip("math_verify")
    assert grade("math", response, reference).score == score


def test_letters_out_of_order_may_be_a_ranking_so_only_choice_takes_them_as_a_set():
    assert grade("auto", "Answer: ABC", "CAB").score == 0
    assert grade("choice", "Answer: ABC", "CAB").score == 1
    assert has_same_letters("Answer: ABC", "CAB")
    assert not has_same_letters("Answer: AB", "CAB")


def test_checks_read_as_stored_policies_expect():
    replies = "Answer: 3 million", "Answer: at least 3", "It is not 3.", "Answer: negative 3"
    assert [read_number(reply) for reply in replies] == [3, 3, 3, 3]
    assert read_choice("Answer: not B", "AB") == "B"


WORDS = re.findall(r"\S+", "not no nor or more than over up to minus million $ 1/0 3 , . A B answer is")
WORDS += ["Answer:", "m\u0130llion", "at lea\u017ft", "9" * 400, "\n", "between", "and", "$3\u212a"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(*[st.lists(st.sampled_from(WORDS), max_size=10).map(" ".join)] * 2)
def test_no_wording_raises(response, reference):
    for spec in ("auto", "number", "choice"):
        assert grade(spec, response, reference).score in (0, 1, None)
