from contextlib import ExitStack

from rsi.models.concurrency_limiter import ConcurrencyLimiter


def test_record_overload_halves_the_limit_once_per_burst_and_successes_restore_it():
    limiter = ConcurrencyLimiter(64)
    with ExitStack() as slots:
        for _ in range(16):
            slots.enter_context(limiter.acquire_slot())
        for _ in range(16):
            limiter.record_overload(reduction_count_at_send=0)
        assert limiter.limit == 8
        limiter.record_overload(reduction_count_at_send=1)
        assert limiter.limit == 4
    for _ in range(3000):
        limiter.record_success()
    assert limiter.limit == 64
