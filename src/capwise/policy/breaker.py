"""A circuit breaker: which models are resting after failed calls.

Some failures show that a model is down for everybody. Others, such as a 500, a 404 or a long silence, may be
the doing of one request. Those rest the model for the client that met them, and for all only once many
clients have, with no reply to anyone between.
"""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from capwise.core.completion import Completion

FAILURES = 3  # in a row. One lost call should not move all traffic to a dearer model.
FAILED_CLIENTS = 10
HUNG_CLIENTS = 5  # fewer, since each of them went without an answer
REST_S = 30.0
MAX_RETRY_AFTER_S = 3600.0  # a date far off, or a quota's month, must not rest a model until a restart
MIN_HANG_S = 2.0  # a client that leaves sooner has only changed its mind

_OVERLOADED = (429, 502, 503, 529)
_TIMED_REPLIES = 100


@dataclass
class _Health:
    """Of one model. The counts are of calls since its last reply."""

    outages: int = 0
    failed: Counter[str] = field(default_factory=Counter)  # by client, as is `hung`
    hung: set[str] = field(default_factory=set)
    rests_until: float = 0.0
    retry_at: float = 0.0
    replied_at: float = float("-inf")
    latencies_s: deque[float] = field(default_factory=lambda: deque(maxlen=_TIMED_REPLIES))

    @property
    def down(self) -> bool:
        many = len(self.failed) >= FAILED_CLIENTS or len(self.hung) >= HUNG_CLIENTS
        return many or self.outages >= FAILURES

    @property
    def slow_reply_s(self) -> float:
        """Nine in ten of its recent replies took no longer."""
        return sorted(self.latencies_s)[len(self.latencies_s) * 9 // 10] if self.latencies_s else 0.0


class Breaker:
    """Shared by all requests of a process. Safe to use from many threads.

    A `client` is any name that is the same for a sender's requests, or at least for a conversation's.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._health: dict[str, _Health] = defaultdict(_Health)

    def __reduce__(self) -> tuple[type["Breaker"], tuple[()]]:
        return Breaker, ()  # a policy sent to another process starts afresh there

    def admits(self, model: str, client: str = "") -> bool:
        """Whether to call the model now. After a rest one call goes through, and the others wait on it."""
        with self._lock:
            health = self._health[model]
            if self.retry_after_s(model):
                return False
            if not health.down and health.failed[client] < FAILURES:
                return True
            if self._clock() < health.rests_until:
                return False
            health.rests_until = self._clock() + REST_S
            return True

    def retry_after_s(self, model: str) -> float:
        """What is left of the wait that the model's server asked for."""
        return max(self._health[model].retry_at - self._clock(), 0.0)

    def observe(self, model: str, completion: Completion, client: str = "") -> None:
        with self._lock:
            health = self._health[model]
            if completion.fault in (None, "request"):  # the server is up
                health.outages, health.failed, health.hung = 0, Counter(), set()
                if not completion.failed:
                    health.replied_at = self._clock()
                    health.latencies_s.append(completion.latency_s)
            elif not _is_outage(completion):
                self._suspect(health, client, hung=completion.error == "timeout")
            elif wait_s := completion.retry_after_s:
                health.retry_at = self._clock() + min(wait_s, MAX_RETRY_AFTER_S)
            else:
                health.outages += 1
                health.rests_until = self._clock() + REST_S

    def abandoned(self, model: str, silent_s: float, client: str = "") -> None:
        """The client left a call that had sent nothing. Clients give up long before a time-out would show."""
        with self._lock:
            health = self._health[model]
            replied_meanwhile = health.replied_at > self._clock() - silent_s
            if silent_s > max(MIN_HANG_S, health.slow_reply_s) and not replied_meanwhile:
                self._suspect(health, client, hung=True)

    def _suspect(self, health: _Health, client: str, *, hung: bool) -> None:
        if not health.down:  # which bounds the clients that are remembered
            health.failed[client] += 1
            if hung:
                health.hung.add(client)
        health.rests_until = self._clock() + REST_S


def _is_outage(failed: Completion) -> bool:
    """Whether any other request would have failed too."""
    never_sent = failed.fault == "unreachable" and failed.status is None
    return never_sent or failed.fault == "account" or failed.status in _OVERLOADED
