"""The spending cap of one run. A call first reserves its maximum cost, so the cap holds under concurrency."""

import threading
from collections.abc import Callable

from rsi.core.errors import BudgetExceededError, Stopped


class Budget:
    """Thread-safe.

    `record` is given each reservation before its call starts, and later the difference from the true cost. The sum
    of what it was given therefore covers all that the provider can bill, whenever the process is killed.
    """

    def __init__(self, cap: float | None, spent: float = 0.0, record: Callable[[float], None] | None = None) -> None:
        self.cap = cap
        self.spent = spent  # by settled calls
        self._record = record
        self._in_flight: list[float] = []
        self._condition = threading.Condition()
        self._cancelled = threading.Event()

    def reserve(self, usd: float) -> None:
        """Reserve `usd`, waiting while calls in flight may release enough. Raise BudgetExceededError if they cannot."""
        with self._condition:
            self._condition.wait_for(lambda: self._cancelled.is_set() or not self._must_wait(usd))
            self.pause(0)
            if self.cap is not None and usd and self.spent + usd > self.cap:
                raise BudgetExceededError(
                    f"${self.spent:.2f} of budget.usd={self.cap:g} is spent, and the next call may cost ${usd:.2f}"
                )
            self._in_flight.append(usd)
        try:
            self._record_charge(usd)
        except BaseException:
            self._release(usd, 0.0)
            raise

    def settle(self, reserved: float, actual: float) -> None:
        """Replace a reservation with the `actual` cost, which equals `reserved` if the cost is unknown."""
        self._release(reserved, actual)
        self._record_charge(actual - reserved)

    def cancel(self) -> None:
        """Make every call that waits on this budget, and every later one, raise Stopped. For Ctrl-C."""
        self._cancelled.set()
        with self._condition:
            self._condition.notify_all()

    def pause(self, seconds: float) -> None:
        """Sleep, but raise Stopped as soon as the budget is cancelled."""
        if self._cancelled.wait(seconds):
            raise Stopped("interrupted")

    def _must_wait(self, usd: float) -> bool:
        return self.cap is not None and self.spent + usd <= self.cap < self.spent + sum(self._in_flight) + usd

    def _release(self, reserved: float, actual: float) -> None:
        with self._condition:
            self._in_flight.remove(reserved)
            self.spent += actual
            self._condition.notify_all()

    def _record_charge(self, usd: float) -> None:
        if self._record and usd:
            self._record(usd)
