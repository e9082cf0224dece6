"""The HTTP transport under LiteLLM: it turns TCP keep-alive on and records each response as it is read."""

import socket
from collections.abc import Iterator
from typing import Any, override

import httpx

from rsi.models.exchange import CURRENT_EXCHANGE, Exchange

KEEPALIVE_SECONDS = 30  # NAT gateways and load balancers drop a connection that is idle for a few minutes
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009 (macOS)


class RecordingTransport(httpx.BaseTransport):
    """Delegates to a client, because httpx ignores the proxy variables for a client that is given a transport."""

    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    @override
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["trace"] = _enable_keepalive
        response = self._client.send(request, stream=True, follow_redirects=False)
        exchange = CURRENT_EXCHANGE.get(None) or Exchange()
        exchange.status = response.status_code
        headers = response.headers.copy()
        headers.pop("content-encoding", None)  # `_RecordedStream` yields decoded bytes
        return httpx.Response(response.status_code, headers=headers, stream=_RecordedStream(response, exchange))


class _RecordedStream(httpx.SyncByteStream):
    def __init__(self, response: httpx.Response, exchange: Exchange) -> None:
        self._response, self._exchange = response, exchange

    @override
    def __iter__(self) -> Iterator[bytes]:
        for data in self._response.iter_bytes():
            self._exchange.body += data
            yield data

    @override
    def close(self) -> None:
        self._response.close()


def _enable_keepalive(event_name: str, info: dict[str, Any]) -> None:
    if event_name.endswith(".connect_tcp.complete"):
        connection = info["return_value"].get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, KEEPALIVE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
