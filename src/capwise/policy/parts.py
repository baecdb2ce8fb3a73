"""What was fitted for a policy, beside its manifest."""

from collections.abc import Mapping
from dataclasses import dataclass

from capwise.core.request import Request
from capwise.policy import format1
from capwise.policy.manifest import Manifest
from capwise.predict.accept import AcceptRule
from capwise.predict.billing import Billing
from capwise.predict.features import Questions
from capwise.predict.learned import Assessor
from capwise.predict.predictor import Predictor
from capwise.predict.size import request_size


@dataclass(frozen=True)
class Source:
    """The folder that a policy was loaded from. It gives the policy's id, and is what saving it writes."""

    manifest: Manifest
    version: int
    digest: str
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Parts:
    billing: Billing
    predictor: Predictor | format1.Blend | format1.PaperRouter | None
    accept: AcceptRule | format1.Assessor | None
    route_on: tuple[str, ...] = ()  # the metadata keys that the predictor reads
    source: Source | None = None

    def read(self, request: Request) -> Questions:
        """What the predictor is shown of a request."""
        if self._format1:
            return format1.read(request)
        return Questions.of([request], [self.billing.estimate(request)], self.route_on)

    def input_tokens(self, request: Request) -> int:
        return format1.input_tokens(request) if self._format1 else request_size(request)

    def assessor(self, models: tuple[str, ...]) -> Assessor | format1.Assessor | None:
        """What runs the policy's learned checks."""
        if not isinstance(self.accept, AcceptRule):
            return self.accept
        assert isinstance(self.predictor, Predictor)
        return Assessor(models, self.predictor.difficulty, self.accept, self.read)

    def require_embedder(self) -> None:
        if isinstance(self.predictor, Predictor) and self.predictor.embedder:
            self.predictor.embedder.require()

    @property
    def _format1(self) -> bool:
        return self.source is not None and self.source.version == 1
