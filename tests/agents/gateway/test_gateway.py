"""The gateway over its socket, with the real LiveModel and LiteLLM, against a provider on loopback."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from rsi.agents.external.gateway import open_gateway
from rsi.agents.external.gateway.server import _API_BY_PATH
from rsi.agents.external.gateway.transcript import contains_instructions
from rsi.core.errors import BudgetExceededError, InfrastructureError
from rsi.models import live_model
from rsi.models.budget import Budget
from rsi.models.prices import NOTIONAL_PRICES, compute_cost
from rsi.models.protocol import TokenUsage
from rsi.models.settings import ModelSettings
from rsi.models.token_allowance import count_weighted_tokens
from rsi.runs.model_factory import open_model
from tests.support.provider import (
    KEY,
    ErrorResponse,
    LoopbackProvider,
    PartialStream,
    ProviderReply,
    RawResponse,
    StreamError,
    TruncatedResponse,
)

CLAUDE, GPT, LOCAL = "anthropic/claude-sonnet-4-6", "openai/gpt-5.6", "openai/local-model"
MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
NATIVE_ROUTES = [(MESSAGES, CLAUDE), (RESPONSES, GPT), (CHAT, LOCAL)]
INSTRUCTIONS = "# Tests\n\n- Test each boundary.\n"
SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}}}
TOOL_REPLY = ProviderReply("Looking.", [("run", {"url": "http://localhost/"})])
each_route_kind = pytest.mark.parametrize(("path", "name"), [*NATIVE_ROUTES, (RESPONSES, CLAUDE)])


@pytest.fixture(autouse=True)
def set_keys(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(live_model, "INITIAL_BACKOFF_SECONDS", 0.001)


@contextmanager
def start_gateway(replies, name=CLAUDE, *, cap=None, allowance=10_000_000, **settings):
    with LoopbackProvider(replies) as provider:
        budget = Budget(cap)
        settings = ModelSettings(name=name, api_base=provider.url, prices=NOTIONAL_PRICES, retries=2, **settings)
        with open_gateway(open_model(settings, budget), allowance=allowance, instructions=INSTRUCTIONS) as session:
            transport = httpx.HTTPTransport(uds=str(session.socket_path), verify=False)
            with httpx.Client(transport=transport, base_url="http://gateway", timeout=60) as client:
                yield SimpleNamespace(provider=provider, budget=budget, session=session, client=client)


def create_body(path, **fields):
    user, tool = {"role": "user", "content": "Begin."}, {"name": "run", "description": "Run"}
    body = {
        MESSAGES: {
            "system": INSTRUCTIONS,
            "messages": [user],
            "tools": [tool | {"input_schema": SCHEMA}],
            "max_tokens": 4000,
        },
        RESPONSES: {
            "instructions": INSTRUCTIONS,
            "input": [user],
            "tools": [tool | {"type": "function", "parameters": SCHEMA}],
        },
        CHAT: {
            "messages": [{"role": "system", "content": INSTRUCTIONS}, user],
            "tools": [{"type": "function", "function": tool | {"parameters": SCHEMA}}],
        },
    }[path]
    return {"model": "another-model", **body, **fields}


def append_tool_result(path, body, response):
    """Extend the conversation in `body` with the tool call in `response` and its result, as an agent does."""
    if path == MESSAGES:
        result = {"type": "tool_result", "tool_use_id": response["content"][-1]["id"], "content": "ok"}
        body["messages"] += [
            {"role": "assistant", "content": response["content"]},
            {"role": "user", "content": [result]},
        ]
    elif path == RESPONSES:
        result = {"type": "function_call_output", "call_id": response["output"][-1]["call_id"], "output": "ok"}
        body["input"] += [*response["output"], result]
    else:
        message = response["choices"][0]["message"]
        body["messages"] += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}]


def assert_spend_equals_billing(gateway):
    total = sum(gateway.session.calls, TokenUsage())
    assert total.model_copy(update={"usd": 0}) == gateway.provider.billed
    assert gateway.budget.spent == pytest.approx(compute_cost(NOTIONAL_PRICES, gateway.provider.billed))
    assert total.usd == pytest.approx(gateway.budget.spent)


@pytest.mark.parametrize("name", [CLAUDE, GPT, LOCAL])
@pytest.mark.parametrize("path", [MESSAGES, RESPONSES, CHAT])
def test_open_gateway_serves_a_conversation_in_each_api_on_each_provider(path, name):
    settings = {} if name == LOCAL else {"thinking": "low"}
    with start_gateway([TOOL_REPLY, TOOL_REPLY, ProviderReply("Done.")], name, **settings) as gateway:
        body = create_body(path)
        for _ in range(2):
            response = gateway.client.post(path, json=body)
            gateway.session.raise_provider_error()
            assert response.status_code == 200, response.text
            append_tool_result(path, body, response.json())
        response = gateway.client.post(path, json=body | {"stream": True})
        gateway.session.raise_provider_error()
    assert response.headers["content-type"] == "text/event-stream"
    final_event = {MESSAGES: "event: message_stop", RESPONSES: "event: response.completed", CHAT: "data: [DONE]"}[path]
    assert response.text.strip().split("\n\n")[-1].startswith(final_event)
    assert gateway.provider.rejected == []
    assert {request.body["model"] for request in gateway.provider.requests} == {name.partition("/")[2]}
    if settings:  # the provider got its own reasoning back
        assert {CLAUDE: "signature", GPT: '"type": "reasoning"'}[name] in json.dumps(gateway.provider.requests[-1].body)
    transcript = gateway.session.transcript
    assert [(message["role"], message["content"]) for message in transcript] == [
        ("system", INSTRUCTIONS),
        ("user", "Begin."),
        *[("assistant", "Looking."), ("tool", "ok")] * 2,
        ("assistant", "Done."),
    ]
    assert json.loads(transcript[2]["tool_calls"][0]["function"]["arguments"]) == {"url": "http://localhost/"}
    assert gateway.session.has_seen_instructions
    assert gateway.session.retry_seconds == 0
    assert_spend_equals_billing(gateway)


@pytest.mark.parametrize("name", [CLAUDE, GPT, LOCAL])
@pytest.mark.parametrize("path", [MESSAGES, RESPONSES, CHAT])
def test_open_gateway_streams_a_tool_call(path, name):
    with start_gateway([TOOL_REPLY], name) as gateway:
        lines = gateway.client.post(path, json=create_body(path, stream=True)).text.splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    assert _API_BY_PATH[path].parse_events(events).message == gateway.session.transcript[-1]
    assert gateway.session.transcript[-1]["tool_calls"][0]["function"]["name"] == "run"
    assert all(event.get("choices") != [] for event in events)  # the agent did not ask for the usage chunk


def test_open_gateway_passes_body_and_beta_header_through_and_bills_cache_tokens():
    system = [{"type": "text", "text": "word " * 2000, "cache_control": {"type": "ephemeral"}}]
    body = create_body(MESSAGES, system=system, stream=True, metadata={"user_id": "u"})
    with start_gateway([ProviderReply("Done.")]) as gateway:
        for _ in range(2):
            gateway.client.post(f"{MESSAGES}?beta=true", json=body, headers={"anthropic-beta": "a,b", "x-api-key": "x"})
    received = gateway.provider.requests[0]
    assert received.body == body | {"model": "claude-sonnet-4-6"}
    assert (received.headers["anthropic-beta"], received.headers["x-api-key"]) == ("a,b", KEY)
    assert gateway.provider.billed.cache_read_tokens == gateway.provider.billed.cache_write_tokens > 0
    assert_spend_equals_billing(gateway)
    assert not gateway.session.has_seen_instructions


@pytest.mark.parametrize(("name", "expected_request_count"), [(CLAUDE, 1), (GPT, 0)])
def test_open_gateway_counts_tokens_without_charge(name, expected_request_count):
    with start_gateway([], name, cap=0) as gateway:
        assert gateway.client.post(f"{MESSAGES}/count_tokens", json=create_body(MESSAGES)).json()["input_tokens"] > 0
    assert (gateway.provider.received, gateway.session.calls, gateway.budget.spent) == (expected_request_count, (), 0)


def test_open_gateway_removes_surcharges_and_sets_an_output_limit():
    with start_gateway([ProviderReply("Done.")], GPT) as gateway:
        gateway.client.post(RESPONSES, json=create_body(RESPONSES, service_tier="priority"))
    assert gateway.provider.requests[0].body == create_body(RESPONSES, model="gpt-5.6", max_output_tokens=32_000)
    with start_gateway([ProviderReply("Done.")]) as gateway:
        fields = {"speed": "fast", "max_tokens": 10**9, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
        assert gateway.client.post(MESSAGES, json=create_body(MESSAGES, **fields)).status_code == 200
    received = gateway.provider.requests[0].body
    assert ("speed" in received, received["cache_control"]) == (False, {"type": "ephemeral"})


def test_open_gateway_passes_no_litellm_argument_from_the_body():
    with start_gateway([ProviderReply("Done.")]) as gateway, LoopbackProvider([ProviderReply("Other.")]) as other:
        response = gateway.client.post(CHAT, json=create_body(CHAT, api_base=other.url, base_url=other.url))
    assert (response.json()["choices"][0]["message"]["content"], other.received) == ("Done.", 0)


def test_open_gateway_rejects_forbidden_and_malformed_requests():
    def create_turns(part):
        return [{"role": "user", "content": [part]}]

    with start_gateway([ProviderReply("Done.")]) as gateway:
        url = gateway.provider.url
        image = {"type": "image", "source": {"type": "url", "url": url}}
        cases = [
            (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
            (MESSAGES, {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
            (MESSAGES, {"mcp_servers": [{"url": url}]}),
            (MESSAGES, {"messages": create_turns({"type": "tool_result", "tool_use_id": "a", "content": [image]})}),
            (MESSAGES, {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
            (MESSAGES, {"max_tokens": -1}),
            (MESSAGES, {"messages": 3}),
            (f"{MESSAGES}/count_tokens", {"messages": create_turns(image)}),
            (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
            (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
            (RESPONSES, {"input": create_turns({"type": "input_file", "file_url": url})}),
            (RESPONSES, {"input": create_turns({"type": "input_file", "file_id": "file-1"})}),
            (RESPONSES, {"previous_response_id": "resp_1"}),
            (CHAT, {"messages": create_turns({"type": "image_url", "image_url": {"url": url}})}),
            (CHAT, {"web_search_options": {}}),
            (CHAT, {"n": 2}),
        ]
        for path, fields in cases:
            body = create_body(path.removesuffix("/count_tokens"), **fields)
            assert gateway.client.post(path, json=body).status_code == 400, fields
        assert [gateway.client.post(CHAT, content=text).status_code for text in ("{", "[]")] == [400, 400]
        assert gateway.client.post("/v1/files", json={}).status_code == 404
        assert gateway.client.get("/v1/models").status_code == 404
    gateway.session.raise_provider_error()
    assert gateway.provider.received == 0


def test_open_gateway_reserves_the_context_window_for_an_image():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    with start_gateway([ProviderReply("Done.")], cap=0.2) as gateway:
        assert gateway.client.post(MESSAGES, json=create_body(MESSAGES)).status_code == 200
        body = create_body(MESSAGES, messages=[{"role": "user", "content": [image]}])
        assert gateway.client.post(MESSAGES, json=body).status_code == 403
    with pytest.raises(BudgetExceededError):
        gateway.session.raise_provider_error()
    assert gateway.provider.received == 1


@each_route_kind
@pytest.mark.parametrize(
    "fault",
    [ErrorResponse(429), StreamError(529), TruncatedResponse(), PartialStream(TOOL_REPLY, 4), ProviderReply()],
    ids=lambda fault: type(fault).__name__,
)
def test_open_gateway_retries_a_provider_fault(path, name, fault):
    with start_gateway([fault, ProviderReply("Done.")], name) as gateway:
        assert gateway.client.post(path, json=create_body(path, stream=True)).status_code == 200
    gateway.session.raise_provider_error()
    assert (gateway.provider.received, gateway.session.transcript[-1]["content"]) == (2, "Done.")
    assert gateway.session.retry_seconds > 0
    assert gateway.budget.spent >= compute_cost(NOTIONAL_PRICES, gateway.provider.billed) - 1e-12


@each_route_kind
@pytest.mark.parametrize(
    ("fault", "expected_request_count"),
    [
        (ErrorResponse(500), 3),
        (ProviderReply(), 3),
        (ErrorResponse(401, f"invalid key {KEY}"), 1),
        (ErrorResponse(400, "Your credit balance is too low"), 1),
    ],
)
def test_raise_provider_error_raises_a_persistent_fault(path, name, fault, expected_request_count):
    with start_gateway([fault], name) as gateway:
        responses = [gateway.client.post(path, json=create_body(path)) for _ in range(2)]
    assert all(response.is_client_error and KEY not in response.text for response in responses)
    assert gateway.provider.received == expected_request_count
    with pytest.raises(InfrastructureError) as raised:
        gateway.session.raise_provider_error()
    assert KEY not in str(raised.value)


@each_route_kind
def test_open_gateway_returns_the_providers_400_without_the_key(path, name):
    with start_gateway([ErrorResponse(400, f"bad field, key {KEY}"), ProviderReply("Done.")], name) as gateway:
        response = gateway.client.post(path, json=create_body(path))
        assert (response.status_code, gateway.budget.spent, gateway.session.has_seen_instructions) == (400, 0, False)
        assert "bad field" in response.json()["error"]["message"]
        assert KEY not in response.text
        assert gateway.client.post(path, json=create_body(path)).status_code == 200
    gateway.session.raise_provider_error()


@pytest.mark.parametrize("name", [CLAUDE, LOCAL])
def test_open_gateway_returns_a_later_empty_reply_if_health_checks_pass(name):
    turns = [{"role": role, "content": "Text."} for role in ("user", "assistant", "user")]
    with start_gateway(lambda request: ProviderReply("OK" if len(request.messages) == 1 else ""), name) as gateway:
        response = gateway.client.post(MESSAGES, json=create_body(MESSAGES, messages=turns))
    gateway.session.raise_provider_error()
    assert (response.json()["stop_reason"], gateway.provider.received) == ("end_turn", 5)
    assert gateway.budget.spent == pytest.approx(compute_cost(NOTIONAL_PRICES, gateway.provider.billed))


def test_open_gateway_returns_a_streamed_overflow_to_the_agent():
    with start_gateway([StreamError(400, "too long", code="context_length_exceeded")], GPT) as gateway:
        assert (
            "context_length_exceeded" in gateway.client.post(RESPONSES, json=create_body(RESPONSES, stream=True)).text
        )
    gateway.session.raise_provider_error()
    assert (gateway.provider.received, gateway.budget.spent) == (1, 0)


def test_open_gateway_returns_the_providers_bytes_without_the_key():
    template = '{"choices" : [{"message": {"content": "%s"}, "finish_reason": "stop"}], "extension": 1}'
    with start_gateway([RawResponse(template % KEY)], LOCAL) as gateway:
        assert gateway.client.post(CHAT, json=create_body(CHAT)).text == template % "[key]"


def test_open_gateway_keeps_concurrent_calls_within_the_allowance():
    reply = ProviderReply("Done.", usage=TokenUsage(calls=1, input_tokens=50, output_tokens=4000))
    with start_gateway([reply], allowance=70_000) as gateway, ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: gateway.client.post(MESSAGES, json=create_body(MESSAGES)), range(8)))
    assert sorted(response.status_code for response in responses) == [200] * 3 + [403] * 5
    assert responses[0].headers["x-should-retry"] == "false"
    assert gateway.session.is_allowance_exhausted
    assert count_weighted_tokens(gateway.session.calls) <= 70_000
    gateway.session.raise_provider_error()


@pytest.mark.parametrize("has_fault", [False, True])
def test_open_gateway_settles_a_call_after_the_agent_disconnects(has_fault):
    received, disconnected = threading.Event(), threading.Event()
    replies = [ErrorResponse(500)] * has_fault + [ProviderReply("Done.")]

    def create_reply(request):
        received.set()
        disconnected.wait(30)
        return replies.pop(0)

    with start_gateway(create_reply) as gateway:
        content = json.dumps(create_body(MESSAGES, stream=True)).encode()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(gateway.session.socket_path))
            connection.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))
            assert received.wait(30)
        disconnected.set()
    assert len(gateway.session.calls) == 1
    assert_spend_equals_billing(gateway)
    if has_fault:
        with pytest.raises(InfrastructureError, match="disconnected"):
            gateway.session.raise_provider_error()
    else:
        gateway.session.raise_provider_error()


@pytest.mark.parametrize(
    ("role", "text", "expected"),
    [
        ("user", "Contents of CLAUDE.md:\n  # Tests\n  - First   rule.\n- Last rule.", True),
        ("user", "# Tests\n- First rule.\n- Last", False),
        ("assistant", "# Tests\n- First rule.\n- Last rule.", False),
    ],
)
def test_contains_instructions_requires_each_line_in_the_input(role, text, expected):
    instructions = "---\nname: x\n---\n# Tests\r\n<!-- a\ncomment -->\n- First rule.\n- Last rule.\n"
    assert contains_instructions([{"role": role, "content": text}], instructions) is expected
