"""The Docker backend: warm workers for Python environments, and ImageJobRunner for custom images and services."""

import contextlib
import shlex
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import docker
from docker.errors import DockerException, NotFound
from docker.models.containers import Container
from docker.types import Mount

from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.core.frozen_model import compute_digest
from rsi.sandbox import agent_jobs, pip_jobs
from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.docker import agent_containers, containers, dockerfile, image_jobs, images, transport
from rsi.sandbox.protocol import AgentInstallation, Environment, ImageBuild, JobResult, SandboxJob, ShellCommand
from rsi.sandbox.settings import SandboxSettings, format_base_image
from rsi.sandbox.worker_client import BOOTSTRAP, WorkerConnection
from rsi.sandbox.worker_sandbox import NOBODY, WorkerSandbox, build_worker_variables

CONNECT_TIMEOUT = 3
REQUEST_TIMEOUT = 600
MAX_IDLE_CONNECTIONS = 256  # to the engine, for agent jobs, which occupy no worker slot
_PYTHON = f"{pip_jobs.PREFIX}/bin/python"
_CREATE_VENV = f'base=$(command -v python3) && "$base" -m venv --without-pip {pip_jobs.PREFIX} && '
_CREATE_VENV += f'PIP="$base -m pip --python {_PYTHON}" && PATH={pip_jobs.PREFIX}/bin:$PATH && '
# The base interpreter's packages, and the wheels that come with it, can hold a task's reference.
_REMOVE_BASE_PACKAGES = " && rm -rf /usr/{,local/}lib/python3*/{*-packages,ensurepip,test} /usr/share/python-wheels"


