"""Sends one streamed request through LiteLLM, without retries. Only `import_litellm` may import LiteLLM first."""

import copy
import gc
import logging
import os
import re
import sys
import uuid
from datetime import datetime
from functools import cache
from typing import Any

from rsi.core.errors import InputError
from rsi.models.api_keys import is_keyless
from rsi.models.block_order import get_block_order
from rsi.models.exchange import CURRENT_EXCHANGE, Exchange
from rsi.models.messages import create_empty_response, parse_response, prepare_messages
from rsi.models.model_catalog import get_catalog_entry, get_provider
from rsi.models.protocol import ModelRequest, ModelResponse, TokenUsage
from rsi.models.provider_errors import EmptyReplyError, check_finish_reason, classify_exception, format_first_line
from rsi.models.settings import ModelSettings

# Read while LiteLLM is imported. Without them it loads any .env file that it finds and downloads its tables.
_OFFLINE_VARIABLES = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_SETTING_BY_OPTION = {"temperature": "temperature", "reasoning_effort": "thinking", "num_ctx": "context_tokens"}
MIN_OUTPUT_TOKENS = 16  # the Responses API refuses a lower limit
MIN_REDUCED_OUTPUT_TOKENS = 1024
# Providers' 400s that are about one conversation or its output limit, and so do not stop a run.
_OUTPUT_LIMIT_REACHED = re.compile(r"max_tokens or model output limit was reached")
_OUTPUT_LIMIT_TOO_LARGE = re.compile(
    r"max_(completion_|output_)?tokens.{0,60}(too large|> \d|less than or equal|valid range|exceed context)"
    r"|\d in the completion"
)
_REPLAY_REJECTED = re.compile(
    r"thinking.{0,60}cannot be modified|Invalid .?signature.? in .?thinking"
    r"|without its required|encrypted content.{0,200}could not be verified"
)


@cache
def import_litellm() -> Any:
    os.environ.update(_OFFLINE_VARIABLES)
    import httpx
    import litellm
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    from rsi.models.transport import RecordingTransport

    litellm.sync_transport = RecordingTransport(HTTPHandler().client)  # that client has LiteLLM's TLS settings
    litellm.client_session = httpx.Client(transport=litellm.sync_transport, follow_redirects=True)  # for OpenAI's SDK
    litellm.disable_streaming_logging = True
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # a model that repeats itself is not a provider fault
    litellm.drop_params = litellm.modify_params = False  # whatever the environment says
    litellm.disable_hf_tokenizer_download = litellm.disable_token_counter = litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # it would log errors that we retry, unredacted
    gc.freeze()  # otherwise each full collection blocks all calls in flight while it traverses LiteLLM's objects
    return litellm


@cache
def _create_null_logging_class() -> Any:
    """Subclass LiteLLM's call logger without its redundant pricing and logging, a fifth of the time of a call."""
    from litellm.litellm_core_utils.litellm_logging import Logging

    def do_nothing(*_: object, **__: object) -> None: ...

    method_names = ("response_cost_calculator", "success_handler", "stream_end_success_handler", "failure_handler")
    return type("NullLogging", (Logging,), dict.fromkeys(method_names, do_nothing))


