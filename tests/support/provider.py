"""A model provider on loopback. It speaks Messages, Chat Completions and Responses, streamed or not.

    with LoopbackProvider([ErrorResponse(429), ProviderReply("hello")]) as provider:  # the last entry repeats
    with LoopbackProvider(model, latency=1, faults=create_fault_injector(0.2)) as provider:  # any Model behind it

Use `provider.url` as `model.api_base` for `anthropic/...` and `openai/...` names, and KEY as the key.
"""

import json
import random
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rsi.core.frozen_model import compute_digest
from rsi.models.protocol import TokenUsage
from tests.support.dialects.chat import ChatCompletions
from tests.support.dialects.common import ProviderReply, RejectedRequestError
from tests.support.dialects.messages import Messages
from tests.support.dialects.minimal import Gemini, Ollama
from tests.support.dialects.responses import Responses

__all__ = [
    "KEY",
    "ErrorResponse",
    "HangingResponse",
    "LoopbackProvider",
    "PartialStream",
    "ProviderReply",
    "RawResponse",
    "StreamError",
    "TruncatedResponse",
    "create_fault_injector",
]

KEY = "sk-loopback-0123456789abcdef"


@dataclass
class ErrorResponse:
    status: int
    message: str = "injected fault"
    retry_after: float | str | None = None
    code: str | None = None


class StreamError(ErrorResponse):
    """Status 200, and this error as the only event of the stream."""


@dataclass
class PartialStream:
    """The first `event_count` events of the answer, then a clean end of the body."""

    reply: ProviderReply
    event_count: int


@dataclass
class RawResponse:
    """A body in no dialect, as a proxy may send."""

    body: str | dict
    status: int = 200


class HangingResponse:
    """No answer until the server closes."""


class TruncatedResponse:
    """Status 200, and a body that ends before its stated length."""


@dataclass
class ReceivedRequest:
    path: str
    headers: dict
    body: dict = field(repr=False)


def create_fault_injector(rate, seed=0, kinds=None):
    """Return a `faults` function for LoopbackProvider that fails the fraction `rate` of requests."""
    rng = random.Random(seed)
    kinds = kinds or [
        ErrorResponse(429, retry_after=0),
        ErrorResponse(500),
        ErrorResponse(529, retry_after=0),
        HangingResponse(),
        TruncatedResponse(),
    ]
    return lambda number: rng.choice(kinds) if rng.random() < rate else None


