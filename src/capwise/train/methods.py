"""The methods: ways to learn, from requests, each arm's chance of success and its length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from capwise.core.errors import CapwiseError
from capwise.predict.embeddings import MINILM, Embedder
from capwise.predict.predictor import ArmPredictor, Estimates
from capwise.train import peers
from capwise.train.blend import fit_blend
from capwise.train.estimator import Estimator, fit_estimator
from capwise.train.examples import Examples
from capwise.train.paper import fit_paper

# A predictor, and its estimates for the examples. Those come from fits without each trial's fold, so that
# what is built on them is not flattered.
Learn = Callable[[Examples], tuple[ArmPredictor, Estimates]]
Named = str | Estimator

METHODS: dict[str, Learn] = {
    "blend": fit_blend,
    "paper": fit_paper,
    "knn": partial(peers.fit_peer, peers.neighbours),
    "clusters": partial(peers.fit_peer, peers.clusters),
    "ridge": partial(peers.fit_peer, peers.ridges),
}


@dataclass(frozen=True, eq=False)
class Method:
    name: str
    learn: Learn
    embedder: Embedder | None = None


DEFAULT = Method("blend", fit_blend)


def read_methods(given: Named | Sequence[Named] | None, embeddings: str | Path | None) -> list[Method]:
    """From names, commas between them, and estimators."""
    items = given if isinstance(given, list | tuple) else [given]
    methods: list[Method] = []
    for item in (part for one in items for part in (one.split(",") if isinstance(one, str) else [one])):
        method = _method(item)
        if taken := sum(one.name.partition(" ")[0] == method.name for one in methods):
            if isinstance(item, str):
                continue
            method = replace(method, name=f"{method.name} {taken + 1}")
        source = embeddings or (MINILM if method.name == "paper" else None)
        methods.append(replace(method, embedder=Embedder.of(source)) if source else method)
    return methods or read_methods(None, embeddings)


def _method(item: Any) -> Method:
    if item is None:
        return DEFAULT
    if isinstance(item, str):
        if (name := item.strip().lower()) not in METHODS:
            raise CapwiseError(f"--method is one of {', '.join(METHODS)}, not {item.strip()!r}.")
        return Method(name, METHODS[name])
    if isinstance(item, type):
        raise CapwiseError(f"method= takes an estimator, not its class: write {item.__name__}().")
    if not hasattr(item, "fit") or not (hasattr(item, "predict") or hasattr(item, "predict_proba")):
        raise CapwiseError(
            f"method= takes a name, or an estimator with fit and with predict or predict_proba, "
            f"which {type(item).__name__} is not."
        )
    last = item.steps[-1][1] if hasattr(item, "steps") else item
    return Method(type(last).__name__, partial(fit_estimator, item))
