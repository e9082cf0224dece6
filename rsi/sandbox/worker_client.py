"""The host's client for one worker."""

import contextlib
import json
import pickle
import socket
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate, pairwise

from rsi.sandbox.worker.clock import get_wall_limit
from rsi.sandbox.worker.framing import LENGTH_PREFIX
from rsi.sandbox.worker.messages import RawResult, Request, ResponseHeader, Setup

# In import order.
_MODULES = "framing relay filesystem clock resource_monitor runner bytecode pytest_session preload supervisor server"
_PACKAGE = files("rsi.sandbox.worker")
WORKER_SOURCES = {name: (_PACKAGE / f"{name}.py").read_text("utf-8") for name in _MODULES.split()}
TRACEBACKS_SOURCE = (_PACKAGE / "tracebacks.py").read_text("utf-8")
BOOTSTRAP = """
import pickle, sys, types
sources, setup = pickle.load(sys.stdin.buffer)
package = sys.modules["_rsi"] = types.ModuleType("_rsi")
for name, source in sources.items():
    module = sys.modules["_rsi." + name] = vars(package)[name] = types.ModuleType("_rsi." + name)
    module.__package__ = "_rsi"
    exec(compile(source, "<sandbox>", "exec"), vars(module))
sys.modules["_rsi.start"] = sys.modules["__main__"]
package.server.serve_requests(setup)
"""
START_TIMEOUT = 300
GRACE_SECONDS = 120  # added to a job's wall limit before an unresponsive worker is abandoned
_PICKLE_PROTOCOL = 4  # only the worker unpickles; its responses are JSON


class WorkerError(Exception):
    """A worker or container failed to start, exited or stopped responding. A retry may succeed."""


class SupervisorKilledError(WorkerError):
    """The job's supervisor was killed: by the job if it happens on every attempt, otherwise by the host."""


@dataclass
class WorkerConnection:
    """A started interpreter that is running BOOTSTRAP."""

    socket: socket.socket
    read: Callable[[int], bytes]
    stop: Callable[[], str]  # waits for its exit, and returns what it wrote to standard error
    setup: Setup


@dataclass
class WorkerResponse:
    result: RawResult
    reusable: bool
    workdir: bytes
    bytecode: list[bytes]


class WorkerClient:
    def __init__(self, connection: WorkerConnection) -> None:
        self._connection = connection
        self.root: str = connection.setup["root"]

    def start(self) -> None:
        """Send the worker its source code and setup, and wait until it is ready."""
        data = pickle.dumps((WORKER_SOURCES, self._connection.setup), _PICKLE_PROTOCOL)
        self._exchange_messages(data, START_TIMEOUT, message_count=1)

    def send_request(self, request: Request) -> WorkerResponse:
        data = pickle.dumps(request, _PICKLE_PROTOCOL)
        timeout = get_wall_limit(request["timeout"]) + GRACE_SECONDS
        text, workdir, codes = self._exchange_messages(LENGTH_PREFIX.pack(len(data)) + data, timeout, message_count=3)
        if not text:
            raise SupervisorKilledError("the job's supervisor was killed")
        header: ResponseHeader = json.loads(text)
        bounds = pairwise(accumulate(header["bytecode_sizes"], initial=0))
        bytecode = [codes[start:end] for start, end in bounds]
        return WorkerResponse(header["result"], header["reusable"], workdir, bytecode)

    def interrupt(self) -> None:
        """Close the worker's input. It then kills its job and exits, as it does when the host process dies."""
        with contextlib.suppress(OSError):
            self._connection.socket.shutdown(socket.SHUT_RDWR)

    def stop(self) -> str:
        """Stop the worker and return its standard error."""
        self.interrupt()
        return self._connection.stop()

    def _exchange_messages(self, data: bytes, timeout: float, message_count: int) -> list[bytes]:
        try:
            self._connection.socket.settimeout(timeout)
            self._connection.socket.sendall(data)
            sizes = (LENGTH_PREFIX.unpack(self._read_exactly(LENGTH_PREFIX.size))[0] for _ in range(message_count))
            return list(map(self._read_exactly, sizes))
        except (OSError, EOFError, ValueError) as error:
            raise WorkerError(self.stop().strip()[-2000:] or f"the worker ended ({error!r})") from error

    def _read_exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := self._connection.read(min(size - len(data), 1 << 20))):
                raise EOFError
            data += part
        return bytes(data)
