"""Correct checks for a task, derived by running its hidden parts in the sandbox."""

import inspect
import json
from dataclasses import dataclass
from typing import Any

from rsi.sandbox.protocol import PythonCommand, Sandbox
from rsi.simulation import check_runner_script
from rsi.tasks.formats.function_records import SOLUTION_FILE, VERIFIER_FILE
from rsi.tasks.task import Task
from rsi.tasks.view import INITIAL_PROGRAM, Program

SCRIPT_SOURCE = inspect.getsource(check_runner_script)
BASIC_CHECK_COUNT = 6  # the first checks, which are the verifier's simplest
MAX_UNFILTERED_CHECKS = 24  # up to this many, every check is tried on every program
CHECKS_PER_PROGRAM = 2  # otherwise, this many more for each wrong program
MAX_PROGRAMS = 12  # of each label


@dataclass(frozen=True)
class OracleCheck:
    code: str  # self-contained, and ending in an assert
    rejects: frozenset[int]  # 0 is the initial program, and the invalid ones follow
    slow: bool  # a wrong program does not finish it


def derive_checks(sandbox: Sandbox, task: Task) -> list[OracleCheck]:
    """Return checks that every valid program passes, or none if `task` has no Python calls to record."""
    sources = _collect_check_sources(sandbox, task)
    wrong_programs = [INITIAL_PROGRAM, *(candidate.program for candidate in task.invalid[:MAX_PROGRAMS])]
    if len(sources) > MAX_UNFILTERED_CHECKS:
        indices = set(range(BASIC_CHECK_COUNT))
        for program in wrong_programs:
            verdicts = _run_script(sandbox, task, program, "run_checks", sources, CHECKS_PER_PROGRAM)
            indices |= {index for index, verdict in enumerate(verdicts) if verdict != "pass"}
        sources = [sources[index] for index in sorted(indices)]
    for program in (task.reference, *(candidate.program for candidate in task.valid[:MAX_PROGRAMS])):
        verdicts = _run_checks(sandbox, task, program, sources)
        sources = [code for code, verdict in zip(sources, verdicts, strict=True) if verdict == "pass"]
    columns = zip(*(_run_checks(sandbox, task, program, sources) for program in wrong_programs), strict=True)
    return [
        OracleCheck(code, frozenset(i for i, verdict in enumerate(column) if verdict != "pass"), "slow" in column)
        for code, column in zip(sources, columns, strict=True)
    ]


def _collect_check_sources(sandbox: Sandbox, task: Task) -> list[str]:
    """Return the source of the task's example checks, or else of checks recorded from its verifier's calls."""
    examples, tests = task.provenance.get("examples"), task.verifier.tests
    if examples and isinstance(examples, list):
        return [str(example).strip() for example in examples]
    if isinstance(tests, dict) and VERIFIER_FILE in tests and task.view.entry_point:
        arguments = (SOLUTION_FILE.removesuffix(".py"), task.view.entry_point, tests[VERIFIER_FILE])
        return _run_script(sandbox, task, task.reference, "record_calls", *arguments)
    return []


def _run_checks(sandbox: Sandbox, task: Task, program: Program, sources: list[str]) -> list[str]:
    """Return a verdict for each source. After a check hangs or exits, the rest run in a new process."""
    verdicts: list[str] = []
    while len(verdicts) < len(sources):
        remaining = sources[len(verdicts) :]
        verdicts += _run_script(sandbox, task, program, "run_checks", remaining, len(sources)) or ["slow"]
    return verdicts


def _run_script(sandbox: Sandbox, task: Task, program: Program, function: str, *arguments: Any) -> list[str]:
    """Call `function` of `check_runner_script` on `program` in `sandbox`; return its decoded result lines."""
    command = PythonCommand(code=f"{SCRIPT_SOURCE}\n{function}(*{arguments!r})\n")
    result = sandbox.run(task.view.create_job(program, command, collect=(check_runner_script.RESULTS_FILE,)))
    complete_lines = result.collected.get(check_runner_script.RESULTS_FILE, "").split("\n")[:-1]
    return [json.loads(line) for line in complete_lines]
