"""A reply read as a number, a choice or JSON. Nothing here raises."""

import json
import re
import string
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import lru_cache, partial

from capwise.answers.extract import (
    LENIENT_JSON,
    TAIL_CHARS,
    WORD,
    canonical,
    extract_answer,
    leading_option,
    stated_answer,
)
from capwise.answers.numbers import find_numbers, pick_number, with_plain_minus
from capwise.answers.thinking import visible
from capwise.answers.wording import sentence_start, without_denied_letters

_MAX_JSON_STARTS = 20
_JSON_START = re.compile(r"[{\[]")
_FENCE = re.compile(r"```[a-zA-Z]*[ \t]*\r?\n(.*?)```", re.DOTALL)
_LETTERS = re.compile(r"(?i)(?:options?|choices?|and)\b|[\s,;&+/()\[\]*$.'\"\u3001\uff0c]")
_RUN_OF_LETTERS = re.compile(r"\b[A-J]{2,}\b")
_DIGIT = re.compile(r"\d")
_REMARK = re.compile(r"(?<=\w) \(|[,;] (?=[a-z]{2})| (?:because|since) ")
_LABEL = re.compile(r" \([^()\d]*\)")
_EQUALS = re.compile(
    r"(?<![<>!])(?<!\\not)=>?"
    r"|(?<!which)(?<!that) (?:is|are|be|costs?|makes?|equals?|equal to|equivalent to) (?=\W{0,2}\d)"
)
_LEADING_NUMBER = re.compile(
    r"\W{0,9}(?:(?i:about|approximately|approx|exactly|usd)\W{1,9})?(?:\d|[cdt]?frac)"
)
_UNFINISHED = re.compile(
    r"\\sqrt|\u221a|\d (?:or|[-+*/\u00d7]) \W?\d|\d[+*]\d|\d!$|^(?i:less|fewer|more|greater) than \W?\d"
)

# Rewrites the part of a reply that is about to be read. Graders pass one from `wording`; checks pass none.
Reword = Callable[[str], str]


def read_number(text: str) -> float | None:
    value = read_exact_number(text)
    return None if value is None else float(value)


def read_exact_number(text: str, reword: Reword = str) -> Fraction | None:
    """The number in the stated answer, or else the last number in the text.

    A stated answer gives the number that opens it ("18 eggs in 2 days") or follows its last "=", written
    so or as a verb ("14 plates cost $56"), and a sentence gives its last. A hedge ("5 or 6") or an
    expression still to work out (2^{10}) gives None, as does a bound (<60).
    """
    tail = visible(text)[-TAIL_CHARS:]
    answer = extract_answer(text)
    if answer is not None:
        stated = reword(answer)
        said = _REMARK.split(_LABEL.sub("", stated), maxsplit=1)[0]
        said = _EQUALS.split(said if _DIGIT.search(said) else stated)[-1]
        leads = _LEADING_NUMBER.match(said)
        # Numbers with no word between them are a pair, a ratio or a formula. A percentage may be restated.
        several = not WORD.search(said) and "%" not in said and len(set(find_numbers(said)) - {0}) > 1
        if several or _UNFINISHED.search(said):
            return None
        if leads:
            return pick_number(with_plain_minus(said.strip()), 0)
        # "Answer:" may only announce the working, which the number then ends.
        announces = not _DIGIT.search(said) or tail.lstrip("*# ")[:6].lower() == "answer"
        if not announces or answer != stated_answer(tail):
            return pick_number(said, -1)
    start = last_sentence_with_number(tail)
    return pick_number(tail[:start] + reword(tail[start:]), -1)


def last_sentence_with_number(text: str) -> int:
    """Where it starts."""
    return sentence_start(text, max(map(text.rfind, string.digits)))


def read_choice(text: str, options: Sequence[str], reword: Reword = str) -> str | None:
    """The one of `options` (letters or words) that a reply picks. Naming several picks none."""
    by_form = _by_form(tuple(options))
    answer = extract_answer(text)
    said = reword(visible(text)[-TAIL_CHARS:] if answer is None else answer)
    if canonical(said) in by_form:
        return by_form[canonical(said)]
    if "\n" not in said and (lead := leading_option(said)):
        return by_form.get(lead.casefold())
    for part in (said, said.rpartition("\n")[2]):
        named = [option for option in options if _names(part, option)]
        if len(named) == 1:
            return named[0]
    return None


@lru_cache(maxsize=64)
def _by_form(options: tuple[str, ...]) -> dict[str, str]:
    return {canonical(option): option for option in options}


def read_letters(text: str) -> frozenset[str]:
    """The letters of a text that only lists options, as "B, C and E" or "BCE" do. Otherwise none."""
    words = [word for word in _LETTERS.split(text) if word]
    letters = "".join(words)
    listed = all(len(word) == 1 for word in words) or (len(words) == 1 and letters.isupper())
    distinct = frozenset(letters.upper())
    usable = listed and letters.isascii() and letters.isalpha() and len(distinct) == len(letters)
    return distinct if usable else frozenset()


def read_choices(text: str) -> frozenset[str]:
    """Every option's letter that a reply picks, where several may be right."""
    said = without_denied_letters(extract_answer(text) or visible(text)[-TAIL_CHARS:].rpartition("\n")[2])
    if " or " in said:
        return frozenset()
    named = read_letters(said) or frozenset(filter(partial(_names, said), string.ascii_uppercase))
    return named or read_letters(" ".join(_RUN_OF_LETTERS.findall(said)))


def read_json(text: str) -> object | None:
    """The JSON value in a reply: all of it, its last code fence, or the first object or array in it."""
    text = visible(text)
    for candidate in (text, *reversed(_FENCE.findall(text[-TAIL_CHARS:]))):
        try:
            value: object = LENIENT_JSON.decode(candidate)
            return value
        except (ValueError, RecursionError):
            continue
    position = 0
    for _ in range(_MAX_JSON_STARTS):
        if not (start := _JSON_START.search(text, position)):
            break
        try:
            found: tuple[object, int] = LENIENT_JSON.raw_decode(text, start.start())
            return found[0]
        except json.JSONDecodeError as error:
            if text[start.end() :].lstrip()[:1] in ('"', "{", "["):
                break  # broken or cut-off JSON: a value nested in it is not the reply's value
            position = max(error.pos, start.end())
        except (ValueError, RecursionError):
            break
    return None


def _names(text: str, option: str) -> bool:
    if len(option) == 1:
        # "A" and "I" before a word are English, unless the word is a verb of which they are the subject.
        prose = r"(?! (?!is\b|or\b|and\b)[a-z]|')" if option in "AI" else ""
        return bool(re.search(rf"(?<!\w){re.escape(option)}(?!\w){prose}", text))
    return bool(re.search(rf"(?<!\w){re.escape(option)}(?!\w)", text, re.IGNORECASE))
