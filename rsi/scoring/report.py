"""The report of `rsi score`: every verdict for a directory of suites."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.core.threads import ProgressCallback, map_in_threads
from rsi.sandbox.protocol import Sandbox
from rsi.scoring.coverage import SuiteCoverage, measure_coverage
from rsi.scoring.metrics import ScoreSummary, compute_rates, summarise
from rsi.scoring.outcome import SuiteOutcome
from rsi.scoring.score import score
from rsi.scoring.suite_io import get_suite_directory, read_suite
from rsi.tasks.suite import Suite
from rsi.tasks.task import Task
from rsi.tasks.termination import find_hanging_programs


class TaskScore(SuiteCoverage):
    joint_success: bool | None
    reference_acceptance: bool
    valid_acceptance: float | None
    invalid_rejection: float | None
    caught: int | None  # for the check of `rsi gate` on weaker tests
    outcome: SuiteOutcome
    group: str | None = None  # `rsi gate` counts the tasks of one group once
    hanging: tuple[str, ...] = ()  # invalid programs on which the verifier times out; they are in no figure


class ScoreReport(ScoreSummary):
    format_version: int = 1
    change_coverage: float | None  # each is the mean over the tasks where it is defined
    entry_coverage: float | None
    change_coverage_tasks: int
    entry_coverage_tasks: int
    per_task: dict[str, TaskScore]
    missing: tuple[str, ...]  # tasks with nothing to run, which have failed
    broken: dict[str, str]  # tasks whose environment does not work, with the reason; they are in no figure


def score_suites(
    sandbox: Sandbox,
    tasks: Sequence[Task],
    suites_dir: Path,
    *,
    coverage: bool = False,
    progress: ProgressCallback | None = None,
) -> ScoreReport:
    """Score each task's suite in `suites_dir`; a missing suite fails, and a broken environment is excluded."""
    missing = set(_find_missing_suites(tasks, suites_dir))

    def score_or_return_error(task: Task) -> TaskScore | EnvironmentSetupError:
        try:
            return _score_task(sandbox, task, read_suite(suites_dir, task.id) or Suite(), coverage)
        except EnvironmentSetupError as error:
            return error

    results = list(zip(tasks, map_in_threads(score_or_return_error, tasks, sandbox.workers, progress), strict=True))
    scored = [(task, result) for task, result in results if isinstance(result, TaskScore)]
    change = [result.change_coverage for _, result in scored if result.change_coverage is not None]
    entry = [result.entry_coverage for _, result in scored if result.entry_coverage is not None]
    return ScoreReport(
        **dict(summarise((task.source, task.view.language, result.outcome) for task, result in scored)),
        change_coverage=fmean(change) if change else None,
        entry_coverage=fmean(entry) if entry else None,
        change_coverage_tasks=len(change),
        entry_coverage_tasks=len(entry),
        per_task={task.id: result for task, result in scored},
        missing=tuple(task.id for task, _ in scored if task.id in missing),
        broken={task.id: str(result) for task, result in results if isinstance(result, EnvironmentSetupError)},
    )


def _find_missing_suites(tasks: Sequence[Task], directory: Path) -> list[str]:
    """Return the ids of tasks without a runnable suite. Reads every suite, to reject bad input before any run."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    if tasks and not any(get_suite_directory(directory, task.id).is_dir() for task in tasks):
        first, example = tasks[0].id, get_suite_directory(directory, tasks[0].id)
        raise InputError(f"{directory}: holds no suite for any of the tasks; that of {first} belongs in {example}")
    return [task.id for task in tasks if not (read_suite(directory, task.id) or Suite()).is_runnable]


def _score_task(sandbox: Sandbox, task: Task, suite: Suite, coverage: bool) -> TaskScore:
    sandbox.prepare(task.view.environment)  # so that a broken task is excluded whether or not it has a suite
    outcome = score(sandbox, task, suite)
    rates = compute_rates([outcome])
    hanging = find_hanging_programs(sandbox, task) if len(outcome.invalid) < len(task.invalid) else []
    return TaskScore(
        **dict(measure_coverage(sandbox, task, suite) if coverage else SuiteCoverage()),
        joint_success=outcome.joint_success if outcome.invalid else None,
        reference_acceptance=outcome.reference_acceptance,
        valid_acceptance=rates.valid_acceptance,
        invalid_rejection=rates.invalid_rejection,
        # A suite that fails a hanging program before it hangs has caught it, so every suite is credited with it.
        caught=outcome.caught + len(hanging) if hanging and outcome.reference_accepted else outcome.caught_if_any,
        outcome=outcome,
        group=task.group,
        hanging=tuple(candidate.name for candidate in hanging),
    )
