"""Anthropic's Messages API."""

import hashlib
import json

from rsi.core.frozen_model import compute_digest
from rsi.models.model_catalog import get_catalog_entry
from rsi.models.protocol import ModelRequest, TokenUsage, ToolDefinition
from tests.support.dialects.common import (
    Dialect,
    count_tokens,
    create_tool_call,
    filter_blocks,
    get_content_blocks,
    get_content_text,
    require,
    serialize_arguments,
    split_text,
)

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
MODIFIED_THINKING = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)


def get_block_order(content):
    return [block.get("signature") or block.get("id") or block["type"] for block in get_content_blocks(content)]


class Messages(Dialect):
    FIELDS = {"model", "messages", "max_tokens", "system", "tools", "tool_choice", "temperature", "thinking"}
    FIELDS |= {"output_config", "stream", "metadata", "top_p", "top_k", "stop_sequences", "context_management"}
    FIELDS |= {"cache_control", "service_tier", "speed", "inference_geo", "container", "mcp_servers"}
    SMALLEST_CACHED = 1024  # tokens; it is more for some models

    def __init__(self):
        super().__init__()
        self._cached = set()
        self._block_orders = {}  # by tool call id, of each response with a thinking block

    def get_api_key(self, headers):
        return headers.get("x-api-key") or super().get_api_key(headers)

    def create_error(self, status, message, code=None):
        return {"type": "error", "error": {"type": code or ERROR_TYPES.get(status, "api_error"), "message": message}}

    create_error_event = create_error

    def validate_request(self, body):
        require(body.keys() <= self.FIELDS, f"{body.keys() - self.FIELDS}: Extra inputs are not permitted")
        self._check_settings(body, get_catalog_entry(body["model"]))
        for tool in body.get("tools", ()):
            if tool.get("type", "custom") == "custom":
                require(tool.get("strict", False) is not None, "strict: Input should be a valid boolean")
                require(tool["input_schema"].get("type") == "object", "input_schema.type: Input should be 'object'")
                require(not tool["input_schema"].keys() & {"anyOf", "oneOf", "allOf"}, "no union at the top level")
        parts = self._list_cacheable_parts(body)
        require(sum("cache_control" in part for part in parts) <= 4, "A maximum of 4 blocks with cache_control")
        for part in parts:
            require(part.get("type") != "text" or part["text"].strip(), "text content blocks must be non-empty")
            if part.get("type") == "thinking":
                require(
                    part.get("signature") == compute_digest(part["thinking"]), "Invalid `signature` in `thinking` block"
                )
                require(part.keys() == {"type", "thinking", "signature"}, "thinking: Extra inputs are not permitted")
        inline_system = get_catalog_entry(body["model"]).get("supports_mid_conversation_system")
        self._check_turns([turn for turn in body["messages"] if not (inline_system and turn["role"] == "system")])

    def _check_settings(self, body, entry):
        limit, thinking = body.get("max_tokens", 0), body.get("thinking") or {}
        maximum, mode = entry.get("max_output_tokens", limit), thinking.get("type")
        require(limit >= 1, "max_tokens: Field required")
        require(
            limit <= maximum, f"max_tokens: {limit} > {maximum}, which is the maximum allowed number of output tokens"
        )
        if entry.get("supports_sampling_params") is False or mode in ("enabled", "adaptive"):
            require(body.get("temperature", 1) == 1, "`temperature` may only be set to 1 for this request")
        if mode == "enabled":
            require(1024 <= thinking["budget_tokens"] < limit, "budget_tokens must be from 1024 to below max_tokens")
        adaptive = entry.get("supports_adaptive_thinking")
        supported = {
            "adaptive": adaptive or not entry,
            "enabled": not adaptive or entry.get("supports_legacy_thinking"),
            "disabled": not entry.get("thinking_always_on"),
        }
        require(supported.get(mode, True), f'"thinking.type.{mode}" is not supported for this model')
        effort = body.get("output_config", {}).get("effort", "high")
        require(effort in ("low", "medium", "high", "xhigh", "max"), f"output_config.effort: invalid value {effort}")
        if body.get("tool_choice", {}).get("type") in ("any", "tool"):
            require(entry.get("supports_forced_tool_use", True), "tool_choice: forced tool use is not supported")

    def _check_turns(self, messages):
        require(messages and messages[-1]["role"] == "user", "The conversation must end with a user message")
        pending_ids, used = [], []
        for message in messages:
            require(message["role"] in ("user", "assistant"), "Unexpected role")
            require(message["content"], "all messages must have non-empty content")
            leading = get_content_blocks(message["content"])[: len(pending_ids)]
            answered = sorted(block["tool_use_id"] for block in filter_blocks(message, "tool_result"))
            paired = answered == sorted(pending_ids) and all(block["type"] == "tool_result" for block in leading)
            require(paired, "each tool_use must have one tool_result at the start of the next message")
            calls = filter_blocks(message, "tool_use")
            require(all(isinstance(call["input"], dict) for call in calls), "tool_use.input: should be a dictionary")
            pending_ids = [call["id"] for call in calls]
            used += pending_ids
            if pending_ids and (block_order := self._block_orders.get(pending_ids[0])):
                require(get_block_order(message["content"]) == block_order, MODIFIED_THINKING)
        require(len(set(used)) == len(used), "tool_use ids must be unique")

    def parse_request(self, body):
        messages = [{"role": "system", "content": get_content_text(body["system"])}] if body.get("system") else []
        for message in body["messages"]:
            for result in filter_blocks(message, "tool_result"):
                content = get_content_text(result.get("content"))
                messages.append({"role": "tool", "tool_call_id": result["tool_use_id"], "content": content})
            if message["role"] != "assistant":
                messages += [
                    {"role": message["role"], "content": block["text"]} for block in filter_blocks(message, "text")
                ]
                continue
            calls = [
                create_tool_call(use["id"], use["name"], use["input"]) for use in filter_blocks(message, "tool_use")
            ]
            turn = {"role": "assistant", "content": get_content_text(message["content"]) or None}
            messages.append(turn | ({"tool_calls": calls} if calls else {}))
        tools = [
            ToolDefinition(name=tool["name"], description=tool.get("description", ""), parameters=tool["input_schema"])
            for tool in body.get("tools", ())
            if "input_schema" in tool
        ]
        return ModelRequest(messages=messages, tools=tools, max_tokens=body["max_tokens"])

    def count_usage(self, body, reply):
        """The prompt is cached up to each mark, and read back up to the longest cached prefix before the last mark."""
        prefix, total, longest, read, marked = hashlib.sha256(), 0, 0, 0, 0
        for part in self._list_cacheable_parts(body):
            plain = {name: value for name, value in part.items() if name != "cache_control"}
            prefix.update(json.dumps(plain, sort_keys=True).encode())
            total += count_tokens(plain)
            longest = total if prefix.digest() in self._cached else longest
            if "cache_control" in part and total >= self.SMALLEST_CACHED:
                self._cached.add(prefix.digest())
                read, marked = longest, total
        return TokenUsage(
            calls=1,
            input_tokens=total,
            cache_read_tokens=read,
            cache_write_tokens=marked - read,
            output_tokens=min(reply.output_tokens, body["max_tokens"]),
        )

    def count_tokens(self, body):
        return {"input_tokens": sum(map(count_tokens, self._list_cacheable_parts(body)))}

    def create_response(self, body, reply, usage):
        entry, mode = get_catalog_entry(body["model"]), (body.get("thinking") or {}).get("type")
        by_default = entry.get("thinking_always_on") or entry.get("thinking_on_by_default")
        thinking = reply.get_thinking(mode != "disabled" and (mode or by_default))

        def create_thinking_block(text):
            return {"type": "thinking", "thinking": text, "signature": compute_digest(text)}

        content = [] if thinking is None else [create_thinking_block(thinking)]
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for index, (name, arguments) in enumerate(reply.calls):
            content += [create_thinking_block(f"Now call {index}.")] if reply.interleaved and index else []
            parsed_arguments = json.loads(serialize_arguments(arguments))
            content.append(
                {"type": "tool_use", "id": f"toolu_{next(self._ids):08}", "name": name, "input": parsed_arguments}
            )
        if thinking is not None:
            self._block_orders |= {block["id"]: get_block_order(content) for block in content if "id" in block}
        finish = {"stop": "tool_use" if reply.calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
        return {
            "id": f"msg_{next(self._ids):08}",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": finish[reply.finish],
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens,
                "cache_read_input_tokens": usage.cache_read_tokens,
                "cache_creation_input_tokens": usage.cache_write_tokens,
                "output_tokens": usage.output_tokens,
            },
        }

    def create_events(self, body, response):
        initial = {
            "content": [],
            "stop_reason": None,
            "usage": response["usage"] | {"output_tokens": min(response["usage"]["output_tokens"], 1)},
        }
        yield {"type": "message_start", "message": response | initial}
        yield {"type": "ping"}
        for index, block in enumerate(response["content"]):
            type_name = block["type"]
            if type_name == "tool_use":
                initial = {"input": {}}
                parts = ["", *split_text(json.dumps(block["input"]) if block["input"] else "")]
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            else:
                initial = {name: "" for name in block if name != "type"}
                deltas = [{"type": f"{type_name}_delta", type_name: part} for part in split_text(block[type_name])]
                deltas += (
                    [{"type": "signature_delta", "signature": block["signature"]}] if type_name == "thinking" else []
                )
            yield {"type": "content_block_start", "index": index, "content_block": block | initial}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": response["usage"]}
        yield {"type": "message_stop"}

    def _list_cacheable_parts(self, body):
        """In the order in which they are cached."""
        message_blocks = [block for message in body["messages"] for block in get_content_blocks(message["content"])]
        return [*body.get("tools", ()), *get_content_blocks(body.get("system")), *message_blocks]
