from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rsi.core.errors import BudgetExceededError, InfrastructureError, Stopped
from rsi.models.budget import Budget


@pytest.mark.parametrize(("actual", "expected_type"), [(0.1, type(None)), (0.6, BudgetExceededError)])
def test_reserve_waits_for_the_cost_of_calls_in_flight(actual, expected_type):
    budget = Budget(1)
    budget.reserve(0.6)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(budget.reserve, 0.6)
        assert not wait([second], timeout=0.05).done
        budget.settle(0.6, actual)
        assert type(second.exception(timeout=60)) is expected_type


def test_reserve_counts_previous_spending():
    with pytest.raises(BudgetExceededError, match=r"\$0\.95 of budget\.usd=1 "):
        Budget(1, spent=0.95).reserve(0.1)


def test_cancel_wakes_a_waiting_reservation():
    budget = Budget(1)
    budget.reserve(0.6)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(budget.reserve, 0.6)
        budget.cancel()
        assert type(second.exception(timeout=60)) is Stopped


def test_reserve_releases_a_reservation_that_cannot_be_recorded():
    def raise_disk_full(usd):
        raise InfrastructureError("the disk is full")

    budget = Budget(1, record=raise_disk_full)
    for _ in range(2):  # the second would wait for ever on the first
        with pytest.raises(InfrastructureError):
            budget.reserve(0.6)
    assert budget.spent == 0


@given(st.lists(st.tuples(st.floats(0, 0.5), st.floats(0, 1)), max_size=20))
def test_reserve_records_each_call_first_and_never_exceeds_the_cap(calls):
    charges = []
    budget = Budget(1, record=charges.append)
    for max_cost, share in calls:
        try:
            budget.reserve(max_cost)
        except BudgetExceededError:
            assert budget.spent + max_cost > 1
            continue
        assert sum(charges) == pytest.approx(budget.spent + max_cost)
        budget.settle(max_cost, max_cost * share)
    assert budget.spent == pytest.approx(sum(charges))
    assert budget.spent <= 1
