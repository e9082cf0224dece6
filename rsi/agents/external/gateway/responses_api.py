"""OpenAI's Responses API."""

import json
import sys

from rsi.agents.external.gateway.protocol import (
    EVENT_STREAM,
    ChatTranslation,
    HttpResponse,
    JsonObject,
    ParsedResponse,
    create_json_response,
    encode_events,
)
from rsi.agents.external.gateway.transcript import create_message, create_tool_call, extract_text
from rsi.models.protocol import Message, TokenUsage

PATH: str = "/v1/responses"
OUTPUT_LIMIT_FIELDS: tuple[str, ...] = ("max_output_tokens",)
REFUSAL_STATUS: int = 400


def read_messages(body: JsonObject) -> list[Message]:
    messages = [create_message("system", body["instructions"])] if body.get("instructions") else []
    items = body["input"]
    return messages + _read_items([{"role": "user", "content": items}] if isinstance(items, str) else items)


def _read_items(items: list[JsonObject]) -> list[Message]:
    """Convert `items` to messages. Consecutive items of the assistant become one message."""
    messages: list[Message] = []
    for item in items:
        item_type = item.get("type") or "message"
        if item_type.endswith("_output"):
            messages.append(create_message("tool", item.get("output"), tool_call_id=item.get("call_id", "")))
        elif item_type == "message" and item["role"] != "assistant":
            messages.append(create_message(item["role"], item["content"]))
        elif item_type == "message" or item_type.endswith("_call"):
            previous = messages.pop() if messages and messages[-1]["role"] == "assistant" else {}
            text = "\n".join(filter(None, [previous.get("content"), extract_text(item.get("content"))]))
            calls = [*previous.get("tool_calls", ()), *([] if item_type == "message" else [_read_tool_call(item)])]
            messages.append(create_message("assistant", text, calls))
    return messages


def _read_tool_call(item: JsonObject) -> Message:
    arguments = next((item[name] for name in ("arguments", "input", "action", "operation") if name in item), "")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return create_tool_call(item.get("call_id") or item["id"], item.get("name") or item["type"], text)


def parse_events(events: list[JsonObject]) -> ParsedResponse:
    final_types = ("response.completed", "response.incomplete")
    response: JsonObject = next((event["response"] for event in events if event.get("type") in final_types), {})
    items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    return parse_response(response | {"output": response.get("output") or items})


def parse_response(response: JsonObject) -> ParsedResponse:
    reported, output = response.get("usage") or {}, response["output"]
    details = reported.get("input_tokens_details") or {}
    usage = TokenUsage(
        calls=1,
        input_tokens=reported.get("input_tokens") or 0,
        cache_read_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
        output_tokens=reported.get("output_tokens") or 0,
    )
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    finish_reasons = {"completed": "stop", "incomplete": "content_filter" if is_filtered else "length"}
    return ParsedResponse(
        (_read_items(output) or [create_message("assistant", "")])[-1],
        finish_reasons.get(response.get("status", "")),
        usage,
        has_reasoning=any(item["type"] == "reasoning" for item in output),
    )


def translate_request(body: JsonObject) -> ChatTranslation:
    from litellm.responses.additional_tools import hoist_additional_tools
    from litellm.responses.litellm_completion_transformation.handler import _bridged_request
    from litellm.responses.litellm_completion_transformation.transformation import LiteLLMCompletionResponsesConfig
    from litellm.responses.streaming_iterator import build_synthetic_response_events

    adapter = LiteLLMCompletionResponsesConfig
    fields = {name: body[name] for name in ("instructions", "tools", "tool_choice", "text") if body.get(name)}
    # Codex declares tools in input items too, and has a client-side tool search.
    bridged = _bridged_request(hoist_additional_tools(body["input"], body.get("tools"), drop_params=False), fields, ())
    items, fields = bridged.input, bridged.responses_api_request
    request = adapter.transform_responses_api_request_to_chat_completion_request(body["model"], items, fields)

    def translate_response(completion: JsonObject) -> HttpResponse:
        response = adapter.transform_chat_completion_response_to_responses_api_response(items, fields, completion)
        if not body.get("stream"):
            return create_json_response(response.model_dump(mode="json", exclude_none=True))
        events = build_synthetic_response_events(transformed=response, logging_obj=None, chunk_size=sys.maxsize)
        numbered_events = (
            event.model_dump(mode="json", exclude_none=True) | {"sequence_number": index}
            for index, event in enumerate(events)
        )
        return HttpResponse(200, encode_events(numbered_events), EVENT_STREAM)

    return ChatTranslation(request, translate_response)
