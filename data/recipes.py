"""A worked custom check, and the grader that knows more than it does.

A question reads "Double the recipe (12-cup pan): 3 cups flour, 2 cups milk, 1 tsp salt, 180 C, 20 min".
`check` asks whether the reply is a recipe that could be baked. `grade` asks whether it is the one that was
wanted. A reply that passes the first and fails the second is a silent failure.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from capwise.answers.extract import extract_answer

OVEN_C = (140, 240)
BAKING_MIN = (10, 90)

_NUMBER = r"(?<![\d./-])(\d{1,6}(?:\.\d{1,6})?)"
_QUESTION = re.compile(rf"\({_NUMBER}-cup pan\):(.*)", re.DOTALL)


@dataclass(frozen=True)
class Recipe:
    cups: dict[str, float]
    seasoning_tsp: dict[str, float]
    oven_c: float
    baking_min: float


def check(question: str, reply: Any, earlier: Sequence[Any]) -> bool:
    """Accept the same ingredients under one factor, if they fit the pan and heat and time are in range.

    Questions that are not about a recipe are none of its business, and pass.
    """
    asked = _QUESTION.search(question)
    original = _read(asked[2]) if asked else None
    if asked is None or original is None:
        return True
    scaled = _read(reply.answer or "")
    if scaled is None or scaled.cups.keys() != original.cups.keys():
        return False
    factors = [scaled.cups[name] / cups for name, cups in original.cups.items()]
    return (
        math.isclose(min(factors), max(factors))
        and scaled.seasoning_tsp.keys() == original.seasoning_tsp.keys()
        and sum(scaled.cups.values()) <= float(asked[1])
        and OVEN_C[0] <= scaled.oven_c <= OVEN_C[1]
        and BAKING_MIN[0] <= scaled.baking_min <= BAKING_MIN[1]
    )


def grade(response: str, reference: str, question: str) -> bool:
    """The factor is the one asked for, the oven is unchanged, and salt or yeast grew less than the rest."""
    scaled, wanted = _read(extract_answer(response) or ""), _read(reference)
    original = _read(question.rpartition(":")[2])
    if scaled is None or wanted is None or original is None:
        return False
    factor = sum(wanted.cups.values()) / sum(original.cups.values())
    return (
        (scaled.cups, scaled.oven_c, scaled.baking_min) == (wanted.cups, wanted.oven_c, wanted.baking_min)
        and scaled.seasoning_tsp.keys() == original.seasoning_tsp.keys()
        and all(
            tsp <= scaled.seasoning_tsp[name] < tsp * factor for name, tsp in original.seasoning_tsp.items()
        )
    )


def _read(text: str) -> Recipe | None:
    """None unless the text has ingredients, each once and above zero, one temperature and one time."""
    text = text.lower()
    cups = re.findall(rf"{_NUMBER} cups? (?:of )?([a-z]+)", text)
    seasoning = re.findall(rf"{_NUMBER} (?:tsp|teaspoons?) (?:of )?([a-z]+)", text)
    heat, time = re.findall(rf"{_NUMBER} ?°?c\b", text), re.findall(rf"{_NUMBER} min", text)
    amounts = {name: float(amount) for amount, name in cups + seasoning}
    if not cups or len(amounts) < len(cups + seasoning) or 0 in amounts.values():
        return None
    if len(heat) != 1 or len(time) != 1:
        return None
    return Recipe(
        cups={name: amounts[name] for _, name in cups},
        seasoning_tsp={name: amounts[name] for _, name in seasoning},
        oven_c=float(heat[0]),
        baking_min=float(time[0]),
    )
