"""Starts or resumes a run. Invalid input is refused before anything is spent or written."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from data_splits.manifest import SplitManifest
from rsi.agents.protocol import Agent
from rsi.core.errors import InputError
from rsi.models.budget import Budget
from rsi.models.preflight import check_model
from rsi.models.protocol import Model
from rsi.proposer import create_proposer
from rsi.records.caches import LedgerProposalCache, create_ledger_budget
from rsi.records.ledger import LedgerWriter
from rsi.records.run_directory import check_run_directory, generate_run_dir
from rsi.records.run_state import RunState
from rsi.records.schema import RunMetadata
from rsi.records.summary import FROZEN_FILE, SUMMARY_FILE, RunSummary
from rsi.reporting.mlflow.sync_process import MlflowSyncProcess
from rsi.reporting.mlflow.tracking_store import resolve_tracking_uri
from rsi.runs.agent_factory import check_agent_startup, create_agent
from rsi.runs.evaluator import LedgerEvaluator
from rsi.runs.event_recorder import EventRecorder, ReplayDivergedError
from rsi.runs.executor import Executor, LocalExecutor
from rsi.runs.fingerprint import (
    SEARCH_VERSION,
    compute_run_fingerprint,
    get_run_id,
    list_changes,
    record_new_run,
    restore_search_width,
    start_segment,
)
from rsi.runs.model_factory import open_model
from rsi.runs.plan import Plan, make_plan
from rsi.runs.progress import Watcher
from rsi.runs.resume import (
    Invocation,
    flatten_settings,
    list_conflicts,
    load_invocation,
    load_run_metadata,
    load_split,
    refuse_changes,
    restore_inputs,
    restore_settings,
    save_invocation,
)
from rsi.runs.run_inputs import RunInputs, open_sandbox_for_source, read_inputs
from rsi.runs.search_run import GatedRun, SearchRun
from rsi.runs.settings import BudgetSettings, Settings
from rsi.runs.split_assignment import SplitAssigner
from rsi.sandbox.protocol import ResolvingSandbox, Sandbox
from strategy_schema.markdown import MarkdownStrategy


def run_search(
    settings: Settings,
    watcher: Watcher | None = None,
    *,
    agent: Agent[MarkdownStrategy] | None = None,
    approve: Callable[[Plan], bool] = lambda plan: False,
    started: Callable[[float | None], None] = lambda cap: None,
) -> RunSummary:
    """Search, gate and freeze; or resume the run in `settings.run_dir`. Raises InputError or Stopped.

    `agent` replaces `settings.agent`, and a resume needs it again.
    `approve` is shown the plan. Its answer matters to a paid search with no budget, which then spends up to
    `plan.cap`. `started` is called once `run_dir` holds a run that can be resumed.
    """
    settings, watcher = settings.replace_agent(agent), watcher or Watcher()
    run_dir = settings.run_dir or generate_run_dir(settings.name)
    with ExitStack() as stack:
        launcher = Launcher(run_dir, watcher, approve, started, stack)
        metadata = load_run_metadata(run_dir)
        if metadata and metadata.comparison:
            raise InputError(f"{run_dir}: holds a comparison; resume it with `rsi compare run_dir={run_dir}`")
        return launcher.resume_run(settings, metadata) if metadata else launcher.start_run(settings)


@dataclass(frozen=True)
class Launcher:
    """Opens the resources of a run on `stack`, which closes them."""

    run_dir: Path
    watcher: Watcher
    approve: Callable[[Plan], bool]
    started: Callable[[float | None], None]
    stack: ExitStack

    def start_run(self, settings: Settings) -> RunSummary:
        check_run_directory(self.run_dir)
        create_agent(settings).check_terms(settings.terms)
        _check_requirements(settings)
        sandbox = self._open_sandbox(settings)
        inputs = read_inputs(settings, sandbox, self.watcher)
        assigner = self._create_assigner(settings, inputs)
        preview = assigner.preview_split()
        settings = self._approve_run(settings, inputs, preview)
        ledger = self._enter_synced(LedgerWriter(self.run_dir))
        if load_run_metadata(self.run_dir):
            raise InputError(f"{self.run_dir}: another search has just begun there; repeat the command to resume it")
        self.started(settings.budget.usd)
        self._check_agent(settings, inputs, preview, create_ledger_budget(ledger, settings.budget.usd), sandbox)
        manifest = assigner.finalize_split(get_run_id(ledger), sandbox, self.watcher)
        return self._execute_run(settings, inputs, assigner, manifest, ledger, sandbox, state=None)

    def resume_run(self, settings: Settings, metadata: RunMetadata) -> RunSummary:
        settings = _restore_settings(settings, metadata, self.run_dir, self.watcher)
        state = RunState(ledger := self._enter_synced(LedgerWriter(self.run_dir)))
        manifest, previous = load_split(ledger), load_invocation(ledger, metadata)
        if summary := _get_final_summary(settings, state, previous, self.run_dir):
            if (settings.tasks.source, settings.initial) != (previous.tasks, previous.initial):
                restore_inputs(settings, state, self._open_sandbox(settings), self.watcher)  # refuses other content
            self._start_mlflow_sync(settings)
            return summary
        terms = state.segments[-1].terms
        terms = terms if state.decision else create_agent(settings).upgrade_terms(terms)
        settings = settings.model_copy(update={"terms": terms})
        _check_requirements(settings)
        sandbox = self._open_sandbox(settings)
        inputs = restore_inputs(settings, state, sandbox, self.watcher)
        settings = self._approve_run(settings, inputs, manifest)
        assigner = self._create_assigner(settings, inputs)
        return self._execute_run(settings, inputs, assigner, manifest, ledger, sandbox, state)

    def _execute_run(
        self,
        settings: Settings,
        inputs: RunInputs,
        assigner: SplitAssigner,
        manifest: SplitManifest,
        ledger: LedgerWriter,
        sandbox: Sandbox,
        state: RunState | None,
    ) -> RunSummary:
        """Run to the end. `state` is None for a run that has not begun."""
        budget = create_ledger_budget(ledger, settings.budget.usd)
        model, proposer_model = _open_models(settings, inputs, budget, sandbox)
        fingerprint = compute_run_fingerprint(settings, inputs, manifest, (model, proposer_model), sandbox)
        if not state:
            self._record_new_run(settings, inputs, manifest, ledger, fingerprint)
        settings = restore_search_width(settings, ledger)
        if state:
            if fingerprint["agent_prompts"] != state.segments[-1].identity.get("agent_prompts"):
                self._check_agent(settings, inputs, manifest, budget, sandbox)
            self._prepare_replay(settings, state, assigner, ledger, fingerprint)
        save_invocation(ledger, settings)
        self._start_mlflow_sync(settings)
        executor = self._open_executor(settings, inputs, model, budget, sandbox)

        def run_segment() -> RunSummary:
            recorder = EventRecorder(ledger, budget, self.watcher)
            parallel = settings.executor.parallel
            evaluator = LedgerEvaluator(inputs.tasks, inputs.objective, executor, ledger, recorder, parallel)
            base = GatedRun(
                self.run_dir, settings, inputs, assigner, manifest, ledger, budget, evaluator, recorder, self.watcher
            )
            return self._create_run(base, proposer_model).execute()

        try:
            return run_segment()
        except ReplayDivergedError as error:
            self.watcher.note(start_segment(ledger, settings, fingerprint, [str(error)]).note)
        return run_segment()

    def _record_new_run(
        self,
        settings: Settings,
        inputs: RunInputs,
        manifest: SplitManifest,
        ledger: LedgerWriter,
        fingerprint: dict[str, str],
    ) -> None:
        record_new_run(settings, inputs, manifest, ledger, fingerprint)

    def _create_run(self, base: GatedRun, proposer_model: Model) -> GatedRun:
        cache, seed, pairs = LedgerProposalCache(base.ledger), base.settings.seed, base.settings.terms.pairs
        proposer = create_proposer(base.initial, proposer_model, base.evaluator.get_trace, cache, seed, pairs)
        return SearchRun(**vars(base), proposer=proposer)

    def _check_agent(
        self, settings: Settings, inputs: RunInputs, manifest: SplitManifest, budget: Budget, sandbox: Sandbox
    ) -> None:
        if settings.agent.file:
            self.watcher.phase(f"Installing and starting {settings.agent.name}")
            check_agent_startup(settings, inputs.initial.strategy, inputs.list_startup_views(manifest), budget, sandbox)

    def _prepare_replay(
        self,
        settings: Settings,
        state: RunState,
        assigner: SplitAssigner,
        ledger: LedgerWriter,
        fingerprint: dict[str, str],
    ) -> None:
        """Start a new segment if `fingerprint` differs from the recorded one and the gate has not decided."""
        # The register has the decision of a run that was restored from a copy made during its gate.
        decision = state.decision or (assigner.get_decision(get_run_id(ledger)) if state.winner else None)
        changes = list_changes(state, fingerprint)
        if changes and decision is None:
            self.watcher.note(start_segment(ledger, settings, fingerprint, changes).note)
        elif changes and decision and decision.stopped_early and settings.gate.complete:
            raise InputError(
                f"{self.run_dir}: gate.complete=true cannot add comparable pairs, because this has changed: "
                f"{'; '.join(changes)}. The recorded decision stands"
            )
        (self.run_dir / SUMMARY_FILE).unlink(missing_ok=True)  # or a kill would leave the run looking finished
        self.started(settings.budget.usd)

    def _open_executor(
        self, settings: Settings, inputs: RunInputs, model: Model, budget: Budget, sandbox: Sandbox
    ) -> Executor:
        if settings.executor.name == "local":
            return LocalExecutor(settings, model, sandbox)
        from rsi.runs.ray import RayExecutor

        return self.stack.enter_context(closing(RayExecutor(settings, list(inputs.tasks.values()), budget)))

    def _open_sandbox(self, settings: Settings) -> ResolvingSandbox:
        sandbox = open_sandbox_for_source(settings.sandbox, settings.tasks.source, settings.model.kind)
        return self.stack.enter_context(closing(sandbox))

    def _create_assigner(self, settings: Settings, inputs: RunInputs) -> SplitAssigner:
        return SplitAssigner(settings, inputs, self.run_dir)

    def _approve_run(self, settings: Settings, inputs: RunInputs, manifest: SplitManifest) -> Settings:
        """Show the plan, and return `settings` with the approved cap."""
        plan = make_plan(settings, inputs, manifest)
        if plan.refusal:
            raise InputError(plan.refusal)
        approved = self.approve(plan)
        if settings.budget.usd or not settings.is_paid:
            return settings
        if not approved:
            raise InputError(
                f"no cap was agreed, so nothing was spent. To start, add budget.usd={plan.cap:g} or another"
            )
        return settings.model_copy(update={"budget": BudgetSettings(usd=plan.cap)})

    def _start_mlflow_sync(self, settings: Settings) -> None:
        if settings.mlflow.enabled:
            self._enter_synced(MlflowSyncProcess(self.run_dir, settings.mlflow.tracking_uri))

    def _enter_synced[Resource: (LedgerWriter, MlflowSyncProcess)](self, resource: Resource) -> Resource:
        """Enter `resource`, and report its `sync_error`, if any, once it has closed."""
        self.stack.callback(lambda: self.watcher.note(resource.sync_error) if resource.sync_error else None)
        self.stack.enter_context(resource)
        return resource


def _restore_settings(settings: Settings, metadata: RunMetadata, run_dir: Path, watcher: Watcher) -> Settings:
    requested = flatten_settings(settings.model_dump(mode="json", exclude_unset=True))
    conflicts = list_conflicts(metadata, requested)
    if metadata.identity.get("search_version") == str(SEARCH_VERSION):
        refuse_changes(conflicts, run_dir)
    elif conflicts:  # the caller's overrides may be the same, and resolve to other values in this release
        watcher.note(f"The run keeps the settings that an earlier release stored: {'; '.join(conflicts)}.")
    restored = restore_settings(metadata, requested)
    if settings.agent.name != restored.agent.name and "agent.name" in requested:
        refuse_changes([f"agent.name (the run has {restored.agent.name})"], run_dir)
    return restored.replace_agent(settings.agent.instance)


def _get_final_summary(settings: Settings, state: RunState, previous: Invocation, run_dir: Path) -> RunSummary | None:
    """Return the summary of a finished run, unless `settings` ask for more work."""
    summary = state.summary
    if not (summary and summary.finished and (run_dir / FROZEN_FILE).exists()):
        return None
    if summary.gate:
        has_more_work = summary.gate.stopped_early and settings.gate.complete
    else:
        has_more_work = Invocation.from_settings(settings).has_higher_limits(previous)
    return None if has_more_work else summary.model_copy(update={"run_dir": run_dir})


def _check_requirements(settings: Settings) -> None:
    for section, model in settings.models.items():
        check_model(model, section)
    if settings.mlflow.enabled:
        resolve_tracking_uri(settings.mlflow.tracking_uri)
    if settings.executor.name == "ray" and not find_spec("ray"):
        raise InputError("executor=ray needs the ray extra: pip install '.[ray]' in the project's directory")


def _open_models(settings: Settings, inputs: RunInputs, budget: Budget, sandbox: Sandbox) -> tuple[Model, Model]:
    """Return the agent's model and the proposer's."""
    model = open_model(settings.model, budget, tasks=list(inputs.tasks.values()), sandbox=sandbox, seed=settings.seed)
    return model, model if settings.proposer_model == settings.model else open_model(settings.proposer_model, budget)
