"""Serves a request through the run's LiteLLM client, for a provider that does not have the agent's API."""

import time
import uuid

from rsi.agents.external.gateway import chat_api
from rsi.agents.external.gateway.protocol import AgentRequest, GatewayReply, JsonObject, create_error_response
from rsi.agents.external.gateway.rejections import create_rejection, is_agent_fault
from rsi.agents.external.gateway.transcript import create_message, create_tool_call
from rsi.models.live_model import LiveModel, ProviderCall
from rsi.models.messages import measure_request_bytes
from rsi.models.protocol import Message, ModelRequest, ModelResponse, ToolDefinition
from rsi.models.provider_errors import EmptyReplyError, ProviderError

# No other field reaches LiteLLM, whose arguments include the provider's address.
_FORWARDED_FIELDS = ("tool_choice", "response_format", "stop")
_FINISH_REASONS = {"length": "length", "refusal": "content_filter"}
# Claude Code, Codex and LiteLLM each recognize an overflow by one of these phrases, or by the code.
_OVERFLOW_MESSAGE = "prompt is too long: this model's maximum context length is exceeded"

# The provider's own messages by their first tool call id, or None if the id is ambiguous. They hold the signed
# reasoning that the provider requires in later requests, and that the agent's API cannot carry.
ReplayedMessages = dict[str, Message | None]


class TranslatedRequest:
    def __init__(self, model: LiveModel, request: AgentRequest, replayed_messages: ReplayedMessages) -> None:
        self._model, self._replayed_messages = model, replayed_messages
        self._translation = request.api.translate_request(request.body | {"model": model.settings.name})
        chat_request = self._translation.request
        self._messages = tuple(map(self._prepare_message, chat_request["messages"]))
        self._tools = tuple(_read_tool(tool["function"]) for tool in chat_request.get("tools") or ())
        self._options = {
            name: chat_request[name] for name in _FORWARDED_FIELDS if chat_request.get(name) not in (None, [], "auto")
        }

    def create_call(self, output_limit: int) -> ProviderCall[GatewayReply]:
        request = ModelRequest(messages=self._messages, tools=self._tools, max_tokens=output_limit)
        return ProviderCall(
            send=lambda: self._send(request),
            request_bytes=measure_request_bytes(request) + len(str(self._options).encode(errors="replace")),
            output_limit=self._model.client.get_output_limit(request),
            tools=self._tools,
        )

    def _prepare_message(self, message: Message) -> Message:
        """Return `message` without cache marks or reasoning, which the client and `_replayed_messages` supply."""
        prepared = chat_api.read_message(message)
        if calls := prepared.get("tool_calls"):
            return self._replayed_messages.get(calls[0]["id"]) or prepared
        parts = message.get("content")
        if isinstance(parts, list) and any(part["type"] in ("image_url", "file") for part in parts):
            prepared["content"] = [{"type": part["type"], part["type"]: part[part["type"]]} for part in parts]
        return prepared

    def _send(self, request: ModelRequest) -> GatewayReply:
        try:
            reply = self._model.client.send(request, **self._options)
        except EmptyReplyError as error:
            raise EmptyReplyError(self._translate_reply(error.reply)) from None
        except ProviderError as error:
            if not is_agent_fault(error):
                raise
            return create_rejection(error.message, create_error_response(400, error.message))
        if reply.finish == "overflow":
            response = create_error_response(400, _OVERFLOW_MESSAGE, "context_length_exceeded")
            return create_rejection(_OVERFLOW_MESSAGE, response)
        if reply.tool_calls:
            call_id = reply.tool_calls[0].id
            self._replayed_messages[call_id] = None if call_id in self._replayed_messages else reply.message
        return self._translate_reply(reply)

    def _translate_reply(self, reply: ModelResponse) -> GatewayReply:
        calls = [create_tool_call(call.id, call.name, call.arguments) for call in reply.tool_calls]
        message, usage = create_message("assistant", reply.text, calls), reply.usage
        finish_reason = _FINISH_REASONS.get(reply.finish, "tool_calls" if calls else "stop")
        completion = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self._model.settings.name,
            "choices": [{"index": 0, "message": dict(message), "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.input_tokens + usage.output_tokens,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
            },
        }
        http_response = self._translation.translate_response(completion)
        return GatewayReply(**dict(reply) | {"message": message}, http_response=http_response)


def _read_tool(function: JsonObject) -> ToolDefinition:
    return ToolDefinition(
        name=function["name"],
        description=function.get("description") or "",
        parameters=function.get("parameters") or {"type": "object", "properties": {}},
    )
