"""What was fitted for a policy, beside its manifest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from capwise.core.request import Request
from capwise.policy.manifest import Manifest
from capwise.predict.accept import AcceptRule
from capwise.predict.billing import Billing
from capwise.predict.features import Questions
from capwise.predict.layout import Prediction
from capwise.predict.learned import Assesses, Assessor
from capwise.predict.predictor import Predictor
from capwise.predict.scope import Scope


class Predicts(Protocol):
    def predict(self, questions: Questions, billing: Billing) -> Prediction: ...


@dataclass(frozen=True)
class Source:
    """The folder that a policy was loaded from. It gives the policy's id, and is what saving it writes."""

    manifest: Manifest
    digest: str
    files: Mapping[str, bytes]


@dataclass(frozen=True)
class Parts:
    billing: Billing
    predictor: Predicts | None = None
    accept: AcceptRule | None = None
    route_on: tuple[str, ...] = ()  # the metadata keys that the predictor reads
    scope: Scope = Scope("conversation")  # noqa: RUF009
    source: Source | None = None

    def read(self, request: Request) -> Questions:
        """What the predictor is shown of a request."""
        prefix = self.scope.prefix(request)
        return Questions.of([prefix], [self.tokens(prefix) + self.scope.later_tokens], self.route_on)

    def tokens(self, request: Request) -> float:
        """From which `billing` tells what the request costs, and whether it fits."""
        return self.billing.estimate(request)

    def size(self, request: Request) -> int:
        return request.size

    def assessor(self, models: tuple[str, ...]) -> Assesses | None:
        """What runs the policy's learned checks."""
        if self.accept is None:
            return None
        assert isinstance(self.predictor, Predictor)
        return Assessor(models, self.predictor.difficulty, self.accept, self.read)

    def require_embedder(self) -> None:
        if isinstance(self.predictor, Predictor) and self.predictor.embedder:
            self.predictor.embedder.require()
