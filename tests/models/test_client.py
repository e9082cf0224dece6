"""Each provider's API, through the real LiteLLM client, against a provider on loopback."""

import json
import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from rsi.core.errors import InfrastructureError, InputError
from rsi.models import live_model, provider_errors
from rsi.models.budget import Budget
from rsi.models.prices import NOTIONAL_PRICES, compute_cost, require_prices
from rsi.models.protocol import TokenUsage
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from tests.models.test_live_model import COMPATIBLE, create_request, create_tool_results, open_loopback_model
from tests.support.dialects.messages import MODIFIED_THINKING
from tests.support.provider import (
    KEY,
    ErrorResponse,
    LoopbackProvider,
    PartialStream,
    ProviderReply,
    RawResponse,
    StreamError,
)

CLAUDE, GPT, GEMINI = "anthropic/claude-opus-5-6", "openai/gpt-6.2-sol", "gemini/gemini-3.8-flash"
OPENROUTER, BEDROCK = "openrouter/anthropic/claude-opus-4.6", "bedrock/us.anthropic.claude-opus-4-6-v1"
OLLAMA = "ollama_chat/unlisted"
CURRENT_MODELS = [
    CLAUDE,
    "anthropic/claude-sonnet-5-6",
    "anthropic/claude-haiku-5-5",
    GPT,
    "openai/gpt-6.3-astra",
    "openai/gpt-5.6",
]
CALLS = [("write_file", {"path": "a"}), ("write_file", {"path": "b"}), ("write_file", {})]
NOTICE = {"role": "user", "content": "You called no tool."}
each_api = pytest.mark.parametrize("name", [CLAUDE, GPT, COMPATIBLE])


@pytest.fixture(autouse=True)
def set_keys(monkeypatch):
    for provider in ("ANTHROPIC", "OPENAI", "GEMINI", "OPENROUTER", "OLLAMA"):
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    monkeypatch.setattr(live_model, "INITIAL_BACKOFF_SECONDS", 0)


@pytest.mark.parametrize("name", CURRENT_MODELS)
@pytest.mark.parametrize("thinking", [None, "low", "xhigh"])
def test_complete_works_with_current_models_and_charges_what_the_provider_billed(name, thinking):
    with LoopbackProvider([ProviderReply("Writing.", CALLS), ProviderReply("Done.")], thinking_tokens=4000) as provider:
        settings = ModelSettings(name=name, api_base=provider.url, thinking=thinking)
        model = open_model(settings, budget := Budget(100))
        first = model.complete(create_request(max_tokens=10**6))
        second = model.complete(create_request(*create_tool_results(first), max_tokens=32_000))
    assert [(call.name, json.loads(call.arguments)) for call in first.tool_calls] == CALLS
    assert (second.text, provider.rejected) == ("Done.", [])
    assert budget.spent == pytest.approx(compute_cost(require_prices(settings), provider.billed))
    request = provider.requests[0]
    assert request.path.endswith("/responses" if "gpt" in name else "/messages")
    assert (request.body.get("max_tokens") or request.body["max_output_tokens"]) == 128_000
    assert (request.body.get("reasoning") or request.body.get("output_config") or {}).get("effort") == thinking


@pytest.mark.parametrize("name", [CLAUDE, GPT])
def test_open_model_refuses_a_temperature_that_a_current_model_refuses(name):
    with pytest.raises(InputError, match="temperature"):
        open_model(ModelSettings(name=name, temperature=0.2), Budget(1))


@pytest.mark.parametrize("name", [CLAUDE, GPT, COMPATIBLE, GEMINI, OLLAMA])
def test_complete_reads_the_text_calls_and_usage_of_a_stream(name):
    cached = {CLAUDE: (300, 200), GPT: (300, 200), COMPATIBLE: (300, 0)}.get(name, (0, 0))
    usage = TokenUsage(
        calls=1, input_tokens=900, output_tokens=700, cache_read_tokens=cached[0], cache_write_tokens=cached[1]
    )
    with LoopbackProvider([ProviderReply("Two <s> files é.", CALLS[:2], usage=usage, thinking_tokens=600)]) as provider:
        reply = open_loopback_model(provider, name).complete(create_request())
    assert reply.text == "Two <s> files é."
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == CALLS[:2]
    assert reply.usage == usage.model_copy(update={"usd": compute_cost(NOTIONAL_PRICES, usage)})


