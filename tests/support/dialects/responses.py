"""OpenAI's Responses API."""

import re
from itertools import pairwise

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import ModelRequest, ToolDefinition
from tests.support.dialects.chat import check_reasoning_settings, is_reasoning_model
from tests.support.dialects.common import (
    DEFAULT_MAX_TOKENS,
    Dialect,
    check_output_limit,
    create_tool_call,
    get_content_blocks,
    require,
    serialize_arguments,
    split_text,
)


def get_input_items(body):
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    return [{"type": "message", **item} for item in items]


def get_text(content):
    return "\n".join(part.get("text", "") for part in get_content_blocks(content))


class Responses(Dialect):
    def __init__(self):
        super().__init__()
        self._stored_ids = set()
        self._successors = {}  # by reasoning item id, the type of the item that followed it
        self._phases = {}  # by tool call id, the phase of the message before it

    def validate_request(self, body):
        for name in ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort"):
            require(name not in body, f"Unknown parameter: '{name}'.")
        require("include_usage" not in body.get("stream_options", {}), "Unknown parameter: 'include_usage'.")
        check_output_limit(body, "max_output_tokens", minimum=16)
        check_reasoning_settings(body, (body.get("reasoning") or {}).get("effort"))
        for tool in body.get("tools") or ():
            if tool["type"] == "function":
                require(re.fullmatch(r"[\w-]+", tool.get("name", ""), re.ASCII), "Invalid 'tools.name'.")
                require(tool.get("strict", False) is not None, "Invalid type for 'tools.strict': expected a boolean.")
        self._check_items(get_input_items(body))

    def _check_items(self, items):
        pending_ids = set()
        for previous, item, successor in zip([{}, *items], items, [*items[1:], {}], strict=False):
            require("cache_control" not in item, "Unknown parameter: 'cache_control'.")
            if item["type"] == "reasoning":
                self._check_reasoning(item, successor)
            elif item["type"] in ("function_call", "custom_tool_call"):
                pending_ids.add(item["call_id"])
                # The real API accepts a dropped phase and answers worse; refusing it makes that testable.
                if phase := self._phases.get(item["call_id"]):
                    require(previous.get("phase") == phase, "The assistant message lost its 'phase'.")
            elif item["type"] in ("function_call_output", "custom_tool_call_output"):
                require(item["call_id"] in pending_ids, "No tool call found for function call output.")
                pending_ids.remove(item["call_id"])
        require(not pending_ids, "No tool output found for function call.")

    def _check_reasoning(self, item, successor):
        if encrypted := item.get("encrypted_content"):
            item_id = encrypted.partition(":")[0]
            require(encrypted == f"{item_id}:{compute_digest(item_id)}", "The encrypted content could not be verified.")
        else:
            item_id = item.get("id")
            require(item_id in self._stored_ids, "Item not found. Items are not persisted when `store` is false.")
        follows = successor.get("type") == self._successors.get(item_id) and successor.get("role") != "user"
        require(follows, f"Item '{item_id}' of type 'reasoning' was provided without its required following item.")

    def parse_request(self, body):
        messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        for item in get_input_items(body):
            if item["type"] == "message":
                role = "system" if item["role"] == "developer" else item["role"]
                messages.append({"role": role, "content": get_text(item["content"])})
            elif item["type"] in ("function_call", "custom_tool_call"):
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = create_tool_call(item["call_id"], item["name"], item.get("arguments", item.get("input")))
                messages[-1].setdefault("tool_calls", []).append(call)
            elif item["type"] in ("function_call_output", "custom_tool_call_output"):
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": get_text(item["output"])})
        tools = [
            ToolDefinition(
                name=tool["name"], description=tool.get("description") or "", parameters=tool.get("parameters") or {}
            )
            for tool in body.get("tools") or ()
            if tool["type"] in ("function", "custom")
        ]
        return ModelRequest(
            messages=messages, tools=tools, max_tokens=body.get("max_output_tokens") or DEFAULT_MAX_TOKENS
        )

    def create_response(self, body, reply, usage):
        output = self._create_output(body, reply)
        reason = {"length": "max_output_tokens", "refusal": None if reply.text else "content_filter"}.get(reply.finish)
        return {
            "id": f"resp_{next(self._ids)}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "error": None,
            "output": output,
            "parallel_tool_calls": body.get("parallel_tool_calls", True),
            "tool_choice": body.get("tool_choice", "auto"),
            "tools": body.get("tools") or [],
            "usage": {
                "input_tokens": usage.input_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read_tokens,
                    "cache_write_tokens": usage.cache_write_tokens,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": reply.thinking_tokens},
                "total_tokens": usage.input_tokens + usage.output_tokens,
            },
        }

    def _create_output(self, body, reply):
        thinks = reply.get_thinking(is_reasoning_model(body["model"])) is not None
        output = [self._create_reasoning(body)] if thinks else []
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            part = {"type": "refusal", "refusal": reply.text} if reply.finish == "refusal" else part
            message = {"type": "message", "id": f"msg_{next(self._ids)}", "role": "assistant", "status": "completed"}
            output.append(message | {"content": [part], "phase": "commentary" if reply.calls else "final_answer"})
        custom_names = {tool["name"] for tool in body.get("tools") or () if tool["type"] == "custom"}
        for index, (name, arguments) in enumerate(reply.calls):
            output += [self._create_reasoning(body)] if reply.interleaved and index else []
            number = next(self._ids)
            call = {"id": f"fc_{number}", "call_id": f"call_{number}", "name": name, "status": "completed"}
            type_name, field = ("custom_tool_call", "input") if name in custom_names else ("function_call", "arguments")
            self._phases |= dict.fromkeys([call["id"], call["call_id"]], output[-1].get("phase") if output else None)
            output.append(call | {"type": type_name, field: serialize_arguments(arguments)})
        self._successors |= {item["id"]: successor["type"] for item, successor in pairwise(output)}
        return output

    def _create_reasoning(self, body):
        item_id = f"rs_{next(self._ids)}"
        if body.get("store", True):
            self._stored_ids.add(item_id)
        item = {"type": "reasoning", "id": item_id, "summary": []}
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            item["encrypted_content"] = f"{item_id}:{compute_digest(item_id)}"
        return item

    def create_events(self, body, response):
        initial = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        events = [("created", {"response": initial}), ("in_progress", {"response": initial})]
        for index, item in enumerate(response["output"]):
            events += [(name, {"output_index": index, **fields}) for name, fields in _create_item_events(item)]
        events.append((response["status"], {"response": response}))
        for number, (name, fields) in enumerate(events):
            yield {"type": f"response.{name}", "sequence_number": number, **fields}

    def create_error_event(self, status, message, code):
        code = code or ("rate_limit_exceeded" if status == 429 else None)
        return {"type": "error", "sequence_number": 0, **self.create_error(status, message, code)}


def _create_item_events(item):
    initial = {"content": [], "arguments": "", "input": "", "status": "in_progress"}
    yield "output_item.added", {"item": {name: initial.get(name, value) for name, value in item.items()}}
    location = {"item_id": item["id"]}
    for field in item.keys() & {"arguments", "input"}:
        yield from _create_delta_events(f"{item['type']}_{field}", field, item[field], location)
    for index, part in enumerate(item.get("content", ())):
        field, location = "refusal" if part["type"] == "refusal" else "text", location | {"content_index": index}
        yield "content_part.added", location | {"part": part | {field: ""}}
        yield from _create_delta_events(part["type"], field, part[field], location)
        yield "content_part.done", location | {"part": part}
    yield "output_item.done", {"item": item}


def _create_delta_events(name, field, text, location):
    yield from ((f"{name}.delta", location | {"delta": delta}) for delta in split_text(text))
    yield f"{name}.done", location | {field: text}
