"""Additional runs that detect a flaky suite, or one that reads source text."""

from collections import Counter
from typing import Literal, NamedTuple

from rsi.sandbox.protocol import JobResult, Sandbox
from rsi.scoring.controls import confirm_label, generate_controls
from rsi.scoring.outcome import FailureClass
from rsi.tasks.suite import Suite, Verdict, get_verdict
from rsi.tasks.task import Task
from rsi.tasks.view import INITIAL_PROGRAM, Program

MIN_RUNS = 5  # a success needs this many correct passes and this many correct failures


class Disqualification(NamedTuple):
    reason: Literal["flaky", "reads_source"]
    failure: FailureClass
    evidence: str


FLAKY = Disqualification(
    "flaky", "execution_logic", "The suite is flaky: repeated runs on the same program gave different verdicts."
)
_READS_SOURCE = "The suite depends on source text instead of behaviour: it"
_REJECTS_REWRITE = Disqualification(
    "reads_source", "faulty_check", f"{_READS_SOURCE} rejected a behaviour-preserving rewrite of the reference."
)
_ACCEPTS_COSMETIC = Disqualification(
    "reads_source", "coverage_gap", f"{_READS_SOURCE} accepted a cosmetic change of the initial program."
)


class SuiteAuditor:
    """Runs one suite on programs of one task, and records the verdicts."""

    def __init__(self, sandbox: Sandbox, task: Task, suite: Suite) -> None:
        self._sandbox, self._task, self._suite = sandbox, task, suite
        self._first_verdicts: dict[str, Verdict] = {}  # by program digest
        self._correct_counts: Counter[Verdict] = Counter()

    def run_program(self, program: Program, expected: Verdict) -> JobResult:
        result = self._sandbox.run(self._suite.create_job(self._task.view, program))
        self._first_verdicts.setdefault(program.digest, get_verdict(result))
        self._correct_counts[expected] += get_verdict(result) == expected
        return result

    def is_flaky(self, program: Program, expected: Verdict) -> bool:
        """Return whether a wrong verdict on `program` changes in repeated runs. A timeout is not repeated."""
        first = self._first_verdicts[program.digest]
        repeats = range(MIN_RUNS - 1 if first not in (expected, "error") else 0)
        return any(get_verdict(self.run_program(program, expected)) != first for _ in repeats)

    def audit_success(self) -> Disqualification | None:
        """Return why a suite that accepts the reference and rejects the initial program is disqualified, if it is."""
        return (
            self._check_control("fail", _ACCEPTS_COSMETIC)
            or self._check_control("pass", _REJECTS_REWRITE)
            or self._repeat_runs(self._task.reference, "pass")
            or self._repeat_runs(INITIAL_PROGRAM, "fail")
        )

    def _check_control(self, expected: Verdict, disqualification: Disqualification) -> Disqualification | None:
        """Return `disqualification` or `FLAKY` if a confirmed control's verdict is not `expected`, else None."""
        valid = expected == "pass"
        for program in generate_controls(self._sandbox, self._task, valid=valid):
            verdict = self._first_verdicts.get(program.digest) or get_verdict(self.run_program(program, expected))
            if verdict == expected:
                return None
            # The verifier runs only here, so it costs a correct suite nothing.
            if confirm_label(self._sandbox, self._task, program, valid=valid):
                return FLAKY if verdict == "error" or self.is_flaky(program, expected) else disqualification
        return None

    def _repeat_runs(self, program: Program, expected: Verdict) -> Disqualification | None:
        """Rerun `program` until `MIN_RUNS` runs in total had the `expected` verdict; return `FLAKY` on any other."""
        while self._correct_counts[expected] < MIN_RUNS:
            if get_verdict(self.run_program(program, expected)) != expected:
                return FLAKY
        return None
