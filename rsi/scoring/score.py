"""One suite's verdicts on one task."""

from collections.abc import Container

from more_itertools import interleave_longest

from rsi.sandbox.protocol import JobResult, Sandbox
from rsi.scoring.disqualification import FLAKY, Disqualification, SuiteAuditor
from rsi.scoring.failure_classification import NO_SUITE_EVIDENCE, ProgramRole, SuiteFailure, describe_failure
from rsi.scoring.fallback_mutants import get_fallback_mutants
from rsi.scoring.outcome import Objective, SuiteOutcome
from rsi.tasks.suite import Suite, Verdict, get_verdict
from rsi.tasks.task import PanelProgram, Task
from rsi.tasks.termination import is_hanging, remove_hanging_programs
from rsi.tasks.view import INITIAL_PROGRAM, Program

_EXPECTED: dict[ProgramRole, Verdict] = {"initial": "fail", "reference": "pass", "valid": "pass", "invalid": "fail"}


def score(sandbox: Sandbox, task: Task, suite: Suite, *, until: Objective | None = None) -> SuiteOutcome:
    """Run `suite` on each program of `task`, or until the objective `until` is decided. Raises EnvironmentSetupError.

    A job holds the task's view, the suite and one program, so the suite cannot access hidden data.
    """
    mutants = () if until or task.invalid else get_fallback_mutants(sandbox, task)
    if not suite.is_runnable:
        return _build_no_suite_outcome(task, len(mutants))

    auditor = SuiteAuditor(sandbox, task, suite)
    verdicts: dict[tuple[ProgramRole, int], Verdict] = {}
    mistakes: dict[ProgramRole, JobResult] = {}  # the first for each role
    for role, index, program in _order_programs(task, panel=until != "reference_acceptance"):
        result = auditor.run_program(program, _EXPECTED[role])
        verdicts[role, index] = get_verdict(result)
        if verdicts[role, index] != _EXPECTED[role]:
            # Checked only after a miss, because the check costs more verifier runs than scoring costs suite runs.
            if role == "invalid" and is_hanging(sandbox, task, program):
                return score(sandbox, remove_hanging_programs(sandbox, task), suite, until=until)
            mistakes.setdefault(role, result)
            if until:
                break
    # The first mistake determines the class, so that it is the same whether or not scoring stopped there.
    failures = [describe_failure(role, result) for role, result in mistakes.items()]
    if disqualification := None if until and mistakes else _audit_suite(auditor, task, mistakes):
        _, failure_class, evidence = disqualification
        index = 0 if disqualification == FLAKY else len(failures)  # flakiness explains the other mistakes
        failures.insert(index, SuiteFailure(failure_class, evidence, summary=evidence))
    return SuiteOutcome(
        initial=verdicts.get(("initial", 0)),
        reference=verdicts.get(("reference", 0)),
        valid=tuple(verdicts.get(("valid", index)) for index in range(len(task.valid))),
        invalid=tuple(verdicts.get(("invalid", index)) for index in range(len(task.invalid))),
        mutants=tuple(get_verdict(sandbox.run(suite.create_job(task.view, mutant))) for mutant in mutants),
        failure=failures[0].failure_class if failures else None,
        failure_summary=failures[0].summary if failures else "",
        evidence=tuple(failure.evidence for failure in failures),
        disqualified=disqualification.reason if disqualification else None,
    )


def _audit_suite(auditor: SuiteAuditor, task: Task, mistakes: Container[ProgramRole]) -> Disqualification | None:
    """Rerun a wrong reference or initial verdict to detect flakiness; otherwise run the full audit."""
    if "reference" in mistakes:
        return FLAKY if auditor.is_flaky(task.reference, "pass") else None
    if "initial" in mistakes:
        return FLAKY if auditor.is_flaky(INITIAL_PROGRAM, "fail") else None
    return auditor.audit_success()


def _order_programs(task: Task, panel: bool) -> list[tuple[ProgramRole, int, Program]]:
    """Return the role, index and program of each run, in the order most likely to stop early.

    Most failing suites reject the reference. The initial program then decides Reference Acceptance. Invalid and valid
    programs alternate after that, because verdicts on programs with the same label are correlated.
    """
    runs: list[tuple[ProgramRole, int, Program]] = [("reference", 0, task.reference), ("initial", 0, INITIAL_PROGRAM)]
    sides: dict[ProgramRole, tuple[PanelProgram, ...]] = {"invalid": task.invalid, "valid": task.valid}
    by_role = ([(role, index, member.program) for index, member in enumerate(side)] for role, side in sides.items())
    return [*runs, *interleave_longest(*by_role)] if panel else runs


def _build_no_suite_outcome(task: Task, mutant_count: int) -> SuiteOutcome:
    error: tuple[Verdict] = ("error",)
    return SuiteOutcome(
        initial="error",
        reference="error",
        valid=error * len(task.valid),
        invalid=error * len(task.invalid),
        mutants=error * mutant_count,
        failure="execution_logic",
        evidence=(NO_SUITE_EVIDENCE,),
        failure_summary=NO_SUITE_EVIDENCE,
    )
