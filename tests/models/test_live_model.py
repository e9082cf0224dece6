"""The live model, through the real LiteLLM client, against a provider on loopback."""

import json
import socket
import threading
import time
import traceback
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from rsi.core.errors import BudgetExceededError, InfrastructureError, InputError, Stopped
from rsi.models import live_model
from rsi.models.budget import Budget
from rsi.models.preflight import check_model
from rsi.models.prices import NOTIONAL_PRICES, compute_cost
from rsi.models.protocol import ModelRequest, TokenUsage, ToolDefinition
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from tests.support.provider import (
    KEY,
    ErrorResponse,
    HangingResponse,
    LoopbackProvider,
    ProviderReply,
    RawResponse,
    TruncatedResponse,
    create_fault_injector,
)

OPUS, COMPATIBLE = "anthropic/claude-opus-4-6", "openai/some-local-model"
WRITE_TOOL = ToolDefinition(name="write_file", description="Write", parameters={"type": "object", "properties": {}})
INITIAL_MESSAGES = ({"role": "system", "content": "You write tests."}, {"role": "user", "content": "Begin."})
each_provider = pytest.mark.parametrize("name", [OPUS, COMPATIBLE])


@pytest.fixture(autouse=True)
def set_keys(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(live_model, "INITIAL_BACKOFF_SECONDS", 0.001)


def open_loopback_model(provider, name=OPUS, budget=None, **settings):
    settings = ModelSettings(name=name, api_base=provider.url, prices=NOTIONAL_PRICES, **settings)
    return open_model(settings, budget or Budget(None))


def create_request(*messages, max_tokens=1000):
    return ModelRequest(messages=(*INITIAL_MESSAGES, *messages), tools=(WRITE_TOOL,), max_tokens=max_tokens)


def create_tool_results(reply, content="done"):
    return [
        reply.message,
        *({"role": "tool", "tool_call_id": call.id, "content": content} for call in reply.tool_calls),
    ]


@each_provider
def test_complete_continues_a_tool_conversation_and_charges_the_budget(name):
    script = [ProviderReply("Writing.", [("write_file", {"path": "a"}), ("write_file", {})]), ProviderReply("Done.")]
    with LoopbackProvider(script) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1))
        first = model.complete(create_request())
        second = model.complete(
            create_request(*create_tool_results(first, ""), {"role": "user", "content": "Last step."})
        )
    assert [json.loads(call.arguments) for call in first.tool_calls] == [{"path": "a"}, {}]
    assert (first.text, second.text) == ("Writing.", "Done.")
    assert (
        budget.spent
        == pytest.approx(compute_cost(NOTIONAL_PRICES, provider.billed))
        == first.usage.usd + second.usage.usd
    )


@each_provider
def test_complete_does_not_cache_equal_requests(name):
    with LoopbackProvider([ProviderReply("one"), ProviderReply("two"), ProviderReply("three")]) as provider:
        model = open_loopback_model(provider, name)
        assert [model.complete(create_request()).text for _ in range(3)] == ["one", "two", "three"]


@each_provider
@pytest.mark.parametrize(
    "error",
    [
        ErrorResponse(429),
        ErrorResponse(500),
        ErrorResponse(529),
        TruncatedResponse(),
        RawResponse("<html>"),
        RawResponse({}),
    ],
)
def test_complete_sends_two_requests_for_a_persistent_error_with_one_retry(name, error):
    with LoopbackProvider([error]) as provider, pytest.raises(InfrastructureError, match="after 1 retr"):
        open_loopback_model(provider, name, retries=1).complete(create_request())
    assert provider.received == 2


@each_provider
def test_complete_stops_on_401_without_showing_the_key(name):
    with LoopbackProvider([ProviderReply("hi")], key="another") as provider:
        model = open_loopback_model(provider, name, budget := Budget(1))
        for _ in range(2):
            with pytest.raises(InfrastructureError, match="401") as raised:
                model.complete(create_request())
            assert KEY not in "".join(traceback.format_exception(raised.value)) + repr(vars(model))
    assert (provider.received, budget.spent) == (1, 0)


