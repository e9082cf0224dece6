"""The bubblewrap backend: the host's programs and libraries are mounted read-only, and no other host file."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from filelock import FileLock

from rsi.core.files import write_atomically, write_text_atomically
from rsi.core.frozen_model import compute_digest
from rsi.core.paths import get_cache_directory, get_data_directory
from rsi.sandbox import agent_jobs, pip_jobs, toolchains
from rsi.sandbox.interpreters import find_interpreter
from rsi.sandbox.job_encoding import HOME_DIRECTORY
from rsi.sandbox.local import PIP_ENTRY, LocalSandbox, create_venv, find_pip_directory, spawn_worker
from rsi.sandbox.protocol import GATEWAY_PORT, AgentInstallation, Environment, JobResult, SandboxJob
from rsi.sandbox.worker_client import WorkerConnection
from rsi.sandbox.worker_sandbox import NOBODY, build_worker_variables

_SYSTEM_PATHS = (
    "bin sbin lib lib32 lib64 usr/bin usr/sbin usr/lib usr/lib32 usr/lib64 usr/libexec usr/include usr/share "
    "usr/local/bin usr/local/lib usr/local/include etc/alternatives etc/ld.so.cache etc/java* etc/ssl/openssl.cnf"
)
_NETWORK_PATHS = "etc/resolv.conf etc/hosts etc/nsswitch.conf etc/ssl/certs etc/pki/tls/certs etc/pki/ca-trust"
# Installed packages, and the wheels and vendored copies that come with a Python, can hold a task's reference.
_PACKAGE_PATHS = ("python*/*-packages", "python*/test", "google-cloud-sdk")
_ENSUREPIP_PATHS = ("python*/ensurepip", "python-wheels")  # an agent's installation needs these for `python -m venv`
_ETC_FILES = {
    "passwd": f"nobody:x:{NOBODY}:{NOBODY}::{HOME_DIRECTORY}:/bin/bash\n",
    "group": f"nogroup:x:{NOBODY}:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}
_PIP_DIRECTORY = "/opt/rsi/pip/pip"
APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_ADVICE = (
    "because AppArmor restricts unprivileged user namespaces; load the profile bwrap-userns-restrict with "
    "`sudo apt-get install apparmor-profiles && "
    "sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`"
)


class BubblewrapSandbox(LocalSandbox):
    name = "bubblewrap"

    def _install_agent(self, installation: AgentInstallation) -> str:
        job, interpreter = agent_jobs.create_install_job(installation), find_interpreter(None)
        versions = [toolchains.find_toolchain(name).version for name in job.environment.tools]
        key = compute_digest(
            installation, agent_jobs.LAYOUT_VERSION, interpreter.version, str(interpreter.prefix), versions
        )
        directory = get_cache_directory() / "agents" / key[:24]
        prefix = directory / "prefix"
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            if not prefix.exists():
                shutil.rmtree(directory, ignore_errors=True)  # the remains of a killed installation
                with (
                    write_atomically(prefix, directory=True) as staging,
                    tempfile.TemporaryDirectory(prefix="rsi-") as temporary,
                ):
                    venv = Path(temporary, "python")
                    create_venv(job.environment, venv)
                    launch = partial(self._start_worker, job.environment, venv, online=True, agent_prefix=staging)
                    agent_jobs.check_install_result(self._run_on_new_worker(job, launch))
        return str(prefix)

    def _run_agent_job(self, job: SandboxJob, build_id: str, agent: agent_jobs.AgentResources) -> JobResult:
        environment = job.environment.model_copy(update={"tools": (*job.environment.tools, *agent.tools)})
        prefix = Path(agent.installation_id) if agent.installation_id else None
        host_stream, worker_stream = socket.socketpair()
        with host_stream, worker_stream, agent.relay.serve_stream(host_stream, host_stream.recv):
            venv = self._get_venv_path(environment)
            launch = partial(self._start_worker, environment, venv, False, prefix, worker_stream)
            return self._run_on_new_worker(job, launch, build_id)

    def _start_worker(
        self,
        environment: Environment,
        venv: Path,
        online: bool,
        agent_prefix: Path | None = None,
        relay_stream: socket.socket | None = None,
    ) -> WorkerConnection:
        """Start a worker with `agent_prefix` as the agent's installation, which is writable if `online`."""
        user_id = NOBODY if _is_root() else None
        setup = self._create_setup(environment, online=online, user_id=user_id, is_agent=bool(relay_stream))
        setup["relay"] = (GATEWAY_PORT, relay_stream.fileno()) if relay_stream else None
        is_installation = online and bool(agent_prefix)
        tools = [toolchains.find_toolchain(name) for name in environment.tools]
        visible_paths = [*_glob_root(_SYSTEM_PATHS), *_list_interpreter_paths(environment)]
        visible_paths += [path for tool in tools for path in tool.paths]
        variables = build_worker_variables([f"{pip_jobs.PREFIX}/bin", *(str(tool.program.parent) for tool in tools)])
        command = [*_build_isolation_command(online), "--proc", "/proc", "--dev", "/dev", "--mqueue", "/dev/mqueue"]
        for directory in setup["writable"]:
            command += [*_filter_option("--size", str(setup["limits"]["disk"])), "--tmpfs", directory]
        for path in _write_etc_files(online):
            command += _build_mount("--ro-bind", path, f"/etc/{path.name}")
        if online:
            host_variables = agent_jobs.get_host_variables() if is_installation else pip_jobs.get_host_pip_variables()
            visible_paths += [*_glob_root(_NETWORK_PATHS), *pip_jobs.list_referenced_paths(host_variables)]
            variables |= host_variables | {"PIP": f"python {_PIP_DIRECTORY}/{PIP_ENTRY}"}
            command += _build_mount("--ro-bind", find_pip_directory(), _PIP_DIRECTORY)
            paths = (path for path in (venv, *venv.rglob("*")) if not path.is_symlink())
            setup["owned"] = [str(pip_jobs.PREFIX / path.relative_to(venv)) for path in paths]
        bind_option = "--bind" if online else "--ro-bind"
        command += _build_mount(bind_option, venv, pip_jobs.PREFIX)
        if agent_prefix:
            command += _build_mount(bind_option, agent_prefix, agent_jobs.PREFIX)
            visible_paths += _list_interpreter_paths(Environment())  # the interpreter that installed the agent
            setup["owned"] += [agent_jobs.PREFIX] if online else []
        hidden_patterns = _PACKAGE_PATHS if is_installation else _PACKAGE_PATHS + _ENSUREPIP_PATHS
        command += [
            *_build_read_only_mounts(visible_paths, hidden_patterns),
            "--remount-ro",
            "/dev",
            "--remount-ro",
            "/",
        ]
        return spawn_worker([*command, f"{pip_jobs.PREFIX}/bin/python"], variables, setup)


