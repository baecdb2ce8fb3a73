"""scikit-learn-intelex, on the platforms that have it, for the steps at which it is measured to be faster."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from capwise.core.arrays import Floats
from capwise.predict.trees import Trees

HAS_ONEDAL = find_spec("sklearnex") is not None


def accelerated(module: str) -> ModuleType:
    """A module of scikit-learn, or intelex's with the same estimators."""
    warnings.filterwarnings("ignore", "'Threading' parallel backend")  # it says only that it uses all cores
    return import_module(f"{'sklearnex' if HAS_ONEDAL else 'sklearn'}.{module}")


def margin(trees: Trees, features: Floats) -> Floats:
    """`Trees.margin`, to the last bit. oneDAL is about three times as fast on a large log's rows."""
    if not HAS_ONEDAL:
        return trees.margin(features)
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
