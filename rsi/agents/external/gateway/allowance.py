"""A rollout's token allowance, for calls that may be concurrent."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rsi.models.protocol import TokenUsage
from rsi.models.token_allowance import (
    BYTES_PER_TOKEN,
    OUTPUT_WEIGHT,
    REPEATED_WEIGHT,
    TOKEN_LIMITS,
    count_weighted_tokens,
)


class AllowanceExhaustedError(Exception):
    """The remaining tokens cannot hold a full reply."""


class SharedAllowance:
    """Thread-safe. It exceeds its cap only if new input is longer than estimated."""

    def __init__(self, cap: int) -> None:
        self.calls: list[TokenUsage] = []
        self.is_exhausted = False
        self._cap = cap
        self._previous_request_bytes = 0
        self._reserved_tokens = 0
        self._condition = threading.Condition()

    @contextmanager
    def reserve_output(self, request_bytes: int, requested_tokens: int) -> Iterator[int]:
        """Yield the call's output limit. It is lowered, or the call refused, only when no other call is in flight."""
        with self._condition:
            self._condition.wait_for(
                lambda: not self._reserved_tokens or self._get_output_capacity(request_bytes) >= requested_tokens
            )
            output_limit = min(self._get_output_capacity(request_bytes), requested_tokens)
            self.is_exhausted |= output_limit < min(requested_tokens, TOKEN_LIMITS["live"].min_output)
            if self.is_exhausted:
                raise AllowanceExhaustedError(f"the rollout's allowance of {self._cap} weighted tokens is exhausted")
            reserved_tokens = request_bytes // BYTES_PER_TOKEN + OUTPUT_WEIGHT * output_limit
            self._reserved_tokens += reserved_tokens
        try:
            yield output_limit
        finally:
            with self._condition:
                self._reserved_tokens -= reserved_tokens
                self._condition.notify_all()

    def record_call(self, request_bytes: int, usage: TokenUsage) -> None:
        with self._condition:
            self.calls.append(usage)
            self._previous_request_bytes = request_bytes

    def _get_output_capacity(self, request_bytes: int) -> int:
        repeated_tokens = self.calls[-1].input_tokens if self.calls else 0
        new_tokens = max(request_bytes - self._previous_request_bytes, 0) / BYTES_PER_TOKEN
        remaining_tokens = self._cap - count_weighted_tokens(self.calls) - self._reserved_tokens
        return int((remaining_tokens - REPEATED_WEIGHT * repeated_tokens - new_tokens) / OUTPUT_WEIGHT)
