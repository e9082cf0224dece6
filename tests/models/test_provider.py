"""The loopback provider, checked with raw requests and with OpenAI's own client."""

import httpx
import openai
import pytest

from tests.support.provider import KEY, LoopbackProvider, ProviderReply

USER = {"role": "user", "content": "Hello"}
FUNCTION = {"name": "write_file", "parameters": {"type": "object"}}
BODIES = {
    "messages": {"model": "claude-opus-5-6", "max_tokens": 4000, "messages": [USER]},
    "chat/completions": {"model": "gpt-6.2-sol", "messages": [USER]},
    "responses": {"model": "gpt-6.2-sol", "input": [USER]},
}


def post_request(provider, endpoint, **fields):
    headers = {"authorization": f"Bearer {KEY}"}
    return httpx.post(f"{provider.url}/v1/{endpoint}", json=BODIES[endpoint] | fields, headers=headers, timeout=60)


@pytest.mark.parametrize(
    ("endpoint", "fields", "cause"),
    [
        ("messages", {"max_tokens": 128_001}, "maximum allowed"),
        ("messages", {"temperature": 0.5}, "temperature"),
        ("messages", {"thinking": {"type": "disabled"}}, "not supported"),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "not supported"),
        ("messages", {"model": "claude-haiku-4-5", "thinking": {"type": "adaptive"}}, "not supported"),
        ("messages", {"tool_choice": {"type": "any"}}, "forced tool use"),
        ("chat/completions", {"max_tokens": 100}, "max_completion_tokens"),
        ("chat/completions", {"tools": [{"type": "function", "function": FUNCTION}]}, "/v1/responses"),
        ("chat/completions", {"reasoning_effort": "minimal"}, "minimal"),
        ("responses", {"max_output_tokens": 15}, "below minimum"),
        ("responses", {"max_output_tokens": 128_001}, "too large"),
        ("responses", {"temperature": 0.5}, "temperature"),
        ("responses", {"tools": [{"type": "function", "strict": None, **FUNCTION}]}, "strict"),
        ("responses", {"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "No tool call"),
        ("responses", {"input": [{"type": "reasoning", "encrypted_content": "altered"}]}, "could not be verified"),
    ],
)
def test_provider_refuses_an_invalid_request(endpoint, fields, cause):
    with LoopbackProvider([ProviderReply("hi")]) as provider:
        assert post_request(provider, endpoint).status_code == 200
        response = post_request(provider, endpoint, **fields)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_provider_refuses_reordered_thinking_blocks():
    with LoopbackProvider([ProviderReply(calls=[("write_file", {})] * 2, interleaved=True)]) as provider:
        content = post_request(provider, "messages").json()["content"]
        results = [{"type": "tool_result", "tool_use_id": block["id"]} for block in content if "id" in block]
        statuses = []
        for replayed in (content, sorted(content, key=lambda block: block["type"])):
            turns = [USER, {"role": "assistant", "content": replayed}, {"role": "user", "content": results}]
            statuses.append(post_request(provider, "messages", messages=turns).status_code)
    assert statuses == [200, 400]


def test_provider_streams_events_that_openais_client_accumulates():
    with LoopbackProvider([ProviderReply("Writing.", [("write_file", {"path": "a"})])]) as provider:
        client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key=KEY)
        with client.responses.stream(model="gpt-6.2-sol", input="Hello") as stream:
            response = stream.get_final_response()
        with client.chat.completions.stream(model="unlisted", messages=[USER]) as stream:
            message = stream.get_final_completion().choices[0].message
    assert response.output_text == message.content == "Writing."
    assert response.output[-1].arguments == message.tool_calls[0].function.arguments == '{"path": "a"}'
