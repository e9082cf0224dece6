"""The sandbox interface: jobs, environments and results. Every job starts from a fresh copy of its files."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Protocol

from pydantic import AfterValidator, Field

from rsi.core.frozen_model import FrozenModel

# In an agent job, this port of 127.0.0.1 is relayed to the rollout's gateway socket.
GATEWAY_PORT = 13131


def _validate_relative_path(path: str) -> str:
    pure_path = PurePosixPath(path)
    if pure_path.is_absolute() or ".." in pure_path.parts or not pure_path.parts or "\0" in path:
        raise ValueError(f"{path!r} is not a relative path inside the directory")
    return str(pure_path)


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]
FileContents = dict[RelativePath, str]
FileChanges = dict[RelativePath, str | None]  # None deletes the file


class DirectorySnapshot(FrozenModel):
    """A host directory with too many files to hold in memory, or binary ones. Its digest excludes `path`."""

    path: Path = Field(exclude=True)
    content: str


class ImageBuild(FrozenModel):
    context: DirectorySnapshot
    dockerfile: str = "Dockerfile"
    args: dict[str, str] = {}


class Service(FrozenModel):
    """An additional container that the task's programs reach by `name`."""

    name: str
    image: str | ImageBuild
    command: tuple[str, ...] = ()
    variables: dict[str, str] = {}


class Environment(FrozenModel):
    """The runtime environment of a job. It contains no hidden task data.

    Without an `image` it is Python with pytest and the `requirements`, and runs in every backend.
    """

    # The interpreter's major.minor version, 3.10 or later. None is the sandbox's default; an `image` brings its own.
    python: str | None = Field(default=None, pattern=r"^3\.[1-9][0-9]$", exclude_if=lambda version: version is None)
    requirements: tuple[str, ...] = ()  # pip requirement specifiers
    without: tuple[str, ...] = ()  # distributions to uninstall, because they contain the task's reference
    tools: tuple[str, ...] = ()  # other programs that must be on the PATH, such as "node"
    image: str | ImageBuild | None = None
    services: tuple[Service, ...] = ()
    assets: DirectorySnapshot | None = None  # copied into the working directory before anything else
    workdir: str = "/app"
    variables: dict[str, str] = {}


class Script(FrozenModel):
    """A bash script that changes the working directory, such as a `solve.sh`."""

    text: str
    folder: DirectorySnapshot | None = None  # its sibling files, at $SOLUTION_DIR (/solution) only while it runs
    variables: dict[str, str] = {}
    timeout: float = 1800


class ShellCommand(FrozenModel):
    command: str


class PythonCommand(FrozenModel):
    """Code that a fork of the warm worker runs as `__main__`, with the working directory importable."""

    code: str


class PytestCommand(FrozenModel):
    """`python -m pytest` in a fork of the warm worker, with a result for each test."""

    arguments: tuple[str, ...]


class SandboxJob(FrozenModel):
    environment: Environment
    changes: FileChanges = {}  # written into the working directory
    script: Script | None = None  # then run there
    suite: FileContents = {}  # then written into agent-tests/
    tests: FileContents | DirectorySnapshot | None = None  # a verifier's files, at $TEST_DIR (/tests)
    command: ShellCommand | PythonCommand | PytestCommand
    variables: dict[str, str] = {}
    timeout: float = 60
    collect: tuple[str, ...] = ()  # text files to read back; absolute, or relative to the working directory
    keep_changes: bool = False  # also return the text files that the command wrote or deleted
    coverage: tuple[RelativePath, ...] = ()  # Python files in which to measure lines and branches


class AgentInstallation(FrozenModel):
    """How to install an external agent. The installation is cached by content."""

    script: str  # bash; runs once in the sandbox, with a network, and installs into $RSI_AGENT_PREFIX
    tools: tuple[str, ...] = ()  # programs that the script and the agent need on the PATH, such as "node"


class CheckResult(FrozenModel):
    """The result of one test. A skipped test has passed."""

    passed: bool
    message: str = ""  # the end of the failure, starting with the exception's type


class FileCoverage(FrozenModel):
    executed: tuple[int, ...]
    missing: tuple[int, ...]
    missing_branches: tuple[tuple[int, int], ...] = ()


class JobResult(FrozenModel):
    ended: Literal["exit", "timeout", "script_failed"]
    exit_code: int | None
    output: str  # standard output and error together, truncated in the middle past a limit
    checks: dict[str, CheckResult] = {}  # by pytest's node id, for a PytestCommand
    collected: dict[str, str] = {}
    changes: FileChanges = {}
    coverage: dict[str, FileCoverage] = {}


class Sandbox(Protocol):
    """A thread-safe job runner. A failure of the sandbox itself is retried, then raises InfrastructureError."""

    name: str
    workers: int  # how many jobs run at once

    def prepare(self, environment: Environment) -> str:
        """Build `environment` unless it is cached, and return its digest. Raises EnvironmentSetupError."""

    def run(self, job: SandboxJob) -> JobResult: ...

    def close(self) -> None:
        """Terminate every process and container, including running jobs."""


class ResolvingSandbox(Sandbox, Protocol):
    """A sandbox that can also run pip with network access."""

    def resolve(self, project: DirectorySnapshot, extras: Sequence[str] = ()) -> tuple[str, ...]:
        """Return the pinned requirements of `project`, excluding the project itself. Raises EnvironmentSetupError."""


class AgentSandbox(ResolvingSandbox, Protocol):
    """A sandbox that can also install and run an external agent."""

    def install_agent(self, installation: AgentInstallation, environment: Environment) -> None:
        """Run `installation` for jobs in `environment`, unless it is cached.

        Raises InputError with the script's output if the script fails, or InfrastructureError.
        """

    def run_agent(self, job: SandboxJob, installation: AgentInstallation | None, gateway_socket: Path) -> JobResult:
        """Run `job`, whose command is a ShellCommand, without occupying one of the `workers`.

        `$RSI_AGENT_PREFIX` is read-only, with its `bin` on the PATH. `127.0.0.1:GATEWAY_PORT` is relayed to the Unix
        socket `gateway_socket`, and nothing else outside the sandbox is reachable.
        """
