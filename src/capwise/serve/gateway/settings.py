"""What the operator asked for. Mistakes in it surface here, before a port opens."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from capwise.core.errors import CapwiseError
from capwise.endpoints.config import is_loopback

TOKEN_VARIABLE = "CAPWISE_TOKEN"


@dataclass(frozen=True)
class Settings:
    """The flags of `capwise serve`."""

    policy: Path
    config: Path | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    prices: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    no_auth: bool = False
    allow_python: bool = False
    timeout_s: float | None = None
    max_body_mib: int = 16
    abort_loops: bool = False
    distrust_stop: bool = False
    baseline: str | None = None
    canary: float | None = None
    shadow: bool = False
    log: Path | None = None
    log_prompts: bool = False
    budget: float | None = None
    max_drop_points: float | None = None
    confidence: float | None = None
    mirror: float | None = None
    outcomes: Path | None = None

    def __post_init__(self) -> None:
        if self.timeout_s is not None and not 0 < self.timeout_s < math.inf:
            raise CapwiseError("--timeout must be a number of seconds above 0.")
        if self.log_prompts and self.log is None:
            raise CapwiseError("--log-prompts needs a decision log: drop --no-log.")
        if self.budget is not None and not 0 < self.budget < math.inf:
            raise CapwiseError("--budget takes dollars per 1,000 requests, above 0.")
        if self.budget is not None and (self.max_drop_points, self.confidence) != (None, None):
            raise CapwiseError("--max-drop and --confidence do not go with --budget.")
        if (self.mirror is None) != (self.outcomes is None):
            raise CapwiseError("--mirror SHARE and --outcomes FILE.jsonl go together.")
        if self.mirror is not None and not 0 <= self.mirror <= 1:
            raise CapwiseError("--mirror is a share from 0 to 1, such as 0.05.")
        if self.outcomes and self.outcomes.suffix.lower() not in (".jsonl", ".ndjson"):
            raise CapwiseError(
                f"--outcomes is written as JSON Lines: end its name in .jsonl, not {self.outcomes}."
            )
        if self.outcomes and self.log and self.outcomes.resolve() == self.log.resolve():
            raise CapwiseError("--outcomes and --log must be two files.")
        if self.shadow and self.canary is not None:
            raise CapwiseError("Give --canary or --shadow, not both.")
        if bool(self.baseline) != (self.shadow or self.canary is not None):
            raise CapwiseError(
                "--baseline MODEL[@CAP] goes with --canary or --shadow, and each of those needs it."
            )
        if self.canary is not None and not 0 <= self.canary <= 1:
            raise CapwiseError("--canary is a share from 0 to 1, such as 0.05.")

    @property
    def policy_share(self) -> float:
        return 0.0 if self.shadow else 1.0 if self.canary is None else self.canary

    def token(self) -> str | None:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if token and self.no_auth:
            raise CapwiseError(f"{TOKEN_VARIABLE} is set, and so is --no-auth: drop one of them.")
        if not (token.isascii() and token.isprintable()):
            raise CapwiseError(f"{TOKEN_VARIABLE} holds characters that an HTTP header cannot carry.")
        if not (token or self.no_auth or is_loopback(self.host)):
            raise CapwiseError(
                f"Anyone who can reach --host {self.host!r} could spend your money: "
                f"set {TOKEN_VARIABLE} to a bearer token, or pass --no-auth."
            )
        return token or None
