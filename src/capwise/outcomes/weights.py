"""A traffic mix: how much each domain counts."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

from capwise.core.errors import CapwiseError
from capwise.core.wording import some
from capwise.readers import cells
from capwise.readers.sheets import read_sheet, require_columns, where


def read_weights(
    spec: str | Path | Mapping[str, float] | None, domains: Iterable[str]
) -> dict[str, float] | None:
    """Read "a=3,b=1", or a file with the columns domain and weight, as a share for each of `domains`.

    A domain that is not named gets 0, unless the name * gives a weight to each of the others.
    """
    if spec is None:
        return None
    if isinstance(spec, Mapping):
        given = dict(spec)
    elif isinstance(spec, str) and "=" in spec and not _is_file(spec):
        given = _inline(spec)
    else:
        given = _from_file(Path(spec))
    domains = list(domains)
    for domain, weight in given.items():
        if domain not in domains and domain != "*":
            raise CapwiseError(f"--weights names {domain!r}, but the log's domains are {some(domains, 30)}.")
        if not 0 <= weight < math.inf:
            raise CapwiseError(
                f"--weights: the weight of {domain!r} must be a number from 0 up, not {weight}."
            )
    weights = {domain: given.get(domain, given.get("*", 0.0)) for domain in domains}
    total = sum(weights.values())
    if not 0 < total < math.inf:
        raise CapwiseError("--weights must give at least one domain a weight above 0.")
    return {domain: weight / total for domain, weight in weights.items()}


def _is_file(spec: str) -> bool:
    try:
        return Path(spec).is_file()
    except OSError:  # a long list of weights is too long to be a file's name
        return False


def _inline(spec: str) -> dict[str, float]:
    weights: dict[str, float] = {}
    for pair in filter(str.strip, spec.split(",")):
        domain, equals, weight = (piece.strip() for piece in pair.rpartition("="))
        try:
            value = float(weight.removesuffix("%")) / (100 if weight.endswith("%") else 1)
        except ValueError:
            equals = ""
        if not equals:
            raise CapwiseError(
                f"--weights: cannot read {pair!r}; write DOMAIN=WEIGHT, as in math=3,code=0.5."
            )
        if domain in weights:
            raise CapwiseError(f"--weights names {domain!r} twice.")
        weights[domain] = value
    return weights


def _from_file(path: Path) -> dict[str, float]:
    sheet = read_sheet(path, ("domain", "weight"))
    require_columns(sheet, ("domain", "weight"))
    weights: dict[str, float] = {}
    domains = cells.labels(sheet, "domain", required=True)
    for row, domain, weight in zip(sheet.index, domains, cells.numbers(sheet, "weight"), strict=True):
        if math.isnan(weight):
            raise CapwiseError(f"{where(sheet, row, 'weight')} is empty.")
        if weights.setdefault(domain, weight) != weight:
            raise CapwiseError(f"{where(sheet, row)} gives {domain!r} a second, different weight: keep one.")
    return weights
