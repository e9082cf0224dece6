"""Control programs: a behaviour-preserving rewrite of the reference and a cosmetic change of the initial program.

Their source is nearly identical, so a suite that reads source text gives both one verdict, which is wrong for one.
"""

from collections.abc import Iterator

from rsi.programs.source_blending import blend_sources
from rsi.sandbox.protocol import Sandbox
from rsi.scoring.program_diff import diff_program, overwrite_file
from rsi.tasks.task import PanelProgram, Task
from rsi.tasks.verify import run_verifier
from rsi.tasks.view import INITIAL_PROGRAM, Program

CONTROL = "control"  # the origin of both programs in a panel


def generate_controls(sandbox: Sandbox, task: Task, *, valid: bool) -> Iterator[Program]:
    """Yield unverified variants of a control, strongest first; none if the reference changes no parsable file."""
    changes = [change for change in diff_program(sandbox, task.view, task.reference) if change.after]
    for branches in (True, False) if changes else ():
        program = task.reference if valid else INITIAL_PROGRAM
        for path, language, before, after in changes:
            source = blend_sources(before, after, language, fixed=valid, branches=branches)
            program = overwrite_file(program, path, source)
        yield program


def confirm_label(sandbox: Sandbox, task: Task, program: Program, *, valid: bool) -> bool:
    """Return whether the verifier finishes on `program` with the result `valid`."""
    verification = run_verifier(sandbox, task, program)
    return not verification.error and verification.passed == valid


def remove_controls(task: Task) -> Task:
    valid, invalid = ([c for c in side if c.origin != CONTROL] for side in (task.valid, task.invalid))
    return task.replace(valid=valid, invalid=invalid)


def add_controls(sandbox: Sandbox, task: Task) -> Task:
    """Return `task` with the first verifier-confirmed variant of each control appended to its panel."""

    def find_control(name: str, valid: bool) -> tuple[PanelProgram, ...]:
        """Return the first generated control whose label the verifier confirms, as a tuple of at most one."""
        for program in generate_controls(sandbox, task, valid=valid):
            if confirm_label(sandbox, task, program, valid=valid):
                return (PanelProgram(name=name, program=program, origin=CONTROL),)
        return ()

    valid, invalid = find_control("rewritten-reference", valid=True), find_control("cosmetic-initial", valid=False)
    return task.replace(valid=task.valid + valid, invalid=task.invalid + invalid)
