"""The gateway's HTTP server, on a Unix socket."""

import json
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, override

from rsi.agents.external.gateway import chat_api, messages_api, responses_api
from rsi.agents.external.gateway.protocol import AgentRequest, HttpResponse, WireApi, create_error_response
from rsi.agents.external.gateway.session import GatewaySession
from rsi.core.errors import InputError
from rsi.models.live_model import LiveModel
from rsi.models.protocol import Model

MAX_REQUEST_BYTES = 32 * 2**20  # Anthropic's limit
MAX_CONNECTIONS = 128  # each has a thread on the host; further connections are closed
_COUNT_TOKENS_PATH = f"{messages_api.PATH}/count_tokens"
_API_BY_PATH: dict[str, WireApi] = {
    messages_api.PATH: messages_api,
    _COUNT_TOKENS_PATH: messages_api,
    responses_api.PATH: responses_api,
    chat_api.PATH: chat_api,
}


@contextmanager
def open_gateway(model: Model, *, allowance: int, instructions: str) -> Iterator[GatewaySession]:
    """Serve `model` to one rollout, within `allowance` weighted tokens, and watch its requests for `instructions`."""
    if not isinstance(model, LiveModel):
        raise InputError(f"an external agent requires a live model, got a {model.kind} one")
    with tempfile.TemporaryDirectory(prefix="rsi-gateway-") as directory:
        session = GatewaySession(model, Path(directory) / "socket", allowance, instructions)
        with _Server(session) as server:
            session.socket_path.chmod(0o666)  # for a container's user; the directory excludes the host's other users
            thread = threading.Thread(target=server.accept_connections, name="gateway", daemon=True)
            thread.start()
            try:
                yield session
            finally:
                session.close()
                server.stop_accepting()
                thread.join()
        session.wait_until_idle()


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, session: GatewaySession) -> None:
        super().__init__(str(session.socket_path), _Handler)
        self.session = session
        self.connection_slots = threading.Semaphore(MAX_CONNECTIONS)
        self._is_stopped = False

    def accept_connections(self) -> None:
        """Unlike `serve_forever`, this does not poll."""
        while not self._is_stopped:
            self.handle_request()

    def stop_accepting(self) -> None:
        self._is_stopped = True
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            connection.connect_ex(str(self.session.socket_path))  # wakes `handle_request`


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    @override
    def handle(self) -> None:
        if self.server.connection_slots.acquire(blocking=False):
            try:
                with suppress(ConnectionError):
                    super().handle()
            finally:
                self.server.connection_slots.release()

    def do_POST(self) -> None:
        length = self.headers.get("content-length", "")
        if not length.isdecimal():
            self._send_response(create_error_response(411, "a Content-Length header is required"), close=True)
        elif int(length) > MAX_REQUEST_BYTES:
            self._send_response(create_error_response(413, f"the body exceeds {MAX_REQUEST_BYTES} bytes"), close=True)
        else:
            self._send_response(self._create_response(self.rfile.read(int(length))))

    def do_GET(self) -> None:
        self._send_response(self._create_not_found_response(), close=True)

    do_HEAD = do_PUT = do_PATCH = do_DELETE = do_CONNECT = do_GET

    def _create_not_found_response(self) -> HttpResponse:
        return create_error_response(404, f"the gateway serves only POST to {', '.join(_API_BY_PATH)}")

    def _create_response(self, content: bytes) -> HttpResponse:
        path, _, query = self.path.partition("?")
        if path not in _API_BY_PATH:
            return self._create_not_found_response()
        try:
            body = json.loads(content)
        except (ValueError, RecursionError) as error:
            return create_error_response(400, f"the body is not valid JSON: {error}")
        headers = {name.lower(): ",".join(self.headers.get_all(name, ())) for name in self.headers}
        valid_headers = {name: value for name, value in headers.items() if value.isascii() and value.isprintable()}
        request = AgentRequest(_API_BY_PATH[path], body, valid_headers, query, len(content))
        return self.server.session.serve_request(request, path == _COUNT_TOKENS_PATH, self._is_connected)

    def _is_connected(self) -> bool:
        try:
            return bool(self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    def _send_response(self, response: HttpResponse, *, close: bool = False) -> None:
        self.send_response(response.status)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(response.body)))
        self.send_header("x-should-retry", "false")  # for Anthropic's and OpenAI's clients: the gateway has retried
        if close:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""
