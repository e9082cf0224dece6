"""Why a suite misjudged a program: the paper's failure class, and evidence text for the proposer."""

import re
from typing import Literal, NamedTuple

from rsi.sandbox.protocol import JobResult
from rsi.scoring.outcome import FailureClass

ProgramRole = Literal["initial", "reference", "valid", "invalid"]

MAX_OUTPUT_CHARACTERS = 1200
NO_SUITE_EVIDENCE = "There is no suite to run: agent-tests/ has no run-tests.sh, test_*.py or *_test.py file."
_ROLE_DESCRIPTIONS: dict[ProgramRole, str] = {
    "initial": "the initial program",
    "reference": "the reference",
    "valid": "a valid program",
    "invalid": "an invalid program",
}
_ERROR_LINE = re.compile(r"(?m)^(?:E +|(?=import file mismatch|.*(?:Error|error(?: TS\d+|\[\w+\])?): ))(.+)")
_COLLECTION_ERROR = r"errors? during collection"
# Output of a test that never reached its check: wrong names, imports, fixtures, commands or syntax.
_SETUP_ERROR = re.compile(
    r"\b(Name|Import|ModuleNotFound|Syntax|Indentation|FixtureLookup|FileNotFound|Reference)Error\b"
    r"|fixture '\w+' not found|(missing \d+ required|takes \d+|unexpected) (positional|keyword) argument"
    r"|module '[\w.]+' has no attribute|: (command )?not found|No such file or directory|Cannot find module"
    rf"|syntax error|no tests ran|{_COLLECTION_ERROR}"
    r"|:\d+(:\d+)?: (fatal )?error:|error\[E\d+\]|\[(build|setup) failed\]"
)
# Remove nondeterministic output, because evidence is part of the proposer's prompt, which is cached by content.
_OUTPUT_NORMALIZATIONS = [
    (re.compile(r"\x1b\[[0-9;]*m"), ""),
    (re.compile(r"(?m)( in |\t| \()\d+(\.\d+)? ?m?s\b\)?( \(\d+:\d\d:\d\d\))?(?=( =+)?$)"), ""),
    (re.compile(r"\b(duration_ms:?|Time:) +[\d.]+"), r"\1"),
    (re.compile(r"\b0x[0-9a-f]{9,}\b"), "0x"),
    (re.compile(r"\b(pytest-(?=\d)|tmp(?=\w{8}\b)|tmp\.(?=\w{10}\b))\w+"), r"\1"),
    (re.compile(r"([=_-])\1{4,}"), r"\1\1\1"),
]


class SuiteFailure(NamedTuple):
    failure_class: FailureClass
    evidence: str
    summary: str  # one line


def classify_failure(role: ProgramRole, result: JobResult) -> FailureClass:
    """Return the failure class of `result`, a run with a wrong verdict on a program of `role`."""
    if result.ended == "script_failed":
        return "infrastructure"
    if result.ended == "timeout":
        return "execution_logic"
    if result.exit_code == 0:
        return "coverage_gap"
    # A suite that runs on the reference and crashes on another valid program depends on the reference's details.
    return "execution_logic" if role == "reference" and _is_broken(result) else "faulty_check"


def _is_broken(result: JobResult) -> bool:
    """Return whether the suite failed before its assertions, such as in collection or on a missing command."""
    if failures := [check.message for check in result.checks.values() if not check.passed]:
        crashes = [message for message in failures if not message.startswith("AssertionError")]
        return any(map(failed_before_checks, crashes)) or bool(crashes and re.search(_COLLECTION_ERROR, result.output))
    return result.exit_code in (126, 127) or failed_before_checks(result.output)


def failed_before_checks(output: str) -> bool:
    """Return whether `output` shows a failure before any check, such as a build error or an undefined name."""
    return bool(_SETUP_ERROR.search(output))


def describe_failure(role: ProgramRole, result: JobResult) -> SuiteFailure:
    """Describe a run with a wrong verdict. The summary of a rejection has the output line most likely to explain it."""
    name = _ROLE_DESCRIPTIONS[role]
    if result.ended == "script_failed":
        evidence = summary = f"The script that applies {name} failed, so the suite did not run."
    elif result.ended == "timeout":  # partial output is nondeterministic
        evidence = summary = f"The suite did not finish on {name}."
    else:
        output = result.output
        for pattern, replacement in _OUTPUT_NORMALIZATIONS:
            output = pattern.sub(replacement, output)
        output = output.strip()[-MAX_OUTPUT_CHARACTERS:]
        summary = f"The suite {'accepted' if result.exit_code == 0 else 'rejected'} {name}."
        evidence = f"{summary} Its output ends:\n{output}"
        if output and result.exit_code != 0:
            summary += f" {next(iter(_ERROR_LINE.findall(output)), output.splitlines()[-1])}"
    return SuiteFailure(classify_failure(role, result), evidence, summary)
