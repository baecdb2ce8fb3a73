import pytest

from capwise.answers.loops import LOOP_THRESHOLD, loop_score

PROSE = " ".join(f"word{number}" for number in range(1000))


@pytest.mark.parametrize(
    "reply",
    [PROSE + " wait, let me check that again." * 80, "让我再检查一遍。" * 100, "0." + "3" * 5000],
    ids=["words", "no spaces", "digits"],
)
def test_a_repeating_end_is_a_loop(reply):
    assert loop_score(reply) > LOOP_THRESHOLD


@pytest.mark.parametrize(
    "reply",
    ["", "too short", PROSE, "again " * 1000 + PROSE, "".join(map(chr, range(0x4E00, 0x5100)))],
    ids=["empty", "short", "prose", "recovered", "no spaces"],
)
def test_text_that_moves_on_is_no_loop(reply):
    assert loop_score(reply) == 0


def test_the_score_is_the_share_of_sequences_seen_before():
    assert loop_score("a b c d e f g h i j " * 2) == pytest.approx(3 / 13)