@pytest.mark.parametrize("name", [CLAUDE, GPT])
@pytest.mark.parametrize(("text", "thinking"), [("", ""), ("Writing.", "First a.")])
def test_complete_replays_interleaved_thinking_in_order(name, text, thinking):
    with LoopbackProvider([ProviderReply(text, CALLS, thinking, interleaved=True)]) as provider:
        model, history = open_loopback_model(provider, name), []
        for _ in range(3):
            history += json.loads(json.dumps(create_tool_results(model.complete(create_request(*history)))))
    assert provider.rejected == []
    body = provider.requests[1].body
    replayed = body["input"][2:-3] if name == GPT else body["messages"][1]["content"]
    thought, message, call = (
        ("reasoning", "message", "function_call") if name == GPT else ("thinking", "text", "tool_use")
    )
    assert [block["type"] for block in replayed] == [thought, *[message] * bool(text), call, *[thought, call] * 2]


def test_complete_sends_phase_strict_and_encrypted_reasoning_to_the_responses_api():
    with LoopbackProvider([ProviderReply("Writing.", [("write_file", '{"pa')]), ProviderReply("Done.")]) as provider:
        model = open_loopback_model(provider, GPT)
        model.complete(create_request(*create_tool_results(model.complete(create_request()))))
    body = provider.requests[1].body
    assert (body["store"], body["tools"][0]["strict"], body["input"][3]["phase"]) == (False, False, "commentary")
    assert body["input"][2]["encrypted_content"]


@pytest.mark.parametrize(
    ("name", "response", "finish"),
    [
        (CLAUDE, ErrorResponse(400, f"messages.1.content.2: {MODIFIED_THINKING}"), "overflow"),
        (GPT, ErrorResponse(400, "The encrypted content for item rs_1 could not be verified."), "overflow"),
        (GPT, StreamError(400, "Your input exceeds the context window", code="context_length_exceeded"), "overflow"),
        (GPT, ProviderReply("I cannot help.", finish="refusal"), "refusal"),
        (GPT, ProviderReply(finish="refusal"), "refusal"),
        (COMPATIBLE, ProviderReply("I cannot help.", finish="refusal"), "refusal"),
        (GPT, ProviderReply('Quoting "response.refusal.done".'), "stop"),
    ],
)
def test_complete_returns_a_finish_for_a_problem_of_one_conversation(name, response, finish):
    with LoopbackProvider([response]) as provider:
        assert open_loopback_model(provider, name).complete(create_request()).finish == finish
    assert provider.received == 1


@pytest.mark.parametrize("name", [GPT, COMPATIBLE])
def test_complete_reads_a_400_about_the_output_limit_as_a_truncated_reply(name):
    error = ErrorResponse(400, "Could not finish the message because max_tokens or model output limit was reached.")
    with LoopbackProvider([error]) as provider:
        reply = open_loopback_model(provider, name, budget := Budget(1)).complete(create_request())
    assert (reply.finish, reply.usage.output_tokens, provider.received) == ("length", 1000, 1)
    assert budget.spent == reply.usage.usd > 1000 * NOTIONAL_PRICES.output / 1e6


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 32000. This model supports at most 4096 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 4096]",
        "This model's maximum context length is 4500 tokens. However, you requested 32100 tokens "
        "(100 in the messages, 32000 in the completion).",
    ],
)
def test_complete_reduces_an_output_limit_that_an_unlisted_model_refuses(message):
    with LoopbackProvider(
        lambda request: ErrorResponse(400, message) if request.max_tokens > 4096 else ProviderReply("hi")
    ) as provider:
        assert open_loopback_model(provider, COMPATIBLE).complete(create_request(max_tokens=32_000)).text == "hi"
    assert provider.requests[-1].body["max_tokens"] == 4000


def test_complete_raises_an_output_limit_to_the_minimum():
    with LoopbackProvider([ProviderReply("hi")]) as provider:
        assert open_loopback_model(provider, GPT).complete(create_request(max_tokens=1)).text == "hi"


