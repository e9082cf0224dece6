"""OpenAI's Chat Completions API."""

from collections import defaultdict

from rsi.agents.external.gateway.protocol import (
    EVENT_STREAM,
    ChatTranslation,
    HttpResponse,
    JsonObject,
    ParsedResponse,
    create_json_response,
    encode_events,
)
from rsi.agents.external.gateway.transcript import create_message, create_tool_call
from rsi.models.protocol import Message, TokenUsage

PATH: str = "/v1/chat/completions"
OUTPUT_LIMIT_FIELDS: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
REFUSAL_STATUS: int = 403
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def read_messages(body: JsonObject) -> list[Message]:
    return [read_message(message) for message in body["messages"]]


def read_message(message: Message) -> Message:
    calls = []
    for call in message.get("tool_calls") or ():
        function = call.get("function") or call["custom"]
        arguments = function.get("arguments", function.get("input", ""))
        calls.append(create_tool_call(call.get("id", ""), function["name"], arguments))
    content = message.get("content") or message.get("refusal")
    return create_message(message["role"], content, calls, message.get("tool_call_id", ""))


def is_usage_requested(body: JsonObject) -> bool:
    return bool((body.get("stream_options") or {}).get("include_usage"))


def parse_events(events: list[JsonObject]) -> ParsedResponse:
    choices = [choice for event in events for choice in event.get("choices") or ()]
    deltas = [choice.get("delta") or {} for choice in choices]
    message: Message = {
        field: "".join(delta.get(field) or "" for delta in deltas)
        for field in ("content", "refusal", *_REASONING_FIELDS)
    }
    fragments_by_index: defaultdict[int, list[JsonObject]] = defaultdict(list)
    for delta in deltas:
        for call in delta.get("tool_calls") or ():
            fragments_by_index[call.get("index", 0)].append({"id": call.get("id"), **(call.get("function") or {})})
    message["tool_calls"] = [
        create_tool_call(
            first["id"] or "", first.get("name", ""), "".join(part.get("arguments") or "" for part in [first, *rest])
        )
        for first, *rest in fragments_by_index.values()
    ]
    finish_reason = next((choice["finish_reason"] for choice in reversed(choices) if choice.get("finish_reason")), None)
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
    return parse_response({"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage})


def parse_response(response: JsonObject) -> ParsedResponse:
    reported, choice = response.get("usage") or {}, response["choices"][0]
    details = reported.get("prompt_tokens_details") or {}
    usage = TokenUsage(
        calls=1,
        input_tokens=reported.get("prompt_tokens") or 0,
        cache_read_tokens=details.get("cached_tokens") or 0,
        cache_write_tokens=details.get("cache_write_tokens") or 0,
        output_tokens=reported.get("completion_tokens") or 0,
    )
    reasoning_tokens = (reported.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return ParsedResponse(
        read_message(choice["message"] | {"role": "assistant"}),
        choice.get("finish_reason"),
        usage,
        has_reasoning=bool(reasoning_tokens) or any(map(choice["message"].get, _REASONING_FIELDS)),
    )


def translate_request(body: JsonObject) -> ChatTranslation:
    def translate_response(completion: JsonObject) -> HttpResponse:
        if not body.get("stream"):
            return create_json_response(completion)
        (choice,) = completion["choices"]
        delta = dict(choice["message"])
        if "tool_calls" in delta:
            delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
        chunk = completion | {"object": "chat.completion.chunk", "usage": None}
        events = [
            chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
            *([chunk | {"choices": [], "usage": completion["usage"]}] if is_usage_requested(body) else []),
        ]
        return HttpResponse(200, encode_events(events) + b"data: [DONE]\n\n", EVENT_STREAM)

    return ChatTranslation(body, translate_response)
