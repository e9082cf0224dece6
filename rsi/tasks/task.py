"""A complete task, including the parts that are hidden from agents."""

from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import JsonValue

from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.sandbox.protocol import DirectorySnapshot, FileContents, PytestCommand, PythonCommand, ShellCommand
from rsi.tasks.view import Program, TaskView

OutputRule = Literal[
    "pytest_output", "swebench_output", "swelancer_output", "mlebench_output", "sweperf_output", "swepolybench_output"
]
# The source of a verifier's result: the exit status, Harbor's reward file, or a TestPrism output parser.
VerifierRule = Literal["exit", "reward", OutputRule]
OUTPUT_RULES: tuple[OutputRule, ...] = get_args(OutputRule)


class UnsupportedTaskError(Exception):
    """One task cannot be read, run or written, for the reason given. The others still can."""


class Verifier(FrozenModel):
    command: ShellCommand | PythonCommand | PytestCommand
    tests: FileContents | DirectorySnapshot | None = None
    rule: VerifierRule = "exit"
    variables: dict[str, str] = {}
    timeout: float = 60


class PanelProgram(FrozenModel):
    name: str
    program: Program
    origin: str = ""


class SourceSpan(FrozenModel):
    path: str
    start: int
    end: int


class Task(FrozenModel):
    id: str
    source: str
    view: TaskView
    verifier: Verifier
    reference: Program
    valid: tuple[PanelProgram, ...] = ()  # besides the reference
    invalid: tuple[PanelProgram, ...] = ()
    group: str | None = None  # tasks made from one function or class share it
    module: str | None = None
    checks: int | None = None  # the verifier's number of checks, if known
    entries: tuple[SourceSpan, ...] = ()  # the entry points in the reference, for Entry Coverage
    held_out: bool = False  # a benchmark's test task, which takes no role in a search
    provenance: dict[str, JsonValue] = {}

    @cached_property
    def digest(self) -> str:
        """A digest of everything that a rollout's outcome depends on. Names are excluded."""
        panel = [[candidate.program for candidate in side] for side in (self.valid, self.invalid)]
        return compute_digest(self.view, self.verifier, self.reference, panel)

    @property
    def has_whole_panel(self) -> bool:
        """Return whether the panel has at least 4 valid and 5 invalid programs and is not marked partial."""
        report = self.provenance.get("panel")  # from `rsi panel`, which also checks that the programs are diverse
        diverse = not isinstance(report, dict) or report.get("status") != "partial"
        return len(self.valid) >= 4 and len(self.invalid) >= 5 and diverse

    def with_suite_seconds(self, seconds: float | None) -> Task:
        return self.replace(view=self.view.model_copy(update={"timeout": seconds})) if seconds else self

    def replace(self, **fields: Any) -> Task:
        """Return a copy with `fields` changed. Unlike `model_copy`, this does not copy the cached digest."""
        return Task(**{name: getattr(self, name) for name in Task.model_fields} | fields)


class TaskSet(FrozenModel):
    tasks: list[Task]
    refused: dict[str, str] = {}  # the tasks that we cannot run, by id, with the reason
