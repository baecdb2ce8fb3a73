from collections import deque

import numpy as np
import pytest

from capwise.serve.budget import Account, Controller

CONTROLLER = Controller(budget=4.0, cheapest=0.5, dearest=20.0)


def spend(dearness, in_flight=1, seed=0, controller=CONTROLLER):
    """Each request's cost per 1,000, and its grant. `dearness` is its mean cost over the forecast."""
    noise = np.random.default_rng(seed).lognormal(-0.5, 1, len(dearness))
    account, pending, costs, grants = Account(), deque(), [], []
    for factor in noise * dearness:
        grants.append(controller.grant(account))
        account = controller.book(account, grants[-1])
        costs.append(grants[-1].point * factor)
        pending.append((grants[-1], costs[-1] / 1000))
        if len(pending) == in_flight:
            grant, cost_usd = pending.popleft()
            account = controller.settle(account, grant, cost_usd, answered=cost_usd > 0)
    return np.array(costs), grants


@pytest.mark.parametrize("in_flight", [1, 64])
@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (1, 2), (1, 0.5), (3, 1)])
def test_spend_ends_just_under_the_budget_whatever_replies_turn_out_to_cost(before, after, in_flight):
    for seed in range(5):
        costs, _ = spend(np.repeat([before, after], [500, 1000]), in_flight, seed)
        assert 0.93 <= costs.mean() / CONTROLLER.budget <= 1.01


@pytest.mark.parametrize("quiet", [0.01, 0], ids=["cheap requests", "an outage"])
def test_a_long_quiet_spell_buys_no_spree(quiet):
    costs, _ = spend(np.repeat([quiet, 1], [5000, 1500]))
    assert costs[5000:].mean() / CONTROLLER.budget <= 1.01


def test_it_says_when_even_the_cheapest_point_is_over_and_recovers():
    costs, grants = spend(np.repeat([1, 20, 1], [500, 3000, 3000]))
    assert not any(grant.over for grant in (*grants[:500], *grants[-2000:]))
    assert all(grant.over and grant.point == CONTROLLER.cheapest for grant in grants[1000:3500])
    assert costs[-1500:].mean() / CONTROLLER.budget >= 0.93


def test_a_free_model_at_the_foot_of_the_ladder_is_never_over():
    costs, grants = spend(np.full(1500, 10), controller=Controller(1.0, 0.0, 20.0))
    assert 0.93 <= costs.mean() <= 1.01
    assert not any(grant.over for grant in grants)


@pytest.mark.parametrize("at", [50, 1000])
def test_one_huge_request_takes_little_from_the_others(at):
    dearness = np.ones(at + 501)
    usual = np.mean([grant.point for grant in spend(dearness)[1][at + 1 :]])
    dearness[at] = 10**6
    assert np.mean([grant.point for grant in spend(dearness)[1][at + 1 :]]) > 0.9 * usual


def test_recurring_runaways_do_not_send_the_others_to_the_foot_of_the_ladder():
    account, points, total = Account(), [], 0.0
    for at in range(12_000):
        grant = CONTROLLER.grant(account)
        cost = grant.point if at % 400 else 120 * CONTROLLER.budget
        account = CONTROLLER.settle(CONTROLLER.book(account, grant), grant, cost / 1000, answered=True)
        points.append(grant.point)
        total += cost
    assert total / 12_000 <= CONTROLLER.budget
    assert min(points[2000:]) > 0.7 * np.mean(points[2000:])


def test_the_budget_holds_where_long_replies_are_a_third_of_the_spend():
    dearness = np.where(np.arange(8000) % 50, 1, 25)
    assert 0.93 <= spend(dearness)[0].mean() / CONTROLLER.budget <= 1.05
