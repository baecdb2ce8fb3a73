"""Linear models fitted in every version of a `Split` at once.

A fit needs several hundred of these, and solving them together is many times faster than one
scikit-learn estimator for each target and fold.
"""

import numpy as np
from scipy import sparse
from scipy.special import expit

from capwise.core.arrays import Floats
from capwise.predict.rows import Rows

_TOLERANCE = 2e-3  # on the squared residual: a ridge this strong gains nothing from more
_MAX_STEPS = 40  # bounds the time, should a solver not converge


def csr(rows: Rows) -> sparse.csr_array:
    """SciPy's products are several times faster than NumPy's on a whole log."""
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (len(rows), rows.width))


def beside(words: sparse.csr_array, dense: Floats) -> sparse.csr_array:
    """The words' columns, then the dense ones. SciPy stacks several times faster when both are sparse."""
    return sparse.hstack([words, sparse.csr_array(dense, dtype=np.float32)], format="csr")


def sparse_ridge(features: sparse.csr_array, targets: Floats, fold_weight: Floats, alpha: float) -> Floats:
    """[versions, features, targets] weights for centred targets, by conjugate gradients on the dual.

    The last version is the mean of the others, so that its scores have the spread of out-of-fold ones.
    """
    folds, count = len(fold_weight) - 1, targets.shape[1]
    root = np.repeat(np.sqrt(fold_weight[:-1].T), count, axis=1).astype(np.float32)  # [rows, folds * targets]
    # Most words are in one row or none. Such a column adds only to the diagonal, as the penalty does.
    shared = np.bincount(features.indices, minlength=features.shape[1]) > 1
    diagonal = alpha + root**2 * (features.power(2) @ ~shared)[:, None]
    # By column, both products jump about only in the rows' values, so those of many targets fit the cache.
    columns = features[:, shared].asformat("csc" if count > 1 else "csr")
    residual = np.tile(targets.astype(np.float32), folds) * root
    dual, direction = np.zeros_like(residual), residual.copy()
    size = start = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_MAX_STEPS):
        if (size <= _TOLERANCE * start).all():
            break
        image = (columns @ (columns.T @ (direction * root))) * root + diagonal * direction
        step = size / (np.einsum("ij,ij->j", direction, image) + 1e-20)
        dual += step * direction
        residual -= step * image
        previous, size = size, np.einsum("ij,ij->j", residual, residual)
        direction = residual + size / (previous + 1e-20) * direction
    versions = (dual * root).reshape(len(dual), folds, count).swapaxes(0, 1)
    return np.array([features.T @ one for one in (*versions, versions.mean(axis=0))])


def moments(features: Floats, targets: Floats, fold_weight: Floats) -> Floats:
    """Each version's X'WY: that of the last, less the rows that the version leaves out."""
    whole = (features.T * fold_weight[-1]) @ targets
    left_out = ((np.flatnonzero(weight), weight) for weight in fold_weight[-1] - fold_weight)
    return np.array([whole - (features[rows].T * weight[rows]) @ targets[rows] for rows, weight in left_out])


def ridge(gram: Floats, cross: Floats, penalty: Floats) -> Floats:
    """[versions, features, targets] weights, from the `moments` of the features and of the targets."""
    return np.linalg.solve(gram + np.diag(penalty), cross)


def logistic(features: Floats, target: Floats, fold_weight: Floats, alpha: float) -> Floats:
    """[versions, features] weights. Column 0 is the intercept; the target may be fractional.

    Each inner fold's version is one Newton step from the full fit, away from that fold.
    """
    penalty = np.r_[0.05, np.full(features.shape[1] - 1, alpha)]
    weights, weight = np.zeros(features.shape[1]), fold_weight[-1]
    rough = features.astype(np.float32)  # for the Hessian, which only steers the steps
    for _ in range(_MAX_STEPS):
        chance = expit(features @ weights)
        scaled = rough * np.sqrt(weight * chance * (1 - chance), dtype=np.float32)[:, None]
        hessian = scaled.T @ scaled + np.diag(penalty)
        step = np.linalg.solve(hessian, features.T @ (weight * (target - chance)) - penalty * weights)
        weights += step / max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 0.02:
            break
    pull = features.T @ ((weight - fold_weight) * (target - expit(features @ weights))).T
    folds = len(fold_weight) - 1
    versions: Floats = weights - np.linalg.solve(hessian, pull).T * folds / (folds - 1)
    return versions
