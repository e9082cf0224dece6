"""Line coverage of a suite. Measured for Python only, in separate runs that give no verdict."""

from collections.abc import Callable
from functools import partial

from rsi.core.frozen_model import FrozenModel
from rsi.programs.syntax import detect_language, diff_sequences
from rsi.sandbox.protocol import Sandbox, SandboxJob
from rsi.scoring.program_diff import diff_program
from rsi.tasks.suite import Suite
from rsi.tasks.task import Task
from rsi.tasks.verify import create_verifier_job
from rsi.tasks.view import INITIAL_PROGRAM, Program

JobFactory = Callable[..., SandboxJob]
SourceLines = set[tuple[str, int]]  # (path, line number)


class SuiteCoverage(FrozenModel):
    """A value is None if there are no lines to cover, or if measurement failed."""

    change_coverage: float | None = None
    entry_coverage: float | None = None


class _MeasurementError(Exception):
    """The run did not finish, or the sandbox could not trace it."""


def measure_coverage(sandbox: Sandbox, task: Task, suite: Suite) -> SuiteCoverage:
    """Measure the suite's coverage of the changed and entry-point lines; an unmeasurable rate is None."""
    if not suite.is_runnable:
        return SuiteCoverage()
    removed, added = _diff_reference_lines(sandbox, task)
    spans = [span for span in task.entries if detect_language(span.path) == "python"]
    entries = {(span.path, line) for span in spans for line in range(span.start, span.end + 1)}
    suite_job, verifier_job = partial(suite.create_job, task.view), partial(create_verifier_job, task)
    try:
        executed, missed = _trace_lines(sandbox, suite_job, task.reference, added | entries)
    except _MeasurementError:
        return SuiteCoverage()
    entry_coverage = _divide_or_none(len(executed & entries), len((executed | missed) & entries))
    try:
        # Removed lines exist only in the initial program. Only lines that the verifier runs are required.
        old, _ = _trace_lines(sandbox, verifier_job, INITIAL_PROGRAM, removed)
        new, _ = _trace_lines(sandbox, verifier_job, task.reference, added)
        executed_old, _ = _trace_lines(sandbox, suite_job, INITIAL_PROGRAM, old)
    except _MeasurementError:
        return SuiteCoverage(entry_coverage=entry_coverage)
    change_coverage = _divide_or_none(len(executed_old) + len(executed & new), len(old) + len(new))
    return SuiteCoverage(change_coverage=change_coverage, entry_coverage=entry_coverage)


def _diff_reference_lines(sandbox: Sandbox, task: Task) -> tuple[SourceLines, SourceLines]:
    """Return the Python lines that the reference removes, and those that it adds."""
    removed: SourceLines = set()
    added: SourceLines = set()
    for path, language, before, after in diff_program(sandbox, task.view, task.reference):
        if language == "python":
            for old_indices, new_indices in diff_sequences(before.split("\n"), after.split("\n")):
                removed |= {(path, index + 1) for index in old_indices}
                added |= {(path, index + 1) for index in new_indices}
    return removed, added


def _trace_lines(
    sandbox: Sandbox, create_job: JobFactory, program: Program, targets: SourceLines
) -> tuple[SourceLines, SourceLines]:
    """Return the executed and the executable but missed lines among `targets`."""
    if not targets:
        return set(), set()
    result = sandbox.run(create_job(program, coverage=tuple(sorted({path for path, _ in targets}))))
    if result.ended != "exit" or not result.coverage:
        raise _MeasurementError
    executed = {(path, line) for path, lines in result.coverage.items() for line in lines.executed}
    missed = {(path, line) for path, lines in result.coverage.items() for line in lines.missing}
    return executed & targets, missed & targets


def _divide_or_none(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
