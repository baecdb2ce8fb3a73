"""Write the example's questions: `python data/generate.py data/questions.csv`. The seed is fixed.

Each generator takes a difficulty from 1 to 3 and returns a question and its reference.
Questions are short, because every token of them is read by a model on one CPU core.
"""

import csv
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random

SEED = 7

Pair = tuple[str, object]

DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
# A large unit, a small one, and how many of the small make one of the large.
UNITS = (
    ("hours", "minutes", 60),
    ("minutes", "seconds", 60),
    ("days", "hours", 24),
    ("weeks", "days", 7),
    ("years", "months", 12),
    ("feet", "inches", 12),
    ("yards", "feet", 3),
    ("meters", "centimeters", 100),
    ("dollars", "cents", 100),
)
GOODS = ("pens", "apples", "books", "mugs", "stamps", "tickets", "candles", "plates", "socks", "lemons")
HOLDERS = ("boxes", "bags", "crates", "baskets", "trays")


def arithmetic(rng: Random, difficulty: int) -> Pair:
    a, b, c = rng.randint(11, 59), rng.randint(2, 9), rng.randint(2, 9)
    if difficulty == 1:
        return rng.choice(
            [
                (f"What is {b} times {c}?", b * c),
                (f"What is {a} + {b}?", a + b),
                (f"Subtract {b} from {a}.", a - b),
                (f"Divide {b * c} by {c}.", b),
                (f"What is half of {2 * a}?", a),
            ]
        )
    if difficulty == 2:
        large = rng.randint(112, 689)
        return rng.choice(
            [
                (f"Add {large} and {a}.", large + a),
                (f"Work out {large} - {a} - {b}.", large - a - b),
                (f"Find the product of {a} and {b}.", a * b),
                (f"Calculate {b} * {c} + {a}.", b * c + a),
                (f"What is {10 * b}% of {20 * c}?", 2 * b * c),
            ]
        )
    d = rng.randint(12, 29)
    return rng.choice(
        [
            (f"Evaluate ({a} + {b}) * {c} - {d}.", (a + b) * c - d),
            (f"Compute {a} * {b} + {d} * {c}.", a * b + d * c),
            (f"Add {a} and {d}, double it, then subtract {b}.", 2 * (a + d) - b),
            (f"Solve for x: {b}x + {d} = {b * c + d}.", c),
            (f"Find the mean of {a - b}, {a + b + c} and {a - c}.", a),
        ]
    )


def word_problems(rng: Random, difficulty: int) -> Pair:
    goods, other = rng.sample(GOODS, 2)
    holders = rng.choice(HOLDERS)
    a, b, c, d = rng.randint(12, 48), rng.randint(3, 9), rng.randint(3, 9), rng.randint(2, 8)
    if difficulty == 1:
        return rng.choice(
            [
                (f"I had {a} {goods} and lost {b}. How many are left?", a - b),
                (f"How many {goods} are in {b} {holders} of {c}?", b * c),
                (f"A shop has {a} {goods} and gets {b} more. How many now?", a + b),
                (f"{b} friends share {b * c} {goods} equally. How many each?", c),
            ]
        )
    if difficulty == 2:
        return rng.choice(
            [
                (f"I buy {b} {goods} at ${c} each. What is my change from $90?", 90 - b * c),
                (f"We had {b} {holders} of {c} {goods} and sold {d} {goods}. How many remain?", b * c - d),
                (f"If {b} {goods} cost ${b * c}, what do {b + d} cost?", (b + d) * c),
                (f"A taxi charges ${d} plus ${c} a mile. What does a {b} mile trip cost?", d + b * c),
                (f"A bus has {a} riders. {b} get off and {c + d} get on. How many now?", a - b + c + d),
            ]
        )
    return rng.choice(
        [
            (f"Find the total for {b} {goods} at ${c} each and {d} {other} at ${a} each.", b * c + d * a),
            (f"I earn ${a} a day and spend ${c} a day. How much do I save in {b} weeks?", (a - c) * 7 * b),
            (f"A ${20 * b} coat is 25% off, plus ${d} shipping. What do I pay?", 15 * b + d),
            (
                f"Fence costs ${d} a meter. What does it cost to enclose a {b} by {a} meter yard?",
                2 * (a + b) * d,
            ),
            (f"I have {a} {goods} and {d} times as many {other}. How many items in all?", a * (d + 1)),
        ]
    )