@each_provider
def test_complete_does_not_retry_a_rejected_request(name):
    with (
        LoopbackProvider([ErrorResponse(404, "no such model")]) as provider,
        pytest.raises(InfrastructureError, match="no such model"),
    ):
        open_loopback_model(provider, name).complete(create_request())
    assert provider.received == 1


@each_provider
def test_complete_honours_retry_after_up_to_the_maximum(name, monkeypatch):
    waits = []
    monkeypatch.setattr(Budget, "pause", lambda self, seconds: waits.append(seconds))
    with LoopbackProvider(
        [ErrorResponse(429, retry_after=7), ProviderReply("hi"), ErrorResponse(429, retry_after=86400)]
    ) as provider:
        model = open_loopback_model(provider, name)
        assert model.complete(create_request()).text == "hi"
        with pytest.raises(InfrastructureError, match="86400 seconds"):
            model.complete(create_request())
    assert [wait for wait in waits if wait] == [7]


@each_provider
@pytest.mark.parametrize(
    ("error", "is_charged"),
    [
        (HangingResponse(), True),
        (TruncatedResponse(), True),
        (ErrorResponse(504), True),
        (ErrorResponse(429), False),
        (ErrorResponse(500), False),
    ],
)
def test_complete_charges_the_reservation_only_if_the_call_may_be_billed(name, error, is_charged):
    charges = []
    timeout = 0.2 if isinstance(error, HangingResponse) else 60
    with LoopbackProvider([error]) as provider, pytest.raises(InfrastructureError):
        open_loopback_model(
            provider, name, budget := Budget(1, record=charges.append), retries=0, timeout=timeout
        ).complete(create_request())
    assert charges[0] > 1000 * NOTIONAL_PRICES.output / 1e6
    assert budget.spent == sum(charges) == (charges[0] if is_charged else 0)


