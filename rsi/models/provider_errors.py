"""Classifies a failed request: whether and when to retry it, and whether it may have been billed."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from rsi.models.api_keys import redact_secrets
from rsi.models.exchange import Exchange
from rsi.models.protocol import ModelResponse, TokenUsage

_GATEWAY_TIMEOUTS = (504, 524)  # the model behind the gateway may have gone on to finish
EARLY_ERROR_SECONDS = 10  # a server error that comes sooner, before any output, is from a model that never started
# The status that an error code stands for, where the response has another: 200 for a stream, 429 for an unpaid account.
_STATUS_BY_CODE = {
    "insufficient_quota": 402,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
}
_RATE_LIMIT = re.compile(r"rate.?limit|tokens per (min|hour|day)", re.IGNORECASE)
# The finish reasons with which OpenRouter, Cohere, DeepSeek, Zhipu and vLLM abort a reply that has status 200.
_ABORT_REASONS = ("error", "network_error", "insufficient_system_resource", "abort", "aborted")


@dataclass(eq=False)
class ProviderError(Exception):
    message: str
    status: int | None = None  # None if no complete response arrived
    was_sent: bool = True
    retry_after: float | None = None  # in seconds
    maybe_billed: bool = False
    usage: TokenUsage = field(default_factory=TokenUsage)  # as reported by the provider

    def __post_init__(self) -> None:
        self.args, status = (self.message,), self.status
        self.maybe_billed |= self.was_sent and (status is None or status in _GATEWAY_TIMEOUTS)
        self.is_transient = status is None or status in (408, 409, 429) or status >= 500
        self.is_overload = status in (429, 503, 529)
        self.is_denied = status in (401, 402, 403)

    def set_message(self, message: object) -> None:
        self.message = format_first_line(str(message))
        self.args = (self.message,)


class EmptyReplyError(ProviderError):
    """Status 200 with no output, no reasoning and no stated cause. It may be an outage or the model's own reply."""

    def __init__(self, reply: ModelResponse) -> None:
        super().__init__("the provider sent an empty reply", usage=reply.usage)
        self.reply = reply


def check_finish_reason(finish_reason: str | None, usage: TokenUsage) -> None:
    """Raise ProviderError if the provider's `finish_reason` is missing or an abort. LiteLLM maps both to "stop"."""
    if not finish_reason or finish_reason.lower() in _ABORT_REASONS:
        raise ProviderError(f"the provider aborted its reply ({finish_reason or 'no finish reason'})", usage=usage)


def classify_exception(error: BaseException, exchange: Exchange) -> ProviderError:
    """Classify `error` by the HTTP library's exception: LiteLLM reports connection and read errors as status 500.

    The classes are matched by name, because LiteLLM and OpenAI's client use different copies of that library.
    """
    causes: dict[str, Any] = {type(cause).__name__: cause for cause in _iterate_causes(error)}
    message, reported = format_first_line(error), exchange.find_error()
    is_late = time.monotonic() - exchange.start_time > EARLY_ERROR_SECONDS
    if "HTTPStatusError" in causes:
        response = causes["HTTPStatusError"].response
        status = _get_status(reported, response.status_code) if response.status_code == 429 else response.status_code
        # Groq answers 413 to a request above the account's tokens a minute. The model's window is not at fault.
        if status == 413 and _RATE_LIMIT.search(str(error)):
            status = 429
        retry_after = parse_retry_after(response.headers)
        return ProviderError(message, status, retry_after=retry_after, maybe_billed=status == 502 and is_late)
    if causes.keys() & {"UnicodeEncodeError", "LocalProtocolError"}:  # their own text may quote a key
        return ProviderError("it cannot be encoded; check the API key for an invalid character", 400, was_sent=False)
    if causes.keys() & {"ConnectError", "ConnectTimeout", "PoolTimeout"}:
        return ProviderError(message, was_sent=False)
    raised_status = getattr(error, "status_code", None)
    if reported:  # inside a response with status 200, or in one that LiteLLM replaced with an empty reply
        error_statuses = (status for status in (exchange.status, raised_status) if status in range(400, 600))
        status = _get_status(reported, next(error_statuses, None) or 500)
        has_output = any(value for delta in exchange.get_deltas() for name, value in delta.items() if name != "role")
        maybe_billed = has_output or (is_late and status != 429)
        return ProviderError(format_first_line(reported.get("message") or message), status, maybe_billed=maybe_billed)
    if isinstance(error, ProviderError):
        return error
    return ProviderError(message, raised_status if raised_status in (400, 401, 403, 404) else None)  # before sending


def _get_status(reported: dict[str, Any], default: int) -> int:
    code, error_type = reported.get("code"), reported.get("type")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return _STATUS_BY_CODE.get(str(code)) or _STATUS_BY_CODE.get(str(error_type), default)


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds of a Retry-After header, which holds a number or a date."""
    value = headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else math.nan
    return None if math.isnan(seconds) else max(seconds, 0)


def format_first_line(error: BaseException | str) -> str:
    return redact_secrets(str(error)).strip().partition("\n")[0][:500]


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    visited_ids = set()
    while error is not None and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
