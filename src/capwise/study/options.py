"""What a user may ask of a fit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from capwise.plans.spec import CheckLike
from capwise.train.methods import Named


class Options(TypedDict, total=False):
    """The keyword arguments of `fit`, `evaluate` and `run_study`. Each is a flag of the same name."""

    budget: float | None  # dollars per 1,000 requests
    max_drop: float | None  # points; 1 if no budget is given
    max_domain_drop: float | None  # points, in each domain of the log
    confidence: float | None  # that each limit holds; 0.9 if not given
    max_silent: float | None
    max_p95: float | None  # seconds
    max_stages: int
    checks: Sequence[CheckLike] | None  # default: finished, agrees and learned
    models: Sequence[str] | None
    caps: Sequence[int] | None
    route_on: Sequence[str] | None  # metadata keys, or columns of the log
    pin: Sequence[str] | None  # each as KEY=VALUE:MODEL,...
    method: Named | Sequence[Named]  # a name or a scikit-learn estimator; for `evaluate`, also several
    embeddings: str | Path | None  # a name on the Hugging Face hub, or a folder
    weights: str | Mapping[str, float] | None
    baseline: str | None
    seed: int
    scheduler: str | None
