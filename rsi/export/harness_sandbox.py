"""A Sandbox over the single container that a harness gives its agent."""

import base64
import gzip
import io
import math
import posixpath
import shlex
import tarfile
import threading
from collections.abc import Callable, Iterable
from importlib import resources
from itertools import batched

from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.core.frozen_model import compute_digest
from rsi.sandbox.container_jobs import ContainerOutput, run_container_job
from rsi.sandbox.directories import ArchivePart, create_archive
from rsi.sandbox.job_encoding import PRIVATE_DIRECTORY, SUITE_DIRECTORY_NAME, get_workdir
from rsi.sandbox.protocol import Environment, FileContents, JobResult, SandboxJob
from rsi.sandbox.worker.messages import RawResult

AGENT_DIRECTORY = "/tmp/.rsi-agent"
JOB_DIRECTORY = f"{AGENT_DIRECTORY}/job"
UPLOAD_CHUNK_SIZE = 96_000  # Linux limits one argument to 128 KB
RESPONSE_MARKER = "rsi-answer:"  # an image's .bashrc may print too

CommandExecutor = Callable[[str], tuple[int, str]]  # runs a bash command, and returns its exit status and output


class HarnessSandbox:
    """A Sandbox and its own ContainerTransport. The image needs bash and the basic GNU tools.

    Each job starts from the initial working directory. A harness's exec call is slow, so uploads wait for the command.
    """

    name = "harness"
    workers = 1

    def __init__(self, execute: CommandExecutor, workdir: str, unset: Iterable[str] = ()) -> None:
        """Wrap `execute`. `unset` names the harness's variables that a model's commands must not see."""
        self._execute, self.workdir, self._unset = execute, workdir, tuple(unset)
        self._lock = threading.Lock()
        self._pending_parts: list[ArchivePart] = []
        if get_workdir(Environment(workdir=workdir)) in ("/", "/tmp"):
            raise EnvironmentSetupError(f"the working directory is {workdir}, which cannot be copied and restored")

    def prepare(self, environment: Environment) -> str:
        return compute_digest(environment)

    def run(self, job: SandboxJob) -> JobResult:
        """Run `job` without coverage, which job.sh does not report."""
        with self._lock:
            return run_container_job(self, job.model_copy(update={"coverage": ()}))

    def write_suite(self, suite: FileContents) -> None:
        """Write `suite` where the harness collects it."""
        directory = shlex.quote(f"{self.workdir}/{SUITE_DIRECTORY_NAME}")
        with self._lock:
            self._send_command(f"mkdir -p {directory} && cp -r root/. {directory}", ("root", suite))

    def close(self) -> None:
        with self._lock:
            self._execute(f"rm -rf {AGENT_DIRECTORY} {PRIVATE_DIRECTORY}")

    def build_setup_commands(self, job: SandboxJob, variables: dict[str, str]) -> list[str]:
        assignments = shlex.join(f"{name}={value}" for name, value in variables.items())
        return [f"unset {shlex.join(self._unset)} 2> /dev/null", f"export {assignments}"]

    def upload_files(self, *parts: ArchivePart) -> None:
        self._pending_parts = [(f"root{directory}", content) for directory, content in parts]

    def execute_job(self, job: SandboxJob, variables: dict[str, str], output_paths: list[str]) -> ContainerOutput:
        workdir = get_workdir(job.environment)
        control_files = {
            "job.sh": resources.read_text("rsi.export", "job.sh", encoding="utf-8"),
            "delete": "".join(f"{name}\0" for name, text in job.changes.items() if text is None),
            "collect": "".join(f"{path}\0" for path in output_paths),
        } | ({"keep_changes": ""} if job.keep_changes else {})
        command = f"bash job.sh {shlex.quote(workdir)} {PRIVATE_DIRECTORY} {math.ceil(job.timeout)}"
        response = _read_archive(self._send_command(command, ("", control_files), *self._pending_parts))
        files = {posixpath.join(workdir, name): data for name, data in _read_archive(response.pop("files.tar")).items()}
        texts = {name: data.decode(errors="replace") for name, data in response.items()}
        result = RawResult(ended="timeout", exit_code=None, output=texts["output"])
        if (status := texts["status"].strip()) != "timeout":
            result["ended"], result["exit_code"] = "exit", int(status)
        replaced, modified = (texts.get(key, "").split("\0")[:-1] for key in ("replaced", "modified"))
        return ContainerOutput(result, files, modified, sorted({*replaced} - {*modified}))

    def _send_command(self, command: str, *parts: ArchivePart) -> bytes:
        """Extract `parts` into a new JOB_DIRECTORY, run `command` there and return its standard output."""
        data = base64.b64encode(gzip.compress(create_archive(*parts))).decode()
        chunks = map("".join, batched(data, UPLOAD_CHUNK_SIZE, strict=False))
        steps = [f"printf %s {chunk} >> {JOB_DIRECTORY}/upload" for chunk in chunks]
        steps[0] = f"rm -rf {JOB_DIRECTORY} && mkdir -p {JOB_DIRECTORY}/root && {steps[0]}"
        steps[-1] += f" && cd {JOB_DIRECTORY} && base64 -d upload | tar -xzo && ({command}) > out 2> log"
        steps[-1] += f" && echo {RESPONSE_MARKER}$(base64 -w0 out) || {{ tail -c 2000 log; false; }}"
        for step in steps:
            status, output = self._execute(step)
            if status:
                raise InfrastructureError(f"the task's container failed; it needs GNU find and tar: {output[-2000:]}")
        return base64.b64decode(output.rpartition(RESPONSE_MARKER)[2].partition("\n")[0])


def _read_archive(archive: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        members = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
        return {name.removeprefix("./"): file.read() for name, file in members if file}
