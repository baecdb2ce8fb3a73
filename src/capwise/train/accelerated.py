"""scikit-learn-intelex, on the platforms that have it, for the steps at which it is measured to be faster."""

import threading
import warnings
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from capwise.core.arrays import Floats
from capwise.predict.trees import Trees

HAS_ONEDAL = find_spec("sklearnex") is not None
# oneDAL 2025 crashes the process when two threads make its first call together. A call uses every core,
# so taking turns loses nothing.
_ONE_CALL_AT_A_TIME = threading.Lock()


def k_means(points: Any, start: Floats, rounds: int) -> Floats:
    """[clusters, features]: the centres after that many rounds from `start`. `points` may be sparse."""
    settings = {"n_clusters": len(start), "init": start, "n_init": 1, "max_iter": rounds, "tol": 0}
    if HAS_ONEDAL:
        warnings.filterwarnings("ignore", "'Threading' parallel backend")  # says only that it uses all cores
        with _ONE_CALL_AT_A_TIME:
            fitted = import_module("sklearnex.cluster").KMeans(**settings).fit(points)
    else:
        fitted = KMeans(**settings).fit(points)
    centres: Floats = fitted.cluster_centers_
    return centres


def margin(trees: Trees, features: Floats) -> Floats:
    """`Trees.margin`, to the last bit. oneDAL is about three times as fast on a large log's rows."""
    if not HAS_ONEDAL:
        return trees.margin(features)
    with _ONE_CALL_AT_A_TIME:
        daal4py = import_module("daal4py")
        model = _as_onedal(daal4py, trees, features.shape[1])
        found: Floats = daal4py.gbt_regression_prediction(fptype="float").compute(features, model).prediction
    return found[:, 0]


def _as_onedal(daal4py: ModuleType, trees: Trees, width: int) -> Any:
    builder = daal4py.gbt_reg_model_builder(n_features=width, n_iterations=len(trees.roots))
    for root, size in zip(trees.roots, np.diff(trees.roots, append=len(trees.value)), strict=True):
        waiting = [(root, {"tree_id": builder.create_tree(int(size))})]
        for node, place in waiting:
            value, cover = trees.value[node], float(trees.cover[node])
            if trees.children[node, 0] == node:
                builder.add_leaf(response=float(value), cover=cover, **place)
                continue
            # oneDAL goes left at the threshold itself, where XGBoost goes right.
            below = float(np.nextafter(value, np.float32(-np.inf)))
            split = builder.add_split(
                feature_index=int(trees.feature[node]),
                feature_value=below,
                default_left=0,
                cover=cover,
                **place,
            )
            for side, child in enumerate(trees.children[node]):
                waiting.append((child, {**place, "parent_id": split, "position": side}))
    return builder.model(0.0)
