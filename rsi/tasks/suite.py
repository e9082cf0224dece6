"""A suite, and its verdict on one program."""

from pathlib import PurePosixPath
from typing import Any, Literal

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.job_encoding import STANDARD_ARGUMENTS, SUITE_DIRECTORY_NAME
from rsi.sandbox.protocol import FileContents, JobResult, PytestCommand, SandboxJob, ShellCommand
from rsi.tasks.view import Program, TaskView

SUITE_DIRECTORY = SUITE_DIRECTORY_NAME
SUITE_ENTRY_SCRIPT = "run-tests.sh"
PYTEST_FILES = ("test_*.py", "*_test.py")  # what pytest collects by default
PYTEST_ARGUMENTS = STANDARD_ARGUMENTS  # for these, the warm worker has a session ready
STANDARD_ENTRY = f"""#!/bin/bash
cd "$(dirname "$0")/.." || exit 2
exec python3 -m pytest {" ".join(PYTEST_ARGUMENTS)}
"""

Verdict = Literal["pass", "fail", "error"]


class Suite(FrozenModel):
    files: FileContents = {}  # relative to agent-tests/

    @classmethod
    def from_files(cls, files: FileContents) -> Suite:
        """Return a suite of `files`, adding the standard entry script if they have pytest files and no entry script."""
        has_tests = any(PurePosixPath(path).match(pattern) for path in files for pattern in PYTEST_FILES)
        return cls(files={SUITE_ENTRY_SCRIPT: STANDARD_ENTRY, **files} if has_tests else files)

    @property
    def is_runnable(self) -> bool:
        return SUITE_ENTRY_SCRIPT in self.files

    @property
    def has_standard_entry(self) -> bool:
        return self.files.get(SUITE_ENTRY_SCRIPT) == STANDARD_ENTRY

    def create_job(self, view: TaskView, program: Program, **options: Any) -> SandboxJob:
        # Coverage follows child processes only under a shell, and a suite may test through one.
        if self.has_standard_entry and not options.get("coverage"):
            return view.create_job(program, PytestCommand(arguments=PYTEST_ARGUMENTS), suite=self.files, **options)
        command = ShellCommand(command=f"bash {SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}")
        return view.create_job(program, command, suite=self.files, **options)


def get_verdict(result: JobResult) -> Verdict:
    """Apply TestPrism's rule: exit status 0 passes, any other fails, and an unfinished run is an error."""
    if result.ended != "exit":
        return "error"
    return "pass" if result.exit_code == 0 else "fail"
