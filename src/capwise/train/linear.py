"""scikit-learn's linear models, as the plain arrays that a policy stores."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from capwise.core.arrays import Floats
from capwise.predict.rows import Rows


def csr(rows: Rows) -> sparse.csr_array:
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (len(rows), rows.width))


def beside(words: sparse.csr_array, dense: Floats) -> sparse.csr_array:
    """The words' columns, then the dense ones."""
    return sparse.hstack([words, sparse.csr_array(dense, dtype=np.float32)], format="csr")


def ridge(features: Any, targets: Floats, weight: Floats, alpha: float) -> Floats:
    """[features, targets] weights, for centred targets. `features` may be sparse."""
    fitted = Ridge(alpha, fit_intercept=False, tol=1e-2).fit(features, targets, weight + 1e-9)
    weights: Floats = fitted.coef_.reshape(targets.shape[1], -1).T.astype(np.float32)
    return weights


def ridge_with_intercept(features: Floats, targets: Floats, weight: Floats, alpha: float) -> Floats:
    """[features, targets] weights. Column 0 of the features is 1, and its weight has no penalty."""
    fitted = Ridge(alpha).fit(features[:, 1:], targets, weight + 1e-9)
    return np.vstack([fitted.intercept_, fitted.coef_.reshape(targets.shape[1], -1).T])


def logistic(features: Floats, target: Floats, weight: Floats, alpha: float) -> Floats:
    """[features] weights, of which column 0 is the intercept. The target may be fractional."""
    # A row counts as right by its target and as wrong by the rest. Half a mean row of each keeps the fit
    # finite for a model that is always right.
    centre = np.average(features[:, 1:], axis=0, weights=weight + 1e-9)
    rows = np.vstack([features[:, 1:], centre] * 2)
    weights = np.r_[weight * target, 0.5, weight * (1 - target), 0.5]
    right, used = np.arange(len(rows)) < len(rows) // 2, weights > 0
    fitted = LogisticRegression(C=1 / alpha, solver="newton-cholesky", tol=1e-3)
    fitted.fit(rows[used], right[used], weights[used])
    return np.concatenate([fitted.intercept_, fitted.coef_[0]])
