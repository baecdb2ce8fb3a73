"""Making many calls: concurrently, each saved at once, and within a spending limit."""

import asyncio
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from capwise.collect.journal import Entry, Journal
from capwise.core.completion import Completion, read_completion
from capwise.core.errors import CapwiseError
from capwise.core.price import Price
from capwise.core.usage import service_tier
from capwise.endpoints.chat import build_request, digest, most_input_tokens
from capwise.endpoints.config import ModelConfig

if TYPE_CHECKING:  # the SDK takes a second to import, which a run with no call should not wait for
    from capwise.endpoints.client import Upstream

Progress = Callable[[str, int, int], None]
Stop = Literal["interrupted", "max_spend", "error"]

_GRACE_S = 5.0
_TURNED_AWAY_IN_A_ROW = 8
_MAX_WAIT_S = 120.0
# After a 429 that names no time. Rate limits are mostly by the minute, so these add up to more than one.
RATE_LIMIT_WAITS_S = (2.0, 4.0, 8.0, 16.0, 32.0)


@dataclass(frozen=True)
class Call:
    question_id: str
    chat: Mapping[str, Any]
    name: str
    model: ModelConfig
    cap: int
    repeat: int = 0
    unwritten_tokens: int = 0  # input still to come: in a dry run, the reply that a judge would read
    conversation: str | None = None  # calls that share it are made one after another

    def request(self) -> dict[str, Any]:
        request = build_request(self.model, self.chat, self.cap)
        if self.repeat > 0 and isinstance(request.get("seed"), int):
            request["seed"] += self.repeat  # one seed would make every repeat a copy
        return request

    @cached_property
    def key(self) -> str:
        """What is sent and where to. Prices, time-outs, keys and graders are not part of it."""
        return digest([self.question_id, self.name, self.model.base_url, self.repeat, self.request()])

    def rates(self, price: Price) -> Price:
        """Those of the service tier that is asked for, if they are known."""
        tier = price.at_tier(service_tier(self.request().get("service_tier")))
        return replace(tier, usd_per_call=price.usd_per_call) if tier and tier is not price else price

    def worst_cost_usd(self, price: Price) -> float:
        sent = most_input_tokens(self.request()) + self.unwritten_tokens
        return float(self.rates(price).cost_usd(sent, self.cap))


