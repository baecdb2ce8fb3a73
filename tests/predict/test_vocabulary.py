"""TF-IDF weights, against a plain loop."""

import numpy as np
import pytest

from capwise.predict.features import QUESTION, Questions, part_of
from capwise.predict.vocabulary import Vocabulary
from capwise.train.linear import csr


def chats(random, words):
    def text():
        return " ".join(random.choice(words, random.integers(6)))

    roles = (["user"], ["system", "user"], ["user", "assistant", "user"])
    return [[{"role": role, "content": text()} for role in roles[random.integers(3)]] for _ in range(30)]


@pytest.mark.parametrize("seed", range(3))
def test_each_part_of_a_request_is_scaled_on_its_own(seed):
    random, words = np.random.default_rng(seed), list("abcdefghij")
    vocabulary = Vocabulary.fit(Questions.of(chats(random, words[:7])).terms)
    terms = Questions.of(chats(random, words)).terms
    expected = np.zeros((len(terms), len(vocabulary.idf)))
    for row, weights in enumerate(expected):
        own = terms[np.array([row])]
        column, parts = vocabulary.column[own.indices], part_of(own.indices)
        values, known = own.data * vocabulary.idf[column], column < len(weights) - 1
        for part in set(parts):
            counted = (parts == part) & (known | (part == QUESTION))
            weights[column[counted & known]] = values[counted & known] / max(
                np.linalg.norm(values[counted]), 1
            )
    assert expected.any()
    assert csr(vocabulary.weigh(terms)).toarray() == pytest.approx(expected, abs=1e-6)
