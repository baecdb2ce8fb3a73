"""Graders: small functions that score a reply against its reference, from 0 to 1."""

import json
import math
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps

from capwise.answers.extract import TAIL_CHARS, canonical, extract_answer, normalise_text
from capwise.answers.numbers import find_numbers, parse_number, pick_number
from capwise.answers.thinking import visible
from capwise.answers.values import (
    last_sentence_with_number,
    read_choice,
    read_choices,
    read_exact_number,
    read_letters,
)
from capwise.answers.wording import (
    BOUNDS,
    in_symbols,
    is_qualified,
    multiplied_out,
    plain_numbers,
    read_bounds,
    without_denied_letters,
)


@dataclass(frozen=True)
class Grade:
    """`score` is None where the grader could not decide, which is not the model's fault; `note` says why."""

    score: float | None
    answer: str | None = None
    note: str | None = None


_PERCENT_OR_DEGREES = re.compile(r"(?:%|\u00b0|\^\{?\\circ\}?)$")
_OPENING_BOUND = re.compile(f"^[<>{BOUNDS}]=?")
# "2,5", "1.234,5" and "1 250", but not "2,500", which is thousands.
_DECIMAL_COMMA = re.compile(
    r"[-\u2212]?(?![1-9]\d{0,2},\d{3}$)(?:(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+|\d{1,3}(?:\s\d{3})+)"
)
_LISTED_LETTERS = re.compile(r"[A-Z](?:(?:,? and |\s?[,;&]\s?| )[A-Z])+")
# Letters that run together in another order, or from further on, are as likely a word or a ranking.
_OPTIONS_IN_ORDER = re.compile("(?=..)A?B?C?D?E?F?G?H?I?J?")
_TEXT = re.compile(r"\"(?:[^\"\\\n]|\\.)*+\"|'(?:[^'\\\n]|\\.)*+'")
_TEXTS = re.compile(rf"\[\s*+(?:(?:{_TEXT.pattern})\s*+,?\s*+)++\]")  # NumPy prints no commas
_LIST = re.compile(r"\[+ ?['\d\]-](?!\d*\] \w)")  # but not a citation's [1]

Compare = Callable[[str, str], Grade]


def any_accepted(compare: Compare) -> Compare:
    """Let a reference be a JSON or Python list of texts. Any one is correct, and so is the whole list."""

    @wraps(compare)
    def grade(response: str, reference: str) -> Grade:
        if not (accepted := accepted_texts(reference)):
            return compare(response, reference)
        stated = extract_answer(response)
        if _LIST.match(canonical(stated or visible(response))):  # compared as a whole
            return max((_exact(response, text) for text in (reference, *accepted)), key=_merit)
        grades = [compare(response, text) for text in accepted]
        return max(grades, key=_merit)

    return grade


def _merit(grade: Grade) -> float:
    return -1 if grade.score is None else grade.score


def accepted_texts(reference: str) -> list[str]:
    if not _TEXTS.fullmatch(reference.strip()):
        return []
    try:
        texts = json.loads(reference)
    except ValueError:
        texts = [_python_text(quoted) for quoted in _TEXT.findall(reference)]
    return [text for text in texts if text.strip()]


def _python_text(quoted: str) -> str:
    """Only a quote or a backslash is unescaped, so that LaTeX typed by hand, as in '\\\\frac12', survives."""
    return re.sub(r"""\\([\\'"])""", r"\1", quoted[1:-1])


@any_accepted
def auto(response: str, reference: str) -> Grade:
    """`number` for a reference that is a number, `choice` for letters, and otherwise `exact`."""
    expected = canonical(expected_answer(reference))
    if is_quantity(expected_answer(reference)) or _with_point(reference):
        return number(response, reference)
    # Letters that run together may be a word, and bracketed or small ones a pair of variables.
    several = _LISTED_LETTERS.fullmatch(expected_answer(reference).strip()) and read_letters(expected)
    if several or (len(expected) == 1 and expected in string.ascii_lowercase):
        return choice(response, reference)
    grade = exact(response, reference)
    if not grade.score and _OPTIONS_IN_ORDER.fullmatch(expected_answer(reference).strip()):
        return choice(response, reference)
    return grade


