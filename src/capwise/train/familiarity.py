"""Which requests a policy finds unlike those that it was fitted on."""

import numpy as np

from capwise.core.arrays import Bools, Floats, Ints
from capwise.predict.features import QUESTION, SYSTEM, TOOLS, part_of
from capwise.predict.vocabulary import Familiarity
from capwise.replay.folds import CrossFit
from capwise.train.examples import Examples
from capwise.train.linear import csr

_UNFAMILIAR_SHARE = 0.03  # of training requests, judged as if they were new


def fit_familiarity(examples: Examples) -> tuple[Familiarity, Bools]:
    """With it, whether each trial is familiar to a fit that did not see it.

    A request is unfamiliar if its question, system prompt or tools score under nearly all of the log's, and
    under half of what is usual. A part that the log never has is not judged.
    """
    vocabulary, terms = examples.vocabulary, examples.questions.terms
    part = part_of(terms.indices)
    questions = csr(vocabulary.weigh(terms.keep(part == QUESTION)))

    def centroid(trials: Ints) -> Floats:
        return np.asarray(questions[trials].mean(axis=0), np.float32)

    # Without the request itself, a term that two training requests share would not be known.
    scores = vocabulary.known(terms, (terms.frequency(examples.grid.group) > 2)[terms.indices])
    scores[:, QUESTION] = CrossFit.of(examples.divisions, centroid).predict(
        lambda mean, held: questions[held] @ mean
    )
    least = np.minimum(np.quantile(scores, _UNFAMILIAR_SHARE, axis=0), np.median(scores, axis=0) / 2)
    judged = np.zeros(len(least))
    judged[QUESTION] = 1
    for other in SYSTEM, TOOLS:  # an absent part is one term, which says so
        judged[other] = len(np.unique(terms.indices[part == other])) > 1
    familiarity = Familiarity(least, judged, centroid(np.arange(len(examples))))
    return familiarity, familiarity.judge(scores)
