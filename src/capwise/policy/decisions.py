"""The decision log: one line of JSON for each request that a policy took on."""

import gzip
import hashlib
import json
import logging
import math
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
    model_validator,
)

from capwise.core.completion import Completion
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.plans.flow import Attempt, Result, Status

if sys.platform != "win32":
    import fcntl

VERSION: Final = 3
_MAX_ID_CHARS = 128

Group = Literal["policy", "baseline"]
CappedBy = Literal["policy", "client"]

_logger = logging.getLogger("capwise")


class Call(BaseModel):
    """One stage that was tried."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str
    max_tokens: int | None
    result: Result
    input_tokens: NonNegativeInt
    cached_input_tokens: NonNegativeInt  # part of the input, as are the tokens written to the cache
    cache_write_tokens: NonNegativeInt | None = None  # None before version 3
    output_tokens: NonNegativeInt
    cost_usd: NonNegativeFloat | None  # None: one of its charges has no known rate
    cost_estimated: bool
    latency_s: NonNegativeFloat
    error: str | None = None  # a code, never a message: those can quote a prompt or a key

    @classmethod
    def of(cls, attempt: Attempt, price: Price) -> "Call":
        completion = attempt.completion
        return cls(
            model=attempt.step.arm.model,
            max_tokens=attempt.step.arm.cap,
            result=attempt.result,
            input_tokens=completion.input_tokens,
            cached_input_tokens=completion.cached_input_tokens,
            cache_write_tokens=completion.cache_write_tokens,
            output_tokens=completion.output_tokens,
            cost_usd=completion.bill(price),
            cost_estimated=completion.tokens_estimated,
            latency_s=round(completion.latency_s, 6),
            error=cls.error_code(completion) if attempt.result == "failed" else attempt.error,
        )

    @staticmethod
    def error_code(failed: Completion) -> str:
        if failed.status not in (None, 200):
            return f"http_{failed.status}"
        if failed.fault in ("unreachable", "lost"):
            return failed.error if failed.error and failed.error.isidentifier() else failed.fault
        return "bad_reply"


class Record(BaseModel):
    """An older version lacks some of the fields that have a default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1, 2, 3]
    request_id: str
    conversation_id: str | None = None  # None before version 3
    time: AwareDatetime
    policy_id: str
    group: Group
    # What the policy chose, whichever group the request fell in. None if no plan fitted a baseline request.
    plan: str | None
    plan_id: str | None = None
    operating_point: NonNegativeFloat | None = None  # the budget routed at, in USD per 1,000; None: as saved
    over_budget: bool = False  # even the cheapest operating point spends too much
    uncounted_usd: NonNegativeFloat = 0.0  # the part of an outsized request's cost that the budget left out
    # The limit that the served point keeps. None under a budget, or if the policy has no bounds.
    max_drop_points: NonNegativeFloat | None = None
    confidence: float | None = None
    predicted_success: float | None
    predicted_cost_usd: float | None
    familiar: bool | None
    client_max_tokens: int | None
    stream: bool
    status: Status
    model: str | None  # whose reply the client got
    max_tokens: int | None
    failover: bool = False  # it went on past a model that failed or was resting
    fallback_plan_id: str | None = None  # the plan that took over, if the chosen one could not go on
    resting: tuple[str, ...] = ()  # models that were not called, since they had been failing
    cost_usd: NonNegativeFloat | None  # None if any call's is
    cost_estimated: bool
    latency_s: NonNegativeFloat
    calls: tuple[Call, ...]
    messages: list[Any] | None = None

    @property
    def escalated(self) -> bool:
        """A reply was paid for and passed over. A call after a failed one is a failover instead."""
        return any(call.result != "failed" for call in self.calls[:-1])


