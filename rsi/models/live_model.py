"""A provider's model. Each request is charged to the budget, and this is the only layer that retries."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import cast

from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from rsi.core.errors import InfrastructureError
from rsi.models.budget import Budget
from rsi.models.client import LiteLlmClient
from rsi.models.concurrency_limiter import ConcurrencyLimiter
from rsi.models.messages import measure_request_bytes
from rsi.models.prices import compute_cost, compute_max_cost
from rsi.models.protocol import ModelKind, ModelRequest, ModelResponse, ToolDefinition
from rsi.models.provider_errors import EmptyReplyError, ProviderError, format_first_line
from rsi.models.settings import ModelSettings, TokenPrices

PROMPT_OVERHEAD_TOKENS = 1024  # what a provider adds to the prompt, such as its own instructions on tools
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3600  # past this, stopping and resuming serves the user better than waiting
MIN_WARNING_DELAY_SECONDS = 5
MIN_TOKENS_PER_SECOND = 5
MAX_HEALTH_CHECKS = 2
HEALTH_CHECK = ModelRequest(messages=({"role": "user", "content": "Reply with the word OK."},), max_tokens=2048)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProviderCall[Reply: ModelResponse]:
    """One request in any wire format, with the bounds of its cost."""

    send: Callable[[], Reply]  # one attempt, which returns the unpriced reply or raises ProviderError
    request_bytes: int
    output_limit: int
    is_later_turn: bool = False
    tools: tuple[ToolDefinition, ...] = ()  # for a health check
    max_input_tokens: int = 0  # if `request_bytes` is no upper bound, as with an image
    is_free: bool = False


class LiveModel:
    kind: ModelKind = "live"

    def __init__(self, settings: ModelSettings, prices: TokenPrices, budget: Budget) -> None:
        self.settings, self._prices, self._budget = settings, prices, budget
        self.client = LiteLlmClient(settings)
        self._limiter = ConcurrencyLimiter(settings.concurrency)
        self._denial_message: str | None = None
        self._has_token_counts = False
        self._warned_until = 0.0
        self.identity = settings.live_identity

    def complete(self, request: ModelRequest) -> ModelResponse:
        return self.execute_call(self._create_call(request))

    def execute_call[Reply: ModelResponse](self, call: ProviderCall[Reply]) -> Reply:
        """Return the priced reply to `call`. Claude sometimes ends a later turn with an empty reply, also on retry.

        Such a reply is passed on only if it repeats while a health check gets an answer; otherwise it is an outage.
        """
        with self._limiter.acquire_slot():  # held during retry delays, so that no other call takes the slot
            check_count = 0
            while True:
                try:
                    return self._send_with_retries(call, retry_empty=not call.is_later_turn)
                except EmptyReplyError as error:
                    if check_count == MAX_HEALTH_CHECKS:
                        return self._price_reply(call, cast(Reply, error.reply))
                health_check = self._create_call(HEALTH_CHECK.model_copy(update={"tools": call.tools}))
                self._send_with_retries(health_check, retry_empty=True)
                check_count += 1

    def _create_call(self, request: ModelRequest) -> ProviderCall[ModelResponse]:
        return ProviderCall(
            send=lambda: self.client.send(request),
            request_bytes=measure_request_bytes(request),
            output_limit=self.client.get_output_limit(request),
            is_later_turn=any(message["role"] == "assistant" for message in request.messages),
            tools=request.tools,
        )

    def _send_with_retries[Reply: ModelResponse](self, call: ProviderCall[Reply], *, retry_empty: bool) -> Reply:
        def is_retryable(error: BaseException) -> bool:
            is_transient = isinstance(error, ProviderError) and error.is_transient
            return retry_empty if isinstance(error, EmptyReplyError) else is_transient

        max_retries = self.settings.retries
        retrying = Retrying(
            retry=retry_if_exception(is_retryable),
            wait=_get_retry_delay,
            stop=lambda state: state.attempt_number > max_retries or state.upcoming_sleep > MAX_RETRY_AFTER_SECONDS,
            before_sleep=self._log_retry,
            sleep=self._budget.pause,
            reraise=True,
        )
        try:
            return retrying(lambda: self._send_with_billing(call))
        except ProviderError as error:
            if isinstance(error, EmptyReplyError) and not retry_empty:
                raise
            message = f"{self.settings.name} {self._describe_failure(error)}: {error}"
            if error.is_denied:
                self._denial_message = message
            raise InfrastructureError(message) from None

    def _log_retry(self, state: RetryCallState) -> None:
        """Log each retry. A long delay is a warning, once for concurrent calls that have similar delays."""
        now, seconds, level = time.monotonic(), state.upcoming_sleep, logging.DEBUG
        if seconds >= MIN_WARNING_DELAY_SECONDS and now + seconds / 2 > self._warned_until:
            self._warned_until, level = now + seconds, logging.WARNING
        _logger.log(level, "Waiting %.0f seconds to retry %s: %s", seconds, self.settings.name, _get_error(state))

    def _describe_failure(self, error: ProviderError) -> str:
        if error.is_denied:
            return f"refused the key or the account (status {error.status})"
        if error.status == 413:
            return "is behind a proxy that refused the request size (status 413); raise its body size limit"
        if not error.is_transient:
            return f"refused the request (status {error.status})" if error.was_sent else "did not receive the request"
        if (error.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
            return f"asks for a wait of {error.retry_after:.0f} seconds"
        return f"still failed after {self.settings.retries} retries"

    def _send_with_billing[Reply: ModelResponse](self, call: ProviderCall[Reply]) -> Reply:
        if self._denial_message:
            raise InfrastructureError(self._denial_message)
        charged_usd = reserved_usd = self._compute_max_cost(call)
        self._budget.reserve(reserved_usd)
        reduction_count = self._limiter.reduction_count
        try:
            reply = self._send_in_thread(call)
            if call.is_free:
                return reply
            if reply.usage.input_tokens:
                self._has_token_counts = True
            elif self._has_token_counts and reply.finish == "stop" and not reply.tool_calls:
                raise ProviderError(
                    f"a reply has no token counts, unlike earlier ones: {format_first_line(reply.text)}"
                )
            reply = self._price_reply(call, reply)
            charged_usd = reply.usage.usd
            self._limiter.record_success()
            return reply
        except ProviderError as error:
            if error.is_overload:
                self._limiter.record_overload(reduction_count)
            if error.usage.input_tokens:
                charged_usd = compute_cost(self._prices, error.usage)
            elif not error.maybe_billed:
                charged_usd = 0.0
            raise
        finally:
            self._budget.settle(reserved_usd, charged_usd)

    def _compute_max_cost(self, call: ProviderCall[ModelResponse]) -> float:
        max_input_tokens = max(call.request_bytes + PROMPT_OVERHEAD_TOKENS, call.max_input_tokens)
        return 0.0 if call.is_free else compute_max_cost(self._prices, max_input_tokens, call.output_limit)

    def _price_reply[Reply: ModelResponse](self, call: ProviderCall[Reply], reply: Reply) -> Reply:
        usage = reply.usage
        if usage.input_tokens or reply.finish in ("overflow", "refusal"):
            update = {"usd": compute_cost(self._prices, usage)}
        else:  # the server counts no tokens: the cost stays unknown, and the allowance gets an estimate
            update = {
                "input_tokens": call.request_bytes // 4,
                "output_tokens": usage.output_tokens or len(str(reply.message)) // 4,
                "usd": self._compute_max_cost(call),
            }
        return reply.model_copy(update={"usage": usage.model_copy(update=update)})

    def _send_in_thread[Reply: ModelResponse](self, call: ProviderCall[Reply]) -> Reply:
        """Send `call` in a daemon thread, which Ctrl-C can abandon: a blocked read cannot be interrupted."""
        future: Future[Reply] = Future()

        def send() -> None:
            try:
                future.set_result(call.send())
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=send, name="model request", daemon=True).start()
        # The client's own timeout is for each read, so it never ends a response that trickles.
        generation_seconds = call.output_limit / MIN_TOKENS_PER_SECOND
        deadline = time.monotonic() + self.settings.timeout + MAX_BACKOFF_SECONDS + generation_seconds
        while not wait([future], timeout=0.25).done:
            self._budget.pause(0)
            if time.monotonic() > deadline:
                raise ProviderError("the response did not end in time")
        return future.result()


def _get_error(state: RetryCallState) -> ProviderError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, ProviderError)
    return error


def _get_retry_delay(state: RetryCallState) -> float:
    if (seconds := _get_error(state).retry_after) is not None:
        return seconds
    return wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)(state) * random.uniform(1, 1.5)
