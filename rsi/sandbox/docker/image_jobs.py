"""Running jobs in a task's own image, with a new container for each job."""

import contextlib
import shlex
import time
from collections.abc import Iterator
from typing import Any

from docker.errors import APIError
from docker.models.containers import Container
from docker.types import Ulimit

from rsi.core.errors import EnvironmentSetupError
from rsi.core.frozen_model import compute_digest
from rsi.sandbox import agent_jobs
from rsi.sandbox.docker import containers, images
from rsi.sandbox.docker.agent_containers import AgentContainers
from rsi.sandbox.docker.containers import ContainerManager
from rsi.sandbox.docker.transport import run_in_container
from rsi.sandbox.job_encoding import PRIVATE_DIRECTORY, SOLUTION_DIRECTORY, create_script_job
from rsi.sandbox.protocol import Environment, JobResult, SandboxJob, Service, ShellCommand
from rsi.sandbox.settings import SandboxSettings
from rsi.sandbox.worker_client import WorkerError

IDLE_COMMAND = ("bash", "-c", "read")  # waits on an input that never ends
SERVICE_TIMEOUT = 30
UNDECLARED_SERVICE_TIMEOUT = 3  # for a service that declares neither a health check nor a port
_TCP_LISTEN_STATE = "0A"


class ScriptFailedError(Exception):
    def __init__(self, result: JobResult) -> None:
        self.result = result


class ImageJobRunner:
    def __init__(self, manager: ContainerManager, settings: SandboxSettings) -> None:
        self._manager, self._settings = manager, settings

    def check_environment(self, environment: Environment, image: str) -> None:
        """Start `environment` once, so that a startup failure is never mistaken for a failing program."""
        tool_check = "".join(f"command -v {shlex.quote(tool)} && " for tool in environment.tools) + "true"
        try:
            result = self.run(SandboxJob(environment=environment, command=ShellCommand(command=tool_check)), image)
        except (WorkerError, APIError) as error:
            if isinstance(error, APIError) and not error.is_client_error():
                raise
            raise EnvironmentSetupError(f"its containers do not keep running; images need bash ({error})") from error
        if result.exit_code != 0:
            raise EnvironmentSetupError(f"its image lacks one of {', '.join(environment.tools)}: {result.output}")

    def run(self, job: SandboxJob, image: str, agent: AgentContainers | None = None) -> JobResult:
        if not (job.script or job.environment.assets):
            with self._start_containers(job.environment, image, agent) as container:
                return run_in_container(container, job)
        environment = job.environment.model_copy(update={"assets": None})
        remaining_job = job.model_copy(update={"changes": {}, "script": None, "environment": environment})
        with contextlib.ExitStack() as stack:
            reusable: list[Container] = []

            def create_image(tag: str) -> None:
                container = stack.enter_context(self._start_containers(job.environment, image))
                # With nothing left running, it is as a new container of the committed image would be.
                if _commit_program(container, job, tag) and not (job.keep_changes or environment.services or agent):
                    reusable.append(container)

            key = compute_digest(image, job.environment, job.changes, job.script)
            try:
                program_image = images.get_or_create_image(self._manager.client, key, create_image)
            except ScriptFailedError as failure:
                return failure.result
            if reusable:
                return run_in_container(reusable[0], remaining_job)
        return self.run(remaining_job, program_image, agent)

    @contextlib.contextmanager
    def _start_containers(
        self, environment: Environment, image: str, agent: AgentContainers | None = None
    ) -> Iterator[Container]:
        """Yield the main container. Services share its loopback-only network, where their names resolve."""
        names = dict.fromkeys(("sandbox", *(service.name for service in environment.services)), "127.0.0.1")
        options: dict[str, Any] = {"environment": environment.variables, "hostname": "sandbox", "extra_hosts": names}
        options |= agent.mount_options if agent else {}
        limits = _build_limits(agent_jobs.scale_limits(self._settings) if agent else self._settings)
        if not environment.image:
            options["entrypoint"] = [""]
        # The engine takes half of a container's start to set up even an empty network. All that it adds is /etc/hosts,
        # which the job can write itself unless something else runs first.
        if not (
            agent or environment.services or self._manager.client.images.get(image).attrs["Config"].get("Entrypoint")
        ):
            options["network_disabled"] = True
        with contextlib.ExitStack() as stack:
            options |= {"stdin_open": True, "network_mode": "none", **limits}
            main = stack.enter_context(self._manager.run_container(image, IDLE_COMMAND, **options))
            for service in environment.services:
                ports, service_image = _list_ports(main), images.obtain_image(self._manager.client, service.image)
                options = {"environment": service.variables, "network_mode": f"container:{main.id}", **limits}
                container = stack.enter_context(self._manager.run_container(service_image, service.command, **options))
                _wait_for_service(service, container, main, ports)
            if agent:
                stack.enter_context(agent.run_relay(main))
            yield main


def _build_limits(settings: SandboxSettings) -> dict[str, Any]:
    memory, disk = settings.memory_mb << 20, settings.disk_mb << 20
    return {
        "mem_limit": memory,
        "memswap_limit": memory,
        "pids_limit": settings.processes,
        "ulimits": [Ulimit(name="fsize", soft=disk, hard=disk), Ulimit(name="core", soft=0, hard=0)],
        "cap_drop": ["NET_RAW", "MKNOD"],
    }


def _commit_program(container: Container, job: SandboxJob, tag: str) -> bool:
    """Apply the job's program, commit it as `tag`, and return whether `container` is idle again."""
    empty_job = SandboxJob(environment=job.environment, changes=job.changes, command=ShellCommand(command=""))
    setup_job = create_script_job(job, job.script) if job.script else empty_job
    result = run_in_container(container, setup_job, job.script.folder if job.script else None)
    if result.exit_code != 0:
        raise ScriptFailedError(JobResult(ended="script_failed", exit_code=result.exit_code, output=result.output))
    cleanup_script = f"rm -rf {SOLUTION_DIRECTORY} {PRIVATE_DIRECTORY} /dev/shm/*; echo /proc/[0-9]*"
    processes = containers.execute_cleanup_script(container, cleanup_script).split()
    container.commit(*tag.split(":"))
    return len(processes) == 2  # PID 1 and the cleanup script


def _list_ports(main: Container) -> set[int]:
    table = containers.execute_script(main, 'echo "$(</proc/net/tcp)"; echo "$(</proc/net/tcp6)"', {}, 60)["output"]
    rows = (line.split() for line in table.splitlines())
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3:4] == [_TCP_LISTEN_STATE]}


def _wait_for_service(service: Service, container: Container, main: Container, ports: set[int]) -> None:
    """Wait until `service` is healthy or listens on a port that is not in `ports`."""
    declares_readiness = any(container.attrs["Config"].get(key) for key in ("ExposedPorts", "Healthcheck"))
    deadline = time.monotonic() + (SERVICE_TIMEOUT if declares_readiness else UNDECLARED_SERVICE_TIMEOUT)
    while time.monotonic() < deadline:
        container.reload()
        state = container.attrs["State"]
        if not state["Running"] and state["ExitCode"]:
            raise WorkerError(f"the service {service.name} stopped with status {state['ExitCode']}")
        if not state["Running"] or container.health == "healthy" or _list_ports(main) - ports:
            return
        time.sleep(0.1)