class Feedback(BaseModel):
    """A label for a request's reply, or for a whole conversation. It shares the log with the records."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["feedback"] = "feedback"
    version: Literal[2, 3] = VERSION
    request_id: str | None = None
    conversation_id: str | None = None
    time: AwareDatetime
    correct: float = Field(ge=0, le=1)
    model: str | None = None  # None: the one served

    @model_validator(mode="after")
    def _labels_one_thing(self) -> Self:
        if (self.request_id is None) == (self.conversation_id is None):
            raise ValueError("feedback has a request_id or a conversation_id")
        return self


def logged_id(conversation: str) -> str:
    """A client's name for a conversation, or its hash if a log's line or a header could not hold it."""
    fits = len(conversation) <= _MAX_ID_CHARS and conversation.isprintable()
    return conversation if fits else hashed_id(conversation)


def hashed_id(text: str) -> str:
    return f"cv-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:16]}"


def known(figure: float) -> float | None:
    """None for NaN, which JSON lacks: a prediction of a fixed policy, or a cost with no rate."""
    return figure if math.isfinite(figure) else None


def capped_by(cap: int | None, client_cap: int | None) -> CappedBy | None:
    """Whose cap a reply ran under. The policy's is used only where it is under the client's."""
    if cap is None:
        return None
    return "client" if cap == client_cap else "policy"


def total_cost_usd(calls: Iterable[Call]) -> float:
    """NaN if any call's is unknown."""
    return sum(math.nan if call.cost_usd is None else call.cost_usd for call in calls)


def append_record(path: Path, record: Record | Feedback) -> None:
    unsaid = {"messages"} if isinstance(record, Record) and record.messages is None else None
    append_lines(path, record.model_dump_json(exclude=unsaid).encode() + b"\n")


def keep_record(path: Path | None, record: Record) -> bool:
    """False if it was lost: a full disk must not cost the client a reply that is paid for."""
    try:
        if path:
            append_record(path, record)
    except OSError as error:
        _logger.error("The decision log lost a record: %s", error)
        return False
    return True


def append_lines(path: Path, data: bytes) -> None:
    """One write to a file opened for appending, so that workers never interleave and rotation just works."""
    with open(path, "ab", buffering=0, opener=_private) as file:
        if sys.platform != "win32":
            with suppress(OSError):  # or another worker's write, half done, would look like a torn line
                fcntl.flock(file, fcntl.LOCK_EX)
        if _ends_mid_line(path, file.fileno()):
            data = b"\n" + data
        if file.write(data) < len(data):
            raise OSError(f"{path} took only part of a line")


def _ends_mid_line(path: Path, descriptor: int) -> bool:
    """As a crash or a full disk leaves it. A pipe or a terminal has no size."""
    if not (size := os.fstat(descriptor).st_size):
        return False
    try:
        with path.open("rb", buffering=0) as file:
            file.seek(size - 1)
            return file.read(1) not in (b"\n", b"")
    except OSError:  # rotated away just now, or open to writing only
        return False


def start_log(path: Path, *, holds_prompts: bool = False) -> None:
    """Make sure that the log can be written. One that is to hold prompts is closed to all but its owner."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        open(path, "ab", opener=_private).close()
        if holds_prompts and path.is_file():
            path.chmod(0o600)
    except OSError as error:
        raise CapwiseError(f"Cannot write the decision log {path}: {error.strerror}.") from error


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def read_records(path: Path, warnings: list[str], feedback: list[Feedback] | None = None) -> Iterator[Record]:
    """The records in a log, gzipped or not. Labels go to `feedback`, notes of damage to `warnings`."""
    damaged, first, found = 0, "", False
    for number, line in enumerate(_lines(path, warnings), 1):
        if not line.strip():
            continue
        try:
            record = _read_line(line)
        except ValidationError as error:
            _refuse_newer(line, f"{path}, line {number}")
            fault = error.errors()[0]
            first = first or f"line {number}: {' '.join([*map(str, fault['loc']), fault['msg']])}"
            damaged += 1
        else:
            found = True
            if isinstance(record, Record):
                yield record
            elif feedback is not None:
                feedback.append(record)
    if damaged and not found:
        raise CapwiseError(f"{path} is not a decision log in UTF-8, as serve writes it ({first}).")
    if damaged:
        warnings.append(f"Damaged lines left out of {path}: {damaged:,} (first, {first}).")


def _read_line(line: str) -> Record | Feedback:
    try:
        return Record.model_validate_json(line)
    except ValidationError:
        if '"feedback"' not in line:
            raise
    return Feedback.model_validate_json(line)


def _lines(path: Path, warnings: list[str]) -> Iterator[str]:
    try:
        # A crash can tear a line in the middle of a letter, which must not spoil the other lines.
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            yield from file
    except EOFError:
        warnings.append(f"{path} is cut short, and was read as far as it goes.")
    except (OSError, zlib.error) as error:
        raise CapwiseError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _refuse_newer(line: str, where: str) -> None:
    try:
        version = json.loads(line)["version"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return
    if isinstance(version, int) and version > VERSION:
        raise CapwiseError(
            f"{where} is in version {version} of the decision log, and this capwise reads version {VERSION}: "
            "upgrade capwise."
        )
