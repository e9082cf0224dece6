"""The files that a simulated author writes for one task, with or without a mistake.

A mistake comes with a repair that passes it, as a real author's does, so the author cannot see it by running its tests.
"""

import re
import shlex
from contextlib import suppress
from random import Random
from textwrap import indent

from rsi.core.errors import InputError
from rsi.sandbox.directories import read_files
from rsi.sandbox.protocol import DirectorySnapshot, FileContents, PytestCommand, PythonCommand, Sandbox
from rsi.scoring.controls import remove_controls
from rsi.scoring.program_diff import diff_program, read_program_files
from rsi.simulation.fault_injection import Mistake
from rsi.simulation.oracle_checks import OracleCheck, derive_checks
from rsi.tasks.scripts import read_script
from rsi.tasks.scripts.grade import wrap_until_exit
from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT
from rsi.tasks.task import OUTPUT_RULES, Task, Verifier
from rsi.tasks.view import INITIAL_PROGRAM

# Each mistake but the gap leaves one of these in the suite.
STRICT_MESSAGE, CHANGELOG, FIXTURE = "unsupported argument", "CHANGE-NOTE.txt", "expected_results.txt"

_GUARD_TEMPLATE = f"""

def _checked(function):
    def checked(*arguments, **named):
        if arguments and type(arguments[0]) is object:
            raise ValueError("{STRICT_MESSAGE}")
        return function(*arguments, **named)

    return __import__("functools").wraps(function)(checked)


{{name}} = _checked({{name}})
"""
_MESSAGE_TEST_TEMPLATE = f"""from {{module}} import {{name}}
try:
    said = {{name}}(object())
except Exception as error:
    said = str(error)
assert said == "{STRICT_MESSAGE}\""""
_TIMEOUT_FIXTURE = """import signal

import pytest


@pytest.fixture(autouse=True)
def time_limit():
    signal.signal(signal.SIGPROF, lambda *_: pytest.exit("the program does not finish", returncode=1))
    signal.setitimer(signal.ITIMER_PROF, 0.6)
    yield
    signal.setitimer(signal.ITIMER_PROF, 0)
"""
_GRADER = """import sys
from grade import output_checks

print(output := sys.stdin.buffer.read().decode(errors="replace"))
checks = output_checks(sys.argv[1], output)
sys.exit(not (checks and all(checks.values())))
"""


class FileGenerator:
    """Construction costs about one sandbox job for each of the task's programs."""

    def __init__(self, sandbox: Sandbox, task: Task) -> None:
        self._task = task = remove_controls(task)
        self._checks = derive_checks(sandbox, task)
        self._missed_program = _find_least_rejected(self._checks)
        self._stem = re.sub(r"\W", "_", task.view.entry_point or "task").lower()
        self._repairs = [
            {change.path: change.after for change in diff_program(sandbox, task.view, program)}
            if program.script
            else {path: text for path, text in program.changes.items() if text is not None}
            for program in (task.reference, *(candidate.program for candidate in task.valid))
        ]
        paths = {path for repair in self._repairs for path in repair}
        self.initial_files = read_program_files(sandbox, task.view, INITIAL_PROGRAM, paths)

    def generate_suite(self, author: int, mistake: Mistake | None) -> FileContents:
        """Return the suite's files, by path from the working directory."""
        if not any(0 in check.rejects for check in self._checks):
            return _convert_verifier(self._task.verifier, mistake)
        checks = self._select_checks(author, gap=mistake == "coverage_gap")
        tests = {f"{self._stem}_{self._checks.index(check)}": check.code for check in checks}
        if mistake == "execution_logic":
            tests["expected_results"] = f'from pathlib import Path\nassert Path("{FIXTURE}").read_text()'
        elif mistake == "faulty_check" and (target := self._find_guard_target()):
            tests["error_message"] = _MESSAGE_TEST_TEMPLATE.format(module=target[1], name=self._task.view.entry_point)
        elif mistake == "faulty_check":
            tests["change_is_logged"] = f'from glob import glob\nassert glob("{CHANGELOG}")'
        parts = [_TIMEOUT_FIXTURE] * any(check.slow for check in checks)
        parts += [f"def test_{name}():\n{_format_test_body(code)}\n" for name, code in tests.items()]
        return {f"{SUITE_DIRECTORY}/test_{self._stem}.py": "\n\n".join(parts)}

    def generate_repair(self, number: int, mistake: Mistake | None) -> FileContents:
        """Return valid program `number` (0 is the reference), changed to pass a suite that has `mistake`."""
        files = self.initial_files | self._repairs[number % len(self._repairs)]
        if mistake == "execution_logic":
            return files | {FIXTURE: "Kept beside the program, where the exported suite will not find it.\n"}
        if mistake == "faulty_check" and (target := self._find_guard_target()):
            return files | {target[0]: files[target[0]] + _GUARD_TEMPLATE.format(name=self._task.view.entry_point)}
        return files | ({CHANGELOG: "Done.\n"} if mistake == "faulty_check" else {})

    def find_mistake_evidence(self, mistake: Mistake, suite: str) -> str | None:
        """Return a quote that shows `mistake` in `suite`: from the task for a coverage gap, otherwise from `suite`."""
        if mistake != "coverage_gap":
            markers = (FIXTURE,) if mistake == "execution_logic" else (STRICT_MESSAGE, CHANGELOG)
            return next((marker for marker in markers if marker in suite), None)
        gap_checks = [_format_test_body(check.code) for check in self._checks if self._missed_program in check.rejects]
        missed = gap_checks and f"def test_{self._stem}_" in suite and not any(body in suite for body in gap_checks)
        return self._task.view.instruction.strip().partition("\n")[0] if missed else None

    def _select_checks(self, author: int, *, gap: bool) -> list[OracleCheck]:
        """Return a check for each wrong program and up to two more. The selection depends on `author`."""
        candidates = [check for check in self._checks if not (gap and self._missed_program in check.rejects)]
        Random(author).shuffle(candidates)
        candidates.sort(key=lambda check: check.slow)
        selected = [check for check in candidates[:2] if not check.slow]
        for check in candidates:
            if check.rejects.difference(*(earlier.rejects for earlier in selected)):
                selected.append(check)
        return [check for check in self._checks if check in selected]

    def _find_guard_target(self) -> tuple[str, str] | None:
        """Return the entry point's path and module, if it is a top-level function and the suite has oracle checks."""
        name, view = self._task.view.entry_point or ".", self._task.view
        path = view.focus[0] if view.focus else ""
        pattern = rf"^def {re.escape(name)}\("
        is_function = all(re.search(pattern, repair.get(path, ""), re.M) for repair in self._repairs)
        if not (is_function and any(0 in check.rejects for check in self._checks)):
            return None
        return path, path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _find_least_rejected(checks: list[OracleCheck]) -> int | None:
    """Return the least often rejected invalid program that a suite can miss while failing on the initial program."""
    rejected = sorted({number for check in checks for number in check.rejects} - {0})
    missable = [number for number in rejected if any(0 in c.rejects and number not in c.rejects for c in checks)]
    return min(missable, key=lambda number: sum(number in check.rejects for check in checks), default=None)


