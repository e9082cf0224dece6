"""Encoding a SandboxJob as a worker request, and decoding the response as a JobResult."""

import contextlib
import posixpath
import re
import shlex
import threading
from collections.abc import Mapping

from cachetools import LRUCache, cached
from pydantic import TypeAdapter, ValidationError

from rsi.core.errors import EnvironmentSetupError
from rsi.sandbox import protocol
from rsi.sandbox.directories import create_archive, encode_text
from rsi.sandbox.protocol import DirectorySnapshot, Environment, JobResult, PytestCommand, SandboxJob, ShellCommand
from rsi.sandbox.worker.messages import Command, RawResult, Request
from rsi.sandbox.worker_client import WorkerError

SUITE_DIRECTORY_NAME = "agent-tests"
TESTS_DIRECTORY, SOLUTION_DIRECTORY, LOGS_DIRECTORY = "/tests", "/solution", "/logs"
PRIVATE_DIRECTORY = "/tmp/.rsi"
STANDARD_ARGUMENTS = ("-q", "-p", "no:cacheprovider", SUITE_DIRECTORY_NAME)
_CONFIG_FILE_NAMES = {"conftest.py", "pyproject.toml", "setup.cfg", "setup.py", "tox.ini"}
_CONFIG_FILE_NAMES |= {f"{dot}pytest.{suffix}" for dot in ("", ".") for suffix in ("ini", "toml")}
MAX_CACHE_BYTES = 128_000_000
MIN_FREE_BYTES = 16_000_000  # with less free space on a shared disk, a job's writes may have failed
HOME_DIRECTORY = "/home/sandbox"
REPRODUCIBILITY_VARIABLES = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
_SYSTEM_DIRECTORY = re.compile(
    r"/+|/opt|/usr(/local)?|(/usr(/local)?)?/(s?bin|lib\w*|include|share|etc|dev|proc|sys|opt/rsi)(/.*)?"
)
_DURATION = re.compile(r"(?m)^((?:=+ )?(?:\d+ \w+|no tests ran|Ran \d+ tests?)[\w ,]*) in \d+\.\d+s(?: \([\d:]+\))?")
_ADDRESS = re.compile(r"(?<=at 0x)[0-9a-f]{9,16}\b|(?<=\.\.\.)(?:t? ?0?x)?[0-9a-f]{6,12}(?=>)")
_CHECKS = TypeAdapter(dict[str, protocol.CheckResult])
_COVERAGE = TypeAdapter(dict[str, protocol.FileCoverage])
type _Content = bytes | DirectorySnapshot | Mapping[str, str | None]


class ResourceLimitResult(JobResult):
    """The result of a job that was killed for exceeding its memory, disk, process or output limit."""


def list_job_directories(environment: Environment) -> list[str]:
    workdir = get_workdir(environment)
    return sorted({"/tmp", HOME_DIRECTORY, TESTS_DIRECTORY, SOLUTION_DIRECTORY, LOGS_DIRECTORY, workdir})


def list_writable_mounts(environment: Environment) -> list[str]:
    """Return the directories that a worker mounts and clears after each job. None is nested in another."""
    if _SYSTEM_DIRECTORY.fullmatch(get_workdir(environment)):
        raise EnvironmentSetupError(f"without an image, the working directory cannot be {environment.workdir}")
    paths = list_job_directories(environment)
    return [path for path in paths if not any(path.startswith(other + "/") for other in paths)]


def get_workdir(environment: Environment) -> str:
    return posixpath.normpath(posixpath.join("/", environment.workdir))


def is_standard_pytest(job: SandboxJob) -> bool:
    """Return whether pytest initializes for `job` as for an empty suite, so that a preloaded session can run it."""
    if not (isinstance(job.command, PytestCommand) and job.command.arguments == STANDARD_ARGUMENTS and job.suite):
        return False
    if job.script or {*job.environment.variables, *job.variables} - {"PYTHONPATH"}:
        return False
    assets = job.environment.assets
    if assets and any(_configures_pytest(entry.name, "pytest") for entry in assets.path.iterdir()):
        return False
    if any(_configures_pytest(name, text or "") for name, text in job.changes.items()):
        return False
    return all(name.rpartition("/")[2] not in _CONFIG_FILE_NAMES for name in job.suite)


def _configures_pytest(path: str, text: str) -> bool:
    top, _, rest = path.partition("/")
    if top in _CONFIG_FILE_NAMES:
        return top.lstrip(".").startswith(("pytest", "conftest")) or "pytest" in text
    # A distribution brings plugins only through its entry points, and a mined task's has none.
    has_entry_points = top.endswith((".dist-info", ".egg-info")) and rest in ("", "entry_points.txt")
    return top == SUITE_DIRECTORY_NAME or has_entry_points