def diagnose_bubblewrap() -> str | None:
    """Return the reason why bubblewrap is unusable, or None."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed (on Linux, run `sudo apt-get install bubblewrap`)"
    command = [*_build_isolation_command(), "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if not result.returncode:
        return None
    failure = f"bubblewrap does not work ({result.stderr.strip()})"
    restricted = not _is_root() and APPARMOR_RESTRICTION.exists() and APPARMOR_RESTRICTION.read_text().strip() == "1"
    return f"{failure} {_APPARMOR_ADVICE}" if restricted else failure


def _is_root() -> bool:
    return os.geteuid() == 0


def _build_isolation_command(online: bool = False) -> list[str]:
    # No --die-with-parent: it fires when the thread that started the worker ends.
    command = [shutil.which("bwrap") or "bwrap", "--as-pid-1", "--new-session", "--cap-drop", "ALL"]
    command += ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try", "--hostname", "sandbox"]
    command += [] if online else ["--unshare-net"]
    if _is_root():  # the worker uses these to become nobody, and so loses them
        return command + [word for name in ("SETUID", "SETGID", "CHOWN") for word in ("--cap-add", f"CAP_{name}")]
    return [*command, "--unshare-user", "--uid", str(NOBODY), "--gid", str(NOBODY), *_filter_option("--disable-userns")]


def _filter_option(option: str, *values: str) -> list[str]:
    """Return `option` with `values` if bwrap supports it. Ubuntu 22.04's version lacks some."""
    return [option, *values] if option in _read_help() else []


@cache
def _read_help() -> str:
    return subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout


def _write_etc_files(online: bool) -> list[Path]:
    """Write substitutes for the host's passwd, group and hosts files, in which programs look up names."""
    paths = [get_cache_directory() / "environments" / name for name in _ETC_FILES if name != "hosts" or not online]
    for path in paths:
        if not path.exists():
            write_text_atomically(path, _ETC_FILES[path.name])
        path.chmod(0o644)
    return paths


def _glob_root(patterns: str) -> Iterator[Path]:
    return (path for pattern in patterns.split() for path in Path("/").glob(pattern))


def _list_interpreter_paths(environment: Environment) -> list[Path]:
    """Return the interpreter's paths. A whole conda prefix would include other environments and cached packages."""
    interpreter = find_interpreter(environment.python)
    executable, prefixes = interpreter.executable, {interpreter.prefix, interpreter.prefix.resolve()}
    parts = [prefix / name for prefix in prefixes for name in ("lib", "lib64", "include", "ssl")]
    return [path for path in (executable, executable.resolve(), *parts) if path.exists()]


def _build_read_only_mounts(paths: list[Path], hidden_patterns: tuple[str, ...]) -> list[str]:
    visible_paths = sorted({path for path in paths if not any(parent in paths for parent in path.parents)})
    command = []
    for path in visible_paths:
        if path.is_symlink() and path.resolve() in paths:
            command += ["--dir", str(path.parent), "--symlink", str(path.resolve()), str(path)]
        else:
            command += _build_mount("--ro-bind", path, str(path))
    directories = [path for path in visible_paths if not (path.is_symlink() and path.resolve() in paths)]
    hidden = {match for path in directories for pattern in hidden_patterns for match in path.glob(pattern)}
    private_paths = [Path(sys.prefix), Path(__file__).parents[1], Path.cwd(), Path.home()]
    private_paths += [get_cache_directory(), get_data_directory()]
    hidden |= {path for path in private_paths if any(parent in directories for parent in path.parents)}
    for path in sorted(hidden):
        if path.is_dir() and not path.is_symlink() and hidden.isdisjoint(path.parents):
            command += ["--tmpfs", str(path), "--remount-ro", str(path)]
    return command


def _build_mount(option: str, source: Path, target: str) -> list[str]:
    # Without --dir, bubblewrap creates a mount's parent directories with owner-only permissions.
    return ["--dir", str(Path(target).parent), option, str(source), target]