@each_provider
def test_complete_charges_nothing_for_a_refused_connection(name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = ModelSettings(
            name=name, api_base=f"http://127.0.0.1:{closed.getsockname()[1]}", prices=NOTIONAL_PRICES
        )
        with pytest.raises(InfrastructureError):
            open_model(settings.model_copy(update={"retries": 1}), budget := Budget(1)).complete(create_request())
    assert budget.spent == 0


@each_provider
def test_complete_returns_equal_replies_when_a_fifth_of_calls_fail(name):
    def echo_suffix(request):
        return ProviderReply(request.messages[-1]["content"][-2:])

    def collect_replies(faults):
        with LoopbackProvider(echo_suffix, faults=faults) as provider, ThreadPoolExecutor(8) as pool:
            model = open_loopback_model(provider, name, timeout=1, retries=20)
            requests = [create_request({"role": "user", "content": f"{number:02}"}) for number in range(30)]
            return list(pool.map(model.complete, requests)), provider.received

    (clean, _), (faulty, received) = collect_replies(None), collect_replies(create_fault_injector(0.2, seed=1))
    assert faulty == clean
    assert received > 30


@pytest.mark.parametrize(
    ("name", "response", "finish"),
    [
        (OPUS, ErrorResponse(400, "prompt is too long: 1000001 tokens > 1000000 maximum"), "overflow"),
        (OPUS, ErrorResponse(413, "Request exceeds the maximum size"), "overflow"),
        (COMPATIBLE, ErrorResponse(400, "This model's maximum context length is 8192 tokens"), "overflow"),
        (
            COMPATIBLE,
            ErrorResponse(400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
            "overflow",
        ),
        (OPUS, ProviderReply(finish="refusal"), "refusal"),
        (COMPATIBLE, ProviderReply(finish="refusal"), "refusal"),
        (OPUS, ProviderReply("I was say", finish="length"), "length"),
        (COMPATIBLE, ProviderReply(calls=[("write_file", '{"pa')], finish="length"), "length"),
    ],
)
def test_complete_returns_overflow_refusal_and_length_without_retrying(name, response, finish):
    with LoopbackProvider([response]) as provider:
        assert open_loopback_model(provider, name).complete(create_request()).finish == finish
    assert provider.received == 1


@pytest.mark.parametrize("name", [COMPATIBLE, "groq/llama-3.3-70b-versatile"])
def test_complete_retries_a_413_that_is_a_rate_limit(name, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    limit = ErrorResponse(413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000")
    with LoopbackProvider([limit, ProviderReply("hi"), limit]) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1), retries=1)
        reply = model.complete(create_request())
        with pytest.raises(InfrastructureError, match="Limit 6000"):
            model.complete(create_request())
    assert (reply.text, budget.spent) == ("hi", pytest.approx(reply.usage.usd))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        (COMPATIBLE, "abort"),
        (COMPATIBLE, "error"),
        ("deepseek/deepseek-chat", "insufficient_system_resource"),
    ],
)
def test_complete_retries_and_charges_an_aborted_reply(name, reason, monkeypatch):
    monkeypatch.setenv(f"{name.partition('/')[0].upper()}_API_KEY", KEY)
    aborted = ProviderReply("I was", finish=reason, usage=TokenUsage(input_tokens=50, output_tokens=2))
    with LoopbackProvider([aborted, ProviderReply("hi"), aborted]) as provider:
        model = open_loopback_model(provider, name, budget := Budget(1), retries=1)
        reply = model.complete(create_request())
        with pytest.raises(InfrastructureError, match=reason):
            model.complete(create_request())
    assert reply.text == "hi"
    if name == COMPATIBLE:  # LiteLLM raises at these reasons, before the event with the token counts
        assert budget.spent > 3 * 1000 * NOTIONAL_PRICES.output / 1e6
    else:
        assert budget.spent == pytest.approx(reply.usage.usd + 3 * compute_cost(NOTIONAL_PRICES, aborted.usage))


@each_provider
@pytest.mark.parametrize("suffix", ["\u200b", "\nmore"])
def test_complete_rejects_a_malformed_key_without_showing_or_charging_it(name, suffix, monkeypatch):
    variable, charges = f"{name.partition('/')[0].upper()}_API_KEY", []
    with LoopbackProvider([ProviderReply("hi")]) as provider:
        opened_before = open_loopback_model(provider, name, budget := Budget(1, record=charges.append))
        monkeypatch.setenv(variable, KEY + suffix)
        with pytest.raises(InputError, match=variable) as refused:
            open_loopback_model(provider, name)
        with pytest.raises(InfrastructureError, match="cannot be encoded") as stopped:
            opened_before.complete(create_request())
    assert KEY not in f"{refused.value} {stopped.value}"
    assert (provider.received, budget.spent, sum(charge > 0 for charge in charges)) == (0, 0, 1)


@pytest.mark.parametrize("arguments", ['{"path": "t.py"', "[1]", '{"a": NaN}', '{"a": "\\ud800"}'])
def test_complete_returns_invalid_arguments_and_replays_valid_ones(arguments):
    with LoopbackProvider([ProviderReply(calls=[("write file!", arguments)]), ProviderReply("Sorry.")]) as provider:
        model = open_loopback_model(provider, COMPATIBLE)
        reply = model.complete(create_request())
        assert model.complete(create_request(*create_tool_results(reply, "not JSON"))).text == "Sorry."
    assert reply.tool_calls[0].arguments == arguments
    assert reply.usage.usd > 0


@each_provider
@pytest.mark.parametrize("text", ["", " \n", "half a pair \ud83d"])
def test_complete_replays_an_empty_or_unencodable_reply(name, text):
    with LoopbackProvider([ProviderReply(text, thinking="Hm.", thinking_tokens=9), ProviderReply("Yes.")]) as provider:
        model = open_loopback_model(provider, name)
        reply = model.complete(create_request())
        assert model.complete(create_request(reply.message, {"role": "user", "content": "Well?"})).text == "Yes."
    assert reply.model_dump_json()


