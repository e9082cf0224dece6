"""Creating and removing containers, and running commands in them. An image needs only bash."""

import contextlib
import re
import socket
import struct
import threading
import time
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import docker
from docker.errors import APIError
from docker.models.containers import Container

from rsi.core.errors import InfrastructureError
from rsi.sandbox.docker import orphan_cleanup
from rsi.sandbox.worker.clock import JobClock, split_stat
from rsi.sandbox.worker.messages import RawResult
from rsi.sandbox.worker.resource_monitor import MAX_OUTPUT_BYTES, OutputBuffer, create_exit_response
from rsi.sandbox.worker_client import SupervisorKilledError, WorkerError

INTERNAL_TIMEOUT = 300
_FRAME_HEADER = struct.Struct("!BxxxI")
_STDERR = 2
# For each line of input: the stat line of every other process, then of their threads, then an empty line.
_SAMPLE_PROCESSES = """
while read -r; do
  for path in /proc/[0-9]*/stat /proc/[0-9]*/task/*/stat; do
    [[ $path != /proc/$$/* ]] && read -r stat < "$path" && echo "$path $stat"
  done
  echo
done
"""
_STAT = re.compile(r"(?m)^/proc/\d+(/task/\d+)?/stat .*(\) \w(?: -?\d+){14,})$")
SAMPLE_SECONDS = 0.1
SAMPLER_TIMEOUT = 30
_START_MARKER = "+"
_MIN_ENGINE_EXIT_CODE = 126  # from here up, an exit status may come from the engine


class ContainerStream:
    """A container's standard streams, on the engine's hijacked HTTP connection."""

    def __init__(self, attached: Any) -> None:
        self._attached = attached  # it keeps the HTTP response, and so the socket, alive
        self.socket: socket.socket = getattr(attached, "_sock", attached)
        self.errors = b""
        self._remaining = 0

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes of standard output, or b"" at its end."""
        while not self._remaining:
            header = self._read_buffered(_FRAME_HEADER.size)
            if len(header) < _FRAME_HEADER.size:
                return b""
            stream_id, length = _FRAME_HEADER.unpack(header)
            if stream_id == _STDERR:
                self.errors = self.errors[-2000:] + self._read_buffered(length)
            else:
                self._remaining = length
        data = self._read_buffered(min(size, self._remaining))
        self._remaining -= len(data)
        return data

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self._attached._response.close()
        self.socket.close()

    def _read_buffered(self, size: int) -> bytes:
        # Through the response's buffer, which may hold output that came with the HTTP headers.
        return bytes(self._attached._response.raw._fp.fp.read(size))


def attach_stream(container: Container) -> ContainerStream:
    return ContainerStream(container.attach_socket(params=dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)))


class Deadline:
    """Applies a JobClock to a command in a container, from a thread that samples the container's /proc."""

    def __init__(self, container: Container, timeout: float) -> None:
        self.exceeded_limit: str | None = None
        self._container, self._timeout = container, timeout
        self._closed = threading.Event()

    @contextlib.contextmanager
    def enforce(self, stream: ContainerStream) -> Iterator[None]:
        """Shut down `stream` when a limit is exceeded."""
        threading.Thread(target=self._monitor_clock, args=(stream,), daemon=True).start()
        try:
            yield
        finally:
            self._closed.set()

    def _monitor_clock(self, stream: ContainerStream) -> None:
        clock = JobClock(self._timeout)
        with contextlib.closing(self._read_samples()) as samples:
            interval = min(self._timeout / 10, 1)  # most commands end sooner, and need no sampler
            while not self._closed.wait(interval):
                # If the job killed the sampler or left no process for it, the empty samples make a wall clock.
                matches = _STAT.findall(next(samples, ""))
                processes = [split_stat(line) for thread, line in matches if not thread]
                clock.add_sample(processes, [split_stat(line) for thread, line in matches if thread])
                if limit := clock.get_exceeded_limit():
                    self.exceeded_limit = limit
                    with contextlib.suppress(OSError):
                        stream.socket.shutdown(socket.SHUT_RDWR)
                    return
                interval = min(max(SAMPLE_SECONDS, self._timeout / 1000), 1)

    def _read_samples(self) -> Generator[str]:
        assert self._container.client
        api = self._container.client.api
        with contextlib.suppress(OSError):
            command = ["bash", "-c", _SAMPLE_PROCESSES]
            execution = api.exec_create(str(self._container.id), command, stdin=True, user="0")
            with contextlib.closing(ContainerStream(api.exec_start(execution["Id"], socket=True))) as stream:
                stream.socket.settimeout(SAMPLER_TIMEOUT)
                while True:
                    stream.socket.sendall(b"\n")
                    sample = bytearray(b"\n")
                    while not sample.endswith(b"\n\n"):
                        if not (data := stream.read(1 << 16)) or len(sample) > MAX_OUTPUT_BYTES:
                            return
                        sample += data
                    yield sample.decode(errors="replace")


