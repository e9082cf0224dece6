"""The ContainerTransport for a Docker container that runs a single job."""

import errno
import math
import posixpath
import re
import shlex
from itertools import batched

from docker.errors import APIError
from docker.models.containers import Container

from rsi.sandbox import job_encoding
from rsi.sandbox.container_jobs import ContainerOutput, get_input_files, run_container_job
from rsi.sandbox.directories import ArchivePart, create_archive
from rsi.sandbox.docker.containers import execute_cleanup_script, execute_script
from rsi.sandbox.protocol import DirectorySnapshot, JobResult, SandboxJob
from rsi.sandbox.worker.filesystem import MAX_CHANGED_BYTES, MAX_FILE_BYTES, is_tracked
from rsi.sandbox.worker.resource_monitor import create_unwritable_response

# As in TestPrism's terminal, an interactive shell reads the image's .bashrc, where some set up their tools.
_THROUGH_BASHRC = f"exec bash -ic 'exec bash {job_encoding.PRIVATE_DIRECTORY}/{{}} >&3 2>&3 3>&-' 3>&1 >/dev/null 2>&1"
# `read` fails at the end of a file, so it succeeds only on one that is binary or too long. Those come out as \377.
_READ_FILES = f"""
LC_ALL=C
for name; do
  if [ -f "$name" ] && [ ! -L "$name" ] && ! IFS= read -rd '' -n {MAX_FILE_BYTES} text < "$name"
  then printf '%s\\0%s\\0' "$name" "$text"
  elif [ -e "$name" ]; then printf '%s\\0\\377\\0' "$name"; fi
done 2>/dev/null
"""
_NOT_TEXT = b"\xff"
_DOWNLOAD_BATCH_SIZE = 400
_INVALID_PATH = re.compile("file name too long|not a directory|no such file or directory|symbolic links")
_NO_SPACE = re.compile("(?i)no space left|ENOSPC")
_DIFF_DELETED = 2


class UnwritableFilesError(Exception):
    """The job's file paths are invalid or conflict with each other."""


def run_in_container(container: Container, job: SandboxJob, solution: DirectorySnapshot | None = None) -> JobResult:
    try:
        return run_container_job(DockerTransport(container), job, solution)
    except UnwritableFilesError as error:
        return job_encoding.decode_result(job, create_unwritable_response(error), "")


class DockerTransport:
    def __init__(self, container: Container) -> None:
        self._container = container

    def build_setup_commands(self, job: SandboxJob, variables: dict[str, str]) -> list[str]:
        workdir = shlex.quote(job_encoding.get_workdir(job.environment))
        return [
            "[ -s /etc/hosts ] || printf '127.0.0.1 localhost sandbox\\n::1 localhost\\n' > /etc/hosts",
            f"mkdir -p {workdir} {job_encoding.SOLUTION_DIRECTORY} {job_encoding.LOGS_DIRECTORY}/verifier",
            *(f"rm -rf -- {workdir}/{shlex.quote(name)}" for name, text in job.changes.items() if text is None),
        ]

    def upload_files(self, *parts: ArchivePart) -> None:
        try:
            self._container.put_archive("/", create_archive(*parts))
        except APIError as error:
            if reason := _INVALID_PATH.search(str(error.explanation)):
                raise UnwritableFilesError(reason[0]) from error
            raise

    def execute_job(self, job: SandboxJob, variables: dict[str, str], output_paths: list[str]) -> ContainerOutput:
        result = execute_script(self._container, _THROUGH_BASHRC.format("start.sh"), variables, job.timeout)
        if result["exit_code"] != 0 and _NO_SPACE.search(result["output"]) and self._is_disk_full():
            raise OSError(errno.ENOSPC, "the engine's disk is full")
        if job.coverage and result["ended"] in ("exit", "limit"):
            execute_cleanup_script(self._container, _THROUGH_BASHRC.format("report.sh"))
        files, modified, deleted = self._download_files(output_paths), [], []
        if job.keep_changes:
            prefix, inputs = posixpath.join(job_encoding.get_workdir(job.environment), ""), get_input_files(job)
            diff = {str(entry["Path"]): entry["Kind"] for entry in self._container.diff() or ()}
            diff = {path.removeprefix(prefix): change for path, change in diff.items() if path.startswith(prefix)}
            modified = sorted(filter(is_tracked, {*diff, *inputs}))
            files = self._download_files([prefix + name for name in modified]) | files
            deleted = [name for name, change in diff.items() if change == _DIFF_DELETED and name not in job.changes]
            deleted += [name for name in inputs if prefix + name not in files]
        texts = {path: data for path, data in files.items() if data != _NOT_TEXT}
        return ContainerOutput(result, texts, modified, deleted)

    def _is_disk_full(self) -> bool:
        sizes = execute_cleanup_script(self._container, "stat -f -c '%a %S' / 2> /dev/null; true").split()
        return bool(sizes) and math.prod(map(int, sizes)) < job_encoding.MIN_FREE_BYTES

    def _download_files(self, paths: list[str]) -> dict[str, bytes]:
        """Return the content of the `paths` that exist; _NOT_TEXT for any but a text file of bounded size."""
        files: dict[str, bytes] = {}
        for batch in batched(paths, _DOWNLOAD_BATCH_SIZE, strict=False):
            fields = execute_cleanup_script(self._container, _READ_FILES, *batch).split(b"\0")[:-1]
            files.update(zip((path.decode(errors="replace") for path in fields[::2]), fields[1::2], strict=False))
            if sum(map(len, files.values())) > MAX_CHANGED_BYTES:
                return dict.fromkeys(paths, _NOT_TEXT) | files
        return files
