"""Graders by name, as `--grader` and the config's `[graders]` spell them."""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from capwise.answers import graders, patterns
from capwise.answers.extract import TAIL_CHARS, canonical, extract_answer
from capwise.answers.functions import load_function
from capwise.answers.graders import Compare, Grade, accepted_texts, any_accepted, expected_answer
from capwise.answers.maths import MathVerifier
from capwise.answers.numbers import parse_number
from capwise.answers.thinking import visible
from capwise.answers.values import read_json
from capwise.answers.wording import in_symbols, multiplied_out
from capwise.core.errors import CapwiseError

Row = Mapping[str, Any]

_NAMES = (
    "auto, number, choice, exact, contains, math, json:FIELD, regex:PATTERN, judge, consensus "
    "or file.py:function"
)
_INLINE_MATHS = re.compile(r"\$\$?([^$]+)\$(?!\d)|\\[(\[](.{1,500}?)\\[)\]]", re.DOTALL)
# At least 2^{10^{10}}: larger than any number written out, and too large to work out.
_TOWER = re.compile(r"(?:[2-9]|[1-9]\d+)(?:\^\{?[1-9]\d+){2,}\}*")
_verifier = cache(MathVerifier)


@dataclass(frozen=True)
class Grader:
    """`grade` takes a row of the outcome table, which must have the columns in `needs`."""

    grade: Callable[[Row], Grade]
    needs: tuple[str, ...] = ("reference",)


def make_grader(spec: str) -> Grader:
    """Any grader but the judge and consensus, which need more than one row."""
    name, _, argument = spec.partition(":")
    compare: Compare
    if spec in ("auto", "number", "choice", "exact", "contains"):
        compare = getattr(graders, spec)
    elif spec == "math":
        compare = any_accepted(partial(_math, _verifier()))
    elif name == "json":
        compare = partial(_json_field, (argument or "answer").split("."))
    elif name == "regex" and argument:
        pattern = patterns.compile_pattern(argument)
        if not pattern.groups:
            return Grader(
                lambda row: Grade(float(bool(patterns.search(pattern, visible(row["response"]))))), ()
            )
        compare = any_accepted(partial(_captured, pattern))
    elif argument:
        return _own(spec)
    else:
        raise CapwiseError(f"There is no grader {spec!r}: use {_NAMES}.")
    return Grader(lambda row: compare(row["response"], row["reference"]))


def _math(verifier: MathVerifier, response: str, reference: str) -> Grade:
    response, reference = multiplied_out(response), multiplied_out(reference)
    expected = expected_answer(reference)
    answer = extract_answer(response)
    in_words = any(in_symbols(text) != text for text in (expected, answer or ""))
    if in_words and graders.is_quantity(expected):  # math-verify would read the digits and drop the words
        return graders.number(response, reference)
    if answer is None:
        text = visible(response)[-TAIL_CHARS:]
        spans = _INLINE_MATHS.findall(text)
        if parse_number(expected) is not None and not spans:
            return graders.number(response, reference)
        answer = "".join(spans[-1]) if spans else text if len(text) <= 100 else ""
    if not answer:
        return Grade(0.0)
    if canonical(answer) == canonical(expected):
        return Grade(1.0, answer)
    numbers = parse_number(answer), parse_number(expected)
    if all(value is not None and value.denominator == 1 for value in numbers):
        return Grade(0.0, answer)
    if numbers[1] is not None and _TOWER.fullmatch(answer):
        return Grade(0.0, answer)
    if (equal := verifier.equal(answer, expected)) is None:
        return Grade(None, answer, "math-verify ran out of time")
    return Grade(float(equal), answer)


def _json_field(path: list[str], response: str, reference: str) -> Grade:
    """The reference is the field's value, or a JSON document that has the same field."""
    value = _at(read_json(response), path)
    if value is _MISSING:
        return Grade(0.0)
    document = read_json(reference)
    if (expected := _at(document, path)) is _MISSING:
        expected = document if isinstance(value, dict | list) else reference
    accepted = (expected is reference and accepted_texts(reference)) or [_spell(expected)]
    return Grade(float(canonical(_spell(value)) in map(canonical, accepted)), _spell(value))


_MISSING = object()


def _at(value: object, path: list[str]) -> object:
    for key in path:
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        value = value.get(key, _MISSING) if isinstance(value, dict) else _MISSING
    return value


def _spell(value: object) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, sort_keys=True, ensure_ascii=False)
    except RecursionError:
        return "(nested too deeply)"


def _captured(pattern: patterns.Pattern, response: str, reference: str) -> Grade:
    """The first group that took part in the last match is the answer."""
    matches = patterns.find_all(pattern, visible(response))
    answer = next((group for group in matches[-1].groups() if group is not None), None) if matches else None
    return Grade(float(answer is not None and canonical(answer) == canonical(reference)), answer)


def _own(spec: str) -> Grader:
    """The function's parameters name the columns that it gets; `row` or `**columns` gets them all."""
    function = load_function(spec)
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def grade(row: Row) -> Grade:
        columns = {**row, "response": visible(row["response"])}
        offered = {**columns, "row": columns}
        arguments = {p.name: offered[p.name] for p in named if p.name in offered}
        where = f"{spec}, on question {row.get('question_id')!r} of {row.get('model')},"
        try:
            result = function(**({**columns, **arguments} if takes_all else arguments))
            score = None if result is None else math.nan if isinstance(result, str) else float(result)
        except Exception as error:
            raise CapwiseError(f"{where} raised {type(error).__name__}: {error}.") from error
        if score is None:
            return Grade(None, note=f"{spec} returned None")
        if not 0 <= score <= 1:
            raise CapwiseError(f"{where} returned {result!r}, not True, False or a score from 0 to 1.")
        return Grade(score, extract_answer(row["response"]))

    return Grader(grade, tuple(p.name for p in named if p.default is p.empty and p.name != "row"))
