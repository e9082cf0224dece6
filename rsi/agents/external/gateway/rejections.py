"""Tells an agent's own bad request from a fault of the provider or the account."""

import re

from rsi.agents.external.gateway.protocol import GatewayReply, HttpResponse
from rsi.models.messages import create_empty_response
from rsi.models.provider_errors import ProviderError

# Anthropic and Gemini report these faults of the account with status 400.
_ACCOUNT_FAULT = re.compile(
    r"credit balance|usage limit|billing|organization has been disabled|API.key.(not valid|invalid|expired)", re.I
)


def is_agent_fault(error: ProviderError, error_type: object = None) -> bool:
    is_bad_request = error.status in (400, 422) or error_type == "request_too_large"
    return is_bad_request and error.was_sent and not error.maybe_billed and not _ACCOUNT_FAULT.search(error.message)


def create_rejection(reason: str, http_response: HttpResponse) -> GatewayReply:
    return GatewayReply(**dict(create_empty_response("overflow")), http_response=http_response, rejection=reason)
