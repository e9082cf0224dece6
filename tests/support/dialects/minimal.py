"""Enough of Ollama's and Gemini's APIs to see which settings arrive and how a reply is read."""

import json

from rsi.models.protocol import ModelRequest
from tests.support.dialects.common import Dialect, split_text


class Ollama(Dialect):
    content_type = "application/x-ndjson"

    def parse_request(self, body):
        return ModelRequest(messages=body["messages"], max_tokens=body["options"]["num_predict"])

    def create_response(self, body, reply, usage):
        calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in reply.calls]
        return {
            "model": body["model"],
            "message": {"role": "assistant", "content": reply.text, "tool_calls": calls},
            "done": True,
            "done_reason": reply.finish,
            "prompt_eval_count": usage.input_tokens,
            "eval_count": usage.output_tokens,
        }

    def create_events(self, body, response):
        message, empty = response["message"], {"role": "assistant", "content": ""}
        deltas = [{"content": delta} for delta in split_text(message["content"])]
        for delta in [*deltas, *({"tool_calls": [call]} for call in message["tool_calls"])]:
            yield {"model": body["model"], "message": empty | delta, "done": False}
        yield response | {"message": empty}

    def encode_event(self, event):
        return json.dumps(event) + "\n"


class Gemini(Dialect):
    """Only `streamGenerateContent`."""

    def get_api_key(self, headers):
        return headers.get("x-goog-api-key")

    def is_streamed(self, body):
        return True

    def parse_request(self, body):
        limit = body["generationConfig"].get("maxOutputTokens") or body["generationConfig"]["max_output_tokens"]
        return ModelRequest(messages=body["contents"], max_tokens=limit)

    def create_response(self, body, reply, usage):
        parts = [{"text": delta} for delta in split_text(reply.text)]
        parts += [{"functionCall": {"name": name, "args": arguments}} for name, arguments in reply.calls]
        finish = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.finish, reply.finish)
        content = {"content": {"role": "model", "parts": parts}} if parts else {}
        return {
            "candidates": [{"index": 0, "finishReason": finish, **content}],
            "usageMetadata": {
                "promptTokenCount": usage.input_tokens,
                "candidatesTokenCount": usage.output_tokens - reply.thinking_tokens,
                "thoughtsTokenCount": reply.thinking_tokens,
                "totalTokenCount": usage.input_tokens + usage.output_tokens,
            },
        }

    def create_events(self, body, response):
        (candidate,) = response["candidates"]
        parts = candidate.get("content", {}).get("parts", [])
        for part in parts[:-1]:
            yield {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]}
        last = {"content": {"role": "model", "parts": parts[-1:]}} if parts else {}
        yield response | {"candidates": [candidate | last]}
