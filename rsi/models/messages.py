"""Converts requests and replies to messages that a strict provider accepts in the next request."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_core import from_json

from rsi.models.block_order import split_into_blocks
from rsi.models.protocol import Message, ModelRequest, ModelResponse, TokenUsage, ToolCall

_EMPTY_CONTENT = "(empty)"  # Anthropic refuses a blank message
# Providers check that these fields are replayed unchanged.
_REPLAYED_FIELDS = ("thinking_blocks", "block_order", "reasoning_content", "reasoning_items")
_REPLAYED_EXTRAS = ("phase", "openai_responses_replay", "thought_signatures")
_FINISH_BY_REASON: dict[str, Literal["length", "refusal"]] = {"length": "length", "content_filter": "refusal"}


def measure_request_bytes(request: ModelRequest) -> int:
    """Return the size of `request` in bytes, which is an upper bound on its token count."""
    tools = [dict(tool) for tool in request.tools]
    return len(json.dumps([request.messages, tools], ensure_ascii=False).encode(errors="replace"))


def prepare_messages(messages: Sequence[Message], *, mark_cache: bool) -> list[Message]:
    """Return a copy of `messages` for LiteLLM, which mutates its input. `mark_cache` adds Anthropic's breakpoints.

    The breakpoint on the system prompt serves other conversations, and the one on the last message serves this
    conversation's next step. Other providers cache automatically.
    """
    prepared = [part for message in copy.deepcopy(messages) for part in split_into_blocks(message)]
    for message in prepared:
        content = message.get("content") or ""
        if isinstance(content, str) and not message.get("tool_calls"):
            message["content"] = replace_surrogates(content) if content.strip() else _EMPTY_CONTENT
    if mark_cache:
        prepared[0]["cache_control"] = prepared[-1]["cache_control"] = {"type": "ephemeral"}
    return prepared


def parse_response(message: Message, finish_reason: str, usage: TokenUsage) -> ModelResponse:
    """Parse a provider's `message`. `tool_calls` has the raw arguments; the replayed message has parseable ones."""
    text = replace_surrogates(message.get("content") or "")
    calls: list[ToolCall] = []
    replayed_calls = []
    provider_fields = message.get("provider_specific_fields") or {}
    # The Responses API takes any arguments, and LiteLLM keeps its items in order only if they are unchanged.
    verbatim = "openai_responses_replay" in provider_fields
    for index, raw_call in enumerate(message.get("tool_calls") or ()):
        call = _parse_tool_call(raw_call, index, used_ids=[call.id for call in calls])
        calls.append(call)
        arguments = call.arguments if verbatim or _is_json_object(call.arguments) else "{}"
        function = {"name": call.name, "arguments": arguments}
        extras = {name: raw_call[name] for name in ("provider_specific_fields",) if raw_call.get(name)}
        replayed_calls.append({"id": call.id, "type": "function", "function": function, **extras})
    turn: Message = {"role": "assistant", "content": text if text.strip() else None if calls else _EMPTY_CONTENT}
    turn |= {name: message[name] for name in _REPLAYED_FIELDS if message.get(name)}
    if fields := {name: provider_fields[name] for name in _REPLAYED_EXTRAS if provider_fields.get(name)}:
        turn["provider_specific_fields"] = fields
    if calls:
        turn["tool_calls"] = replayed_calls
    elif not text.strip():
        turn.pop("reasoning_items", None)  # OpenAI refuses a reasoning item without the output that followed it
    is_refusal = message.get("refusal") or provider_fields.get("refusal")
    finish = _FINISH_BY_REASON.get("content_filter" if is_refusal else finish_reason)
    return ModelResponse(message=turn, text=text, tool_calls=tuple(calls), finish=finish or "stop", usage=usage)


def create_tool_call_response(
    calls: Sequence[tuple[str, dict[str, Any]]], usage: TokenUsage, step: int = 0
) -> ModelResponse:
    """Return a reply that makes `calls`, each a tool name and its arguments."""
    raw_calls = [
        {"id": f"call_{step}_{index}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return parse_response({"tool_calls": raw_calls}, "stop", usage)


def create_empty_response(finish: Literal["refusal", "overflow"]) -> ModelResponse:
    """Return the unbilled reply to a request that the provider rejected for its content."""
    return ModelResponse(
        message={"role": "assistant", "content": _EMPTY_CONTENT}, finish=finish, usage=TokenUsage(calls=1)
    )


def _parse_tool_call(raw_call: dict[str, Any], index: int, used_ids: Sequence[str]) -> ToolCall:
    function = raw_call.get("function") or {}
    identifier = raw_call.get("id") or "call"
    while identifier in used_ids:
        identifier += f"_{index}"
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", function.get("name") or "unnamed")[:64]
    return ToolCall(id=identifier, name=name, arguments=replace_surrogates(function.get("arguments") or "{}"))


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(from_json(text, allow_inf_nan=False), dict)
    except ValueError:
        return False


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can encode but no file or database can store."""
    return text.encode(errors="replace").decode()
