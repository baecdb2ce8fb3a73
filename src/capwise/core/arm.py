"""A model and a cap."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from capwise.core.errors import CapwiseError

MAX_CAP = 10**9


@dataclass(frozen=True)
class Arm:
    """A model under a hard `max_tokens`. A cap of None means: as the log recorded it."""

    model: str
    cap: int | None = None

    def __post_init__(self) -> None:
        if not self.model:
            raise CapwiseError("An arm needs a model's name: write MODEL@CAP or MODEL.")
        if self.cap is not None and not 1 <= self.cap <= MAX_CAP:
            raise CapwiseError(f"The cap of {self.model} must be from 1 to {MAX_CAP:,}, not {self.cap}.")

    @classmethod
    def parse(cls, text: str, models: Collection[str] = ()) -> "Arm":
        """Read MODEL@CAP or MODEL. Only digits after the last @ are a cap: names may hold an @ too.

        The name of one of `models` is taken whole, as claude-3-opus@20240229 must be.
        """
        if text.strip() in models:
            return cls(text.strip())
        model, at, cap = text.strip().rpartition("@")
        if at and re.fullmatch(r"\s*-?[0-9]{1,18}", cap):
            return cls(model.strip(), int(cap))
        return cls(text.strip())

    def is_derived(self, arms: Iterable["Arm"]) -> bool:
        """Whether the cap is under its model's largest in a policy's `arms`, which is that of the log."""
        return self.cap is not None and any(
            other.model == self.model and (other.cap is None or other.cap > self.cap) for other in arms
        )

    @property
    def sample(self) -> int:
        """How many samples after a trial's own it takes, in a replay."""
        return 0

    def __str__(self) -> str:
        return self.model if self.cap is None else f"{self.model}@{self.cap}"


@dataclass(frozen=True)
class LaterSample(Arm):
    """An arm that a plan has asked before, for the same request."""

    sample: int = 1
