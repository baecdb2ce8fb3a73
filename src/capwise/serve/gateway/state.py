"""What one process of the gateway keeps between requests."""

from collections.abc import Callable
from pathlib import Path

from capwise.endpoints.client import Upstream
from capwise.endpoints.session import Session
from capwise.serve.gateway.deployment import Deployment
from capwise.serve.gateway.ledger import Ledger
from capwise.serve.gateway.metrics import Metrics


class Gateway:
    """A reload replaces `deployment`. A request reads it once, and keeps that one to its end."""

    session: Session  # open while the application runs

    def __init__(self, deployment: Deployment, shared: Path | None = None) -> None:
        """`shared` is the folder through which several workers count together."""
        self.deployment = deployment
        self.metrics = Metrics(shared)
        self.ledger = Ledger(shared)
        self.hurried: Callable[[], bool] = lambda: False  # told a second time to stop
        self._upstreams: dict[str, Upstream] = {}

    def upstream(self, deployment: Deployment, name: str) -> Upstream:
        known = self._upstreams.get(name)
        if known is None or known.model is not deployment.models[name]:
            known = self._upstreams[name] = Upstream(self.session, deployment.models[name])
        return known
