"""Length-prefixed messages between the host and the worker."""

import os
import struct

LENGTH_PREFIX = struct.Struct("!Q")
REQUEST_DESCRIPTOR, RESPONSE_DESCRIPTOR = 0, 1


def receive_message() -> bytearray:
    """Read one message without buffering, so that no process consumes part of the next one."""
    (size,) = LENGTH_PREFIX.unpack(_read_exactly(LENGTH_PREFIX.size))
    return _read_exactly(size)


def send_messages(*messages: bytes) -> None:
    with open(RESPONSE_DESCRIPTOR, "wb", closefd=False) as stream:
        stream.write(b"".join(LENGTH_PREFIX.pack(len(message)) + message for message in messages))


def _read_exactly(size: int) -> bytearray:
    data = bytearray(size)
    remaining = memoryview(data)
    while remaining:
        count = os.readv(REQUEST_DESCRIPTOR, [remaining])
        if not count:
            raise EOFError
        remaining = remaining[count:]
    return data
