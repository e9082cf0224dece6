"""Whether a program terminates under a task's verifier, decided without waiting for the verifier's whole timeout."""

import time

from rsi.sandbox.protocol import PythonCommand, Sandbox
from rsi.tasks.formats.function_records import RUN_VERIFIER, VERIFIER_FILE
from rsi.tasks.task import PanelProgram, Task
from rsi.tasks.verify import create_verifier_job, run_verifier
from rsi.tasks.view import Program

MIN_TIMEOUT_SECONDS = 3
MAX_SLOWDOWN = 10  # the short timeout is MIN_TIMEOUT_SECONDS plus this multiple of the reference's duration
# A function task's verifier stops at its first failed assertion, which can hide a loop on a later input.
_RUN_EVERY_CHECK = f"""\
import ast, os

def suppress_failures(node):
    for index, statement in enumerate(node.body):
        if isinstance(statement, (ast.FunctionDef, ast.For, ast.If)):
            suppress_failures(statement)
        elif isinstance(statement, (ast.Assert, ast.Expr)):
            node.body[index] = ast.parse("try: pass\\nexcept Exception: pass").body[0]
            node.body[index].body = [statement]

with open(os.path.join(os.environ["TEST_DIR"], "{VERIFIER_FILE}"), encoding="utf-8") as file:
    tree = ast.parse(file.read())
suppress_failures(tree)
import solution
exec(compile(tree, "{VERIFIER_FILE}", "exec"), vars(solution))
"""
_timeout_cache: dict[str, float | None] = {}  # the short timeout, by task digest; None if the reference fails
_hanging_cache: dict[tuple[str, str], bool] = {}  # by task digest and program digest


def with_short_timeout(sandbox: Sandbox, task: Task, scale: float = 1) -> Task | None:
    """Return `task` with a verifier timeout of `scale` times the short timeout, or None if the reference fails."""
    durations = []
    for _ in range(2):  # the first run may include building the environment and starting a worker
        started = time.monotonic()
        if not run_verifier(sandbox, task, task.reference).passed:
            return None
        durations.append(time.monotonic() - started)
    timeout = min(task.verifier.timeout, scale * (MIN_TIMEOUT_SECONDS + MAX_SLOWDOWN * min(durations)))
    return _replace_timeout(task, timeout)


def _replace_timeout(task: Task, timeout: float) -> Task:
    return task.replace(verifier=task.verifier.model_copy(update={"timeout": timeout}))


def exceeds_timeout(sandbox: Sandbox, task: Task, program: Program) -> bool:
    """Return whether the verifier times out on `program`. A function task's verifier continues after a failure."""
    if task.verifier.command == PythonCommand(code=RUN_VERIFIER):
        task = task.replace(verifier=task.verifier.model_copy(update={"command": PythonCommand(code=_RUN_EVERY_CHECK)}))
    return sandbox.run(create_verifier_job(task, program)).ended == "timeout"


def is_hanging(sandbox: Sandbox, task: Task, program: Program) -> bool:
    """Return whether `program` exceeds the short timeout. Cached, so all suites get the same answer."""
    if task.digest not in _timeout_cache:
        limited = with_short_timeout(sandbox, task)
        _timeout_cache.setdefault(task.digest, limited.verifier.timeout if limited else None)
    if (key := (task.digest, program.digest)) not in _hanging_cache:
        timeout = _timeout_cache[task.digest]
        hangs = timeout is not None and exceeds_timeout(sandbox, _replace_timeout(task, timeout), program)
        _hanging_cache.setdefault(key, hangs)
    return _hanging_cache[key]


def find_hanging_programs(sandbox: Sandbox, task: Task) -> list[PanelProgram]:
    return [candidate for candidate in task.invalid if is_hanging(sandbox, task, candidate.program)]


def remove_hanging_programs(sandbox: Sandbox, task: Task) -> Task:
    hanging = find_hanging_programs(sandbox, task)
    return task.replace(invalid=[c for c in task.invalid if c not in hanging]) if hanging else task