class LiteLlmClient:
    def __init__(self, settings: ModelSettings) -> None:
        """Raise InputError if the model would reject a setting, or if LiteLLM would drop one."""
        self._settings = settings
        self._catalog_entry = get_catalog_entry(settings.name)
        provider = get_provider(settings.name)
        is_claude = "claude" in settings.name and self._catalog_entry.get("supports_prompt_caching", False)
        self._is_anthropic = provider == "anthropic" or is_claude
        self._route = _get_route(settings.name)
        # Without it LiteLLM sends `strict: null` to the Responses API, which then makes every argument required.
        self._tool_fields = {"strict": False} if provider in ("openai", "azure") else {}
        values = {option: getattr(settings, name) for option, name in _SETTING_BY_OPTION.items()}
        self._options = {option: value for option, value in values.items() if value is not None}
        _validate_settings(settings, is_anthropic=self._is_anthropic)
        if not self._catalog_entry and provider:
            # Otherwise LiteLLM looks the model up at each call, which for Ollama is a request to its default address.
            unpriced = {"input_cost_per_token": 0, "output_cost_per_token": 0}
            import_litellm().register_model({settings.name: {"litellm_provider": provider, "mode": "chat", **unpriced}})
        self.provider_options = self._translate_options()
        thinking = self.provider_options.get("thinking") or {}
        self._thinking_tokens = int(thinking.get("budget_tokens", 0))

    @property
    def uses_responses_api(self) -> bool:
        return self._route["model"] != self._settings.name or self._catalog_entry.get("mode") == "responses"

    def get_output_limit(self, request: ModelRequest) -> int:
        """Return the `max_tokens` to send. It includes a fixed thinking budget, which must fit within it."""
        requested = max(request.max_tokens + self._thinking_tokens, MIN_OUTPUT_TOKENS)
        return min(requested, int(self._catalog_entry.get("max_output_tokens") or requested))

    def send(self, request: ModelRequest, **options: Any) -> ModelResponse:
        """Return the unpriced reply to `request`, or raise ProviderError. `options` are Chat Completions fields."""
        litellm, max_tokens = import_litellm(), self.get_output_limit(request)
        while True:
            exchange = Exchange()
            try:
                with CURRENT_EXCHANGE.set(exchange):
                    return self._read_reply(self._open_stream(request, max_tokens, options), exchange)
            except litellm.ContentPolicyViolationError:
                return create_empty_response("refusal")
            except Exception as error:  # LiteLLM has a class for each status, and lets some parsers' errors through
                provider_error = classify_exception(error, exchange)
                is_overflow = isinstance(error, litellm.ContextWindowExceededError)
            reason = str(provider_error) if provider_error.status == 400 else ""
            # Only an unbilled 400 reveals an unlisted model's limit, or the capacity of a small context window.
            if not _OUTPUT_LIMIT_TOO_LARGE.search(reason) or max_tokens < 2 * MIN_REDUCED_OUTPUT_TOKENS:
                break
            max_tokens //= 2
        if _OUTPUT_LIMIT_REACHED.search(reason):
            return parse_response({}, "length", TokenUsage(calls=1, output_tokens=max_tokens))
        if is_overflow or _REPLAY_REJECTED.search(reason) or exchange.find_error().get("type") == "request_too_large":
            return create_empty_response("overflow")
        raise provider_error  # outside `except`, so it does not chain the error that holds the request headers

    def _open_stream(self, request: ModelRequest, max_tokens: int, options: dict[str, Any]) -> Any:
        settings = self._settings
        tools = [{"type": "function", "function": tool.model_dump() | self._tool_fields} for tool in request.tools]
        call_logger = _create_null_logging_class()(
            settings.name, [], True, "completion", datetime.now(), uuid.uuid4().hex, ""
        )
        return import_litellm().completion(
            messages=prepare_messages(request.messages, mark_cache=self._is_anthropic),
            tools=tools or None,
            max_tokens=max_tokens,
            stream=True,
            stream_options={"include_usage": True},
            api_base=settings.api_base,
            api_key="none" if is_keyless(settings) else None,
            timeout=settings.timeout,
            num_retries=0,
            max_retries=0,
            litellm_logging_obj=call_logger,
            **copy.deepcopy(self._route),
            **self._options,
            **options,
        )

    def _read_reply(self, stream: Any, exchange: Exchange) -> ModelResponse:
        with stream:
            for chunk in stream:
                exchange.chunks.append(chunk)
        response = import_litellm().stream_chunk_builder(exchange.chunks)
        choice, usage = response.choices[0], _parse_usage(response.usage)
        native_reason = (getattr(choice, "provider_specific_fields", None) or {}).get("native_finish_reason")
        parsed_reason = native_reason or stream.received_finish_reason or stream.intermittent_finish_reason
        finish_reason = exchange.find_finish_reason() or parsed_reason
        check_finish_reason(finish_reason, usage)
        message = choice.message.model_dump(exclude_none=True)
        if self._is_anthropic and message.get("thinking_blocks"):
            message["block_order"] = get_block_order(exchange.get_deltas())
        reply = parse_response(message, "content_filter" if exchange.has_refusal else choice.finish_reason, usage)
        has_reasoning = getattr(response.usage.completion_tokens_details, "reasoning_tokens", 0) or any(
            message.get(name) for name in ("thinking_blocks", "reasoning_content", "reasoning_items")
        )
        has_cause = (
            reply.finish == "refusal"
            or (reply.finish == "length" and usage.output_tokens)
            or str(finish_reason).startswith(("MALFORMED_", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"))  # Gemini
        )
        if not (reply.text.strip() or reply.tool_calls or has_reasoning or has_cause):
            raise EmptyReplyError(reply)
        return reply

    def _translate_options(self) -> dict[str, Any]:
        """Return the options as LiteLLM sends them to the provider."""
        litellm, name = import_litellm(), self._settings.name
        tool = {"type": "function", "function": {"name": "example", "parameters": {"type": "object", "properties": {}}}}

        def translate_options(options: dict[str, Any]) -> dict[str, Any]:
            model, provider, *_ = litellm.get_llm_provider(name, api_base=self._settings.api_base)
            return dict(litellm.get_optional_params(model, custom_llm_provider=provider, tools=[tool], **options))

        try:
            defaults = translate_options({})
            dropped = [
                option for option, value in self._options.items() if translate_options({option: value}) == defaults
            ]
            translated = translate_options(self._options)
        except litellm.BadRequestError as error:
            cause = format_first_line(error).partition(" To drop")[0]
            raise InputError(f"{name} cannot be used with these settings: {cause}") from None
        if dropped:
            raise InputError(f"{name} would ignore {_SETTING_BY_OPTION[dropped[0]]}: leave it unset")
        return translated


def _get_route(name: str) -> dict[str, Any]:
    """Return the arguments that select the API. From GPT 5.6 on, tools with reasoning need the Responses API.

    LiteLLM selects it only at OpenAI's own address. Reasoning comes back encrypted, so OpenAI need not store it.
    """
    model = name.removeprefix("openai/")
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    has_responses_api = "/v1/responses" in get_catalog_entry(name).get("supported_endpoints", ())
    if not (has_responses_api and version and (int(version[1]), int(version[2] or 0)) >= (5, 6)):
        return {"model": name}
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
    return {"model": f"openai/responses/{model}", "extra_body": stateless}


def _validate_settings(settings: ModelSettings, *, is_anthropic: bool) -> None:
    """Raise InputError for settings that LiteLLM passes on although they cannot work."""
    name, provider = settings.name, get_provider(settings.name)
    if is_anthropic and settings.thinking and settings.temperature not in (None, 1):
        raise InputError(f"{name} forbids a temperature other than 1 while it thinks: unset model.temperature")
    if is_anthropic and (settings.temperature or 0) > 1:
        raise InputError(f"{name} requires a model.temperature of at most 1, got {settings.temperature}")
    if provider == "ollama":
        raise InputError(f"{name} has no tool calls: name it {name.replace('ollama', 'ollama_chat', 1)}")
    if settings.context_tokens and provider != "ollama_chat":
        raise InputError("model.context_tokens is only for ollama_chat models; other servers set their own window")


def _parse_usage(reported: Any) -> TokenUsage:
    details = reported.prompt_tokens_details
    return TokenUsage(
        calls=1,
        input_tokens=reported.prompt_tokens or 0,  # LiteLLM has added the cached ones in
        cache_read_tokens=getattr(details, "cached_tokens", 0) or 0,
        cache_write_tokens=getattr(details, "cache_creation_tokens", 0) or 0,
        output_tokens=reported.completion_tokens or 0,
    )
