"""Anthropic's Messages API."""

import json
from collections import defaultdict

from rsi.agents.external.gateway.protocol import (
    EVENT_STREAM,
    ChatTranslation,
    HttpResponse,
    JsonObject,
    ParsedResponse,
    create_json_response,
)
from rsi.agents.external.gateway.transcript import create_message, create_tool_call
from rsi.models.client import import_litellm
from rsi.models.protocol import Message, TokenUsage

PATH: str = "/v1/messages"
OUTPUT_LIMIT_FIELDS: tuple[str, ...] = ("max_tokens",)
REFUSAL_STATUS: int = 403
_THINKING_TYPES = ("thinking", "redacted_thinking")
_FINISH_REASONS = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}


def read_messages(body: JsonObject) -> list[Message]:
    messages = [create_message("system", body["system"])] if body.get("system") else []
    for turn in body["messages"]:
        content = turn["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if turn["role"] == "assistant":
            messages.append(_read_assistant_blocks(blocks))
            continue
        # One message for each block, because Claude Code appends blocks to turns that it has already sent.
        messages += [
            create_message("tool", block.get("content"), tool_call_id=block["tool_use_id"])
            if block["type"] == "tool_result"
            else create_message(turn["role"], [block])
            for block in blocks
        ]
    return messages


def _read_assistant_blocks(blocks: list[JsonObject]) -> Message:
    calls = [
        create_tool_call(block["id"], block["name"], block.get("partial_json") or json.dumps(block["input"]))
        for block in blocks
        if block["type"] == "tool_use"
    ]
    return create_message("assistant", [block for block in blocks if block["type"] == "text"], calls)


def parse_events(events: list[JsonObject]) -> ParsedResponse:
    blocks: dict[int, JsonObject] = {}
    fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    usage: JsonObject = {}
    stop_reason = None
    for event in events:
        match event.get("type"):
            case "message_start":
                usage |= event["message"].get("usage") or {}
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for field in event["delta"].keys() & {"text", "partial_json"}:
                    fragments[event["index"], field].append(event["delta"][field])
            case "message_delta":
                usage |= {name: count for name, count in (event.get("usage") or {}).items() if count}
                stop_reason = event["delta"].get("stop_reason")
    for (index, field), parts in fragments.items():
        blocks[index][field] = blocks[index].get(field, "") + "".join(parts)
    is_complete = any(event.get("type") == "message_stop" for event in events)
    return parse_response(
        {"content": list(blocks.values()), "stop_reason": is_complete and stop_reason, "usage": usage}
    )


def parse_response(response: JsonObject) -> ParsedResponse:
    reported, stop_reason = response.get("usage") or {}, response["stop_reason"] or None
    cache_read_tokens = reported.get("cache_read_input_tokens") or 0
    cache_write_tokens = reported.get("cache_creation_input_tokens") or 0
    usage = TokenUsage(
        calls=1,
        input_tokens=(reported.get("input_tokens") or 0) + cache_read_tokens + cache_write_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        output_tokens=reported.get("output_tokens") or 0,
    )
    return ParsedResponse(
        _read_assistant_blocks(response["content"]),
        stop_reason and _FINISH_REASONS.get(stop_reason, stop_reason),
        usage,
        has_reasoning=any(block["type"] in _THINKING_TYPES for block in response["content"]),
    )


def translate_request(body: JsonObject) -> ChatTranslation:
    from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter
    from litellm.llms.anthropic.messages.native.fake_stream_iterator import FakeAnthropicMessagesStreamIterator

    adapter = LiteLLMAnthropicMessagesAdapter()
    request, tool_names = adapter.translate_anthropic_to_openai(body)

    def translate_response(completion: JsonObject) -> HttpResponse:
        response = adapter.translate_openai_response_to_anthropic(
            import_litellm().ModelResponse(**completion), tool_names
        )
        if body.get("stream"):
            return HttpResponse(200, b"".join(FakeAnthropicMessagesStreamIterator(response)), EVENT_STREAM)
        return create_json_response(response)

    return ChatTranslation(request, translate_response)
