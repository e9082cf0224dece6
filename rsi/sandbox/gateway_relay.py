"""The host's end of an agent job's relay, which connects to one gateway socket and to nothing else."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from rsi.core.errors import InfrastructureError
from rsi.sandbox.worker.relay import Relay

STOP_TIMEOUT = 5  # the receiver may be blocked on a gateway that does not read


class GatewayRelay:
    def __init__(self, gateway_socket: Path) -> None:
        self.is_used = False  # whether the agent has opened a connection
        self._gateway_socket = gateway_socket
        self._error: str | None = None

    @contextlib.contextmanager
    def serve_stream(self, stream: socket.socket, read: Callable[[int], bytes]) -> Iterator[None]:
        """Relay the connections that are multiplexed on `stream` until the block ends."""
        finished = threading.Event()

        def shut_down_stream() -> None:
            with contextlib.suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

        def receive_frames() -> None:
            try:
                Relay(read, stream.sendall).receive_frames(self._connect_gateway)
                self._error = None if finished.is_set() else "the relay process ended"
            except OSError as error:
                self._error = str(error)
            shut_down_stream()

        receiver = threading.Thread(target=receive_frames, daemon=True)
        receiver.start()
        try:
            yield
        finally:
            finished.set()
            shut_down_stream()
            receiver.join(STOP_TIMEOUT)

    def raise_error(self) -> None:
        """Raise InfrastructureError if the relay failed, so that the failure is not attributed to the agent."""
        if self._error:
            raise InfrastructureError(f"the relay to the gateway socket {self._gateway_socket} failed: {self._error}")

    def _connect_gateway(self) -> socket.socket:
        self.is_used = True
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self._gateway_socket))
        except OSError:
            connection.close()
            raise
        return connection
