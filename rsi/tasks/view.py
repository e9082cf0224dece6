"""The part of a task that an agent may see, and the states of its working directory."""

from typing import Any

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.protocol import (
    Environment,
    FileChanges,
    FileContents,
    PytestCommand,
    PythonCommand,
    SandboxJob,
    Script,
    ShellCommand,
)


class Program(FrozenModel):
    """A state of the working directory, as a change to the initial one. The empty change is the initial program."""

    changes: FileChanges = {}
    script: Script | None = None


INITIAL_PROGRAM = Program()


class TaskView(FrozenModel):
    """Holds no verifier, reference, label or candidate, and not even the task's name."""

    instruction: str
    environment: Environment = Environment()
    files: FileContents = {}  # the initial program, unless the environment's image or assets hold it
    language: str = "python"
    focus: tuple[str, ...] = ()  # the files that the instruction is about, where it says so
    entry_point: str | None = None  # the function or Class.method that the instruction is about
    timeout: float = 60  # seconds for one run of a suite

    def create_job(
        self, program: Program, command: ShellCommand | PythonCommand | PytestCommand, **options: Any
    ) -> SandboxJob:
        options.setdefault("timeout", self.timeout)
        options |= {"environment": self.environment, "changes": {**self.files, **program.changes}}
        return SandboxJob(script=program.script, command=command, **options)
