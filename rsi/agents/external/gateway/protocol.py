"""The types that the gateway's modules share."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from rsi.models.protocol import Message, ModelResponse, TokenUsage

JsonObject = dict[str, Any]
EVENT_STREAM = "text/event-stream"


class InvalidRequestError(Exception):
    """The agent's request is malformed or forbidden. The agent gets status 400."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    body: bytes
    content_type: str = "application/json"


class GatewayReply(ModelResponse):
    """A reply with the HTTP response for the agent. A rejected request is an unbilled reply with a `rejection`."""

    http_response: HttpResponse
    rejection: str | None = None


@dataclass(frozen=True)
class ParsedResponse:
    message: Message
    finish_reason: str | None  # as Chat Completions names it; None if the response is incomplete
    usage: TokenUsage
    has_reasoning: bool


@dataclass(frozen=True)
class ChatTranslation:
    request: JsonObject  # in the Chat Completions format
    translate_response: Callable[[JsonObject], HttpResponse]  # takes a Chat Completions response


class WireApi(Protocol):
    """One of the APIs that the gateway serves. Each is implemented by a module."""

    PATH: str
    OUTPUT_LIMIT_FIELDS: tuple[str, ...]
    # The status of a final refusal. Codex retries every status but 400, and mini-swe-agent retries 400.
    REFUSAL_STATUS: int

    def read_messages(self, body: JsonObject) -> list[Message]:
        """Return the conversation of the request `body` in chat format, with text and tool calls only."""

    def parse_events(self, events: list[JsonObject]) -> ParsedResponse:
        """Parse the `events` of a streamed response."""

    def parse_response(self, response: JsonObject) -> ParsedResponse:
        """Parse a `response` that is not streamed."""

    def translate_request(self, body: JsonObject) -> ChatTranslation:
        """Translate the request `body` for a provider with another API. LiteLLM must have been imported."""


@dataclass(frozen=True)
class AgentRequest:
    api: WireApi
    body: JsonObject
    headers: Mapping[str, str]  # with lowercase names
    query: str
    byte_count: int


def create_json_response(value: object, status: int = 200) -> HttpResponse:
    return HttpResponse(status, json.dumps(value).encode())


def create_error_response(status: int, message: str, code: str | None = None) -> HttpResponse:
    """Return an error in a form that both Anthropic's and OpenAI's clients parse."""
    error_type = {403: "permission_error", 404: "not_found_error"}.get(status, "invalid_request_error")
    error = {"type": error_type, "message": message, "code": code}
    return create_json_response({"type": "error", "error": error}, status)


def encode_events(events: Iterable[JsonObject]) -> bytes:
    """Encode `events` as server-sent events, each named after its `type` if it has one."""
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    ).encode()
