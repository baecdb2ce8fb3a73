"""Policy format 2. It decides anew on each call, and its ladder has no bounds."""

from dataclasses import replace
from typing import Any

from capwise.policy.ladder import at_position
from capwise.policy.manifest import Manifest
from capwise.policy.parts import Parts
from capwise.predict.scope import Scope


def manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Its policy.json, as today's `Manifest` takes it, but for the default `point`."""
    ladder = [point | {"rules": [(1.0, point["rule"])]} for point in content["ladder"]]
    objective = content["objective"]
    # With no confidence, the limit was met on average.
    objective = objective and objective | {"confidence": objective["confidence"] or 0.5}
    point = ladder[0] | {"forecast": content["forecast"]}
    return content | {"ladder": ladder, "point": point, "objective": objective}


def at_its_position(stored: Manifest, position: float) -> Manifest:
    point = replace(at_position(stored.ladder, position), forecast=stored.point.forecast)
    return replace(stored, point=point)


def parts(stored: Parts) -> Parts:
    """Its learned check has an axis more, of length 1."""
    accept = stored.accept
    if accept is not None:
        names = "text", "alone", "after", "merit", "support"
        accept = replace(accept, **{name: getattr(accept, name)[0] for name in names})
    return replace(stored, accept=accept, scope=Scope("call"))
