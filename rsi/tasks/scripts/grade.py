"""Decides whether a verifier passed. As a script, it runs one and writes rewards to the given directories."""

from __future__ import annotations

import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

FINISHED = "[the verifier ran to its end]"
REWARD_FILES = ("/logs/verifier/reward.json", "/logs/verifier/reward.txt")  # the first one found counts
_GUARD = """\
import os, sys, traceback
output, workdir = os.dup(1), os.getcwd() + os.sep
try:
    exec(compile({code!r}, "<verifier>", "exec"), {{"__name__": "__main__"}})
except SystemExit as stop:
    if stop.code or any(frame.filename.startswith(workdir) for frame in traceback.extract_tb(stop.__traceback__)):
        sys.exit("exited with status %r before the verifier was done" % (stop.code,))
sys.stdout.flush()
os.write(output, {finished!r})
"""
_EXITED = "--- the test runner has exited ---"
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|[@-_])")
_TEST, _STATUS = r"\S+?::(?P<name>\S+)", "(?P<status>PASSED|XFAIL|SKIPPED|FAILED|ERROR|XPASS)"
_IN_PROGRESS = re.compile(rf"{_TEST}\s+{_STATUS}(\s+\(.+\))?(\s+\[[^]]+])?")
_IN_SUMMARY = re.compile(rf"{_STATUS}\s+{_TEST}(\s+-.*)?")
_IN_LIST = re.compile(r"(?i)(?:(?P<name>.+):\s*)?(?P<status>PASS|FAIL)(?:ED)?")
_JAVA_LOG = re.compile(r"^(\[|at |Caused by:|Suppressed:)|<|\.java:\d+\)")
# For each rule, the benchmark that is named in the lines around its result, and the result that passes.
_BLOCKS = {
    "swebench_output": ("SWEBench", "PASSED"),
    "sweperf_output": ("SWE-Perf", "PASSED"),
    "mlebench_output": ("MLEBench", "ALL TESTS PASSED"),
}


def add_exit_guard(code: str) -> str:
    """Wrap `code` to print FINISHED at its end, since the program under test can also exit with status 0."""
    return _GUARD.format(code=code, finished=f"\n{FINISHED}\n".encode())


def wrap_until_exit(command: str) -> str:
    """Wrap `command` so that its output ends when it exits, even if a background process holds the pipe open."""
    return f"{{ bash -c {shlex.quote(command)}; echo; echo '{_EXITED}'; }} 2>&1 | sed -n '/^{_EXITED}$/q;p'"


def output_checks(rule: str, output: str) -> dict[str, bool]:
    """Return each check's result under the TestPrism parser `rule`; empty if `output` has no result."""
    plain = _ESCAPE.sub("", output)  # the benchmark reads a terminal's screen, which shows no escape codes
    if rule == "pytest_output":
        return _parse_pytest_checks(plain)
    if rule == "swelancer_output":
        return {"tests": _has_swelancer_passed(plain.lower())}
    if rule == "swepolybench_output":
        return _parse_check_list(_extract_block(plain, "SWEPolyBench") or "")
    benchmark, passing = _BLOCKS[rule]
    block = _extract_block(plain, benchmark)
    return {} if block is None else {"tests": block == passing}


def _parse_pytest_checks(output: str) -> dict[str, bool]:
    """Parse pytest output with the same omissions as TestPrism, since its labels depend on them.

    The last result for a name counts, in any file. Names with spaces and files that fail to load are ignored.
    """
    summary = "".join(re.split(r"(?i)=\s*short test summary info\s*=", output, maxsplit=1)[1:])
    parts = ((_IN_PROGRESS, output), (_IN_SUMMARY, summary))
    matches = (pattern.fullmatch(line.strip()) for pattern, text in parts for line in text.splitlines())
    return {match["name"]: match["status"] in ("PASSED", "XFAIL", "SKIPPED") for match in matches if match}


