"""Generated logs of two kinds that the real ones are not: many task families, and few questions.

A family has a subject and a task. Each model has a general ability, a talent for each family and a
wordiness; a question's difficulty makes replies longer and less often right.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.special import expit

_SUBJECTS = (
    "tenancy law: lease deposit landlord eviction notice rent clause",
    "baking: dough yeast oven crust proofing flour starter",
    "astronomy: orbit comet eclipse telescope nebula planet parallax",
    "databases: index query transaction schema join replica deadlock",
    "gardening: compost seedling pruning mulch aphids trellis frost",
    "banking: loan interest mortgage overdraft collateral savings fee",
    "chess: gambit endgame bishop castling rook stalemate fork",
    "medicine: dosage symptom fever vaccine allergy infection pulse",
    "shipping: container customs freight pallet harbour tariff manifest",
    "music: chord tempo melody cadence octave rhythm harmony",
    "chemistry: solvent catalyst isotope titration molecule acid buffer",
    "football: offside penalty striker tackle referee formation corner",
    "grammar: clause adverb tense pronoun plural comma participle",
    "geology: basalt erosion fault sediment magma glacier quartz",
    "cars: clutch brake engine tyre gearbox coolant battery",
    "history: treaty dynasty empire revolt siege charter colony",
    "networks: router packet latency firewall subnet socket bandwidth",
    "taxes: deduction invoice audit allowance payroll refund levy",
    "travel: visa luggage layover hostel itinerary ferry passport",
    "statistics: variance median sample outlier regression prior bias",
)
_TASKS = (
    ("Explain how {} relates to {}", "Describe the link between {} and {}", "Why does {} affect {}"),
    ("Work out the total for {} and {}", "Calculate {} plus {}", "How much do {} and {} come to"),
    ("Translate a note on {} and {}", "Put into French a line about {} and {}", "Render {} and {} in German"),
    ("Find the mistake about {} and {}", "Spot the error in {} versus {}", "What is wrong with {} or {}"),
    ("Summarise a report on {} and {}", "Give the gist of {} and {}", "Shorten a text on {} with {}"),
)
_ASIDES = ("", "Be precise.", "This is for a colleague.", "I need it today.", "Thanks in advance.")
_CAP = 2048


def generate(questions: int, families: int, models: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A log, and its prices."""
    random = np.random.default_rng(seed)
    kinds = random.permutation(list(itertools.product(range(len(_SUBJECTS)), range(len(_TASKS)))))[:families]
    family = np.arange(questions) % families
    texts = []
    for subject, task in kinds[family]:
        words = _SUBJECTS[subject].split(": ")[1].split()
        asked = random.choice(_TASKS[task]).format(*random.choice(words, 2, replace=False))
        texts.append(f"{asked}, case {random.integers(10, 9999)}? {random.choice(_ASIDES)}".strip())
    difficulty = (random.normal(0, 1, families)[family] + random.normal(0, 1, questions))[:, None]
    skill = np.linspace(-0.5, 1.5, models) + random.normal(0, 1, (families, models))[family] - difficulty
    right = random.random(skill.shape) < expit(skill)
    length = random.normal(5, 0.4, models) + 0.3 * difficulty + random.normal(0, 0.5, skill.shape)
    tokens = np.minimum(np.exp(length).astype(int) + 1, _CAP).ravel()
    # Wrong answers sometimes agree, and no answer gives away whether it is right.
    answers = random.integers(100, 900, (questions, 1)) + ~right * random.integers(1, 4, right.shape)
    names = [f"model-{number}" for number in range(models)]
    log = pd.DataFrame(
        {
            "question_id": np.repeat(np.arange(questions).astype(str), models),
            "question": np.repeat(texts, models),
            "domain": np.repeat(family.astype(str), models),
            "model": names * questions,
            "max_tokens": _CAP,
            "finish_reason": np.where(tokens == _CAP, "length", "stop"),
            "input_tokens": 40,
            "output_tokens": tokens,
            "response": [f"Answer: {answer}" for answer in answers.flat],
            "correct": right.ravel(),
        }
    )
    price = np.geomspace(0.1, 5, models)
    return log, pd.DataFrame({"model": names, "input_usd_per_mtok": price, "output_usd_per_mtok": 4 * price})