@pytest.mark.parametrize("name", [OPUS, "anthropic/claude-haiku-4-5"])
@pytest.mark.parametrize("thought", ["  Two cases:\n1. é ", ""])
def test_complete_replays_a_signed_thinking_block_unchanged(name, thought):
    with LoopbackProvider(
        [ProviderReply(calls=[("write_file", {})], thinking=thought), ProviderReply("Done.")]
    ) as provider:
        model = open_loopback_model(provider, name, thinking="high")
        model.complete(create_request(*create_tool_results(model.complete(create_request()))))
    sent = provider.requests[1].body
    assert sent["messages"][1]["content"][0]["thinking"] == thought  # the provider has checked the signature
    assert sent["thinking"]


def test_complete_charges_cache_writes_once():
    usage = TokenUsage(input_tokens=3 + 12_304, cache_write_tokens=12_304, output_tokens=550)
    with LoopbackProvider([ProviderReply("hi", usage=usage)]) as provider:
        reply = open_loopback_model(provider).complete(create_request())
    assert round(reply.usage.usd, 4) == 0.0544


def test_complete_reads_the_previous_step_from_the_anthropic_cache():
    with LoopbackProvider([ProviderReply(calls=[("write_file", {})])]) as provider:
        model, history, usages = (
            open_loopback_model(provider),
            [{"role": "user", "content": "A long task. " * 2000}],
            [],
        )
        for _ in range(6):
            reply = model.complete(create_request(*history))
            history += create_tool_results(reply)
            usages.append(reply.usage)
    assert [usage.cache_read_tokens for usage in usages[1:]] == [usage.input_tokens for usage in usages[:-1]]
    assert "cache_control" not in json.dumps(history)


def test_complete_charges_the_maximum_without_token_counts():
    with LoopbackProvider([ProviderReply("hi", usage=TokenUsage())]) as provider:
        reply = open_loopback_model(provider, COMPATIBLE).complete(create_request())
    assert reply.usage.usd > 1000 * NOTIONAL_PRICES.output / 1e6
    assert reply.usage.input_tokens > 0


def test_complete_uses_nearly_all_of_the_cap_under_concurrency():
    def call_until_budget_exceeded(_):
        with pytest.raises(BudgetExceededError):
            while True:
                model.complete(create_request())

    response = ProviderReply("hi", usage=TokenUsage(input_tokens=100, output_tokens=600))
    with LoopbackProvider([response], latency=0.02) as provider, ThreadPoolExecutor(32) as pool:
        model = open_loopback_model(provider, budget=Budget(0.5))
        list(pool.map(call_until_budget_exceeded, range(32)))
    assert 0.47 < compute_cost(NOTIONAL_PRICES, provider.billed) <= 0.5


@each_provider
def test_complete_runs_64_calls_concurrently(name):
    barrier = threading.Barrier(64, timeout=60)
    with (
        LoopbackProvider(lambda request: ProviderReply(str(barrier.wait()))) as provider,
        ThreadPoolExecutor(64) as pool,
    ):
        replies = list(pool.map(open_loopback_model(provider, name).complete, [create_request()] * 64))
    assert len({reply.text for reply in replies}) == 64


