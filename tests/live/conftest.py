import os
from dataclasses import dataclass

import pytest

from tests.live.upstream import Upstream


@pytest.fixture
def upstream():
    server = Upstream()
    yield server
    server.close()


@dataclass(frozen=True)
class Ollama:
    url: str
    model: str = "smollm2-135m"


@pytest.fixture(scope="session")
def ollama():
    """A real server. Where the live tests are required, as in CI, its absence is a failure."""
    if url := os.environ.get("CAPWISE_OLLAMA_URL"):
        return Ollama(url)
    reason = "CAPWISE_OLLAMA_URL is not set: run the tests through scripts/ollama.sh"
    if os.environ.get("CAPWISE_REQUIRE_LIVE") == "1":
        pytest.fail(reason)
    pytest.skip(reason)
