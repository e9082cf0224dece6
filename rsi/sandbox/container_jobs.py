"""Running a job without a worker, in any container that accepts files and commands."""

import contextlib
import json
import posixpath
import shlex
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple, Protocol

from rsi.sandbox import job_encoding
from rsi.sandbox.directories import ArchivePart
from rsi.sandbox.job_encoding import PRIVATE_DIRECTORY, SOLUTION_DIRECTORY, TESTS_DIRECTORY, get_workdir
from rsi.sandbox.protocol import DirectorySnapshot, JobResult, PytestCommand, SandboxJob, ShellCommand
from rsi.sandbox.worker.filesystem import is_tracked
from rsi.sandbox.worker.messages import RawResult
from rsi.sandbox.worker_client import TRACEBACKS_SOURCE, WORKER_SOURCES

_SITE_DIRECTORY = f"{PRIVATE_DIRECTORY}/site"
_RUNNER = f'"$(command -v python3 || echo python)" {PRIVATE_DIRECTORY}/runner.py {PRIVATE_DIRECTORY}/job.json'
# It also runs on Python 2 and on versions that are too old for these modules. It shadows the image's own sitecustomize.
_SITECUSTOMIZE = """\
import os, sys
try:
    import _rsi_tracebacks
    if "COVERAGE_PROCESS_START" in os.environ:
        import coverage
        coverage.process_startup()
except Exception:
    pass
_module, _path = sys.modules.pop(__name__), sys.path[:]
sys.path.remove(os.path.dirname(__file__))
try:
    import sitecustomize
except ImportError:
    sys.modules[__name__] = _module
finally:
    sys.path.insert(_path.index(os.path.dirname(__file__)), os.path.dirname(__file__))
"""


class ContainerOutput(NamedTuple):
    result: RawResult
    files: dict[str, bytes]  # by absolute path
    modified: list[str]  # relative to the working directory, as is `deleted`; empty without `keep_changes`
    deleted: list[str]


class ContainerTransport(Protocol):
    def build_setup_commands(self, job: SandboxJob, variables: dict[str, str]) -> list[str]:
        """Return the bash commands that this container needs at the top of start.sh."""

    def upload_files(self, *parts: ArchivePart) -> None: ...

    def execute_job(self, job: SandboxJob, variables: dict[str, str], output_paths: list[str]) -> ContainerOutput:
        """Run start.sh in PRIVATE_DIRECTORY, then read the text files in `output_paths` and the modified ones."""


def run_container_job(
    transport: ContainerTransport, job: SandboxJob, solution: DirectorySnapshot | None = None
) -> JobResult:
    """Run `job` through `transport`, with the files of `solution` in SOLUTION_DIRECTORY."""
    workdir, input_files, site_files = get_workdir(job.environment), get_input_files(job), _build_site_files(job)
    variables = job_encoding.REPRODUCIBILITY_VARIABLES | job_encoding.build_job_variables(job, "")
    variables["JOB_PYTHONPATH"] = variables.pop("PYTHONPATH") + (f":{_SITE_DIRECTORY}" if site_files else "")
    is_shell = isinstance(job.command, ShellCommand)
    start_commands = [
        *transport.build_setup_commands(job, variables),
        f"cd {shlex.quote(workdir)} || exit",
        'export PYTHONPATH="$JOB_PYTHONPATH${PYTHONPATH:+:$PYTHONPATH}"; unset JOB_PYTHONPATH',
        f"exec bash {PRIVATE_DIRECTORY}/command.sh" if is_shell else f"exec {_RUNNER}",
    ]
    private_files = job_encoding.build_private_files(job, "") | {"start.sh": "\n".join(start_commands)}
    checks_path, coverage_path = f"{PRIVATE_DIRECTORY}/checks.json", f"{PRIVATE_DIRECTORY}/coverage.json"
    collect_paths = {name: posixpath.join(workdir, name) for name in job.collect}
    output_paths = list(collect_paths.values())
    if job.coverage or not is_shell:
        private_files["runner.py"] = WORKER_SOURCES["runner"]
        private_files["job.json"] = json.dumps(job_encoding.encode_command(job, ""))
        private_files["report.sh"] = f"PYTHONPATH={_SITE_DIRECTORY} {_RUNNER} report; true"
        output_paths += [checks_path, coverage_path]
    parts = [(workdir, job.environment.assets), (workdir, input_files), (TESTS_DIRECTORY, job.tests)]
    parts += [(SOLUTION_DIRECTORY, solution), (PRIVATE_DIRECTORY, private_files), (_SITE_DIRECTORY, site_files)]
    transport.upload_files(*((directory, content) for directory, content in parts if content))

    result, files, modified, deleted = transport.execute_job(job, variables, output_paths)
    texts = {path: files[path].decode(errors="replace") for path in output_paths if path in files}
    result["collected"] = {name: texts[path] for name, path in collect_paths.items() if path in texts}
    result["checks"], result["coverage"] = texts.get(checks_path, ""), texts.get(coverage_path, "")
    result["changes"] = dict.fromkeys(filter(is_tracked, deleted))
    for name in filter(is_tracked, modified):
        with contextlib.suppress(KeyError, UnicodeDecodeError):  # not a text file
            if (text := files[posixpath.join(workdir, name)].decode()) != input_files.get(name):
                result["changes"][name] = text
    return job_encoding.decode_result(job, result, "")


def get_input_files(job: SandboxJob) -> dict[str, str]:
    """Return the text files that `job` writes into the working directory before its command."""
    files = {name: text for name, text in job.changes.items() if text is not None}
    return files | {f"{job_encoding.SUITE_DIRECTORY_NAME}/{name}": text for name, text in job.suite.items()}


def _build_site_files(job: SandboxJob) -> dict[str, str]:
    """Return the modules that each Python process of `job` loads at startup, from the end of PYTHONPATH."""
    if not (job.coverage or job.suite or isinstance(job.command, PytestCommand)):
        return {}
    files = _read_coverage_package() if job.coverage else {}
    return files | {"_rsi_tracebacks.py": TRACEBACKS_SOURCE, "sitecustomize.py": _SITECUSTOMIZE}


@cache
def _read_coverage_package() -> dict[str, str]:
    """Return the host's coverage.py without its C extension. Images seldom have it; an old Python measures nothing."""
    package = Path(str(resources.files("coverage")))
    return {f"coverage/{path.name}": path.read_text("utf-8") for path in package.glob("*.py")}
