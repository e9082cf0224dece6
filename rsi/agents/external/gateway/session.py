"""The gateway's state for one rollout: it checks, meters and records each call."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rsi.agents.external.gateway.allowance import AllowanceExhaustedError, SharedAllowance
from rsi.agents.external.gateway.passthrough import PassthroughRequest, estimate_token_count, is_native_api
from rsi.agents.external.gateway.protocol import (
    AgentRequest,
    GatewayReply,
    HttpResponse,
    InvalidRequestError,
    create_error_response,
)
from rsi.agents.external.gateway.request_policy import apply_policy
from rsi.agents.external.gateway.transcript import Transcript, contains_instructions
from rsi.agents.external.gateway.translation import ReplayedMessages, TranslatedRequest
from rsi.core.errors import InfrastructureError
from rsi.models.live_model import LiveModel, ProviderCall
from rsi.models.model_catalog import get_catalog_entry
from rsi.models.protocol import Message, TokenUsage
from rsi.models.provider_errors import format_first_line
from rsi.models.token_allowance import TOKEN_LIMITS

DEFAULT_CONTEXT_TOKENS = 1_000_000  # for a model that LiteLLM does not list
MAX_NORMAL_DELAY_SECONDS = 10  # before a first attempt; a longer delay is throttling


class GatewaySession:
    """Thread-safe. Reading a result waits for the calls in flight, which outlive an agent that has disconnected."""

    def __init__(self, model: LiveModel, socket_path: Path, allowance: int, instructions: str) -> None:
        self.socket_path = socket_path
        self.last_rejection: str | None = None  # why the gateway or the provider last rejected a request
        self._model, self._instructions = model, instructions
        self._catalog_entry = get_catalog_entry(model.settings.name)
        self._allowance = SharedAllowance(allowance)
        self._transcript = Transcript()
        self._replayed_messages: ReplayedMessages = {}
        self._has_seen_instructions = contains_instructions([], instructions)
        self._error: Exception | None = None
        self._retry_seconds = 0.0
        self._is_closed = False
        self._in_flight_count = 0
        self._condition = threading.Condition()

    @property
    def calls(self) -> tuple[TokenUsage, ...]:
        self.wait_until_idle()
        return tuple(self._allowance.calls)

    @property
    def transcript(self) -> tuple[Message, ...]:
        self.wait_until_idle()
        return tuple(self._transcript.messages)

    @property
    def is_allowance_exhausted(self) -> bool:
        self.wait_until_idle()
        return self._allowance.is_exhausted

    @property
    def has_seen_instructions(self) -> bool:
        """Whether the model answered a request that held the instructions."""
        self.wait_until_idle()
        return self._has_seen_instructions

    @property
    def retry_seconds(self) -> float:
        """The time that calls lost to failed attempts and to waits for a concurrency slot or for the budget."""
        self.wait_until_idle()
        return self._retry_seconds

    def raise_provider_error(self) -> None:
        """Raise the error that stopped the session, such as InfrastructureError or BudgetExceededError, if any."""
        self.wait_until_idle()
        if self._error:
            raise self._error

    def wait_until_idle(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._in_flight_count)

    def close(self) -> None:
        """Refuse every later call."""
        self._is_closed = True

    def serve_request(self, request: AgentRequest, is_count: bool, is_connected: Callable[[], bool]) -> HttpResponse:
        """Return the response to `request`. `is_connected` tells whether the agent is still waiting for it."""
        with self._track_call():
            try:
                self._check_open()
                return self._count_tokens(request) if is_count else self._complete(request, is_connected)
            except InvalidRequestError as error:
                self.last_rejection = str(error)
                return create_error_response(400, str(error))
            except AllowanceExhaustedError as error:
                return create_error_response(request.api.REFUSAL_STATUS, str(error))
            except _SessionStoppedError:
                pass
            except Exception as error:  # a bug here must not count against the strategy either
                self._error = self._error or error
            return create_error_response(request.api.REFUSAL_STATUS, "the run has stopped: no more calls are served")

    def _check_open(self) -> None:
        if self._error or self._is_closed:
            raise _SessionStoppedError

    def _count_tokens(self, request: AgentRequest) -> HttpResponse:
        with _reject_malformed_request():
            apply_policy(request.body)
        if not is_native_api(self._model, request.api):
            return estimate_token_count(request)
        return self._model.execute_call(PassthroughRequest(self._model, request).create_count_call()).http_response

    def _complete(self, request: AgentRequest, is_connected: Callable[[], bool]) -> HttpResponse:
        is_native = is_native_api(self._model, request.api)
        with _reject_malformed_request():
            has_hidden_tokens = apply_policy(request.body)
            messages = request.api.read_messages(request.body)
            requested_tokens = self._get_requested_tokens(request)
            upstream_request = (
                PassthroughRequest(self._model, request)
                if is_native
                else TranslatedRequest(self._model, request, self._replayed_messages)
            )
        context_tokens = self._catalog_entry.get("max_input_tokens") or DEFAULT_CONTEXT_TOKENS
        with self._allowance.reserve_output(request.byte_count, requested_tokens) as output_limit:
            self._check_open()
            with _reject_malformed_request():
                call = replace(
                    upstream_request.create_call(output_limit),
                    is_later_turn=any(message["role"] == "assistant" for message in messages),
                    max_input_tokens=context_tokens if has_hidden_tokens else 0,
                )
            reply = self._execute_call(call, is_connected)
            if reply.rejection is None:
                self._allowance.record_call(request.byte_count, reply.usage)
                self._record_conversation(messages, reply.message)
            else:
                self.last_rejection = reply.rejection
        return reply.http_response

    def _execute_call(self, call: ProviderCall[GatewayReply], is_connected: Callable[[], bool]) -> GatewayReply:
        """Return the reply. An agent that disconnects from a delayed call has timed out through no fault of its own."""
        start_time = time.monotonic()
        attempt_times: list[float] = []

        def send() -> GatewayReply:
            attempt_times.append(time.monotonic())
            return call.send()

        reply = self._model.execute_call(replace(call, send=send))
        delay = attempt_times[-1] - start_time
        if len(attempt_times) > 1 or delay > MAX_NORMAL_DELAY_SECONDS:
            with self._condition:
                self._retry_seconds += delay
            if not is_connected():
                self._error = self._error or InfrastructureError(
                    f"the agent disconnected from a call to {self._model.settings.name} "
                    f"that retries or throttling delayed by {delay:.0f} seconds"
                )
        return reply

    def _get_requested_tokens(self, request: AgentRequest) -> int:
        limits = (request.body.get(name) for name in request.api.OUTPUT_LIMIT_FIELDS)
        limit = next((limit for limit in limits if limit is not None), TOKEN_LIMITS["live"].max_output)
        if type(limit) is not int or limit < 1:
            raise InvalidRequestError(f"the output limit must be a positive integer, got {limit!r}")
        return min(limit, int(self._catalog_entry.get("max_output_tokens") or limit))

    def _record_conversation(self, messages: list[Message], reply: Message) -> None:
        with self._condition:
            self._transcript.add_conversation([*messages, reply])
            if not self._has_seen_instructions:
                self._has_seen_instructions = contains_instructions(messages, self._instructions)

    @contextmanager
    def _track_call(self) -> Iterator[None]:
        with self._condition:
            self._in_flight_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._in_flight_count -= 1
                self._condition.notify_all()


class _SessionStoppedError(Exception):
    """An earlier call failed, or the rollout has ended."""


@contextmanager
def _reject_malformed_request() -> Iterator[None]:
    """Convert the errors of reading a JSON body of any shape, LiteLLM's included, to InvalidRequestError."""
    try:
        yield
    except InvalidRequestError, ImportError:
        raise
    except Exception as error:
        raise InvalidRequestError(f"malformed request: {type(error).__name__}: {format_first_line(error)}") from None