@pytest.mark.parametrize(
    ("name", "response"),
    [
        (GEMINI, ProviderReply(finish="MALFORMED_FUNCTION_CALL")),
        *((name, ProviderReply(thinking_tokens=500)) for name in (CLAUDE, GPT, COMPATIBLE, GEMINI)),
        *((name, ProviderReply(thinking_tokens=1000, finish="length")) for name in (CLAUDE, GPT)),
    ],
)
def test_complete_returns_a_malformed_or_reasoning_only_reply_that_can_be_continued(name, response):
    with LoopbackProvider([response, ProviderReply(calls=CALLS[:1])]) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1))
        first = model.complete(create_request())
        second = model.complete(create_request(first.message, NOTICE))
    assert (first.tool_calls, len(second.tool_calls), provider.received) == ((), 1, 2)
    assert budget.spent == pytest.approx(compute_cost(NOTIONAL_PRICES, provider.billed))


@each_api
@pytest.mark.parametrize("history", [(), ({"role": "assistant", "content": "Hm."}, NOTICE)])
def test_complete_raises_if_every_reply_is_empty(name, history):
    with LoopbackProvider([ProviderReply()]) as provider, pytest.raises(InfrastructureError, match="empty reply"):
        open_loopback_model(provider, name, budget := Budget(1), retries=2).complete(create_request(*history))
    assert budget.spent == pytest.approx(compute_cost(NOTIONAL_PRICES, provider.billed))


def test_complete_returns_an_empty_reply_only_if_it_repeats_while_the_provider_is_healthy():
    request = create_request({"role": "assistant", "content": "Hm."}, NOTICE)
    with LoopbackProvider([ProviderReply(), ProviderReply(), ProviderReply("OK"), ProviderReply("hi")]) as provider:
        assert open_loopback_model(provider).complete(request).text == "hi"
    with LoopbackProvider(lambda request: ProviderReply("OK" if len(request.messages) == 1 else "")) as provider:
        reply = open_loopback_model(provider).complete(request)
    assert (reply.text, reply.finish, provider.received) == ("", "stop", 5)
    assert reply.usage.usd > 0


def test_complete_raises_if_a_gateway_starts_answering_with_uncounted_text():
    with LoopbackProvider([ProviderReply("hi"), ProviderReply("Upstream unavailable", usage=TokenUsage())]) as provider:
        model = open_loopback_model(provider, COMPATIBLE, retries=1)
        model.complete(create_request())
        with pytest.raises(InfrastructureError, match="Upstream unavailable"):
            model.complete(create_request())


@each_api
def test_complete_raises_on_a_plain_413(name):
    with (
        LoopbackProvider([RawResponse("<html>413 Request Entity Too Large</html>", 413)]) as provider,
        pytest.raises(InfrastructureError, match="body size limit"),
    ):
        open_loopback_model(provider, name, budget := Budget(1)).complete(create_request())
    assert budget.spent == 0


@pytest.mark.parametrize(("name", "finish_index"), [(CLAUDE, 19), (GPT, 18), (COMPATIBLE, 8), (GEMINI, 3), (OLLAMA, 4)])
def test_complete_never_returns_a_stream_that_ends_before_its_finish_event(name, finish_index):
    response = ProviderReply("Writing.", CALLS[:1])
    script = [PartialStream(response, event_count) for event_count in range(finish_index + 1)]
    with LoopbackProvider([*script, response]) as provider:
        reply = open_loopback_model(provider, name, retries=len(script)).complete(create_request())
    assert (provider.received, reply.text, len(reply.tool_calls)) == (len(script) + 1, "Writing.", 1)


