"""The budget's account and the conversations' points, which all of a gateway's workers share."""

import logging
import mmap
import struct
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock

from capwise.core.request import Request
from capwise.serve.budget import Account, Controller, Grant
from capwise.serve.gateway import points

_LAYOUT = struct.Struct(f"{len(Account._fields)}d")  # all zeros is a new account
_WARN_EVERY_S = 600
_logger = logging.getLogger("capwise")


class Ledger:
    def __init__(self, shared: Path | None) -> None:
        size = _LAYOUT.size + points.SIZE_BYTES
        self._lock: AbstractContextManager[object] = nullcontext()
        self._quiet_until: dict[str, float] = {}
        if shared is None:
            self._memory = mmap.mmap(-1, size)
        else:
            # A file's lock, unlike a semaphore, is released when the worker that holds it is killed.
            self._lock = FileLock(shared / "account.lock", poll_interval=0.0002)
            with (shared / "account").open("a+b") as file:
                file.truncate(size)
                self._memory = mmap.mmap(file.fileno(), size)
        self._points = points.Points(self._memory, _LAYOUT.size)

    def offer(
        self, controller: Controller | None, request: Request, conversation_id: str, *, keep: bool = True
    ) -> Grant | None:
        """The point to serve at, under a budget. With `keep`, the conversation's next call gets it too."""
        if controller is None:
            return None
        own, earlier = points.call_keys(request, conversation_id)
        with self._lock:
            grant = controller.grant(self._account(), self._points.recall(earlier))
            if keep:
                self._points.remember(own, grant.point)
        return grant

    def book(self, controller: Controller, grant: Grant) -> None:
        """Before a request's calls."""
        if grant.over:
            message = "Over budget: even the cheapest operating point costs about $%.3g per 1,000, not $%g."
            self._warn(message, grant.expected, controller.budget)
        self._update(lambda account: controller.book(account, grant))

    def settle(self, controller: Controller, grant: Grant, cost_usd: float, *, answered: bool) -> float:
        """After them. Returns the dollars that the budget leaves out."""
        before = self._update(lambda account: controller.settle(account, grant, cost_usd, answered=answered))
        if uncounted_usd := max(cost_usd - controller.limit(before, grant) / 1000, 0.0):
            message = (
                "One request cost $%.3g. The budget leaves out $%.3g of that, so that other requests keep "
                "their accuracy: spend will be over the budget by as much."
            )
            self._warn(message, cost_usd, uncounted_usd)
        return uncounted_usd

    def _warn(self, message: str, *amounts: float) -> None:
        if time.monotonic() >= self._quiet_until.get(message, 0.0):
            self._quiet_until[message] = time.monotonic() + _WARN_EVERY_S
            _logger.warning(message, *amounts)

    def _update(self, change: Callable[[Account], Account]) -> Account:
        """Returns the account as it was."""
        with self._lock:
            before = self._account()
            _LAYOUT.pack_into(self._memory, 0, *change(before))
        return before

    def _account(self) -> Account:
        return Account(*_LAYOUT.unpack_from(self._memory))