class Caller:
    """Runs calls that the journal lacks. After `run`, `stop` and `reason` say why it ended early, if it did.

    The limit covers the whole journal, earlier runs included. A call starts only when its worst case fits
    beside the worst cases of the calls in flight. With a `concurrency` of 0 no call is made.

    `unpriced` says, by model, why the cost of a call is unknown. Such calls are not in `spent_usd`.
    """

    def __init__(
        self,
        journal: Journal,
        prices: Mapping[str, Price],
        *,
        concurrency: int = 4,
        max_spend_usd: float | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.journal = journal
        self.stop: Stop | None = None
        self.reason: str | None = None
        self.calls_made = 0
        self.spent_usd = 0.0
        self.unpriced: dict[str, str] = {}
        self._prices = prices
        self._concurrency = concurrency
        self._limit_usd = max_spend_usd
        self._progress = progress
        if max_spend_usd is not None and not max_spend_usd >= 0:
            raise CapwiseError("--max-spend must be an amount in dollars from 0 up.")
        self._committed_usd = 0.0
        self._in_flight_usd: dict[str, float] = {}
        self._overrun_usd: dict[str, float] = {}
        self._abandon: Callable[[], object] = lambda: None
        self._turned_away: Counter[str] = Counter()

    def run(self, calls: Sequence[Call], step: str = "Calling") -> None:
        pending = list({call.key: call for call in calls if not self.journal.has_finished(call.key)}.values())
        if not pending or self.stop or not self._concurrency:
            return
        self.prepare({call.name: call.model for call in pending})
        if self._limit_usd is not None:
            self._committed_usd = self._spend_so_far(pending)
        # The loop has a thread of its own, so that this also works inside a notebook's running loop.
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(asyncio.run, self._run(pending, step))
            try:
                running.result()
            except KeyboardInterrupt:
                self._halt("interrupted", "Interrupted.")
                with suppress(KeyboardInterrupt, TimeoutError):
                    running.result(_GRACE_S)  # calls in flight are paid for, so let the quick ones land
                self._abandon()

    def prepare(self, models: Mapping[str, ModelConfig]) -> None:
        """Find a missing key or price now, and not halfway through the spending."""
        for name, model in models.items() if self._concurrency else ():
            model.api_key()
            if self._limit_usd is not None and name not in self._prices:
                raise CapwiseError(f"--max-spend needs a price for {name}: set it in --config or --prices.")

    async def _run(self, pending: list[Call], step: str) -> None:
        from capwise.endpoints.client import Upstream
        from capwise.endpoints.session import open_session

        settled = asyncio.Condition()
        queue = iter(_in_sequences(pending))
        done = 0

        async def work() -> None:
            nonlocal done
            for call in (call for sequence in queue for call in sequence):
                if self.stop:
                    return
                await self._make(call, upstreams[call.name], settled)
                done += 1
                self._report(step, done, len(pending))

        self._report(step, 0, len(pending))
        loop = asyncio.get_running_loop()
        async with open_session() as session:
            models = {call.name: call.model for call in pending}
            upstreams = {name: Upstream(session, model) for name, model in models.items()}
            workers = asyncio.gather(*(work() for _ in range(min(self._concurrency, len(pending)))))
            self._abandon = lambda: loop.is_closed() or loop.call_soon_threadsafe(workers.cancel)
            with suppress(asyncio.CancelledError):
                await workers

    async def _make(self, call: Call, upstream: "Upstream", settled: asyncio.Condition) -> None:
        """Each try has its own reservation and its own line in the journal, so the SDK cannot make them."""
        earlier = self.journal.reply(call.key)
        retries = call.model.max_retries
        waits_s = (0.5 * 2**retry for retry in range(retries))
        rate_limit_waits_s = iter(RATE_LIMIT_WAITS_S if retries else ())
        while True:
            async with settled:
                await settled.wait_for(lambda: self.stop or self._reserve(call))
                if self.stop:
                    settled.notify_all()
                    return
            reply = await _attempt(upstream, call)
            self._settle(call, reply)
            async with settled:
                settled.notify_all()
            rate_limited = reply.fault == "busy" and reply.status == 429 and reply.retry_after_s is None
            wait_s = next(rate_limit_waits_s, None) if rate_limited else None
            if reply.fault in ("broken", "busy", "lost", "unreachable") and reply.status != 404:
                wait_s = wait_s or next(waits_s, None)
            if wait_s is None or self.stop:
                break
            # At random, so that calls turned away together do not come back together.
            await asyncio.sleep(min(_MAX_WAIT_S, reply.retry_after_s or wait_s * random.uniform(1, 1.25)))
        if reply.status == 403 and earlier and earlier.status == 403 and reply.fault == "request":
            return  # a request that a filter refuses must not hold up the others in every run
        turned_away = reply.fault == "unreachable" or rate_limited or reply.status == 403
        self._turned_away[call.name] = self._turned_away[call.name] + 1 if turned_away else 0
        if reply.fault == "account" or self._turned_away[call.name] >= _TURNED_AWAY_IN_A_ROW:
            self._halt("error", f"{call.name}: {str(reply.error).rstrip('.')}.")

    def _reserve(self, call: Call) -> bool:
        """True when the wait is over: the call may start, or never can."""
        if self._limit_usd is None:
            return True
        if call.name not in self._overrun_usd and self._in_flight_usd:
            return False  # a model's first call goes alone, to show whether it is billed as expected
        worst = call.worst_cost_usd(self._prices[call.name]) + self._overrun_usd.get(call.name, 0.0)
        if self._committed_usd + sum(self._in_flight_usd.values()) + worst <= self._limit_usd:
            self._in_flight_usd[call.key] = worst
            return True
        if not self._in_flight_usd:
            self._halt(
                "max_spend",
                f"Stopped at ${self._committed_usd:.6f}, earlier runs included: "
                f"one more call could pass --max-spend {self._limit_usd:g}.",
            )
        return not self._in_flight_usd

    def _settle(self, call: Call, reply: Completion) -> None:
        price = self._prices.get(call.name)
        cost = reply.bill(price)
        if cost is None:
            self._note_unpriced(call.name, reply)
        self.calls_made += 1
        self.spent_usd += cost or 0.0
        if price and self._limit_usd is not None:
            reserved = self._in_flight_usd.pop(call.key)
            self._committed_usd += reserved if reply.fault == "lost" else cost or 0.0
            overrun = max((cost or 0.0) - call.worst_cost_usd(price), self._overrun_usd.get(call.name, 0.0))
            if not reply.failed:
                self._overrun_usd[call.name] = overrun
            if (cost or 0.0) > reserved and reply.output_tokens > call.cap and not reply.tokens_estimated:
                self._halt(
                    "error", f"{call.name} ignores its cap, so --max-spend cannot be kept: set cap_field."
                )
        began = time.time() - reply.latency_s
        entry = Entry(
            call.key,
            call.question_id,
            call.name,
            call.cap,
            call.repeat,
            cost,
            replace(reply, body=None),
            began,
        )
        try:
            self.journal.append(entry)
        except OSError as error:
            self._halt("error", f"Cannot write {self.journal.path}: {error.strerror}.")

    def _spend_so_far(self, pending: list[Call]) -> float:
        """A call that was lost may have been billed, so it counts at its worst."""
        calls = {call.key: call for call in pending}
        total = 0.0
        for entry in self.journal.entries:
            price = self._prices.get(entry.model)
            if price and entry.reply.fault == "lost":
                known = calls.get(entry.key)
                total += known.worst_cost_usd(price) if known else float(price.cost_usd(0, entry.max_tokens))
            elif entry.cost_usd is not None:
                total += entry.cost_usd
            elif price and (cost := entry.reply.bill(price)) is not None:
                total += cost
            elif price:
                self._note_unpriced(entry.model, entry.reply)
        return total

    def _note_unpriced(self, name: str, reply: Completion) -> None:
        self.unpriced[name] = why_unpriced(name, reply, self._prices.get(name))
        if self._limit_usd is not None:
            self._halt("error", f"--max-spend cannot be kept. {self.unpriced[name]}")

    def _halt(self, stop: Stop, reason: str) -> None:
        if self.stop is None:
            self.stop, self.reason = stop, reason

    def _report(self, step: str, done: int, total: int) -> None:
        if self._progress:
            spend = f"${self.spent_usd:,.4f} spent{' and an unknown sum' if self.unpriced else ''}"
            spend = spend if self._prices or self.spent_usd else "no prices"
            self._progress(f"{step}: {done:,} of {total:,}, {spend}", done, total)


def why_unpriced(name: str, reply: Completion, price: Price | None) -> str:
    said = price.unpriced(reply.usage, name) if price else None
    return said or no_price(name)


def no_price(name: str) -> str:
    return f"No price for {name}, so no cost: set it in --config or --prices."


def _in_sequences(calls: Sequence[Call]) -> list[list[Call]]:
    """A model gets a conversation's calls in order, so that each finds the last one's prompt in its cache."""
    sequences: dict[object, list[Call]] = defaultdict(list)
    for call in calls:
        sequences[call.conversation or call.key, call.name, call.cap, call.repeat].append(call)
    return list(sequences.values())


async def _attempt(upstream: "Upstream", call: Call) -> Completion:
    """One try, with a failure in words that name the setting to look at."""
    from capwise.endpoints.client import Exchange

    reply = await Exchange(upstream, call.request()).run()
    if reply.fault == "request" and (reply.refused or reply.text):
        # Filtered, or malformed: as a failed call it would be missing data, and flatter the model.
        choice = {"message": {"content": reply.text}, "finish_reason": "refusal" if reply.refused else "stop"}
        return read_completion({"choices": [choice]}, call.request(), reply.latency_s)
    error = {
        "unreachable": f"Cannot connect to {call.model.base_url}.",
        "timeout": f"No reply within {call.model.timeout_s:g} s (timeout_s).",
        "connection_cut": "The connection was cut.",
    }.get(str(reply.error) if reply.fault in ("unreachable", "lost") else "")
    if reply.status and 300 <= reply.status < 400:
        reply, error = replace(reply, fault="unreachable"), f"{call.model.base_url} redirects: see base_url."
    if error is None:
        return reply
    return Completion(finish_reason="error", latency_s=reply.latency_s, fault=reply.fault, error=error)