def encode_request(
    job: SandboxJob,
    root: str,
    workdir_archive: bytes | None = None,
    solution: DirectorySnapshot | None = None,
    keep_workdir: bool = False,
) -> Request:
    """Encode `job` with `root` before every path. `workdir_archive` replaces the job's assets and changes."""
    workdir = get_workdir(job.environment)
    suite = {f"{SUITE_DIRECTORY_NAME}/{name}": text for name, text in job.suite.items()}
    program = [job.environment.assets, job.changes] if workdir_archive is None else [workdir_archive]
    parts: list[tuple[str, _Content | None]] = [(workdir, content) for content in (*program, suite)]
    parts += [(TESTS_DIRECTORY, job.tests), (SOLUTION_DIRECTORY, solution)]
    parts.append((PRIVATE_DIRECTORY, build_private_files(job, root)))
    directories = [*list_job_directories(job.environment), PRIVATE_DIRECTORY, f"{LOGS_DIRECTORY}/verifier"]
    return Request(
        command=encode_command(job, root),
        directories=[root + path for path in directories],
        files=[(root + path, _encode_content(content)) for path, content in parts if content],
        variables=build_job_variables(job, root),
        timeout=job.timeout,
        collect={name: root + posixpath.join(workdir, name) for name in job.collect},
        keep_changes=job.keep_changes,
        keep_workdir=keep_workdir,
        bytecode={},
        uncompiled=[],
        rewritten=set(),
    )


def create_script_job(job: SandboxJob, script: protocol.Script) -> SandboxJob:
    """Return the job that runs `script`, from $SOLUTION_DIR so that it finds its sibling files."""
    path = '"$SOLUTION_DIR/.solve.sh"'
    return SandboxJob(
        environment=job.environment,
        changes=job.changes,
        command=ShellCommand(command=f"printf %s {shlex.quote(script.text)} > {path} && exec bash {path}"),
        variables=script.variables,
        timeout=script.timeout,
    )


def encode_command(job: SandboxJob, root: str) -> Command:
    code = job.command.code if isinstance(job.command, protocol.PythonCommand) else None
    arguments = None
    if isinstance(job.command, PytestCommand):
        prefix = f"{TESTS_DIRECTORY}/"
        arguments = [root + arg if f"{arg}/".startswith(prefix) else arg for arg in job.command.arguments]
    workdir, private = root + get_workdir(job.environment), root + PRIVATE_DIRECTORY
    return Command(code=code, arguments=arguments, workdir=workdir, private=private, coverage=job.coverage)


def build_private_files(job: SandboxJob, root: str) -> dict[str, str]:
    # In a file, a command may be of any length and does not appear in the process list.
    files = {"command.sh": job.command.command} if isinstance(job.command, ShellCommand) else {}
    if job.coverage:
        workdir = root + get_workdir(job.environment)
        included = "".join(f"\n  {workdir}/{name}" for name in job.coverage)
        files["coverage.ini"] = (
            f"[run]\nbranch = True\nparallel = True\ndata_file = {root}{PRIVATE_DIRECTORY}/coverage\n"
            f"include = {included}\ndisable_warnings = no-data-collected, no-sysmon, no-ctracer\n"
        )
    return files


def build_job_variables(job: SandboxJob, root: str) -> dict[str, str]:
    workdir = get_workdir(job.environment)
    variables = job.environment.variables | job.variables
    paths = [workdir, *(posixpath.join(workdir, path) for path in variables.get("PYTHONPATH", "").split(":") if path)]
    directories = {"TEST_DIR": TESTS_DIRECTORY, "SOLUTION_DIR": SOLUTION_DIRECTORY, "LOGS_DIR": LOGS_DIRECTORY}
    sandbox_variables = {name: root + path for name, path in directories.items()}
    if job.coverage and isinstance(job.command, ShellCommand):
        sandbox_variables["COVERAGE_PROCESS_START"] = f"{root}{PRIVATE_DIRECTORY}/coverage.ini"
    return variables | sandbox_variables | {"PYTHONPATH": ":".join(dict.fromkeys(root + path for path in paths))}


def decode_result(job: SandboxJob, result: RawResult, root: str) -> JobResult:
    """Decode `result`, removing `root`, durations and addresses, because the output goes into prompts."""
    if result["ended"] == "load":
        raise WorkerError("the machine is so overloaded that a job got almost no CPU time; lower sandbox.workers")

    def normalize(text: str) -> str:
        text = text.replace(root, "") if root else text
        if isinstance(job.command, protocol.PythonCommand):
            return text  # its output may be data, in which an address has to remain detectably nondeterministic
        return _ADDRESS.sub("0", _DURATION.sub(r"\1", text))

    checks = _parse_report(_CHECKS, result.get("checks"))
    for name, check in checks.items():
        if not check.passed:
            checks[name] = protocol.CheckResult(passed=False, message=normalize(check.message))
    coverage = _parse_report(_COVERAGE, result.get("coverage"))
    fields = {**result, "output": normalize(result["output"]), "checks": checks, "coverage": coverage}
    if result["ended"] == "limit":
        return ResourceLimitResult.model_validate(fields | {"ended": "exit"})
    return JobResult.model_validate(fields)


def _parse_report[T](adapter: TypeAdapter[dict[str, T]], text: str | None) -> dict[str, T]:
    """Parse `text`, or return {} if it is invalid. The job could have overwritten it."""
    with contextlib.suppress(ValidationError):
        return adapter.validate_json(text or "{}")
    return {}


@cached(LRUCache(MAX_CACHE_BYTES, getsizeof=len), lock=threading.Lock())
def _archive_snapshot(source: DirectorySnapshot) -> bytes:
    return create_archive(("", source))


def _encode_content(source: _Content) -> bytes | dict[str, bytes | None]:
    if isinstance(source, bytes):
        return source
    if isinstance(source, DirectorySnapshot):
        return _archive_snapshot(source)
    return {name: None if text is None else encode_text(text) for name, text in source.items()}
