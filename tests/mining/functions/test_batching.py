import threading
import time

import pytest

from rsi.core.errors import BudgetExceededError
from rsi.mining.functions.batching import map_in_batches


def test_map_in_batches_preserves_order_and_reports_item_counts():
    progress_calls = []
    assert map_in_batches(sum, range(5), 2, lambda *counts: progress_calls.append(counts), size=2) == [1, 5, 4]
    assert progress_calls == [(2, 5), (4, 5), (5, 5)]


def test_map_in_batches_finishes_paid_batches_before_raising():
    started, completed = threading.Event(), []

    def process_batch(batch):
        if batch == ["refused"]:
            started.wait()
            raise BudgetExceededError
        started.set()
        time.sleep(0.1)
        completed.extend(batch)

    with pytest.raises(BudgetExceededError):
        map_in_batches(process_batch, ["refused", "paid"], 2, size=1, paid=True)
    assert completed == ["paid"]