class DockerSandbox(WorkerSandbox):
    name = "docker"
    advice = "\nCheck that the Docker engine is running and has disk space."

    def __init__(self, settings: SandboxSettings) -> None:
        self._client = docker.from_env(
            timeout=REQUEST_TIMEOUT, max_pool_size=MAX_IDLE_CONNECTIONS + 4 * settings.worker_count
        )
        super().__init__(settings)
        self._manager = containers.ContainerManager(self._client)
        self._image_runner = image_jobs.ImageJobRunner(self._manager, settings)

    def get_image_id(self, environment: Environment) -> str:
        """Return the id of the image in which the jobs of `environment` run."""
        return self._get_build_id(environment)

    def close(self) -> None:
        super().close()
        self._manager.close()

    def _build_environment(self, environment: Environment) -> str:
        source = environment.image
        image = images.obtain_image(self._client, source) if source else self._build_python_image(environment)
        for service in environment.services:
            images.obtain_image(self._client, service.image)
        if _uses_custom_image(environment):
            self._image_runner.check_environment(environment, image)
        return image

    def _compute_image_digest(self, environment: Environment, build_id: str) -> str:
        """Digest the pulled images. A built image has a different id on each machine, so its inputs identify it."""
        base_image = format_base_image(self.settings.base_image, environment.python)
        sources = [environment.image or base_image, *(service.image for service in environment.services)]
        return compute_digest([images.obtain_image(self._client, name) for name in sources if isinstance(name, str)])

    def _run_job(self, job: SandboxJob, build_id: str) -> JobResult:
        run = self._image_runner.run if _uses_custom_image(job.environment) else super()._run_job
        return run(job, build_id)

    def _run_online(self, job: SandboxJob) -> JobResult:
        job = _add_pip_setup(job)
        with self._run_online_container(self._obtain_base_image(job.environment), job.variables) as container:
            return transport.run_in_container(container, job)

    def _install_agent(self, installation: AgentInstallation) -> str:
        """Commit the installation as an image, and return a stopped container that has it as a volume."""
        job = agent_containers.create_install_job(installation)
        steps = dockerfile.build_tool_steps(job.environment.tools)
        steps += dockerfile.build_npm_steps() if "node" in job.environment.tools else []
        base = self._extend_image(self._obtain_base_image(job.environment), steps)

        def create_image(tag: str) -> None:
            with self._run_online_container(base, job.variables) as container:
                agent_jobs.check_install_result(transport.run_in_container(container, job))
                container.commit(*tag.split(":"))

        key = compute_digest(base, installation, agent_jobs.LAYOUT_VERSION)
        image = images.get_or_create_image(self._client, key, create_image)
        # The engine fills an anonymous volume from the image, and removes it with the container.
        volume = Mount(agent_jobs.PREFIX, None)
        return str(self._manager.create(image, ["true"], mounts=[volume], network_mode="none").id)

    def _run_agent_job(self, job: SandboxJob, build_id: str, agent: agent_jobs.AgentResources) -> JobResult:
        # Node.js is part of the installation, so that it does not replace the task's own.
        steps = dockerfile.build_tool_steps([name for name in agent.tools if name != "node"])
        image = self._extend_image(build_id, steps)
        if _uses_custom_image(job.environment):
            relay_image = self._obtain_base_image(Environment())
            return self._image_runner.run(
                job, image, agent_containers.AgentContainers(self._manager, agent, relay_image)
            )
        resources = agent_containers.AgentContainers(self._manager, agent, build_id)
        return self._run_on_new_worker(job, lambda: self._launch_worker(job.environment, image, resources), build_id)

    def _launch_worker(
        self, environment: Environment, build_id: str, agent: agent_containers.AgentContainers | None = None
    ) -> WorkerConnection:
        setup = self._create_setup(environment, online=False, user_id=NOBODY, is_agent=bool(agent))
        limits = setup["limits"]
        container = self._manager.create(
            build_id,
            ["-c", BOOTSTRAP],
            entrypoint=[_PYTHON],
            environment=build_worker_variables(self._get_search_path(build_id)),
            user="0",
            hostname="sandbox",
            extra_hosts={"sandbox": "127.0.0.1"},
            stdin_open=True,
            network_mode="none",
            auto_remove=True,
            read_only=True,
            tmpfs=dict.fromkeys(setup["writable"], f"exec,size={limits['disk']}"),
            cap_drop=["ALL"],
            cap_add=["SETUID", "SETGID", "CHOWN"],  # the worker uses these to become nobody, and so loses them
            # The supervisor enforces the limits as in every backend. These apply between its samples.
            mem_limit=2 * limits["memory"] + 2 * limits["disk"],
            pids_limit=2 * limits["processes"],
            **(agent.mount_options if agent else {}),
        )
        relay_stack = contextlib.ExitStack()
        try:
            stream = containers.attach_stream(container)
            container.start()
            if agent:
                relay_stack.enter_context(agent.run_relay(container))
        except BaseException:
            self._manager.remove(container)
            raise
        lock = threading.Lock()

        def stop() -> str:
            with lock:
                relay_stack.close()
                self._manager.remove(container)
                stream.close()
            return stream.errors.decode(errors="replace")

        return WorkerConnection(stream.socket, stream.read, stop, setup)

    def _get_search_path(self, image: str) -> list[str]:
        settings = self._client.images.get(image).attrs["Config"].get("Env") or ()
        return [part for line in settings if line.startswith("PATH=") for part in line[5:].split(":")]

    def _build_python_image(self, environment: Environment) -> str:
        job = _add_pip_setup(pip_jobs.create_install_job(environment), _REMOVE_BASE_PACKAGES)
        base = self._extend_image(self._obtain_base_image(environment), dockerfile.build_tool_steps(environment.tools))

        def create_image(tag: str) -> None:
            with self._run_online_container(base, job.variables) as container:
                pip_jobs.get_output_file(transport.run_in_container(container, job))
                containers.execute_cleanup_script(container, "rm -rf /app /solution /logs /tmp/.rsi")
                path = ":".join([f"{pip_jobs.PREFIX}/bin", *self._get_search_path(base), "/usr/bin", "/bin"])
                container.commit(*tag.split(":"), changes=f"ENV PATH={path}")  # Podman ignores `conf`

        return images.get_or_create_image(self._client, compute_digest(base, job.command), create_image)

    def _obtain_base_image(self, environment: Environment) -> str:
        """Return the id of the base image with the Python version of `environment`."""
        name = format_base_image(self.settings.base_image, environment.python)
        try:
            image = images.obtain_image(self._client, name)
        except EnvironmentSetupError as error:
            if name != format_base_image(self.settings.base_image, None):
                raise EnvironmentSetupError(f"it needs Python {environment.python}, but {error}") from error
            raise InfrastructureError(f"sandbox.image: {error}") from error  # not caused by a task
        if environment.python:
            check = ShellCommand(command=shlex.join(dockerfile.build_python_check(environment.python, name)))
            result = self._image_runner.run(SandboxJob(environment=Environment(), command=check), image)
            if result.exit_code != 0:
                advice = "unset sandbox.image and RSI_SANDBOX_IMAGE, or use {python} for the version in the image name"
                raise EnvironmentSetupError(f"{result.output.strip()}; {advice}")
        return image

    def _extend_image(self, image: str, steps: Sequence[str]) -> str:
        if not steps:
            return image
        text = "\n".join([f"FROM {image}", "USER 0", *steps])
        variables = pip_jobs.get_host_pip_variables()
        proxies = {name: value for name, value in variables.items() if name.lower().endswith("_proxy")}
        with tempfile.TemporaryDirectory(prefix="rsi-") as context:
            Path(context, "Dockerfile").write_text(text, encoding="utf-8")
            build = ImageBuild(context=snapshot_directory(Path(context)), args=proxies)
            return images.obtain_image(self._client, build)

    @contextlib.contextmanager
    def _run_online_container(self, image: str, variables: dict[str, str]) -> Iterator[Container]:
        is_local = self._client.api.base_url == "http+docker://localhost"
        paths = map(str, pip_jobs.list_referenced_paths(variables) if is_local else ())
        mounts = [Mount(path, path, "bind", read_only=True) for path in paths]
        with self._manager.run_container(
            image,
            image_jobs.IDLE_COMMAND,
            entrypoint=[""],
            stdin_open=True,
            network_mode=images.select_build_network(self._client),
            mounts=mounts,
            # SELinux denies reading a bind mount unless it is relabelled, which would modify the user's files.
            security_options=["label=disable"] if mounts else [],
            cap_drop=["NET_RAW", "MKNOD"],
            mem_limit=pip_jobs.BUILD_SCALE * self.settings.memory_mb << 20,
            pids_limit=pip_jobs.BUILD_SCALE * self.settings.processes,
        ) as container:
            yield container


def diagnose_docker(settings: SandboxSettings) -> str | None:
    """Return why Docker is unusable, or None. Only `auto` needs the base image: tasks may have their own."""
    try:
        client = docker.from_env(timeout=CONNECT_TIMEOUT)
    except DockerException:
        return "no Docker engine answers"
    base_image = format_base_image(settings.base_image, None)
    with contextlib.closing(client):
        try:
            if settings.backend == "auto" and not images.find_image(client, base_image):
                try:
                    client.images.get_registry_data(base_image)
                except NotFound:  # older Podman has no /distribution endpoint, so only a pull can tell
                    images.obtain_image(client, base_image)
        # DockerException comes from a credential helper that does not work.
        except OSError, DockerException, EnvironmentSetupError, InfrastructureError:
            return f"Docker cannot get the image {base_image}"
    return None


def _uses_custom_image(environment: Environment) -> bool:
    return bool(environment.image or environment.services)


def _add_pip_setup(job: SandboxJob, suffix: str = "") -> SandboxJob:
    assert isinstance(job.command, ShellCommand)
    command = ShellCommand(command=f"{_CREATE_VENV}{job.command.command}{suffix}")
    return job.model_copy(update={"command": command, "variables": pip_jobs.get_host_pip_variables()})