def units(rng: Random, difficulty: int) -> Pair:
    large, small, size = rng.choice(UNITS)
    a, b, c = rng.randint(2, 9), rng.randint(2, min(size - 1, 45)), rng.randint(2, 5)
    if difficulty == 1:
        return rng.choice(
            [
                (f"How many {small} are in {a} {large}?", a * size),
                (f"Convert {a} {large} to {small}.", a * size),
            ]
        )
    if difficulty == 2:
        return rng.choice(
            [
                (f"How many {large} make {a * size} {small}?", a),
                (f"Express {a} {large} and {b} {small} in {small}.", a * size + b),
            ]
        )
    return rng.choice(
        [
            (f"Take {b} {small} away from {a} {large}. How many {small} remain?", a * size - b),
            (f"Add {a} {large}, {c} {large} and {b} {small}. How many {small} is that?", (a + c) * size + b),
        ]
    )


def calendar(rng: Random, difficulty: int) -> Pair:
    unit, names = rng.choice([("day", DAYS), ("month", MONTHS)])
    start = rng.randrange(len(names))
    name, step = names[start], (1, rng.randint(2, 3), rng.randint(4, 11))[difficulty - 1]
    if difficulty == 1:
        forms = [
            (f"Which {unit} comes after {name}?", 1),
            (f"Name the {unit} that follows {name}.", 1),
            (f"What {unit} is just before {name}?", -1),
        ]
    else:
        forms = [
            (f"Which {unit} is {step} {unit}s after {name}?", step),
            (f"It is {name}. What {unit} will it be in {step} {unit}s?", step),
            (f"It is {name}. What {unit} was it {step} {unit}s ago?", -step),
        ]
    question, shift = rng.choice(forms)
    return question, names[(start + shift) % len(names)]


def recipes(rng: Random, difficulty: int) -> Pair:
    """Difficulty 1 names the factor, 2 gives it as servings, and 3 adds salt or yeast."""
    factor, serves = rng.choice([2, 2, 2, 3, 3, 4]), rng.randint(2, 4)
    cups = {
        rng.choice(["flour", "oats", "rice"]): rng.randint(2, 5),
        rng.choice(["milk", "water"]): rng.randint(2, 4),
    }
    seasoning = [f"1 tsp {rng.choice(['salt', 'yeast'])}"] if difficulty == 3 else []
    oven = [f"{rng.choice([160, 180, 200])} C", f"{rng.choice([20, 30, 45])} min"]
    pan = sum(cups.values()) * factor + rng.randint(1, 6)

    def listed(times: int) -> str:
        return ", ".join(
            [f"{amount * times} cups {name}" for name, amount in cups.items()] + seasoning + oven
        )

    named = {2: "Double the recipe", 3: "Triple the recipe", 4: "Quadruple the recipe"}[factor]
    request = rng.choice(
        [
            f"Scale the recipe from {serves} to {serves * factor} servings",
            f"This recipe serves {serves}. Make it serve {serves * factor}",
        ]
        if difficulty == 2
        else [named, f"Multiply the recipe by {factor}", f"Make {factor} batches of the recipe"]
    )
    return f"{request} ({pan}-cup pan): {listed(1)}", listed(factor)


DOMAINS: dict[str, tuple[Callable[[Random, int], Pair], int]] = {
    "arithmetic": (arithmetic, 111),
    "word-problems": (word_problems, 102),
    "units": (units, 63),
    "calendar": (calendar, 78),
    "recipes": (recipes, 48),
}


def questions(seed: int = SEED) -> list[dict[str, object]]:
    """Distinct questions, ordered so that any leading part has the domains and difficulties in proportion."""
    placed: dict[str, tuple[float, dict[str, object]]] = {}
    for domain, (generate, count) in DOMAINS.items():
        rng = Random(f"{seed} {domain}")
        for index in range(count):
            difficulty = index % 3 + 1
            question, reference = generate(rng, difficulty)
            while question in placed:
                question, reference = generate(rng, difficulty)
            row = {
                "question_id": f"{domain}-{index + 1:03}",
                "domain": domain,
                "difficulty": difficulty,
                "question": question,
                "reference": reference,
            }
            placed[question] = (index / count, row)
    return [row for _, row in sorted(placed.values(), key=lambda entry: entry[0])]


def main(path: Path) -> None:
    rows = questions()
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
