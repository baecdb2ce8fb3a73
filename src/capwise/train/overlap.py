"""Which models were run on the same requests, and whether the rest are missing by chance."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from capwise.core.arrays import Bools, Floats
from capwise.core.wording import some
from capwise.replay.folds import CrossFit
from capwise.train.examples import Examples
from capwise.train.linear import csr, ridge

_LEAST_OVERLAP = 0.25  # of the trials: one thinly run model must not cost the search most of the log
_LEAST_MISSING = 10  # trials
_EVIDENT = 4.0  # standard errors: each model takes four tests, and a false alarm should be rare
_ALPHA = 5.0  # the default method's, so that this finds what that could learn from


def overlapping(examples: Examples) -> Bools:
    """[models]: those that cascades may use, since they were run on the same requests."""
    observed = examples.present
    by_model = np.column_stack(
        [observed[:, examples.layout.model == model].all(axis=1) for model in range(len(examples.models))]
    )
    models, trials = np.zeros(len(examples.models), bool), np.ones(len(observed), bool)
    for model in np.argsort(-by_model.sum(axis=0), kind="stable"):
        if not models.any() or (trials & by_model[:, model]).mean() >= _LEAST_OVERLAP:
            models[model], trials = True, trials & by_model[:, model]
    return models


def missing_warnings(examples: Examples, *, cascades: bool) -> Iterator[str]:
    if examples.present.all():
        return
    models = overlapping(examples)
    if cascades and not models.all():
        apart = some(np.array(examples.models)[~models])
        yield "Cascades need models that answered the same requests. " + (
            f"Too few are shared by {apart}, which can only be asked alone."
            if models.sum() > 1
            else "This log has too few such, so it gives a router at most: collect several models on some."
        )
    if causes := _selected(examples):
        yield (
            f"The requests that {some(causes)} answered are evidently no random sample: they differ from the "
            f"rest in {some(dict.fromkeys(causes.values()))}. The figures assume that they are, and may be "
            "biased: collect the missing outcomes on a random sample."
        )


def _selected(examples: Examples) -> dict[str, str]:
    """For each model whose missing outcomes can be foretold, the plainest thing that does."""
    grid, top = examples.grid, examples.layout.top
    allowed = np.column_stack([~grid.barred(model) for model in examples.models])
    missing = ~examples.present[:, top] & allowed
    if not len(tested := np.flatnonzero(missing.sum(axis=0) >= _LEAST_MISSING)):
        return {}
    targets = (missing - missing.sum(axis=0) / np.maximum(allowed.sum(axis=0), 1)) * allowed
    domains = sparse.eye_array(len(grid.domains), dtype=np.float32, format="csr")[grid.domain]

    def foretold(features: sparse.csr_array) -> Floats:
        fits = CrossFit.of(
            examples.divisions,
            lambda seen: ridge(features[seen], targets[seen], examples.weight[seen], _ALPHA),
        )
        return fits.predict(lambda weights, held: features[held] @ weights)

    by_words, by_domain = (
        foretold(csr(examples.vocabulary.weigh(examples.questions.terms))),
        foretold(domains),
    )
    group, causes = np.unique(grid.group, return_inverse=True)[1], {}

    def evidence(values: Floats, model: int) -> float:
        """Standard errors by which they go with being missing. A conversation counts once."""
        sums = np.bincount(group, (values - values[allowed[:, model]].mean()) * targets[:, model])
        return float(sums.sum() / (np.linalg.norm(sums) + 1e-9))

    for model in tested.tolist():
        score, _, size = grid.covariates([examples.models[model]]).T
        found = {
            "domain": evidence(by_domain[:, model], model),
            "wording": evidence(by_words[:, model], model),
            "length": abs(evidence(size, model)),
            "how other models did": abs(evidence(score, model)),
        }
        if cause := next((name for name, errors in found.items() if errors > _EVIDENT), None):
            causes[examples.models[model]] = cause
    return causes
