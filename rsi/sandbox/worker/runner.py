"""Running Python code or pytest as a new interpreter would, and reporting checks and coverage.

This file stands alone and keeps to Python 3.7, because it also runs as a script in tasks' own images.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import linecache
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .messages import Command

MAX_MESSAGE_LENGTH = 2000


class ResultCollector:
    """A pytest plugin that keeps each test's result."""

    def __init__(self) -> None:
        self.results: dict[str, dict[str, Any]] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        result = self.results.setdefault(report.nodeid, {"passed": True, "message": ""})
        if report.failed and result["passed"]:
            result.update(passed=False, message=_format_failure(report))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.pytest_runtest_logreport(report)


def _format_failure(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        text = str(crash.message)
    else:
        lines = str(report.longrepr).splitlines()
        error_lines = [line[1:].strip() for line in lines if line.startswith("E ")] or lines
        type_indexes = [index for index, line in enumerate(error_lines) if line.partition(":")[0].isidentifier()]
        text = "\n".join(error_lines[type_indexes[-1] if type_indexes else 0 :])
    # pytest leaves the type off a plain assertion.
    return ("AssertionError: " + text if text.startswith("assert ") else text)[:MAX_MESSAGE_LENGTH]


def run_new_session(arguments: list[str]) -> tuple[int, ResultCollector]:
    import pytest

    checks = ResultCollector()
    return int(pytest.main(list(arguments), plugins=[checks])), checks


def run_command(
    command: Command, pytest_main: Callable[[list[str]], tuple[int, ResultCollector]] = run_new_session
) -> int:
    checks, pid = ResultCollector(), os.getpid()
    tracer = _start_coverage(command) if command["coverage"] else None
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if command["code"] is not None:
            status = _execute_code(command["code"], main)
        else:
            sys.argv = ["pytest", *(command["arguments"] or ())]
            status, checks = pytest_main(sys.argv[1:])
    except SystemExit as exit_error:
        status = _convert_exit_code(exit_error.code)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        status = 1
    _finalize_interpreter(main)
    # The job may have filled the disk, removed the directory, or forked.
    with contextlib.suppress(OSError):
        if tracer:
            tracer.stop()
            tracer.save()
        if checks.results and os.getpid() == pid:
            with open(command["private"] + "/checks.json", "w", encoding="utf-8", errors="replace") as file:
                file.write(json.dumps(checks.results, ensure_ascii=False))
    return status


def _execute_code(code: str, main: types.ModuleType) -> int:
    sys.argv = ["-c"]
    linecache.cache["<program>"] = (len(code), None, code.splitlines(True), "<program>")
    exec(compile(code, "<program>", "exec", dont_inherit=True), vars(main))
    return 0


def _convert_exit_code(code: object) -> int:
    if code is None or isinstance(code, int):
        return (code or 0) & 0xFF
    print(code, file=sys.stderr)
    return 1


def _finalize_interpreter(main: types.ModuleType) -> None:
    """Run the observable part of interpreter shutdown. The rest takes longer than most jobs."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    vars(main).clear()  # closes the files that it left open
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def _start_coverage(command: Command) -> Any:
    try:
        import coverage
    except Exception:  # the Python of a task's own image may be too old for it
        return None
    tracer = coverage.Coverage(config_file=command["private"] + "/coverage.ini")
    tracer.start()
    return tracer


def build_coverage_report(command: Command) -> str:
    """Return the combined coverage of the job's processes as JSON, omitting files that do not parse."""
    import coverage

    tracer = coverage.Coverage(config_file=command["private"] + "/coverage.ini")
    tracer.combine()
    report, path = {}, command["private"] + "/file.json"
    for name in command["coverage"]:
        with contextlib.suppress(Exception):
            tracer.json_report([os.path.join(command["workdir"], name)], outfile=path)
            with open(path) as file:
                (entry,) = json.load(file)["files"].values()
            report[name] = {
                "executed": entry["executed_lines"],
                "missing": entry["missing_lines"],
                "missing_branches": entry.get("missing_branches", []),
            }
    return json.dumps(report)


def _main(path: str, action: str = "run") -> None:
    with open(path) as file:
        command = json.load(file)
    if action == "report":
        with open(command["private"] + "/coverage.json", "w") as file:
            file.write(build_coverage_report(command))
        return
    sys.path[0] = os.getcwd()
    sys.modules["_rsi_runner"] = sys.modules["__main__"]  # keeps this module alive once the job is __main__
    os._exit(run_command(command))


if __name__ == "__main__":
    _main(*sys.argv[1:])
