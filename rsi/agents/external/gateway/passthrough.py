"""Forwards a request to a provider that has the agent's API, and returns the provider's bytes."""

import json
import os
import re
from typing import Any

from rsi.agents.external.gateway import chat_api, messages_api, responses_api
from rsi.agents.external.gateway.protocol import (
    EVENT_STREAM,
    AgentRequest,
    GatewayReply,
    HttpResponse,
    JsonObject,
    WireApi,
    create_json_response,
)
from rsi.agents.external.gateway.rejections import create_rejection, is_agent_fault
from rsi.models.api_keys import redact_secrets
from rsi.models.client import import_litellm
from rsi.models.exchange import CURRENT_EXCHANGE, Exchange
from rsi.models.live_model import LiveModel, ProviderCall
from rsi.models.messages import parse_response
from rsi.models.model_catalog import get_catalog_entry, get_provider
from rsi.models.protocol import TokenUsage
from rsi.models.provider_errors import EmptyReplyError, check_finish_reason, classify_exception

_FORWARDED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
_MIN_KEY_LENGTH = 16  # a shorter key is a local server's placeholder, and may be an ordinary word of a reply
_MIN_THINKING_TOKENS = 1024
_USAGE_CHUNK = re.compile(rb'^data:(?=.*"usage": ?\{).*"choices": ?\[\].*\r?\n\r?\n', re.MULTILINE)


def is_native_api(model: LiveModel, api: WireApi) -> bool:
    """Return whether the provider of `model` serves it through `api`."""
    provider, entry = get_provider(model.settings.name), get_catalog_entry(model.settings.name)
    if api is messages_api:
        return provider == "anthropic"
    if api is responses_api:
        return provider == "openai" and api.PATH in entry.get("supported_endpoints", ())
    return provider == "openai" and not model.client.uses_responses_api


