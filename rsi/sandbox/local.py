"""The base class of the backends that use the host's Python interpreters, and the process backend."""

import errno
import importlib.util
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from abc import abstractmethod
from pathlib import Path

from filelock import FileLock

from rsi.core import paths
from rsi.core.errors import EnvironmentSetupError
from rsi.core.files import write_text_atomically
from rsi.core.frozen_model import compute_digest
from rsi.sandbox import job_encoding, pip_jobs, toolchains
from rsi.sandbox.interpreters import find_interpreter
from rsi.sandbox.protocol import Environment, JobResult, SandboxJob
from rsi.sandbox.worker.messages import Setup
from rsi.sandbox.worker_client import BOOTSTRAP, WorkerConnection
from rsi.sandbox.worker_sandbox import WorkerSandbox, build_worker_variables

PIP_ENTRY = "__pip-runner__.py"  # unlike __main__.py, it does not put the packages beside pip on the path


class LocalSandbox(WorkerSandbox):
    @abstractmethod
    def _start_worker(self, environment: Environment, venv: Path, online: bool) -> WorkerConnection:
        """Start a worker in `venv`. If `online`, it has network access and pip, and `venv` is writable."""

    def _build_environment(self, environment: Environment) -> str:
        if environment.image or environment.services:
            raise EnvironmentSetupError(f"it needs a container image, which {self.name} cannot run; use sandbox=docker")
        versions = [toolchains.find_toolchain(name).version for name in environment.tools]
        venv = self._get_venv_path(environment)
        freeze_file = venv.with_suffix(".txt")  # written last, so it also marks the build as complete
        venv.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(venv.with_suffix(".lock")):
            if not (freeze_file.exists() and (venv / "bin/python").exists()):
                freeze_file.unlink(missing_ok=True)
                result = self._run_in_new_venv(pip_jobs.create_install_job(environment), venv)
                write_text_atomically(freeze_file, pip_jobs.get_output_file(result))
        python_version = find_interpreter(environment.python).version.split()[0]
        return compute_digest(python_version, freeze_file.read_text(encoding="utf-8"), versions)

    def _launch_worker(self, environment: Environment, build_id: str) -> WorkerConnection:
        return self._start_worker(environment, self._get_venv_path(environment), online=False)

    def _run_online(self, job: SandboxJob) -> JobResult:
        with tempfile.TemporaryDirectory(prefix="rsi-") as directory:
            return self._run_in_new_venv(job, Path(directory, "python"))

    def _run_in_new_venv(self, job: SandboxJob, venv: Path) -> JobResult:
        create_venv(job.environment, venv)
        return self._run_on_new_worker(job, lambda: self._start_worker(job.environment, venv, online=True))

    def _get_venv_path(self, environment: Environment) -> Path:
        inputs: list[object] = [pip_jobs.BASE_REQUIREMENTS, pip_jobs.SITE_FILES]
        inputs += [sorted(environment.requirements), sorted(environment.without)]
        interpreter = find_interpreter(environment.python)
        key = compute_digest(self.name, interpreter.version, str(interpreter.prefix), inputs)
        return paths.get_cache_directory() / "environments" / key[:24]


class ProcessSandbox(LocalSandbox):
    """A private directory, clean variables and resource limits, without isolation. For trusted code only."""

    name = "process"

    def _run_job(self, job: SandboxJob, build_id: str) -> JobResult:
        result = super()._run_job(job, build_id)
        # Here a job writes to the host's disk, and that being full says nothing about the job.
        if result.exit_code != 0 and shutil.disk_usage(tempfile.gettempdir()).free < job_encoding.MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
        return result

    def _start_worker(self, environment: Environment, venv: Path, online: bool) -> WorkerConnection:
        """Start a worker in `venv`. If `online`, it has network access and pip, and `venv` is writable."""
        mounts = job_encoding.list_writable_mounts(environment)
        root = os.path.realpath(tempfile.mkdtemp(prefix="rsi-"))
        writable = [root + path for path in mounts]
        for path in writable:
            Path(path).mkdir(parents=True, exist_ok=True)
        programs = [venv / "bin/python", *(toolchains.find_toolchain(name).program for name in environment.tools)]
        variables = build_worker_variables([str(program.parent) for program in programs], root)
        if online:
            variables |= pip_jobs.get_host_pip_variables()
            variables["PIP"] = shlex.join(["python", str(find_pip_directory() / PIP_ENTRY)])
        setup = self._create_setup(environment, online=online)
        setup.update({"isolated": False, "root": root, "writable": writable})
        return spawn_worker([str(venv / "bin/python")], variables, setup)


def create_venv(environment: Environment, venv: Path) -> None:
    executable = find_interpreter(environment.python).executable
    command: list[str | Path] = [executable, "-I", "-m", "venv", "--without-pip", "--clear", venv]
    creation = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    if creation.returncode:
        raise OSError(f"{executable} cannot create the virtual environment {venv}: {creation.stderr.strip()}")


def find_pip_directory() -> Path:
    spec = importlib.util.find_spec("pip")
    assert spec and spec.origin, "pip is a dependency of this package"
    return Path(spec.origin).parent


def spawn_worker(python_command: list[str], variables: dict[str, str], setup: Setup) -> WorkerConnection:
    host_socket, worker_socket = socket.socketpair()
    with worker_socket:
        # In a new session, the worker gets no Ctrl-C, which would be mistaken for a job's failure.
        process = subprocess.Popen(
            [*python_command, "-c", BOOTSTRAP],
            stdin=worker_socket.fileno(),
            stdout=worker_socket.fileno(),
            pass_fds=setup["relay"][1:] if setup["relay"] else (),
            stderr=subprocess.PIPE,
            env=variables,
            cwd="/",
            start_new_session=True,
        )
    lock = threading.Lock()

    def stop() -> str:
        with lock:
            if process.returncode is not None:
                return ""
            try:
                errors = process.communicate(timeout=10)[1]
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
                errors = b"the worker did not stop"
            host_socket.close()
            if setup["root"]:
                shutil.rmtree(setup["root"], ignore_errors=True)
            return errors.decode(errors="replace")

    return WorkerConnection(host_socket, host_socket.recv, stop, setup)
