"""Whether each task's verifier agrees with the task's own labels."""

from collections.abc import Sequence

from rsi.core.errors import EnvironmentSetupError
from rsi.core.frozen_model import FrozenModel
from rsi.core.threads import ProgressCallback, map_in_threads
from rsi.sandbox.protocol import Sandbox
from rsi.tasks.task import Task
from rsi.tasks.termination import find_hanging_programs, with_short_timeout
from rsi.tasks.verify import VerifierResult, run_verifier
from rsi.tasks.view import INITIAL_PROGRAM, Program

REPEATS = 3  # further runs of the verifier on the reference and on the initial program
TIMEOUT_SCALE = 4  # times the short timeout, since a valid or initial program may be far slower than the reference
_FLAKY_MESSAGE = "the verifier is flaky: repeated runs on {} gave different results"


class CheckReport(FrozenModel):
    tasks: int
    usable: int
    problems: dict[str, str]  # by task id


def check_tasks(
    sandbox: Sandbox, tasks: Sequence[Task], progress: ProgressCallback | None = None, panel: bool = True
) -> CheckReport:
    """Run each verifier on the reference, the initial program and the panel. `progress` gets (done, total)."""
    results = map_in_threads(lambda task: find_task_problem(sandbox, task, panel), tasks, sandbox.workers, progress)
    problems = {task.id: problem for task, problem in zip(tasks, results, strict=True) if problem}
    return CheckReport(tasks=len(tasks), usable=len(tasks) - len(problems), problems=problems)


def find_task_problem(sandbox: Sandbox, task: Task, panel: bool = True) -> str | None:
    """Return why `task` is unusable, or None. `panel` also checks the labels of its panel."""
    try:
        if problem := find_verifier_problem(sandbox, task):
            return problem
        return ("; ".join(_find_label_problems(sandbox, task)) or None) if panel else None
    except EnvironmentSetupError as error:
        return f"the environment is broken: {error}"


def find_verifier_problem(sandbox: Sandbox, task: Task) -> str | None:
    """Return why the verifier does not separate the reference from the initial program, or None."""
    reference = run_verifier(sandbox, task, task.reference)
    if _is_flaky(sandbox, task, task.reference, reference):
        return _FLAKY_MESSAGE.format("the reference")
    if not reference.passed:
        return f"the reference fails the verifier: {_format_cause(reference)}"
    if not (limited_task := with_short_timeout(sandbox, task, TIMEOUT_SCALE)):
        return _FLAKY_MESSAGE.format("the reference")
    initial = run_verifier(sandbox, limited_task, INITIAL_PROGRAM)
    if _is_flaky(sandbox, limited_task, INITIAL_PROGRAM, initial):
        return _FLAKY_MESSAGE.format("the initial program")
    return "the initial program already passes the verifier" if initial.passed else None


def _is_flaky(sandbox: Sandbox, task: Task, program: Program, first: VerifierResult) -> bool:
    """Return whether repeated runs differ from `first`. A run without a result, such as a timeout, is not repeated."""
    return not first.error and any(run_verifier(sandbox, task, program).passed != first.passed for _ in range(REPEATS))


def _find_label_problems(sandbox: Sandbox, task: Task) -> list[str]:
    """Return a message for each panel program that contradicts its label, hangs or cannot be applied."""
    if not task.valid and not task.invalid:
        return []
    if not (limited_task := with_short_timeout(sandbox, task, TIMEOUT_SCALE)):
        return [_FLAKY_MESSAGE.format("the reference")]
    problems, hanging = [], find_hanging_programs(sandbox, task)
    for candidate in task.valid:
        if not (verification := run_verifier(sandbox, limited_task, candidate.program)).passed:
            problems.append(f"the valid program {candidate.name} fails the verifier: {_format_cause(verification)}")
    for candidate in task.invalid:
        if candidate in hanging:
            problems.append(f"the invalid program {candidate.name} hangs, so a correct suite would time out on it")
        elif (verification := run_verifier(sandbox, limited_task, candidate.program)).passed:
            problems.append(f"the invalid program {candidate.name} passes the verifier")
        elif verification.script_failed:
            problems.append(f"the invalid program {candidate.name} cannot be applied, so no suite could reject it")
    return problems


def _format_cause(verification: VerifierResult) -> str:
    last_line = verification.output.strip().rpartition("\n")[2]
    return (", ".join(verification.failed[:3]) or last_line or f"reward {verification.reward:g}")[:200]
