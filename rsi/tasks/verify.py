"""Running a task's hidden verifier on one program."""

from typing import Any

from rsi.core.frozen_model import FrozenModel
from rsi.sandbox.protocol import JobResult, PytestCommand, PythonCommand, Sandbox, SandboxJob, ShellCommand
from rsi.tasks.scripts.grade import FINISHED, REWARD_FILES, add_exit_guard, output_checks, parse_reward, wrap_until_exit
from rsi.tasks.task import OUTPUT_RULES, Task, Verifier
from rsi.tasks.view import Program

TRANSCRIPT_PATH = "/logs/verifier/transcript.txt"
_SAVE_TRANSCRIPT = r'tr -d \\000 | tee "$LOGS_DIR/verifier/transcript.txt"'


class VerifierResult(FrozenModel):
    passed: bool
    reward: float  # the task's own reward, or else the share of checks that passed
    failed: tuple[str, ...] = ()  # the names of the failed checks, where checks have names
    error: bool = False  # no result: a timeout, a program that could not be applied, or nothing for the rule to read
    script_failed: bool = False  # the error is that the program could not be applied
    output: str = ""


def run_verifier(sandbox: Sandbox, task: Task, program: Program) -> VerifierResult:
    result = sandbox.run(create_verifier_job(task, program))
    if result.ended == "timeout":
        return _build_error(result, f"the verifier did not finish in {task.verifier.timeout:g} s")
    if result.ended == "script_failed":
        return _build_error(result, "the program's script failed").model_copy(update={"script_failed": True})
    if task.verifier.rule in OUTPUT_RULES:
        return _parse_verifier_output(task.verifier, result)
    if task.verifier.rule == "reward":
        return _parse_reward_file(result)
    checks = {name: check.passed for name, check in result.checks.items()}
    return _summarize_checks(result, checks, finished=result.exit_code == 0 and _has_completed(task.verifier, result))


def create_verifier_job(task: Task, program: Program, **options: Any) -> SandboxJob:
    verifier = task.verifier
    command = verifier.command
    collect: tuple[str, ...] = REWARD_FILES if verifier.rule == "reward" else ()
    if isinstance(command, PythonCommand):
        command = PythonCommand(code=add_exit_guard(command.code))
    elif isinstance(command, ShellCommand) and verifier.rule in OUTPUT_RULES:
        # A sandbox truncates the middle of long output, where a failure may be, but collects a file in full.
        command = ShellCommand(command=f"{wrap_until_exit(command.command)} | {_SAVE_TRANSCRIPT}")
        collect = (TRANSCRIPT_PATH,)
    options |= {"tests": verifier.tests, "variables": verifier.variables, "timeout": verifier.timeout}
    return task.view.create_job(program, command, collect=collect, **options)


def _parse_verifier_output(verifier: Verifier, result: JobResult) -> VerifierResult:
    if TRANSCRIPT_PATH not in result.collected:
        return _build_error(result, "the verifier's output was too long to read, or its copy was deleted")
    if not (checks := output_checks(verifier.rule, result.collected[TRANSCRIPT_PATH])):
        return _build_error(result, f"the verifier printed no result for the rule {verifier.rule}")
    return _summarize_checks(result, checks, finished=True)


def _summarize_checks(result: JobResult, checks: dict[str, bool], finished: bool) -> VerifierResult:
    failed = tuple(name for name, passed in checks.items() if not passed)
    reward = 1 - len(failed) / len(checks) if failed else float(finished)
    output = result.output.replace(f"\n{FINISHED}\n", "")
    return VerifierResult(passed=finished and not failed, reward=reward, failed=failed, output=output)


def _has_completed(verifier: Verifier, result: JobResult) -> bool:
    """Return whether pytest reported a check or Python code ran to its end; True for a shell command."""
    if isinstance(verifier.command, PytestCommand):
        return bool(result.checks)
    return FINISHED in result.output or not isinstance(verifier.command, PythonCommand)


def _parse_reward_file(result: JobResult) -> VerifierResult:
    text = next((result.collected[path] for path in REWARD_FILES if path in result.collected), None)
    if text is None:
        return _build_error(result, "the verifier wrote no reward file")
    if (reward := parse_reward(text)) is None:
        return _build_error(result, "the reward file holds no finite number")
    return VerifierResult(passed=reward >= 1, reward=reward, output=result.output)


def _build_error(result: JobResult, cause: str) -> VerifierResult:
    return VerifierResult(passed=False, reward=0, error=True, output=f"{result.output}\n{cause}".lstrip())
