"""Running suites for one rollout, with results reduced to what an agent needs."""

import re

from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.sandbox.protocol import JobResult, Sandbox, ShellCommand
from rsi.tasks.suite import Suite, Verdict, get_verdict
from rsi.tasks.view import Program, TaskView

MAX_MESSAGE_CHARS = 650
MAX_DETAILED_FAILURES = 4
MAX_OUTPUT_CHARS = 4000


class FailedTest(FrozenModel):
    test: str  # pytest's node id
    message: str

    @property
    def exception_name(self) -> str:
        return re.split(r"[:\s]", self.message, maxsplit=1)[0]

    def format_summary(self) -> str:
        """Return the test and its exception type. The message is omitted, since it could show a repair's source."""
        return f"FAILED {self.test}: {self.exception_name}"


class SuiteRun(FrozenModel):
    """The result of one suite on one program."""

    verdict: Verdict
    passed: tuple[str, ...] = ()
    failures: tuple[FailedTest, ...] = ()
    output: str = ""  # set only if the run failed without a failed test

    def format_report(self, max_chars: int) -> str:
        """List every failed test, with as many messages as fit in half of `max_chars`."""
        detailed_count = min(MAX_DETAILED_FAILURES, max(1, max_chars // (2 * MAX_MESSAGE_CHARS)))
        lines = [
            f"FAILED {failure.test}: {failure.message}" if index < detailed_count else failure.format_summary()
            for index, failure in enumerate(self.failures)
        ]
        return truncate_middle("\n".join(lines) or self.output, max_chars)


def truncate_middle(text: str, limit: int) -> str:
    """Shorten `text` to about `limit` characters. A command's first and last lines are the most informative."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"


class SuiteRunner:
    def __init__(self, sandbox: Sandbox, view: TaskView) -> None:
        self.sandbox = sandbox
        self.view = view
        self._runs: dict[str, SuiteRun] = {}
        self._initial_files: dict[str, str | None] = dict(view.files)

    @property
    def holds_all_files(self) -> bool:
        """False if part of the initial program is in the image or the assets."""
        return self.view.environment.image is None and self.view.environment.assets is None

    def run(self, suite: Suite, program: Program, repeat: int = 0) -> SuiteRun:
        """Run `suite` on `program`. The result is cached for each value of `repeat`."""
        key = compute_digest(suite, program, repeat)
        if key not in self._runs:
            self._runs[key] = self.run_uncached(suite, program)
        return self._runs[key]

    def run_uncached(self, suite: Suite, program: Program) -> SuiteRun:
        return _summarize_result(self.sandbox.run(suite.create_job(self.view, program)))

    def read_initial_file(self, path: str) -> str | None:
        """Return the text of `path` in the initial program, or None if there is no such text file."""
        if path not in self._initial_files and not self.holds_all_files:
            job = self.view.create_job(Program(), ShellCommand(command="true"), collect=(path,))
            self._initial_files[path] = self.sandbox.run(job).collected.get(path)
        return self._initial_files.get(path)


def _summarize_result(result: JobResult) -> SuiteRun:
    verdict = get_verdict(result)
    failures = tuple(
        FailedTest(test=test, message=truncate_middle(check.message.strip(), MAX_MESSAGE_CHARS))
        for test, check in result.checks.items()
        if not check.passed
    )
    output = "" if verdict == "pass" or failures else truncate_middle(result.output.strip(), MAX_OUTPUT_CHARS)
    return SuiteRun(
        verdict=verdict,
        passed=tuple(test for test, check in result.checks.items() if check.passed),
        failures=failures,
        output="The suite did not finish in time." if result.ended == "timeout" else output,
    )