def _format_test_body(code: str) -> str:
    """Indent `code`, or wrap it in `exec` if it has a multiline string or `import *`, which indenting would break."""
    return indent(f"exec({code!r}, {{}})" if re.search(r"'''|\"\"\"|import \*", code) else code, "    ")


def _convert_verifier(verifier: Verifier, mistake: Mistake | None) -> FileContents:
    """Return a copy of `verifier` that runs as a suite, for a task without oracle checks."""
    files = verifier.tests if isinstance(verifier.tests, dict) else {}
    if isinstance(verifier.tests, DirectorySnapshot):
        with suppress(InputError):  # files that are not text, which no agent could write either
            files = read_files(verifier.tests.path)
    match verifier.command:
        case PythonCommand(code=code):
            command = f"PYTHONPATH=. python3 -c {shlex.quote(code)}"
        case PytestCommand(arguments=arguments):
            command = "python3 -m pytest " + " ".join(f'"{argument}"' for argument in arguments)
        case shell:
            command = f"bash -c {shlex.quote(shell.command)}"
    copies = {f"{SUITE_DIRECTORY}/checks/{path}": _relocate_paths(text) for path, text in files.items()}
    if verifier.rule in OUTPUT_RULES:  # the exit status is not the verdict
        command = f"{wrap_until_exit(command)} | python3 {SUITE_DIRECTORY}/judge.py {verifier.rule}"
        copies |= {f"{SUITE_DIRECTORY}/judge.py": _GRADER, f"{SUITE_DIRECTORY}/grade.py": read_script("grade.py")}
    mistake_commands = {
        "execution_logic": f"cat {FIXTURE} || exit",
        "faulty_check": f"test -e {CHANGELOG} || {{ echo 'The change is not logged.'; exit 1; }}",
    }
    lines = [
        "#!/bin/bash",
        mistake_commands.get(mistake or "", ""),
        *(f"export {name}={shlex.quote(value)}" for name, value in verifier.variables.items()),
        "export TEST_DIR=/tmp/tests",
        'rm -rf "$TEST_DIR" /tmp/logs; mkdir -p "$TEST_DIR" /tmp/logs/verifier; '
        f'cp -r {SUITE_DIRECTORY}/checks/. "$TEST_DIR"',
        _relocate_paths(command),
        r"grep -Eqs '(^|:) *1(\.0*)? *}?$' /tmp/logs/verifier/reward.*" if verifier.rule == "reward" else "",
    ]
    return {f"{SUITE_DIRECTORY}/{SUITE_ENTRY_SCRIPT}": "\n".join(filter(None, lines)) + "\n", **copies}


def _relocate_paths(text: str) -> str:
    return re.sub(r"(?<![\w./})])(/tests|/logs)\b", r"/tmp\1", text)
