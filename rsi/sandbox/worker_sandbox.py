"""The base class of the backends: it builds each environment once and runs jobs on warm workers."""

import contextlib
import logging
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tenacity
from cachetools import LRUCache

from rsi.core.errors import EnvironmentSetupError, InfrastructureError, InputError
from rsi.core.frozen_model import compute_digest
from rsi.sandbox import agent_jobs, job_encoding, pip_jobs
from rsi.sandbox.bytecode import BytecodeCache
from rsi.sandbox.gateway_relay import GatewayRelay
from rsi.sandbox.protocol import (
    AgentInstallation,
    DirectorySnapshot,
    Environment,
    JobResult,
    SandboxJob,
    Script,
    ShellCommand,
)
from rsi.sandbox.settings import SandboxSettings
from rsi.sandbox.worker.messages import Setup
from rsi.sandbox.worker.resource_monitor import SAMPLE_SECONDS
from rsi.sandbox.worker_client import WORKER_SOURCES, SupervisorKilledError, WorkerConnection, WorkerError
from rsi.sandbox.worker_pool import WorkerPool

_logger = logging.getLogger(__name__)
NOBODY = 65534
MAX_ATTEMPTS = 3
MAX_CACHE_BYTES = 256_000_000
_SIGNAL_EXIT_CODES = {128 + number for number in (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)}
_KILL_MESSAGE = "Killed: the command ended the process that supervised it.\n"
_KILL_RESULT = JobResult(ended="exit", exit_code=137, output=_KILL_MESSAGE)


