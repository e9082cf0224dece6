"""Limits requests in flight with additive increase on success and multiplicative decrease on overload."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ConcurrencyLimiter:
    def __init__(self, max_limit: int) -> None:
        self.limit = float(max_limit)
        self.reduction_count = 0
        self._max_limit = max_limit
        self._in_flight = 0
        self._condition = threading.Condition()

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: self._in_flight + 1 <= self.limit)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._condition:
                self._in_flight -= 1
                self._condition.notify(2)  # this slot, and the one that a success may have added

    def record_success(self) -> None:
        with self._condition:
            self.limit = min(self.limit + 1 / self.limit, self._max_limit)

    def record_overload(self, reduction_count_at_send: int) -> None:
        """Halve the limit, unless the request was sent before the last reduction: a burst of errors reduces it once."""
        with self._condition:
            if reduction_count_at_send == self.reduction_count:
                self.limit = max(min(self.limit, self._in_flight) / 2, 1)
                self.reduction_count += 1
