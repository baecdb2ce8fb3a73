"""Generated outcome tables for tests."""

import numpy as np
import pandas as pd

PRICES = pd.DataFrame(
    {
        "model": ["small", "medium", "large"],
        "input_usd_per_mtok": [0.1, 0.3, 3.0],
        "output_usd_per_mtok": [0.4, 1.2, 12.0],
    }
)
_WORDS = {
    "algebra": "solve equation polynomial root factor integer coefficient matrix",
    "history": "empire treaty century king war dynasty revolution colony",
    "cooking": "recipe oven flour bake sugar batter simmer dough",
}
# The planted rule: each cheap model is the best in one domain, and the dear one in the third.
SKILL = {
    "small": {"algebra": 0.15, "history": 0.15, "cooking": 0.95},
    "medium": {"algebra": 0.15, "history": 0.95, "cooking": 0.2},
    "large": {"algebra": 0.95, "history": 0.5, "cooking": 0.5},
}
# No rule: each model is as good in every domain.
FLAT = {model: dict.fromkeys(_WORDS, chance) for model, chance in zip(SKILL, (0.7, 0.7, 0.9), strict=True)}


def planted(questions=300, seed=0, skill=SKILL, cap=512):
    """A log in which a question's wording gives away its domain, and the domain decides who is right."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(questions):
        domain = list(_WORDS)[number % len(_WORDS)]
        text = f"Tell me about {' '.join(random.choice(_WORDS[domain].split(), 6))}, case {number}?"
        for model, chance in skill.items():
            right = random.random() < chance[domain]
            tokens = min(int(random.lognormal(4.6, 0.6)) + 1, cap)
            cut = tokens == cap
            rows.append(
                {
                    "question_id": f"q{number:05}",
                    "question": text,
                    "domain": domain,
                    "model": model,
                    "max_tokens": cap,
                    "finish_reason": "length" if cut else "stop",
                    "input_tokens": 20,
                    "output_tokens": tokens,
                    "latency_s": tokens / 100,
                    "response": "Let me think"
                    if cut
                    else f"Answer: {7 if right else random.integers(8, 30)}",
                    "reference": "7",
                    "correct": int(right and not cut),
                }
            )
    return pd.DataFrame(rows)
