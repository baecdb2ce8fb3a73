"""Means over all trials from the outcomes of some, by augmented inverse probability weighting."""

import numpy as np
from sklearn.linear_model import Ridge

from capwise.core.arrays import Bools, Floats

_PRIOR = 10.0  # trials' worth of belief that a covariate says nothing


def unbiased(values: Floats, known: Bools, weight: Floats, covariates: Floats | None = None) -> Floats:
    """[trials, k] stand-ins for `values`, of which only the `known` trials are read.

    Each is a regression's prediction, and for a known trial its residual too, over the share that are known.
    If those were picked at random, the mean over any trials chosen without seeing their outcomes is unbiased,
    and resampling gives the wider interval that is due. No single one means anything: a score may be -3.
    """
    seen = weight * known
    if known.all() or not seen.any():
        return values if known.all() else np.full(values.shape, np.nan)
    values = np.where(known[:, None], values, 0.0)
    basis = np.zeros((len(known), 1)) if covariates is None else covariates
    regression = Ridge(_PRIOR * seen.sum() / known.sum()).fit(basis[known], values[known], weight[known])
    predicted = regression.predict(basis).reshape(values.shape)
    result: Floats = predicted + known[:, None] * weight.sum() / seen.sum() * (values - predicted)
    return result
