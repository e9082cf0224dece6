"""Writes tests for one change to a user's repository. The agents work on a snapshot; only the suite is copied back."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from rsi.core import paths
from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.records.caches import LedgerStageCache, create_ledger_budget
from rsi.records.ledger import LedgerWriter
from rsi.runs.agent_factory import create_agent, list_agent_key_parts
from rsi.runs.model_factory import open_model
from rsi.runs.progress import Watcher
from rsi.runs.repository_snapshot import check_out_revision, create_snapshot
from rsi.runs.settings import SynthSettings
from rsi.runs.suite_writing import MAX_FAILURE_CHARS, are_files_recorded, create_file_records
from rsi.sandbox.directories import read_files, snapshot_directory
from rsi.sandbox.factory import open_sandbox
from rsi.sandbox.protocol import Environment, ResolvingSandbox
from rsi.scoring.suite_io import replace_suite
from rsi.tasks.agent_result import Synthesis
from rsi.tasks.suite import SUITE_DIRECTORY, Suite, Verdict
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import INITIAL_PROGRAM, TaskView
from strategy_schema.any_strategy import AnyStrategy


class WorkingCopyReport(FrozenModel):
    folder: Path | None  # None unless a suite was written
    status: str
    on_working_copy: Verdict | None  # only with a base revision; without one it is meant to fail there
    failures: str  # on the working copy
    spend: float  # this time; the cap also counts earlier runs of the same attempt
    notes: tuple[str, ...]
    withheld: dict[str, str] = {}  # the reason for each file that the agents could not read
    unverified_suite: Path | None = None  # a suite that passed on no program; `failures` has its output


def write_repository_tests(
    repo: Path,
    instruction: str,
    strategy: AnyStrategy,
    settings: SynthSettings,
    watcher: Watcher,
    base: str | None = None,
    output_directory: Path | None = None,
    instruction_file: Path | None = None,
) -> WorkingCopyReport:
    """Write a suite that fails before the change: on `repo` as it is, or on the revision `base` if given."""
    target = (output_directory or repo) / SUITE_DIRECTORY
    if settings.model.kind != "live":
        raise InputError(f"the {settings.model.kind} model knows only tasks; name a live one, such as model=sonnet")
    _check_replaceable(target, instruction)
    withheld: dict[str, str] = {}
    excluded_file = instruction_file and instruction_file.resolve().relative_to(repo.resolve(), walk_up=True)
    with tempfile.TemporaryDirectory() as temporary, closing(open_sandbox(settings.sandbox)) as sandbox:

        def snapshot_view(directory: Path, name: str) -> TaskView:
            files = Path(temporary, name)
            withheld.update(create_snapshot(directory, files, excluded_file))
            return _prepare_task_view(files, instruction, sandbox, settings.tasks.suite_seconds)

        watcher.phase("Building the environment")
        after = snapshot_view(repo, "after")
        before = snapshot_view(check_out_revision(repo, base, Path(temporary)), "before") if base else after
        watcher.phase("Writing tests")
        attempt = compute_digest(
            before,
            strategy,
            settings.model.live_identity,
            settings.terms,
            settings.seed,
            *list_agent_key_parts(settings),
        )
        attempt_directory = paths.get_cache_directory() / "synth" / attempt[:20]
        with LedgerWriter(attempt_directory) as ledger:  # each attempt has its own budget
            budget = create_ledger_budget(ledger, settings.budget.usd)
            previous_spend = budget.spent
            model, cache = open_model(settings.model, budget), LedgerStageCache(ledger, before.digest)
            synthesis = create_agent(settings).write_suite(
                strategy, before, settings.seed, model=model, sandbox=sandbox, terms=settings.terms, cache=cache
            )
        if not settings.agent.is_builtin:
            synthesis = _discard_unless_failing(synthesis, SuiteRunner(sandbox, before))
        suite = synthesis.suite
        # Only the built-in agent writes programs on which to verify its suite; another needs a finished change.
        is_accepted = bool(synthesis.witness_count if settings.agent.is_builtin else suite.is_runnable and not base)
        needs_run = suite.is_runnable and (base or not is_accepted)
        result = SuiteRunner(sandbox, after).run(suite, INITIAL_PROGRAM) if needs_run else None
    is_accepted = is_accepted or bool(result and result.verdict == "pass")
    unverified_suite = attempt_directory / SUITE_DIRECTORY if suite.is_runnable and not is_accepted else None
    if is_accepted:
        _install_suite(target, instruction, suite)
    elif unverified_suite:  # not `target`, where it could replace an earlier attempt's working suite
        replace_suite(unverified_suite, suite)
    return WorkingCopyReport(
        folder=target if is_accepted else None,
        status=synthesis.status if is_accepted else "no_suite",
        on_working_copy=result.verdict if result and base else None,
        failures=result.format_report(MAX_FAILURE_CHARS) if result else "",
        spend=budget.spent - previous_spend,
        notes=synthesis.notes,
        withheld=withheld,
        unverified_suite=unverified_suite,
    )


def _discard_unless_failing(synthesis: Synthesis, runner: SuiteRunner) -> Synthesis:
    """Return `synthesis`, without its suite unless that fails before the change."""
    if not synthesis.suite.is_runnable or (verdict := runner.run(synthesis.suite, INITIAL_PROGRAM).verdict) == "fail":
        return synthesis
    notes = (*synthesis.notes, f"The verdict of the agent's suite before the change was {verdict!r}.")
    return synthesis.model_copy(update={"suite": Suite(), "notes": notes})


def _prepare_task_view(directory: Path, instruction: str, sandbox: ResolvingSandbox, timeout: float | None) -> TaskView:
    """Snapshot `directory`, build its environment and return its view. Raises InputError unless it is Python."""
    assets = snapshot_directory(directory)
    is_project = (directory / "pyproject.toml").exists() or (directory / "setup.py").exists()
    if not is_project and not any(directory.rglob("*.py")):
        raise InputError("--repo takes a Python project; for another language, write the change as a Harbor task")
    environment = Environment(
        requirements=sandbox.resolve(assets) if is_project else (),
        assets=assets,
        variables={"PYTHONPATH": "src"} if (directory / "src").is_dir() else {},
    )
    sandbox.prepare(environment)
    view = TaskView(instruction=instruction, environment=environment)
    return view.model_copy(update={"timeout": timeout}) if timeout else view


def _open_file_records(target: Path, instruction: str) -> LedgerWriter:
    """Open the records of files written to `target` for `instruction`. Another change's suite must not be replaced."""
    digest = compute_digest(os.path.realpath(target), instruction)
    return LedgerWriter(paths.get_cache_directory() / "synth" / f"written-{digest[:20]}")


def _check_replaceable(target: Path, instruction: str) -> None:
    """Raise InputError if `target` is a symlink or has files that were not written for `instruction`."""
    if os.path.lexists(target):
        with _open_file_records(target, instruction) as ledger:
            if target.is_symlink() or not are_files_recorded(ledger, read_files(target)):
                raise InputError(f"{target}: is already there; move it, or choose another directory with --out")


def _install_suite(target: Path, instruction: str, suite: Suite) -> None:
    _check_replaceable(target, instruction)  # again, since the user may have edited it while the agents worked
    with _open_file_records(target, instruction) as ledger:
        ledger.add(*create_file_records(suite.files))
    replace_suite(target, suite)
