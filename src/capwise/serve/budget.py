"""Holding a budget: where on a policy's ladder to serve the next request, given what has been spent.

All amounts are in USD per 1,000 requests, as budgets are, so one request that costs the budget adds `budget`.
"""

from dataclasses import dataclass
from typing import NamedTuple

# Costs have a long upper tail: one runaway reply can cost as much as fifty requests. Aiming at the budget
# itself would end over it half of the time.
AIM = 0.97
_LEAST_REPAY_REQUESTS = 100  # sooner makes the operating point swing, which costs accuracy
_LARGEST_STEP = 0.2  # of the budget: the most that repaying one request takes from each that follows
_PRIOR_REQUESTS = 5  # the forecast's weight in that comparison
_MAX_CREDIT_REQUESTS = 30  # a cheap night buys no dear morning
_MAX_DEBT_REQUESTS = 500  # and a long spell over budget is not paid for ever

# One request must not take everybody else down the ladder, so it counts only up to a limit. Where very long
# replies are part of the traffic, the budget holds only if they count: so the limit is a multiple of the
# dearest recent request, between these two.
_LEAST_LIMIT_REQUESTS = 10
_MOST_LIMIT_REQUESTS = 200
_TIMES_THE_DEAREST = 3
_DEAREST_MEMORY_REQUESTS = 1000


class Account(NamedTuple):
    balance: float = 0.0  # what was allowed, less what was spent or is expected of requests in flight
    spent: float = 0.0  # lately
    forecast: float = 0.0  # for the same requests
    dearest_request: float = 0.0  # lately
    dearest_counted: float = 0.0  # the most that one request has counted for


class Grant(NamedTuple):
    point: float  # the forecast cost of the operating point to serve at
    expected: float  # what that really costs, going by recent requests
    over: bool  # even the cheapest point costs more than the budget


@dataclass(frozen=True)
class Controller:
    budget: float
    cheapest: float  # the forecasts at the two ends of the ladder
    dearest: float

    def grant(self, account: Account, kept_point: float | None = None) -> Grant:
        """`kept_point` is the one at which the request's conversation began."""
        prior = _PRIOR_REQUESTS * self.budget
        ratio = (account.spent + prior) / (account.forecast + prior)
        affordable = AIM * self.budget + account.balance / self._repay_requests(account)
        point = min(
            max(affordable / ratio if kept_point is None else kept_point, self.cheapest), self.dearest
        )
        over = point == self.cheapest and point * ratio > self.budget
        return Grant(point, point * ratio, over)

    def book(self, account: Account, grant: Grant) -> Account:
        """Before a request, at its expected cost, so that a burst cannot outrun the account."""
        return account._replace(balance=account.balance + AIM * self.budget - grant.expected)

    def settle(self, account: Account, grant: Grant, cost_usd: float, *, answered: bool) -> Account:
        """After it. A request that got no reply is paid for, but says nothing of what replies cost."""
        cost = min(1000 * cost_usd, self.limit(account, grant))
        kept = 1 - 1 / (2 * self._repay_requests(account))  # of the real costs that the forecast is held to
        balance = max(account.balance + grant.expected - cost, -_MAX_DEBT_REQUESTS * self.budget)
        if grant.point == self.dearest or not answered:  # what was saved could not have been spent
            balance = min(balance, _MAX_CREDIT_REQUESTS * self.budget)
        if not answered:
            return account._replace(balance=balance)
        fading = 1 - 1 / _DEAREST_MEMORY_REQUESTS
        return Account(
            balance,
            spent=kept * account.spent + cost,
            forecast=kept * account.forecast + grant.point,
            dearest_request=min(
                max(fading * account.dearest_request, 1000 * cost_usd), _MOST_LIMIT_REQUESTS * self.budget
            ),
            dearest_counted=max(fading * account.dearest_counted, cost),
        )

    def limit(self, account: Account, grant: Grant) -> float:
        """The most that the request counts for. The rest of its cost is never made up."""
        seen = min(_TIMES_THE_DEAREST * account.dearest_request, _MOST_LIMIT_REQUESTS * self.budget)
        return max(_LEAST_LIMIT_REQUESTS * max(self.budget, grant.expected), seen)

    def _repay_requests(self, account: Account) -> float:
        """Over how many a debt is spread: more, where some replies are very dear."""
        return max(_LEAST_REPAY_REQUESTS, account.dearest_counted / (_LARGEST_STEP * self.budget))
