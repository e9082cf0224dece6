"""OpenAI's Chat Completions API, which most other providers imitate."""

import json
import re

from rsi.models.model_catalog import get_catalog_entry
from rsi.models.protocol import ModelRequest, ToolDefinition
from tests.support.dialects.common import (
    DEFAULT_MAX_TOKENS,
    Dialect,
    RejectedRequestError,
    check_output_limit,
    create_tool_call,
    get_content_blocks,
    require,
    split_text,
)


def is_reasoning_model(model):
    entry = get_catalog_entry(model)
    return entry.get("litellm_provider") == "openai" and entry.get("supports_reasoning", False)


def check_reasoning_settings(body, effort):
    entry = get_catalog_entry(body["model"])
    if is_reasoning_model(body["model"]):
        require(entry.get(f"supports_{effort}_reasoning_effort", True), f"Unsupported value: '{effort}'")
        if (effort or entry.get("default_reasoning_effort")) != "none":
            require(body.get("temperature", 1) == 1, "Unsupported parameter: 'temperature'")
    elif entry.get("litellm_provider") == "openai":
        require(effort is None, "Unsupported parameter: 'reasoning.effort'")


class ChatCompletions(Dialect):
    def validate_request(self, body):
        effort = body.get("reasoning_effort")
        check_reasoning_settings(body, effort)
        check_output_limit(body, "max_tokens")
        check_output_limit(body, "max_completion_tokens")
        require(body.get("stream") or "stream_options" not in body, "'stream_options' requires 'stream'")
        if is_reasoning_model(body["model"]):
            require(
                "max_tokens" not in body, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        if body.get("tools") and effort != "none" and (match := re.match(r"gpt-(\d(\.\d)?)", body["model"])):
            allowed = float(match[1]) < (5.4 if effort else 5.6)
            require(
                allowed, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."
            )
        pending_ids = []
        for message in body["messages"]:
            marked = any("cache_control" in part for part in [message, *get_content_blocks(message.get("content"))])
            require(not marked or "claude" in body["model"], "Unknown parameter: cache_control")
            if message["role"] == "tool":
                require(message["tool_call_id"] in pending_ids, "a tool message must answer a preceding tool call")
                pending_ids.remove(message["tool_call_id"])
                continue
            require(not pending_ids, "an assistant message with tool_calls must be followed by tool messages")
            calls = message.get("tool_calls") or []
            require(calls or message.get("content") is not None, "content: expected a string, got null")
            pending_ids = [call["id"] for call in calls]
            require(len(set(pending_ids)) == len(pending_ids), "duplicate tool call ids")
            for call in calls:
                require(re.fullmatch(r"[\w-]+", call["function"]["name"], re.ASCII), "invalid function name")
                try:  # as vLLM and llama.cpp do, to fill their chat templates
                    json.loads(call["function"]["arguments"])
                except ValueError:
                    raise RejectedRequestError("tool call arguments are not JSON") from None
        require(not pending_ids, "an assistant message with tool_calls must be followed by tool messages")

    def parse_request(self, body):
        functions = [tool["function"] for tool in body.get("tools") or ()]
        tools = [
            ToolDefinition(name=tool["name"], description=tool.get("description", ""), parameters=tool["parameters"])
            for tool in functions
        ]
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or DEFAULT_MAX_TOKENS
        return ModelRequest(messages=body["messages"], tools=tools, max_tokens=limit)

    def create_response(self, body, reply, usage):
        calls = [create_tool_call(f"call_{next(self._ids)}", *call) for call in reply.calls]
        message = {"role": "assistant", "content": reply.text or None} | ({"tool_calls": calls} if calls else {})
        finish = {"stop": "tool_calls" if calls else "stop", "refusal": "content_filter"}.get(
            reply.finish, reply.finish
        )
        if reply.finish == "refusal" and reply.text:  # the model's own refusal, as opposed to a content filter's
            message, finish = {"role": "assistant", "content": None, "refusal": reply.text}, "stop"
        return {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
                "completion_tokens_details": {"reasoning_tokens": reply.thinking_tokens},
            },
        }

    def create_events(self, body, response):
        base = response | {"object": "chat.completion.chunk", "usage": None}
        (choice,) = response["choices"]

        def create_chunk(delta, finish_reason=None):
            return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        yield create_chunk({"role": "assistant", "content": ""})
        for name in ("content", "refusal"):
            yield from (create_chunk({name: delta}) for delta in split_text(choice["message"].get(name) or ""))
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            function = call["function"]
            yield create_chunk({"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]})
            for delta in split_text(function["arguments"]):
                yield create_chunk({"tool_calls": [{"index": index, "function": {"arguments": delta}}]})
        yield create_chunk({}, choice["finish_reason"])
        if body.get("stream_options", {}).get("include_usage"):
            yield base | {"choices": [], "usage": response["usage"]}
        yield "[DONE]"

    def create_error_event(self, status, message, code):
        """As OpenRouter sends it."""
        return {"error": {"code": code or status, "message": message}}