class WorkerSandbox(ABC):
    name: str
    advice = ""

    def __init__(self, settings: SandboxSettings) -> None:
        self.settings = settings
        self.workers = settings.worker_count
        self._pool = WorkerPool(settings.worker_count)
        self._single_use_pool = WorkerPool(0)  # separate, so that its workers do not evict warm ones
        self._installations: dict[str, str] = {}
        self._lock = threading.Lock()
        self._locks: dict[str, threading.Lock] = {}
        self._builds: dict[str, str | EnvironmentSetupError] = {}
        self._bytecode = BytecodeCache()
        self._script_archives: LRUCache[str, bytes] = LRUCache(MAX_CACHE_BYTES, getsizeof=len)

    @abstractmethod
    def _build_environment(self, environment: Environment) -> str:
        """Build `environment` unless it is on disk, and return its build id."""

    @abstractmethod
    def _launch_worker(self, environment: Environment, build_id: str) -> WorkerConnection:
        """Start a worker in a built environment."""

    @abstractmethod
    def _run_online(self, job: SandboxJob) -> JobResult:
        """Run `job` once with network access and the host's pip configuration."""

    def _install_agent(self, installation: AgentInstallation) -> str:
        """Run `installation` unless it is on disk, and return the id by which a job mounts it."""
        raise self._create_agent_error()

    def _run_agent_job(self, job: SandboxJob, build_id: str, agent: agent_jobs.AgentResources) -> JobResult:
        raise self._create_agent_error()

    def _create_agent_error(self) -> InputError:
        return InputError(f"sandbox={self.name} cannot isolate an external agent; use bubblewrap or docker")

    def prepare(self, environment: Environment) -> str:
        build_id = self._get_build_id(environment)
        return compute_digest(self._retry(lambda: self._compute_image_digest(environment, build_id)), environment)

    def run(self, job: SandboxJob) -> JobResult:
        build_id = self._get_build_id(job.environment)
        with self._pool.acquire_slot():
            result = self._retry(lambda: self._run_job(job, build_id), killed_result=_KILL_RESULT)
            if result.exit_code in _SIGNAL_EXIT_CODES and not isinstance(result, job_encoding.ResourceLimitResult):
                # The host may be out of memory or shutting down. A job that kills itself does so again.
                result = self._retry(lambda: self._run_job(job, build_id), killed_result=_KILL_RESULT)
        return result

    def resolve(self, project: DirectorySnapshot, extras: Sequence[str] = ()) -> tuple[str, ...]:
        job = pip_jobs.create_resolve_job(project, extras)
        return pip_jobs.parse_pinned_requirements(self._retry(lambda: self._run_online(job)))

    def install_agent(self, installation: AgentInstallation, environment: Environment) -> None:
        self._get_installation_id(installation)  # one installation serves every environment

    def run_agent(self, job: SandboxJob, installation: AgentInstallation | None, gateway_socket: Path) -> JobResult:
        installation_id = self._get_installation_id(installation) if installation else None
        tools = agent_jobs.list_tools(installation) if installation else ()
        agent_job, build_id = agent_jobs.create_agent_job(job), self._get_build_id(job.environment)

        def run_attempt() -> JobResult:
            relay = GatewayRelay(gateway_socket)
            try:
                result = self._run_agent_job(
                    agent_job, build_id, agent_jobs.AgentResources(installation_id, tools, relay)
                )
            except (WorkerError, OSError) as error:
                if relay.is_used:  # a retry would start with part of the rollout's token allowance spent
                    self._pool.check_open()
                    raise InfrastructureError(f"the {self.name} sandbox failed during an agent job: {error}") from error
                raise
            self._pool.check_open()
            relay.raise_error()
            if not relay.is_used:
                agent_jobs.check_module_conflict(result)
            return result

        return self._retry(run_attempt, killed_result=_KILL_RESULT)

    def close(self) -> None:
        self._pool.close()
        self._single_use_pool.close()

    def _get_installation_id(self, installation: AgentInstallation) -> str:
        key = compute_digest(installation)
        with self._get_lock(key):
            if key not in self._installations:
                try:
                    self._installations[key] = self._retry(lambda: self._install_agent(installation))
                except EnvironmentSetupError as error:  # not caused by a task
                    raise InputError(f"the agent cannot be installed: {error}") from error
            return self._installations[key]

    def _get_build_id(self, environment: Environment) -> str:
        key = _compute_build_key(environment)
        with self._get_lock(key):
            if key not in self._builds:
                try:
                    self._builds[key] = self._retry(lambda: self._build_environment(environment))
                except EnvironmentSetupError as error:
                    if key == _compute_build_key(Environment()):  # not caused by a task
                        raise InfrastructureError(f"the sandbox's own Python cannot be built: {error}") from error
                    self._builds[key] = error
        build_id = self._builds[key]
        if isinstance(build_id, EnvironmentSetupError):
            raise EnvironmentSetupError(*build_id.args)
        return build_id

    def _compute_image_digest(self, environment: Environment, build_id: str) -> str:
        return build_id

    def _get_lock(self, key: str) -> threading.Lock:
        with self._lock:
            return self._locks.setdefault(key, threading.Lock())

    def _retry[T](self, operation: Callable[[], T], killed_result: T | None = None) -> T:
        """Retry `operation` on sandbox errors. Return `killed_result` if every attempt's supervisor was killed."""
        errors: list[BaseException | None] = []
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((WorkerError, OSError)),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=tenacity.wait_exponential(multiplier=0.1, exp_base=4),
            before=lambda _: self._pool.check_open(),
            after=lambda state: errors.append(state.outcome.exception() if state.outcome else None),
            before_sleep=lambda _: _logger.info("Retrying after a %s sandbox error: %s", self.name, errors[-1]),
        )
        with contextlib.suppress(tenacity.RetryError):
            return retrying(operation)
        self._pool.check_open()
        if killed_result and all(isinstance(error, SupervisorKilledError) for error in errors):
            return killed_result
        message = f"the {self.name} sandbox failed {MAX_ATTEMPTS} times: {errors[-1]}{self.advice}"
        raise InfrastructureError(message) from errors[-1]

    def _run_job(self, job: SandboxJob, build_id: str) -> JobResult:
        workdir_archive = self._apply_script(job, job.script, build_id) if job.script else None
        if isinstance(workdir_archive, JobResult):
            return workdir_archive
        return self._run_on_worker(job, build_id, workdir_archive=workdir_archive)[0]

    def _apply_script(self, job: SandboxJob, script: Script, build_id: str) -> bytes | JobResult:
        """Return an archive of the working directory after `script`, or the script's failure."""
        key = compute_digest(build_id, job.environment, job.changes, script)
        with self._get_lock(key):
            with self._lock:
                if key in self._script_archives:
                    return self._script_archives[key]
            script_job = job_encoding.create_script_job(job, script)
            result, archive = self._run_on_worker(script_job, build_id, solution=script.folder, keep_workdir=True)
            if result.exit_code != 0:
                return JobResult(ended="script_failed", exit_code=result.exit_code, output=result.output)
            if len(archive) <= MAX_CACHE_BYTES:
                with self._lock:
                    self._script_archives[key] = archive
            return archive

    def _run_on_worker(self, job: SandboxJob, build_id: str, **options: Any) -> tuple[JobResult, bytes]:
        has_session = job_encoding.is_standard_pytest(job)

        def launch() -> WorkerConnection:
            connection = self._launch_worker(job.environment, build_id)
            connection.setup["session_arguments"] = list(job_encoding.STANDARD_ARGUMENTS) if has_session else None
            return connection

        with self._pool.acquire_worker((build_id, job.environment.workdir, has_session), launch) as worker:
            request = job_encoding.encode_request(job, worker.root, **options)
            # Only a forked interpreter uses the cache, and a script may have changed any file.
            use_cache = not (isinstance(job.command, ShellCommand) or job.script)
            missing_keys = self._bytecode.attach_to_request(job, build_id, request, has_session) if use_cache else []
            response = worker.send_request(request)
            self._bytecode.store_bytecode(missing_keys, response.bytecode)
            if not response.reusable:
                self._pool.discard_worker(worker)
        return job_encoding.decode_result(job, response.result, worker.root), response.workdir

    def _run_on_new_worker(
        self, job: SandboxJob, launch: Callable[[], WorkerConnection], build_id: str = ""
    ) -> JobResult:
        """Run `job` on a worker that runs nothing else. The job's script runs on a warm worker of `build_id`."""
        workdir_archive = None
        if job.script:
            with self._pool.acquire_slot():
                workdir_archive = self._apply_script(job, job.script, build_id)
        if isinstance(workdir_archive, JobResult):
            return workdir_archive
        with self._single_use_pool.acquire_worker(None, launch) as worker:
            response = worker.send_request(job_encoding.encode_request(job, worker.root, workdir_archive))
        return job_encoding.decode_result(job, response.result, worker.root)

    def _create_setup(
        self, environment: Environment, *, online: bool, user_id: int | None = None, is_agent: bool = False
    ) -> Setup:
        settings = agent_jobs.scale_limits(self.settings) if is_agent else self.settings
        scale = pip_jobs.BUILD_SCALE if online else 1
        memory, disk = scale * settings.memory_mb << 20, scale * settings.disk_mb << 20
        return Setup(
            isolated=True,
            user_id=user_id,
            preload=not (online or is_agent),
            session_arguments=None,
            root="",
            workdir=job_encoding.get_workdir(environment),
            writable=["/dev/shm", *job_encoding.list_writable_mounts(environment)],
            owned=[],
            runner_source=WORKER_SOURCES["runner"],
            limits={"memory": memory, "disk": disk, "processes": settings.processes},
            sample_seconds=agent_jobs.SAMPLE_SECONDS if is_agent else SAMPLE_SECONDS,
            relay=None,
        )


def _compute_build_key(environment: Environment) -> str:
    """Digest the build inputs. Environments that differ only in assets or variables share a build."""
    parts = environment.requirements, environment.without, environment.tools, environment.image, environment.services
    return compute_digest(environment.python, *parts)


def build_worker_variables(path: Sequence[str], root: str = "") -> dict[str, str]:
    """Return a worker's complete environment variables. None is inherited from the host."""
    return job_encoding.REPRODUCIBILITY_VARIABLES | {
        "PATH": ":".join(dict.fromkeys([*path, "/usr/local/bin", "/usr/bin", "/bin"])),
        "HOME": root + job_encoding.HOME_DIRECTORY,
        "TMPDIR": root + "/tmp",
        "USER": "nobody",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
