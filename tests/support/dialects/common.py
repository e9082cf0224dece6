"""What the wire formats of the loopback provider share.

A dialect validates and parses a request body, and creates the response whole or as events.
A model's limits and capabilities come from LiteLLM's catalogue.
"""

import json
from dataclasses import dataclass
from itertools import count

from rsi.models.model_catalog import get_catalog_entry
from rsi.models.protocol import TokenUsage

DEFAULT_MAX_TOKENS = 128_000


@dataclass
class ProviderReply:
    text: str = ""
    calls: list | tuple = ()  # (name, arguments); arguments are a dict, or text exactly as the model wrote it
    thinking: str | None = None  # otherwise a model thinks if it is asked to, or does so by default
    finish: str = "stop"  # or "length", "refusal", or a provider's own finish reason
    usage: TokenUsage | None = None  # otherwise four characters are a token
    thinking_tokens: int = 0
    interleaved: bool = False  # think again before each tool call after the first

    @property
    def output_tokens(self):
        visible_tokens = count_tokens([self.text, self.calls]) if self.text or self.calls else 0
        return self.thinking_tokens + visible_tokens

    def get_thinking(self, enabled):
        """The reasoning text, or None. An answer with no output has none unless `thinking` is set."""
        if self.thinking is None and (self.thinking_tokens or (enabled and self.output_tokens)):
            return "Let me think."
        return self.thinking


class RejectedRequestError(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise RejectedRequestError(reason)


def count_tokens(value):
    return len(json.dumps(value, default=str)) // 4 + 1


def serialize_arguments(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def get_content_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def get_content_text(content):
    return "\n".join(block["text"] for block in get_content_blocks(content) if block["type"] == "text")


def filter_blocks(message, type_name):
    return [block for block in get_content_blocks(message["content"]) if block["type"] == type_name]


def split_text(text):
    """Up to three deltas."""
    length = len(text) // 3 + 1
    return [text[start : start + length] for start in range(0, len(text), length)]


def create_tool_call(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": serialize_arguments(arguments)}}


def check_output_limit(body, parameter, minimum=1):
    limit, maximum = body.get(parameter), get_catalog_entry(body["model"]).get("max_output_tokens")
    if limit is not None:
        require(limit >= minimum, f"Invalid '{parameter}': integer below minimum value. Expected a value >= {minimum}")
        require(
            limit <= (maximum or limit), f"{parameter} is too large: {limit}. This model supports at most {maximum}"
        )


class Dialect:
    """The defaults are OpenAI's."""

    content_type = "text/event-stream"

    def __init__(self):
        self._ids = count()

    def get_api_key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def create_error(self, status, message, code=None):
        type_name = code or ("invalid_request_error" if status < 429 else "server_error")
        return {"error": {"message": message, "type": type_name, "param": None, "code": code}}

    def validate_request(self, body):
        pass

    def count_usage(self, body, reply):
        prompt = [body.get(name) for name in ("instructions", "input", "contents", "messages", "tools") if name in body]
        return TokenUsage(calls=1, input_tokens=count_tokens(prompt), output_tokens=reply.output_tokens)

    def is_streamed(self, body):
        return bool(body.get("stream"))

    def encode_event(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"
