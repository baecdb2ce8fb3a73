"""The budget's account, which all of a gateway's workers share."""

import logging
import mmap
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock

from capwise.policy.decisions import total_cost_usd
from capwise.policy.run import Run
from capwise.serve.budget import Account, Controller, Grant

_LAYOUT = struct.Struct(f"{len(Account._fields)}d")  # all zeros is a new account
_WARN_EVERY_S = 600
_logger = logging.getLogger("capwise")


class Ledger:
    """Without a controller there is no budget, and it does nothing."""

    def __init__(self, shared: Path | None) -> None:
        self._memory: bytearray | mmap.mmap = bytearray(_LAYOUT.size)
        self._lock: AbstractContextManager[object] = nullcontext()
        self._quiet_until = 0.0
        if shared is not None:
            # A file's lock, unlike a semaphore, is released when the worker that holds it is killed.
            self._lock = FileLock(shared / "account.lock", poll_interval=0.0002)
            with (shared / "account").open("a+b") as file:
                file.truncate(_LAYOUT.size)
                self._memory = mmap.mmap(file.fileno(), _LAYOUT.size)

    def offer(self, controller: Controller | None) -> Grant | None:
        """No lock: each number is whole, and one that is a request older than the others does no harm."""
        return controller.grant(self._account()) if controller else None

    @contextmanager
    def booking(self, controller: Controller | None, grant: Grant | None, run: Run) -> Iterator[None]:
        """Around a request's calls."""
        if controller is None or grant is None:
            yield
            return
        if grant.over and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARN_EVERY_S
            message = "Over budget: even the cheapest operating point costs about $%.3g per 1,000, not $%g."
            _logger.warning(message, grant.expected, controller.budget)
        self._update(lambda account: controller.book(account, grant))
        try:
            yield
        finally:
            cost_usd, answered = total_cost_usd(run.calls), run.outcome()[1] is not None
            self._update(lambda account: controller.settle(account, grant, cost_usd, answered=answered))

    def _update(self, change: Callable[[Account], Account]) -> None:
        with self._lock:
            self._memory[:] = _LAYOUT.pack(*change(self._account()))

    def _account(self) -> Account:
        return Account(*_LAYOUT.unpack_from(self._memory))