@pytest.mark.parametrize("name", [GPT, COMPATIBLE])
@pytest.mark.parametrize("error_type", [ErrorResponse, StreamError])
def test_complete_stops_at_once_on_insufficient_quota(name, error_type):
    with LoopbackProvider([error_type(429, "You exceeded your current quota", code="insufficient_quota")]) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1))
        for _ in range(2):
            with pytest.raises(InfrastructureError, match="current quota"):
                model.complete(create_request())
    assert (provider.received, budget.spent) == (1, 0)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        *((name, StreamError(429)) for name in (CLAUDE, GPT, COMPATIBLE, OPENROUTER)),
        *((name, RawResponse({"error": {"code": 429, "message": "Slow down"}})) for name in (COMPATIBLE, OPENROUTER)),
        (CLAUDE, StreamError(529)),
    ],
)
def test_complete_throttles_and_charges_nothing_for_a_rate_limit_inside_a_200(name, error):
    with LoopbackProvider([error, ProviderReply("hi")]) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1))
        reply = model.complete(create_request())
    assert (reply.text, model._limiter.reduction_count, budget.spent) == ("hi", 1, pytest.approx(reply.usage.usd))


@each_api
def test_complete_charges_a_502_only_if_it_came_late(name, monkeypatch):
    for early_seconds, is_charged in ((3600, False), (0, True)):
        monkeypatch.setattr(provider_errors, "EARLY_ERROR_SECONDS", early_seconds)
        with LoopbackProvider([RawResponse("Bad Gateway", 502)]) as provider, pytest.raises(InfrastructureError):
            open_loopback_model(provider, name, budget := Budget(1)).complete(create_request())
        assert (provider.received, budget.spent > 0) == (9, is_charged)


def test_complete_logs_a_long_wait_once(monkeypatch, caplog):
    monkeypatch.setattr(Budget, "pause", lambda budget, seconds: None)
    with LoopbackProvider([*[ErrorResponse(429, retry_after=3000)] * 2, ProviderReply("hi")]) as provider:
        open_loopback_model(provider).complete(create_request())
    (record,) = [record for record in caplog.records if record.name.startswith("rsi.")]
    assert record.levelno == logging.WARNING
    assert "Waiting 3000 seconds" in record.getMessage()


@pytest.mark.parametrize("name", [CLAUDE, GPT, COMPATIBLE, OPENROUTER, GEMINI])
def test_complete_turns_tcp_keepalive_on(name, monkeypatch):
    connections, create_connection = [], socket.create_connection

    def record_connection(*arguments, **options):
        connections.append(create_connection(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(socket, "create_connection", record_connection)
    with LoopbackProvider(
        lambda request: ProviderReply(str(bool(connections[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))))
    ) as provider:
        assert open_loopback_model(provider, name).complete(create_request()).text == "True"


def test_complete_reads_a_stream_that_lasts_longer_than_the_timeout(monkeypatch):
    monkeypatch.setattr(live_model, "MAX_BACKOFF_SECONDS", 0)
    with LoopbackProvider([ProviderReply("Writing.", CALLS)], event_delay=0.08) as provider:  # 40 events or so
        assert len(open_loopback_model(provider, GPT, timeout=2).complete(create_request()).tool_calls) == 3


@pytest.mark.parametrize(("name", "cache_marker"), [(OPENROUTER, "cache_control"), (BEDROCK, "cachePoint")])
def test_complete_marks_the_cache_for_claude_at_other_providers(name, cache_marker, monkeypatch):
    for variable, value in {
        "BEARER_TOKEN_BEDROCK": KEY,
        "REGION_NAME": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{variable}", value)
    with LoopbackProvider([ProviderReply(calls=CALLS[:1])]) as provider:
        history = create_tool_results(open_loopback_model(provider, COMPATIBLE).complete(create_request()))
    with LoopbackProvider([ErrorResponse(404)]) as provider, pytest.raises(InfrastructureError):
        open_loopback_model(provider, name).complete(create_request(*history))
    body = provider.requests[0].body
    assert cache_marker in json.dumps((body.get("system") or body["messages"][:1])[-1])
    assert cache_marker in json.dumps(body["messages"][-1]["content"])


def test_complete_waits_for_other_reservations_while_money_is_left():
    with LoopbackProvider([ProviderReply("hi")]) as provider, ThreadPoolExecutor(32) as pool:
        model = open_loopback_model(provider, budget=Budget(1.2))  # room for two worst cases of $0.48
        assert [reply.text for reply in pool.map(model.complete, [create_request(max_tokens=32_000)] * 32)] == [
            "hi"
        ] * 32
    assert provider.most_in_flight <= 2
