"""The peers of the benchmark: capwise's re-implementations of other routers, on MiniLM embeddings.

Each gets every arm, the same training trials as capwise, and settings chosen on the same inner folds.
Each returns what the test trials got at every exchange rate between accuracy and dollars.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from capwise.core.arrays import Floats, Ints
from capwise.replay.folds import CrossFit
from capwise.replay.scores import Curve
from capwise.train import paper
from capwise.train.examples import Examples
from capwise.train.methods import METHODS, Learn

Peer = Callable[[Examples, Examples, Floats], Curve]

ALPHAS = (1, 3, 10, 30)
REJECTED_SHARES = (0, 0.05, 0.1, 0.2, 0.35, 0.55, 0.75)
SCORER_DIMENSIONS = 64
SUFFIXES = 20  # the best two-stage cascades, before each of which every first stage is tried


def router(learn: Learn, seen: Examples, test: Examples, rates: Floats) -> Curve:
    estimates = learn(seen)[0].predict(test.questions)
    cost = test.billing.cost_usd(test.questions.tokens, estimates.output_tokens)
    choice = np.column_stack([(estimates.success - rate * cost).argmax(axis=1) for rate in rates])
    return Curve(test.label, test.cost_usd).pick(choice)


def scorer_cascade(seen: Examples, test: Examples, rates: Floats) -> Curve:
    """FrugalGPT: up to three arms in order, each accepted if its reply scores over a threshold.

    The scorer is a ridge on the question's embedding and the reply's TF-IDF; the paper tunes DistilBERT.
    """
    reduced = PCA(SCORER_DIMENSIONS, random_state=0).fit(seen.questions.embeddings)
    by_model = [_scorer(seen, test, reduced, top) for top in seen.layout.top]
    scores = [np.column_stack(side) for side in zip(*by_model, strict=True)]
    thresholds = np.quantile(scores[0], REJECTED_SHARES, axis=0) - 1e-9
    # [trials, steps]: a step is an arm and a threshold.
    trained, accepts = (
        np.hstack([side.finished & (own >= cut)[:, seen.layout.model] for cut in thresholds])
        for side, own in zip((seen, test), scores, strict=True)
    )
    arm = np.tile(np.arange(len(seen.arms)), len(thresholds))
    passes = (~trained).astype(np.float32)
    curve = Curve(*np.zeros((2, len(test), len(rates))))
    for point, rate in enumerate(rates):
        score, spend = seen.label, rate * seen.cost_usd
        own = (score[:, arm] * (1 - passes) - spend[:, arm]).astype(np.float32)
        alone = (score - spend).astype(np.float32)
        two = own.sum(axis=0)[:, None] + passes.T @ alone
        steps, lasts = np.unravel_index(np.argsort(-two, axis=None)[:SUFFIXES], two.shape)
        three = own.sum(axis=0)[:, None] + passes.T @ (own[:, steps] + passes[:, steps] * alone[:, lasts])
        first, suffix = np.unravel_index(three.argmax(), three.shape)
        _, path, last = max(
            (alone.sum(axis=0).max(), [], alone.sum(axis=0).argmax()),
            (two.max(), [steps[0]], lasts[0]),
            (three.max(), [first, steps[suffix]], lasts[suffix]),
            key=lambda option: option[0],
        )
        waiting = np.ones(len(test), bool)
        for stage, accepted in [*((arm[step], accepts[:, step]) for step in path), (last, waiting)]:
            curve.cost_usd[:, point] += waiting * test.cost_usd[:, stage]
            curve.score[:, point] += (waiting & accepted) * test.label[:, stage]
            waiting = waiting & ~accepted
    return curve


PEERS: dict[str, Peer] = {
    "XGBoost per model (arXiv 2608.12150)": partial(
        router, lambda seen: (paper._fit(seen, np.arange(len(seen))), None)
    ),
    "Nearest neighbours (RouterBench, CARROT)": partial(router, METHODS["knn"]),
    "Clusters (Avengers-Pro)": partial(router, METHODS["clusters"]),
    "Ridge per model and budget (R2-Router)": partial(router, METHODS["ridge"]),
    "Scorer cascade (FrugalGPT)": scorer_cascade,
}


def _scorer(seen: Examples, test: Examples, reduced: PCA, top: int) -> tuple[Floats, Floats]:
    """Each trial's score by a ridge that never saw it. The penalty is chosen on the first inner fold."""

    def texts(side: Examples) -> list[str]:
        replies = side.recorded.replies(side.arms[top], np.arange(len(side)))
        return [f"reply {(reply.text or '')[-500:]} {reply.answer or ''}" for reply in replies]

    words = TfidfVectorizer(min_df=3, sublinear_tf=True, token_pattern=r"\w+", dtype=np.float32)
    written = words.fit_transform(texts(seen)), words.transform(texts(test))
    points, tested = (
        sparse.hstack([own, reduced.transform(side.questions.embeddings)], format="csr")
        for own, side in zip(written, (seen, test), strict=True)
    )
    target, (known, held) = seen.label[:, top], seen.divisions[0]

    def fit(trials: Ints, alpha: float) -> Ridge:
        return Ridge(alpha, tol=1e-2).fit(points[trials], target[trials])

    alpha = min(ALPHAS, key=lambda one: ((fit(known, one).predict(points[held]) - target[held]) ** 2).sum())
    by_fold = CrossFit.of(seen.divisions, partial(fit, alpha=alpha))
    own = by_fold.predict(lambda ridge, trials: ridge.predict(points[trials]))
    return own, fit(np.arange(len(seen)), alpha).predict(tested)
