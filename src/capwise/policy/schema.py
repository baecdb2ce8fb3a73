"""The names under which fitted parts are stored.

A part is written to policy.json as its kind and its fields, with each array replaced by its name in
arrays.npz. Only the names in `KINDS` reach a file, so classes and fields can be renamed freely. A field that
is added needs a default, under which policies saved without it decide as they did.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capwise.core.errors import CapwiseError
from capwise.predict.accept import AcceptRule
from capwise.predict.billing import Billing
from capwise.predict.blend import Blend
from capwise.predict.embeddings import Embedder
from capwise.predict.encoder import Encoder
from capwise.predict.hazard import Hazard
from capwise.predict.layout import Layout
from capwise.predict.paper import Paper
from capwise.predict.peers import Nearest, Peer, Ridge
from capwise.predict.predictor import Predictor
from capwise.predict.rows import Rows
from capwise.predict.scope import Scope
from capwise.predict.trees import Trees
from capwise.predict.vocabulary import Familiarity, Vocabulary

Arrays = dict[str, NDArray[Any]]

# Each kind's class and stored names. Where the class calls a field otherwise, write "stored=field".
KINDS: dict[str, tuple[type, str]] = {
    "sparse": (Rows, "data indices indptr width"),
    "trees": (Trees, "roots children feature value cover"),
    "vocabulary": (Vocabulary, "column idf"),
    "familiarity": (Familiarity, "least_known importance centroid"),
    "arms": (Layout, "model cap"),
    "scope": (Scope, "unit shared_starts later_tokens"),
    "billing": (
        Billing,
        "input_base input_slope usd_per_call usd_per_input usd_per_output room "
        "unlogged_tokens attachment_tokens tiers",
    ),
    #
    "predictor": (
        Predictor,
        "arms=layout method=arms embedder centre spread weights served stage_arm stage_scale "
        "vocabulary familiarity",
    ),
    "embedder": (Embedder, "source digest"),
    "encoder": (
        Encoder,
        "vocabulary centre spread weights postings outcomes overall_spread familiarity on_embeddings",
    ),
    "hazard": (Hazard, "finishes right traits margins tokens"),
    "blend": (Blend, "arms=layout encoder hazard weights scale average run"),
    "peer": (Peer, "regression"),
    "ridge": (Ridge, "vocabulary weights intercept"),
    "nearest": (Nearest, "vocabulary points offset targets count"),
    "paper": (Paper, "arms=layout centre axes log_cap classifiers margins output_tokens"),
    #
    "learned check": (
        AcceptRule,
        "reads_text reads_logprob vocabulary scales text alone after rival merit support",
    ),
}


def fields(kind: str) -> dict[str, str]:
    """From each stored name to the class's field."""
    return {name.split("=")[0]: name.split("=")[-1] for name in KINDS[kind][1].split()}


def encode(value: Any, name: str, arrays: Arrays, saving: bool = True) -> Any:
    """The JSON for a part. Its arrays are added to `arrays`, under names that begin with `name`."""
    if isinstance(value, np.ndarray | np.generic):
        name = next((known for known, held in arrays.items() if held is value), name)  # parts share some
        arrays[name] = np.asarray(value)
        return {"array": name}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple):
        return [encode(item, f"{name}.{position}", arrays, saving) for position, item in enumerate(value)]
    for kind, (shape, _) in KINDS.items():
        if type(value) is shape:
            held = {stored: getattr(value, field) for stored, field in fields(kind).items()}
            return {"kind": kind} | {
                key: encode(item, f"{name}.{key}", arrays, saving) for key, item in held.items()
            }
    if not saving:  # only an id is wanted, and the arrays fitted on its predictions tell one from another
        return None
    raise CapwiseError(
        "This policy cannot be saved: it holds your own estimator, and capwise writes no pickles. "
        "Use it in memory, or fit with one of capwise's own methods."
    )


def decode(stored: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(stored, list):
        return tuple(decode(item, arrays) for item in stored)
    if not isinstance(stored, dict):
        return stored
    if "kind" not in stored:
        return arrays[stored["array"]]
    kind = stored["kind"]
    if kind not in KINDS or stored.keys() - {"kind", *fields(kind)}:
        raise CapwiseError(f"This policy holds a {kind!r} that is newer than this capwise: upgrade capwise.")
    return KINDS[kind][0](
        **{field: decode(stored[name], arrays) for name, field in fields(kind).items() if name in stored}
    )
