"""Applies a strategy outside a search, writing one suite for each task."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.core.threads import map_in_threads
from rsi.records.caches import LedgerStageCache, create_ledger_budget
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import RunMetadataRow
from rsi.runs.agent_factory import create_agent
from rsi.runs.model_factory import open_model
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import check_strategy_type
from rsi.runs.settings import SynthSettings
from rsi.sandbox.protocol import FileContents, Sandbox
from rsi.scoring.suite_io import get_suite_directory, read_suite, write_suite
from rsi.tasks.agent_result import Synthesis
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.task import Task
from rsi.tasks.view import INITIAL_PROGRAM
from strategy_schema.any_strategy import AnyStrategy

LEDGER_DIRECTORY = ".ledger"
MAX_FAILURE_CHARS = 3000


class SynthReport(FrozenModel):
    tasks: int
    statuses: dict[str, int]
    broken: dict[str, str]
    strategy: str
    model_kind: str
    simulated: bool
    spend: float  # on this directory so far, which is what `budget.usd` caps
    unverified: dict[str, str] = {}  # the cause for each task that has no suite, or one that passed on no program


def write_suites(
    tasks: Sequence[Task],
    strategy: AnyStrategy,
    out: Path,
    settings: SynthSettings,
    sandbox: Sandbox,
    watcher: Watcher | None = None,
) -> SynthReport:
    """Write a suite for each task to `out`. Finished stages are cached there, so a rerun pays only for the rest."""
    settings.require_budget()
    agent = create_agent(settings)
    check_strategy_type(strategy, settings.agent, "strategy")
    watcher, broken, unverified = watcher or Watcher(), {}, {}
    tasks = [task.with_suite_seconds(settings.tasks.suite_seconds) for task in tasks]
    existing = {task.id: read_suite(out, task.id) for task in tasks}
    with LedgerWriter(out / LEDGER_DIRECTORY) as ledger:
        for task_id, suite in existing.items():
            if suite and not are_files_recorded(ledger, suite.files):
                path = get_suite_directory(out, task_id)
                raise InputError(f"{path}: your added or edited files would be replaced; move them or change --out")
        budget = create_ledger_budget(ledger, settings.budget.usd)
        model = open_model(settings.model, budget, tasks=tasks, sandbox=sandbox, seed=settings.seed)

        def write_task_suite(task: Task) -> str:
            cache = LedgerStageCache(ledger, task.digest)
            try:
                synthesis = agent.write_suite(
                    strategy, task.view, settings.seed, model=model, sandbox=sandbox, terms=settings.terms, cache=cache
                )
                # Only the built-in agent writes programs on which to verify its suite.
                if not (synthesis.witness_count if settings.agent.is_builtin else synthesis.suite.is_runnable):
                    unverified[task.id] = _explain_unverified(synthesis, SuiteRunner(sandbox, task.view))
            except EnvironmentSetupError as error:
                broken[task.id] = str(error)
                return "broken"
            ledger.add(*create_file_records(synthesis.suite.files))
            write_suite(out, task.id, synthesis.suite)
            return synthesis.status

        statuses = map_in_threads(write_task_suite, tasks, settings.executor.parallel, watcher.progress, paid=True)
    return SynthReport(
        tasks=len(tasks),
        statuses=Counter(statuses),
        broken=broken,
        strategy=strategy.digest,
        model_kind=model.kind,
        simulated=agent.is_simulated,
        spend=budget.spent,
        unverified=unverified,
    )


def _explain_unverified(synthesis: Synthesis, runner: SuiteRunner) -> str:
    if not synthesis.suite.is_runnable:
        return f"no suite: {' '.join(synthesis.notes)}"
    result = runner.run(synthesis.suite, INITIAL_PROGRAM)
    return f"its suite passed on no program: {result.format_report(MAX_FAILURE_CHARS)}"


def create_file_records(files: FileContents) -> list[RunMetadataRow]:
    """Return a digest row for each file, to distinguish generated files from those that the user added or edited."""
    return [RunMetadataRow(key=f"written.{compute_digest(path, text)}", value=path) for path, text in files.items()]


def are_files_recorded(ledger: LedgerWriter, files: FileContents) -> bool:
    return all(ledger.get(RunMetadataRow, row.key) for row in create_file_records(files))
