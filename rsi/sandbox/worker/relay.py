"""Multiplexing an agent's loopback connections over one byte stream to the host, which runs the other end.

No host socket is mounted, so the relay needs no file permission and works with a remote Docker engine.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

MAX_CONNECTIONS = 128
_HEADER = struct.Struct("!BQH")  # frame type, connection id, payload size
_MAX_PAYLOAD_BYTES = 0xFFFF
_OPEN, _DATA, _END = range(3)


class Relay:
    """One end of the stream. The sandbox's end accepts connections, and the host's end opens one for each."""

    def __init__(self, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> None:
        self._read, self._write = read, write
        self._write_lock = threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._connections: dict[int, tuple[socket.socket, threading.Event]] = {}  # the event is set by _END

    def accept_connections(self, listener: socket.socket) -> None:
        connection_id = 0
        while True:
            self._slots.acquire()
            connection = listener.accept()[0]
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection_id += 1
            self._add_connection(connection_id, connection)

    def receive_frames(self, connect: Callable[[], socket.socket] | None = None) -> None:
        """Deliver frames until the stream ends. The host's end passes `connect`, whose errors propagate."""
        try:
            while frame := self._read_frame():
                frame_type, connection_id, payload = frame
                if connection_id in self._connections:
                    self._deliver_frame(frame_type, connection_id, payload)
                elif frame_type == _OPEN and connect:
                    self._slots.acquire()
                    self._add_connection(connection_id, connect())
        finally:
            for connection_id in list(self._connections):
                self._end_connection(connection_id, socket.SHUT_RDWR)

    def _deliver_frame(self, frame_type: int, connection_id: int, payload: bytes) -> None:
        if frame_type == _END:
            self._end_connection(connection_id, socket.SHUT_WR)
        elif frame_type == _DATA:
            with contextlib.suppress(OSError):  # the peer has closed, which _forward_data reports
                self._connections[connection_id][0].sendall(payload)

    def _end_connection(self, connection_id: int, direction: int) -> None:
        connection, ended = self._connections.pop(connection_id)
        with contextlib.suppress(OSError):
            connection.shutdown(direction)
        ended.set()

    def _add_connection(self, connection_id: int, connection: socket.socket) -> None:
        ended = threading.Event()
        self._connections[connection_id] = connection, ended
        self._send_frame(_OPEN, connection_id)  # the sandbox's end ignores the host's
        threading.Thread(target=self._forward_data, args=(connection_id, connection, ended), daemon=True).start()

    def _forward_data(self, connection_id: int, connection: socket.socket, ended: threading.Event) -> None:
        with connection:
            with contextlib.suppress(OSError):
                while data := connection.recv(_MAX_PAYLOAD_BYTES):
                    self._send_frame(_DATA, connection_id, data)
            self._send_frame(_END, connection_id)
            ended.wait()
        self._slots.release()

    def _send_frame(self, frame_type: int, connection_id: int, payload: bytes = b"") -> None:
        with self._write_lock, contextlib.suppress(OSError):  # receive_frames handles the end of the stream
            self._write(_HEADER.pack(frame_type, connection_id, len(payload)) + payload)

    def _read_frame(self) -> tuple[int, int, bytes] | None:
        with contextlib.suppress(OSError, EOFError, ValueError):
            frame_type, connection_id, size = _HEADER.unpack(self._read_exactly(_HEADER.size))
            return frame_type, connection_id, self._read_exactly(size)
        return None

    def _read_exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self._read(size - len(data))):
                raise EOFError
            data += part
        return data


def start_relay(port: int, read: Callable[[int], bytes], write: Callable[[bytes], object]) -> threading.Thread:
    """Listen on `port` of the sandbox's loopback, and return the thread that runs until the stream ends."""
    listener, relay = socket.create_server(("127.0.0.1", port)), Relay(read, write)
    receiver = threading.Thread(target=relay.receive_frames, daemon=True)
    receiver.start()
    threading.Thread(target=relay.accept_connections, args=(listener,), daemon=True).start()
    return receiver