@pytest.mark.parametrize("response", [HangingResponse(), ErrorResponse(429, retry_after=3000)])
def test_complete_raises_stopped_when_the_budget_is_cancelled(response):
    with LoopbackProvider([response]) as provider, ThreadPoolExecutor(3) as pool:
        model = open_loopback_model(provider, budget=(budget := Budget(1)), concurrency=1)
        calls = [pool.submit(model.complete, create_request()) for _ in range(3)]
        while not provider.received:
            time.sleep(0.01)
        budget.cancel()
        assert [type(call.exception(timeout=60)) for call in calls] == [Stopped] * 3
    assert provider.received == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": OPUS, "thinking": "high", "temperature": 0.2}, "temperature"),
        ({"name": OPUS, "temperature": 1.5}, "at most 1"),
        ({"name": "openai/gpt-5", "thinking": "high", "temperature": 0.2}, "temperature"),
        ({"name": "openai/gpt-4o-mini", "thinking": "low"}, "reasoning_effort"),
        ({"name": OPUS, "context_tokens": 4096}, "only for ollama_chat"),
        ({"name": "ollama/qwen3"}, "ollama_chat/qwen3"),
        ({"name": "no-such-model"}, "Provider"),
    ],
)
def test_check_model_rejects_a_setting_that_would_be_refused_or_dropped(settings, cause):
    with pytest.raises(InputError, match=cause):
        check_model(ModelSettings(prices=NOTIONAL_PRICES, **settings))


def test_open_model_passes_settings_to_the_provider_and_the_identity():
    with LoopbackProvider([ProviderReply("hi")]) as provider:
        model = open_loopback_model(provider, temperature=0.2)
        model.complete(create_request(max_tokens=10**6).model_copy(update={"draw": "secret-draw"}))
        assert (
            open_loopback_model(provider).identity
            == open_loopback_model(provider, retries=1).identity
            != model.identity
        )
    body = provider.requests[0].body
    assert (body["temperature"], body["max_tokens"]) == (0.2, 128_000)
    assert "secret-draw" not in json.dumps(body)


def test_complete_needs_no_key_for_a_compatible_server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with LoopbackProvider([ProviderReply("hi")], key=None) as provider:
        assert open_loopback_model(provider, COMPATIBLE).complete(create_request()).text == "hi"


CACHED_BLOCK = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "x"}],
        [{"type": "text", "text": " "}],
        [{"type": "thinking", "thinking": "altered", "signature": "abc"}],
        [CACHED_BLOCK] * 5,
    ],
)
def test_loopback_provider_rejects_invalid_anthropic_content(content):
    body = json.dumps({"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": content}]}).encode()
    with LoopbackProvider([ProviderReply("hi")]) as provider, pytest.raises(urllib.error.HTTPError, match="400"):
        urllib.request.urlopen(urllib.request.Request(f"{provider.url}/v1/messages", body, {"x-api-key": KEY}))
    assert provider.rejected


def test_complete_reduces_concurrency_to_the_provider_limit():
    semaphore = threading.Semaphore(4)

    def limit_to_four_requests(request):
        if not semaphore.acquire(blocking=False):
            return ErrorResponse(429, retry_after=0.2)
        time.sleep(0.05)
        semaphore.release()
        return ProviderReply("hi")

    barrier = threading.Barrier(16, timeout=60)

    def wait_for_initial_burst(request):
        if provider.received <= 16:
            barrier.wait()
        return limit_to_four_requests(request)

    with LoopbackProvider(wait_for_initial_burst) as provider, ThreadPoolExecutor(16) as pool:
        model = open_loopback_model(provider, retries=100)
        assert {reply.text for reply in pool.map(model.complete, [create_request()] * 32)} == {"hi"}
    assert model._limiter.limit < 16


@each_provider
def test_complete_is_truncated_when_max_tokens_cannot_hold_the_thinking(name):
    with LoopbackProvider([ProviderReply(calls=[("write_file", {})])], thinking_tokens=4000) as provider:
        model = open_loopback_model(provider, name)
        truncated, complete = (
            model.complete(create_request(max_tokens=3000)),
            model.complete(create_request(max_tokens=5000)),
        )
    assert (truncated.finish, truncated.tool_calls, truncated.usage.output_tokens) == ("length", (), 3000)
    assert (len(complete.tool_calls), provider.truncated_count) == (1, 1)
    assert complete.usage.output_tokens > 4000