class PassthroughRequest:
    def __init__(self, model: LiveModel, request: AgentRequest) -> None:
        self._model, self._request = model, request
        self._body: JsonObject = request.body | {"model": model.settings.name.split("/", 1)[-1]}

    def create_call(self, output_limit: int) -> ProviderCall[GatewayReply]:
        content = json.dumps(self._create_body(output_limit)).encode()
        return ProviderCall(lambda: self._send(content), self._request.byte_count, output_limit)

    def create_count_call(self) -> ProviderCall[GatewayReply]:
        content = json.dumps(self._body).encode()
        return ProviderCall(lambda: self._send(content, is_count=True), 0, 0, is_free=True)

    def _create_body(self, output_limit: int) -> JsonObject:
        """Return the agent's body with `output_limit` and the run's temperature and thinking, if they are set."""
        api, settings = self._request.api, self._model.settings
        body = {name: value for name, value in self._body.items() if name not in api.OUTPUT_LIMIT_FIELDS}
        # Not every compatible server knows `max_completion_tokens`, and OpenAI's reasoning models require it.
        body[api.OUTPUT_LIMIT_FIELDS[0 if get_catalog_entry(settings.name) else -1]] = output_limit
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if api is messages_api:
            self._set_thinking(body, output_limit)
        elif settings.thinking and api is responses_api:
            body["reasoning"] = (body.get("reasoning") or {}) | {"effort": settings.thinking}
        elif settings.thinking:
            body["reasoning_effort"] = settings.thinking
        if api is chat_api and body.get("stream"):
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        return body

    def _set_thinking(self, body: JsonObject, output_limit: int) -> None:
        options = self._model.client.provider_options
        is_forced_tool_use = (body.get("tool_choice") or {}).get("type") in ("any", "tool")  # which forbids thinking
        if "thinking" in options and output_limit > _MIN_THINKING_TOKENS and not is_forced_tool_use:
            body["thinking"] = options["thinking"]
            body.pop("temperature", None)
        if "output_config" in options:
            body["output_config"] = (body.get("output_config") or {}) | options["output_config"]
        if (body.get("thinking") or {}).get("budget_tokens", 0) >= output_limit:
            body["thinking"] = body["thinking"] | {"budget_tokens": output_limit - 1}

    def _get_endpoint(self) -> tuple[str, dict[str, str]]:
        """Return the URL and the authentication headers, from the settings and variables that LiteLLM uses."""
        litellm, api, api_base = import_litellm(), self._request.api, self._model.settings.api_base
        if api is messages_api:
            from litellm.llms.anthropic.common_utils import AnthropicModelInfo

            base_url = AnthropicModelInfo.get_api_base(api_base).rstrip("/").removesuffix(api.PATH).removesuffix("/v1")
            return base_url + api.PATH, dict(AnthropicModelInfo.get_auth_header(api_base=api_base) or {})
        base_url = litellm.OpenAIGPTConfig.get_api_base(api_base).rstrip("/")
        key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"
        return base_url + api.PATH.removeprefix("/v1"), {"authorization": f"Bearer {key}"}

    def _post(self, content: bytes, is_count: bool) -> tuple[Any, HttpResponse]:
        """Return httpx's response, and its copy for the agent, which has no key."""
        url, credentials = self._get_endpoint()
        headers = {"content-type": "application/json"}
        headers |= {"anthropic-version": "2023-06-01"} if self._request.api is messages_api else {}
        headers |= {name: value for name, value in self._request.headers.items() if name in _FORWARDED_HEADERS}
        if beta := credentials.pop("anthropic-beta", None):
            headers["anthropic-beta"] = ",".join(filter(None, [headers.get("anthropic-beta"), beta]))
        url += ("/count_tokens" if is_count else "") + ("?beta=true" if self._request.query == "beta=true" else "")
        response = import_litellm().client_session.post(
            url,
            content=content,
            headers=headers | {name: value.strip() for name, value in credentials.items()},
            timeout=self._model.settings.timeout,
            follow_redirects=False,
        )
        body = response.content if response.is_success else redact_secrets(response.text).encode()
        for value in credentials.values():
            if len(key := value.removeprefix("Bearer ").strip()) >= _MIN_KEY_LENGTH:
                body = body.replace(key.encode(), b"[key]")
        is_stream = response.headers.get("content-type", "").startswith(EVENT_STREAM)
        return response, HttpResponse(response.status_code, body, EVENT_STREAM if is_stream else "application/json")

    def _send(self, content: bytes, *, is_count: bool = False) -> GatewayReply:
        exchange, http_response = Exchange(), None
        try:
            with CURRENT_EXCHANGE.set(exchange):
                response, http_response = self._post(content, is_count)
            if is_count and response.status_code == 404:  # a proxy without this route
                http_response = estimate_token_count(self._request)
            else:
                response.raise_for_status()
            if is_count:
                return GatewayReply(message={}, usage=TokenUsage(), http_response=http_response)
            return self._read_reply(http_response)
        except Exception as error:  # from httpx, or from parsing a body of any shape
            provider_error = classify_exception(error, exchange)
        reported = exchange.find_error()
        if reported.get("message"):
            provider_error.set_message(reported["message"])
        provider_error.maybe_billed |= exchange.status == 200 and b'"delta"' in exchange.body
        if http_response and is_agent_fault(provider_error, reported.get("type")):
            return create_rejection(provider_error.message, http_response)
        raise provider_error  # outside `except`, so it does not chain the error that holds the request headers

    def _read_reply(self, response: HttpResponse) -> GatewayReply:
        api = self._request.api
        if response.content_type == EVENT_STREAM:
            parsed = api.parse_events(_parse_events(response.body))
            if api is chat_api and not chat_api.is_usage_requested(self._request.body):
                response = HttpResponse(response.status, _USAGE_CHUNK.sub(b"", response.body), EVENT_STREAM)
        else:
            parsed = api.parse_response(json.loads(response.body))
        # The usage of a stream that ends early is partial, so the worst case is charged.
        check_finish_reason(parsed.finish_reason, parsed.usage if parsed.finish_reason else TokenUsage())
        fields = dict(parse_response(parsed.message, parsed.finish_reason or "", parsed.usage))
        reply = GatewayReply(**fields | {"message": parsed.message}, http_response=response)
        has_cause = reply.finish == "refusal" or (reply.finish == "length" and reply.usage.output_tokens)
        if not (reply.text.strip() or reply.tool_calls or parsed.has_reasoning or has_cause):
            raise EmptyReplyError(reply)
        return reply


def estimate_token_count(request: AgentRequest) -> HttpResponse:
    return create_json_response({"input_tokens": request.byte_count // 4})


def _parse_events(body: bytes) -> list[JsonObject]:
    documents = (line[5:].strip() for line in body.splitlines() if line.startswith(b"data:"))
    return [json.loads(document) for document in documents if document not in (b"", b"[DONE]")]
