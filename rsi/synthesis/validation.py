"""Validation of candidate suites by uncached runs, and export of the first valid one."""

from collections.abc import Sequence
from functools import partial

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.stage_context import StageContext
from rsi.tasks.agent_result import Synthesis
from rsi.tasks.suite import Suite
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import INITIAL_PROGRAM, Program


class SuiteCandidate(FrozenModel):
    """A suite that could be exported."""

    origin: str
    suite: Suite
    witnesses: tuple[Program, ...]
    supported: bool  # reviewed, and passed by an independent witness


class ValidationResult(FrozenModel):
    problem: str


def export_first_valid(context: StageContext, candidates: Sequence[SuiteCandidate]) -> Synthesis:
    """Return the result for the first candidate that passes validation, or one with the status `no_suite`."""
    suite, status, witness_count = Suite(), "no_suite", 0
    for candidate in candidates:
        inputs, validate = (candidate.suite, candidate.witnesses), partial(_validate_suite, context.runner, candidate)
        problem = context.run_execution_stage("validate", inputs, ValidationResult, validate).problem
        if not problem:
            suite, status = candidate.suite, "validated" if candidate.supported else "provisional"
            witness_count = len(candidate.witnesses)
            context.add_note(f"exported {candidate.origin} as {status}.")
            break
        context.add_note(f"validation of {candidate.origin}: {problem}")
    stages, notes = tuple(context.stages), tuple(context.notes)
    return Synthesis(suite=suite, status=status, stages=stages, notes=notes, witness_count=witness_count)


def _validate_suite(runner: SuiteRunner, candidate: SuiteCandidate) -> ValidationResult:
    """Check, without the cache, that the suite fails on the initial program and passes on every witness."""
    if runner.run_uncached(candidate.suite, INITIAL_PROGRAM).verdict != "fail":
        return ValidationResult(problem="it does not fail on the initial program.")
    distinct = {witness.digest: witness for witness in candidate.witnesses}.values()
    if any(runner.run_uncached(candidate.suite, witness).verdict != "pass" for witness in distinct):
        return ValidationResult(problem="it does not pass on every witness.")
    return ValidationResult(problem="")
