"""What a Docker job needs to run an external agent: its installation as a volume, and a relay container."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from docker.models.containers import Container

from rsi.sandbox import agent_jobs
from rsi.sandbox.agent_jobs import RUNTIME_DIRECTORY, AgentResources
from rsi.sandbox.docker.containers import INTERNAL_TIMEOUT, ContainerManager, attach_stream
from rsi.sandbox.protocol import GATEWAY_PORT, AgentInstallation, SandboxJob
from rsi.sandbox.worker_client import WORKER_SOURCES, WorkerError
from rsi.sandbox.worker_sandbox import NOBODY

_BUNDLE_SOURCE = (files("rsi.sandbox.docker") / "bundle_runtime.py").read_text("utf-8")
# The marker is written before the first frame can be: the job starts only after the host has read it.
_RELAY_SOURCE = f"""{WORKER_SOURCES["relay"]}
import os, sys
def write_output(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
receiver = start_relay({GATEWAY_PORT}, lambda size: os.read(0, size), write_output)
write_output(b"+")
receiver.join()
"""
_RELAY_MEMORY_BYTES = 256 << 20


def create_install_job(installation: AgentInstallation) -> SandboxJob:
    """Return the job that runs `installation` on a copy of the base image's runtimes."""
    bundle = shlex.join(
        ["python3", "-I", "-c", _BUNDLE_SOURCE, RUNTIME_DIRECTORY, *agent_jobs.list_tools(installation)]
    )
    variables = f'PIP="$(command -v python3) -m pip" PATH={RUNTIME_DIRECTORY}/bin:{RUNTIME_DIRECTORY}/tools:$PATH'
    return agent_jobs.create_install_job(installation, f"{bundle} && export {variables}")


@dataclass(frozen=True)
class AgentContainers:
    manager: ContainerManager
    resources: AgentResources  # its `installation_id` is the container whose volume holds the installation
    relay_image: str  # any image with Python; a task's own image may have none

    @property
    def mount_options(self) -> dict[str, Any]:
        container_id = self.resources.installation_id
        return {"volumes_from": [f"{container_id}:ro"]} if container_id else {}

    @contextlib.contextmanager
    def run_relay(self, main: Container) -> Iterator[None]:
        """Relay GATEWAY_PORT of the loopback of `main`, from a container whose processes the job cannot see."""
        container = self.manager.create(
            self.relay_image,
            ["-I", "-S", "-c", _RELAY_SOURCE],
            entrypoint=["python3"],
            user=str(NOBODY),
            stdin_open=True,
            network_mode=f"container:{main.id}",
            read_only=True,
            cap_drop=["ALL"],
            mem_limit=_RELAY_MEMORY_BYTES,
        )
        with contextlib.ExitStack() as stack:
            stack.callback(self.manager.remove, container)
            stream = stack.enter_context(contextlib.closing(attach_stream(container)))
            container.start()
            stream.socket.settimeout(INTERNAL_TIMEOUT)
            if not stream.read(1):
                raise WorkerError(f"the relay did not start: {stream.errors.decode(errors='replace')}")
            stream.socket.settimeout(None)
            with self.resources.relay.serve_stream(stream.socket, stream.read):
                yield