def _has_swelancer_passed(output: str) -> bool:
    if "swe lancer success" in output:
        return True
    return "swe lancer failure" not in output and "user_tool" in output and "completed" in output


def _extract_block(output: str, benchmark: str) -> str | None:
    rest = output.partition(f"{benchmark} results starts here")[2]
    block, end, _ = rest.rpartition(f"{benchmark} results ends here")
    return block.strip() if end else None


def _parse_check_list(block: str) -> dict[str, bool]:
    """Parse `name :: status` lines or one bare status. The last line other than logs and XML must be a result."""
    lines = filter(None, (line.rpartition(">")[2].strip() for line in block.splitlines()))
    matches = [_IN_LIST.fullmatch(line) for line in lines if " :: " in line or not _JAVA_LOG.search(line)]
    if not matches or not matches[-1]:
        return {}
    return {(match["name"] or "tests").rstrip(": "): match["status"].upper() == "PASS" for match in matches if match}


def parse_reward(text: str) -> float | None:
    """Parse a Harbor reward file. Without a `reward` key, return the minimum of its rewards."""
    try:
        rewards = json.loads(text) if text.lstrip().startswith("{") else {"reward": text}
        reward = float(rewards["reward"] if "reward" in rewards else min(rewards.values()))
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    return reward if math.isfinite(reward) else None


def get_python_variables() -> dict[str, str]:
    """Return the variables that rsi's sandboxes set for a job in the working directory, so that verdicts agree."""
    paths = [".", *filter(None, os.environ.get("PYTHONPATH", "").split(":"))]
    fixed = {"PYTHONHASHSEED": "0", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1", "TZ": "UTC"}
    return {**fixed, "PYTHONPATH": ":".join(str(Path.cwd() / path) for path in paths)}


def _run_command(arguments: list[str], code: str = "") -> tuple[bool, str]:
    process = subprocess.run(arguments, input=code.encode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    sys.stdout.buffer.write(process.stdout)
    return process.returncode == 0, process.stdout.decode(errors="replace")


def _run_pytest(arguments: list[str]) -> list[bool]:
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.xml")
        succeeded, _ = _run_command([sys.executable, "-m", "pytest", *arguments, f"--junitxml={report}"])
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else ()
        checks = [case.find("failure") is None and case.find("error") is None for case in cases]
    return checks if succeeded or not all(checks) else [False]


def _run_verifier(directory: Path, verifier: dict[str, Any]) -> list[bool]:
    if "arguments" in verifier:
        return _run_pytest(verifier["arguments"])
    if "command" not in verifier:
        code = (directory / "verifier_code.py").read_text(encoding="utf-8")
        succeeded, output = _run_command([sys.executable, "-"], add_exit_guard(code))
        return [succeeded and FINISHED in output]
    rule, command = verifier["rule"], verifier["command"]
    if rule.endswith("_output"):
        return list(output_checks(rule, _run_command(["bash", "-c", wrap_until_exit(command)])[1]).values())
    succeeded, _ = _run_command(["bash", "-c", command])
    if rule == "reward":
        return [(parse_reward(path.read_text()) or 0) >= 1 for path in map(Path, REWARD_FILES) if path.exists()][:1]
    return [succeeded]


def main(log_directories: list[Path]) -> int:
    directory = Path(__file__).parent
    verifier = json.loads((directory / "verifier.json").read_text(encoding="utf-8"))
    os.environ.update(verifier["variables"])
    os.environ.update(get_python_variables())
    checks = _run_verifier(directory, verifier) or [False]
    reward = int(all(checks))
    for log_directory in log_directories:
        log_directory.mkdir(parents=True, exist_ok=True)
        (log_directory / "reward.txt").write_text(f"{reward}\n")
        (log_directory / "reward.json").write_text(json.dumps({"reward": reward, "graded": sum(checks) / len(checks)}))
    return 0 if reward else 1


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
