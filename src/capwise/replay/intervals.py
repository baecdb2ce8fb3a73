"""Paired 95% intervals, by resampling questions."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from capwise.core.arrays import Bools, Floats, Ints

DRAWS = 1000
ROUNDING = 1e-6  # an interval's end that is this near zero is zero
_MAX_BLOCKS = 2000  # past this, random blocks of questions are resampled: the same variance at a fixed cost


class Bootstrap:
    """The same resamples for every quantity, so that any difference or ratio of their means is paired."""

    def __init__(self, group: Ints, weight: Floats, seed: int = 0, draws: int = DRAWS) -> None:
        random = np.random.default_rng(seed)
        _, first, inverse = np.unique(group, return_index=True, return_inverse=True)
        blocks = min(len(first), _MAX_BLOCKS)
        # Numbered by first appearance, so that the codes given to groups do not matter.
        block = random.permutation(len(first))[first.argsort().argsort()][inverse] % blocks
        self._sum = sparse.csr_array((weight, (block, np.arange(len(group)))), (blocks, len(group)))
        self._counts, self._extra = _resamples(blocks, seed, draws)
        self._weights = self._totals(np.ones(len(group)))

    def means(self, values: NDArray[Any], where: Bools | None = None) -> Floats:
        """Weighted means of [trials, ...] values as [1 + draws, ...]. Row 0 is the sample itself."""
        flat, weights = values.reshape(len(values), -1), self._weights
        if where is not None and not where.all():
            flat, weights = np.where(where[:, None], flat, 0.0), self._totals(where)
        means = ratio(self._totals(flat), weights[:, None])
        return means.reshape(len(means), *values.shape[1:])

    def costs(self, values: NDArray[Any]) -> Floats:
        """`means` for amounts with a heavy tail, of which a sample usually holds too little.

        Resamples above the mean get a random part of one more question like the dearest, and those below of
        the cheapest. For a share, that would be the Clopper-Pearson interval.
        """
        means, mass = self.means(values), self._sum.sum(axis=1)
        excess = self._sum @ (values - means[0]) / mass.sum()
        extreme = np.where(means > means[0], excess.max(axis=0), excess.min(axis=0))
        least = np.minimum(values.min(axis=0), means[0])
        costs: Floats = np.maximum((means.T + self._extra * extreme.T).T, least)
        return costs

    def _totals(self, values: NDArray[Any]) -> Floats:
        totals: Floats = self._counts @ (self._sum @ values.astype(float, copy=False))
        return totals


@lru_cache(maxsize=8)  # a fit returns to the whole log, its folds and its domains; each is at most 16 MB
def _resamples(blocks: int, seed: int, draws: int) -> tuple[Floats, Floats]:
    """Counts [1 + draws, blocks] and an exponential [1 + draws]. Draw 0 changes nothing."""
    random = np.random.default_rng([seed, blocks])
    counts = np.vstack([np.ones(blocks), random.multinomial(blocks, np.full(blocks, 1 / blocks), draws)])
    return counts, np.r_[0, random.exponential(size=draws)]


def ratio(top: Any, bottom: Any) -> Floats:
    """`top / bottom`, and NaN where there is nothing to divide by."""
    result: Floats = top / np.where(np.abs(bottom) > 1e-15, bottom, np.nan)
    return result


def interval(name: str, draws: Floats) -> dict[str, float]:
    """`name`, `name_low` and `name_high` from [1 + draws] values of one figure."""
    defined = draws[1:][np.isfinite(draws[1:])]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
    return {name: float(draws[0]), f"{name}_low": float(low), f"{name}_high": float(high)}


def weighted_quantile(values: Floats, weight: Floats, share: float) -> float:
    """Over the values that are recorded; NaN if there are none."""
    keep = np.isfinite(values) & (weight > 0)
    if not keep.any():
        return np.nan
    return float(np.quantile(values[keep], share, weights=weight[keep], method="inverted_cdf"))
