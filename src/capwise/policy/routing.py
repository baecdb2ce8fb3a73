"""What running a request needs of a policy. `Policy` runs its requests, so these must not import it."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from capwise.core.arm import Arm
from capwise.core.price import Price
from capwise.core.request import Request
from capwise.plans.plan import Plan, Stage


class Chosen(Protocol):
    """A `Decision`."""

    @property
    def id(self) -> str: ...
    @property
    def stages(self) -> tuple[Stage, ...]: ...
    @property
    def predicted_success(self) -> float: ...
    @property
    def predicted_cost_usd(self) -> float: ...
    @property
    def familiar(self) -> bool: ...


class Routing(Protocol):
    """A `Policy`."""

    @property
    def id(self) -> str: ...
    @property
    def arms(self) -> tuple[Arm, ...]: ...
    @property
    def prices(self) -> Mapping[str, Price]: ...
    @property
    def served_models(self) -> Mapping[str, tuple[str, ...]]: ...
    @property
    def metadata_keys(self) -> tuple[str, ...]: ...

    def route(self, request: Request, /, *, budget: float | None = None) -> Chosen: ...
    def fallbacks(self, request: Request, /, *, budget: float | None = None) -> Iterator[Plan]: ...