@lru_cache(4096)  # every model's reply has the same reference
def is_quantity(text: str) -> bool:
    """One number and nothing else, but for its sign, scale, bound, or a percent or degree sign."""
    plain = canonical(_OPENING_BOUND.sub("", in_symbols(multiplied_out(text))))
    return parse_number(_PERCENT_OR_DEGREES.sub("", plain)) is not None


def has_same_letters(response: str, reference: str) -> bool:
    """Whether `choice` would credit a reply to a reference whose letters run together, as in "DB"."""
    return bool(re.fullmatch("[A-Z]{2,}", reference.strip()) and choice(response, reference).score)


@any_accepted
def number(response: str, reference: str) -> Grade:
    """Equal, or within a billionth if not whole. A reference of several numbers needs them all.

    A reference such as "2,5" is a spreadsheet's decimal comma or a list, so both 2.5 and "2, 5" meet it.
    """
    if (decimal := _with_point(reference)) and (grade := number(response, decimal)).score:
        return grade
    response, reference = multiplied_out(response), multiplied_out(reference)
    wanted = in_symbols(expected_answer(reference))
    expected = find_numbers(wanted)
    if not expected:
        return Grade(None, note="the reference is not a number")
    stated, tail = extract_answer(response), visible(response)[-TAIL_CHARS:]
    if None in (pick_number(wanted, end) for end in (0, -1)):  # no number equals an expression or a bound
        bounds = read_bounds(wanted)
        said = stated or tail[last_sentence_with_number(tail) :]
        same_bounds = len(bounds) == len(expected) and read_bounds(said) == bounds
        if same_bounds and read_exact_number(response, in_symbols) is None:
            return Grade(1.0, stated)
        return exact(response, reference)
    if len(expected) > 1:
        found = plain_numbers(stated) if stated else find_numbers(in_symbols(tail))[-len(expected) :]
        return Grade(float(sorted(found) == sorted(expected)), stated or ", ".join(map(str, found)) or None)
    value, target = read_exact_number(response, in_symbols), expected[0]
    if value is None or is_qualified(value, tail):
        return Grade(0.0, stated)
    if value.denominator == target.denominator == 1:
        return Grade(float(value == target), str(value))
    return Grade(float(math.isclose(value, target)), f"{float(value):.15g}")


def _with_point(reference: str) -> str | None:
    written = _DECIMAL_COMMA.fullmatch(reference.strip())
    return re.sub(r"[.\s]", "", written[0]).replace(",", ".") if written else None


@any_accepted
def choice(response: str, reference: str) -> Grade:
    """The reply picks the reference's letter or letters, in any order, and no other."""
    if len(letters := read_letters(expected_answer(reference))) > 1:
        chosen = read_choices(response)
        return Grade(float(chosen == letters), ", ".join(sorted(chosen)) or None)
    expected = read_choice(reference, string.ascii_uppercase)
    if expected is None:
        return Grade(None, note="the reference is not an option's letter")
    picked = read_choice(response, string.ascii_uppercase, without_denied_letters)
    if picked and is_qualified(picked, visible(response)):
        picked = None
    return Grade(float(picked == expected), picked)


def _exact(response: str, reference: str) -> Grade:
    """The stated answer, or else the whole reply, is the reference, apart from case and formatting."""
    stated = extract_answer(response)
    whole = visible(response)
    same = canonical(stated or whole) == canonical(expected_answer(reference)) or canonical(
        whole
    ) == canonical(reference)
    return Grade(float(same), stated)


exact = any_accepted(_exact)


@any_accepted
def contains(response: str, reference: str) -> Grade:
    """The reference occurs in the reply as whole words: 18 is not in 180, 1.18 or -18."""
    expected = normalise_text(reference)
    if not expected:
        return Grade(None, note="the reference has no words")
    # Only Latin letters and digits mark a word's edge, since other scripts may have no spaces.
    pattern = rf"(?<![a-z0-9])(?<!\d[.,])(?!(?<=-)(?<![a-z0-9]-)\d){re.escape(expected)}(?![a-z0-9]|[.,]\d)"
    return Grade(float(bool(re.search(pattern, normalise_text(response)))), extract_answer(response))


@lru_cache(4096)
def expected_answer(reference: str) -> str:
    """A reference may be a worked solution that ends in its answer, as GSM8K's are."""
    return extract_answer(reference) or reference