class LoopbackProvider:
    """`replies` is a script, a Model, or a function from a ModelRequest to a ProviderReply.

    A provider never sees `ModelRequest.draw`, so a Model behind it answers equal prompts equally. With `vary=True` it
    draws anew each time that it answers the same prompt, as a real model does; the replies then depend on order.

    Each reply starts with `thinking_tokens` of reasoning, billed as output. If the request's output limit cannot hold
    them and the answer, the reply is cut off with no text and no tool call, and `truncated_count` is incremented.
    `latency` is the seconds before a response starts, and `event_delay` the seconds before each event of a stream.
    """

    def __init__(
        self, replies, *, latency=0.0, faults=None, key=KEY, vary=False, keep=True, thinking_tokens=0, event_delay=0.0
    ):
        self.requests = []  # ReceivedRequest objects, unless keep=False
        self.rejected = []  # why requests were malformed
        self.received = 0
        self.most_in_flight = 0
        self.truncated_count = 0
        self.billed = TokenUsage()  # the tokens of every answer
        self._replies, self._latency, self._faults, self._key = replies, latency, faults, key
        self._vary, self._keep, self._thinking_tokens = vary, keep, thinking_tokens
        self._in_flight = self._script_index = 0
        self._prompt_counts = Counter()
        self._dialects = {
            "messages": Messages(),
            "completions": ChatCompletions(),
            "responses": Responses(),
            "chat": Ollama(),
            "streamGenerateContent": Gemini(),
        }
        self.event_delay = event_delay
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, received_request):
        """Return the status, headers and body (a list for a stream), or a HangingResponse or TruncatedResponse."""
        with self._lock:
            self.received += 1
            self.requests += [received_request] if self._keep else []
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            fault = self._faults(self.received) if self._faults else None
        try:
            self._closed.wait(self._latency)
            return self._respond(received_request, fault)
        finally:
            with self._lock:
                self._in_flight -= 1

    def _respond(self, received_request, fault):
        endpoint = re.split("[/:]", received_request.path)[-1]
        if endpoint == "count_tokens":
            return 200, {}, self._dialects["messages"].count_tokens(received_request.body)
        dialect = self._dialects.get(endpoint)
        if dialect is None:
            return 404, {}, {"error": {"message": f"no route {received_request.path}"}}
        if self._key and dialect.get_api_key(received_request.headers) != self._key:
            return 401, {}, dialect.create_error(401, f"invalid key {dialect.get_api_key(received_request.headers)}")
        try:
            dialect.validate_request(received_request.body)
        except RejectedRequestError as reason:
            self.rejected.append(str(reason))
            return 400, {}, dialect.create_error(400, str(reason))
        request = dialect.parse_request(received_request.body)
        reply = fault or self._get_reply(request)
        if isinstance(reply, StreamError):
            return _encode_stream(dialect, [dialect.create_error_event(reply.status, reply.message, reply.code)])
        if isinstance(reply, ErrorResponse):
            headers = {} if reply.retry_after is None else {"Retry-After": str(reply.retry_after)}
            return reply.status, headers, dialect.create_error(reply.status, reply.message, reply.code)
        if isinstance(reply, RawResponse):
            return reply.status, {}, reply.body
        if isinstance(reply, HangingResponse):
            self._closed.wait()
        event_count = None
        if isinstance(reply, PartialStream):
            reply, event_count = reply.reply, reply.event_count
        if not isinstance(reply, ProviderReply):
            return reply
        with self._lock:
            reply = self._add_thinking(reply, request.max_tokens)
            usage = reply.usage or dialect.count_usage(received_request.body, reply)
            self.billed += usage
            response = dialect.create_response(received_request.body, reply, usage)
        if dialect.is_streamed(received_request.body):
            return _encode_stream(dialect, list(dialect.create_events(received_request.body, response))[:event_count])
        return 200, {}, response

    def _add_thinking(self, reply, max_tokens):
        if not self._thinking_tokens or reply == ProviderReply():  # an empty answer stands for an outage
            return reply
        reply = replace(reply, thinking_tokens=self._thinking_tokens)
        if reply.output_tokens <= max_tokens:
            return reply
        self.truncated_count += 1
        return ProviderReply(finish="length", thinking_tokens=max_tokens)

    def _get_reply(self, request):
        if isinstance(self._replies, list):
            with self._lock:
                self._script_index += 1
                return self._replies[min(self._script_index, len(self._replies)) - 1]
        if callable(self._replies):
            return self._replies(request)
        if self._vary:
            with self._lock:
                self._prompt_counts[prompt := compute_digest(request.messages)] += 1
                request = request.model_copy(update={"draw": str(self._prompt_counts[prompt])})
        reply = self._replies.complete(request)
        if reply.finish == "overflow":
            return ErrorResponse(400, "prompt is too long")
        return ProviderReply(
            reply.text, [(call.name, call.arguments) for call in reply.tool_calls], finish=reply.finish
        )


def _encode_stream(dialect, events):
    return 200, {"Content-Type": dialect.content_type}, [dialect.encode_event(event) for event in events]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            response = self.server.provider.serve(ReceivedRequest(self.path.partition("?")[0], headers, body))
        except Exception as error:  # a bug in the model behind the server: show it, and have it not retried
            response = 400, {}, {"error": {"message": f"the loopback provider raised {error!r}"}}
        if isinstance(response, tuple):
            (self._send_stream if isinstance(response[2], list) else self._send)(*response)
            return
        self.close_connection = True
        if isinstance(response, TruncatedResponse):
            self._send(200, {}, '{"id": "cut', missing=500)

    def do_GET(self):
        self._send(404, {}, {"error": {"message": f"no route {self.path}"}})

    def _send_stream(self, status, headers, events):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for data in [*(event.encode() for event in events), b""]:
            if delay := self.server.provider.event_delay:
                time.sleep(delay)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _send(self, status, headers, body, missing=0):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data) + missing,
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