class ContainerManager:
    """Creates containers with an owner label, by which `close` or the cleanup process removes them."""

    def __init__(self, client: docker.DockerClient) -> None:
        self.client = client
        self._owner = uuid.uuid4().hex
        self._cleanup_process = orphan_cleanup.start_cleanup_process(self._owner)
        self._lock = threading.Lock()

    def create(
        self, image: str, command: Sequence[str] | None, security_options: Sequence[str] = (), **options: Any
    ) -> Container:
        with self._lock:
            if self._cleanup_process.returncode is not None:
                raise InfrastructureError("the sandbox was closed")
            return self.client.containers.create(
                image,
                list(command) if command else None,
                labels={orphan_cleanup.OWNER_LABEL: self._owner},
                security_opt=["no-new-privileges", *security_options],
                log_config=docker.types.LogConfig(type="none"),
                use_config_proxy=False,
                **options,
            )

    @contextlib.contextmanager
    def run_container(self, image: str, command: Sequence[str] | None, **options: Any) -> Iterator[Container]:
        container = self.create(image, command, **options)
        try:
            container.start()
            yield container
        finally:
            self.remove(container)

    def remove(self, container: Container) -> None:
        orphan_cleanup.remove_container(self.client.api, str(container.id))

    def close(self) -> None:
        with self._lock:
            if self._cleanup_process.returncode is None:
                orphan_cleanup.remove_owned_containers(self.client.api, self._owner)
                self._cleanup_process.kill()
                self._cleanup_process.communicate()
                self.client.close()


def execute_script(container: Container, script: str, variables: dict[str, str], timeout: float) -> RawResult:
    """Run the bash `script` as root, and return its result in the worker's format."""
    output = OutputBuffer()
    outcome = _execute_bash(container, [script], variables, timeout, output.add)
    if isinstance(outcome, int) and outcome >= _MIN_ENGINE_EXIT_CODE:
        execute_cleanup_script(container, "true")  # raises if an engine shutdown killed the command
    return create_exit_response(outcome, output)


def execute_cleanup_script(container: Container, script: str, *arguments: str) -> bytes:
    """Run an internal `script` in a container that a job may have damaged, and return its output."""
    data = bytearray()
    try:
        outcome = _execute_bash(container, [script, "bash", *arguments], {}, INTERNAL_TIMEOUT, data.extend)
    except (APIError, WorkerError) as error:
        raise SupervisorKilledError(f"the container stopped working: {error}") from error
    if isinstance(outcome, int) and outcome >= _MIN_ENGINE_EXIT_CODE:
        raise SupervisorKilledError("the container stopped")
    return bytes(data)


def _execute_bash(
    container: Container,
    script: list[str],
    variables: dict[str, str],
    timeout: float,
    on_output: Callable[[bytes], None],
) -> int | str:
    assert container.client
    api = container.client.api
    command = ["bash", "-c", f"printf {_START_MARKER}; exec 2>&1; {script[0]}", *script[1:]]
    execution = api.exec_create(str(container.id), command, user="0", environment=variables)
    deadline = Deadline(container, timeout)
    with contextlib.closing(ContainerStream(api.exec_start(execution["Id"], socket=True))) as stream:
        stream.socket.settimeout(INTERNAL_TIMEOUT)
        if (first_byte := stream.read(1)) != _START_MARKER.encode():
            raise WorkerError(f"the command did not start: {(first_byte + stream.read(1000)).decode(errors='replace')}")
        stream.socket.settimeout(None)
        with deadline.enforce(stream):
            if limit := _forward_output(stream, on_output) or deadline.exceeded_limit:
                return limit
            # The command may have closed its output and still be running.
            while (state := api.exec_inspect(execution["Id"]))["Running"]:
                if deadline.exceeded_limit:
                    return deadline.exceeded_limit
                time.sleep(0.02)
    if state["ExitCode"] is None:
        raise WorkerError("the engine lost the command's exit status")
    return int(state["ExitCode"])


def _forward_output(stream: ContainerStream, on_output: Callable[[bytes], None]) -> str | None:
    """Pass the output of `stream` to `on_output`. Return "output" if it exceeds the output limit."""
    size = 0
    while data := stream.read(1 << 16):
        on_output(data)
        size += len(data)
        if size > MAX_OUTPUT_BYTES:
            return "output"
    return None
