"""Mutants of a task's programs. Mutants of the reference replace invalid programs in a task that has none."""

from collections.abc import Iterator
from itertools import islice

from more_itertools import interleave_longest

from rsi.programs.mutants import mutants
from rsi.programs.syntax import LineRange, expand_to_functions, find_changed_lines
from rsi.sandbox.protocol import Sandbox
from rsi.scoring.failure_classification import failed_before_checks
from rsi.scoring.program_diff import FileChange, diff_program, overwrite_file
from rsi.tasks.task import PanelProgram, Task
from rsi.tasks.termination import exceeds_timeout, with_short_timeout
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import Program

MAX_MUTANTS = 5
MAX_CANDIDATES = 15
_mutant_cache: dict[str, tuple[Program, ...]] = {}  # by the task's digest


def get_fallback_mutants(sandbox: Sandbox, task: Task) -> tuple[Program, ...]:
    """Return mutants of the reference that run and fail the verifier. Cached, so all suites get the same ones."""
    if task.digest not in _mutant_cache:
        _mutant_cache.setdefault(task.digest, tuple(islice(_generate_rejected_mutants(sandbox, task), MAX_MUTANTS)))
    return _mutant_cache[task.digest]


def _generate_rejected_mutants(sandbox: Sandbox, task: Task) -> Iterator[Program]:
    """Yield the reference's mutants that reach and fail the verifier's checks without a timeout."""
    if limited_task := with_short_timeout(sandbox, task):
        changes = diff_program(sandbox, task.view, task.reference)
        for candidate in mutate_program(task.reference, changes, seed=0, limit=MAX_CANDIDATES):
            verification = run_verifier(sandbox, limited_task, candidate.program)
            rejected = not (verification.passed or verification.error or failed_before_checks(verification.output))
            if rejected and not exceeds_timeout(sandbox, limited_task, candidate.program):
                yield candidate.program


def mutate_program(program: Program, changes: list[FileChange], *, seed: int, limit: int) -> list[PanelProgram]:
    """Return up to `limit` mutants of the functions in `changes`, interleaving the files."""

    def mutate_file(change: FileChange) -> Iterator[PanelProgram]:
        for mutant in mutants(change.after, change.language, lines=get_mutation_region(change), seed=seed, limit=limit):
            if mutant.source != change.before:
                mutated = overwrite_file(program, change.path, mutant.source)
                yield PanelProgram(name=f"{change.path}:{mutant.line}", program=mutated, origin=mutant.operator)

    return list(islice(interleave_longest(*map(mutate_file, changes)), limit))


def get_mutation_region(change: FileChange) -> LineRange:
    """Return the lines of the changed functions, since a one-line fix alone allows few mutants."""
    return expand_to_functions(change.after, change.language, find_changed_lines(change.before, change.after) or (1, 1))
