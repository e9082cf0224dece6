"""The phases of a run: search, freeze, gate and release. Executing it again resumes it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from data_splits.manifest import SplitManifest
from rsi.core.errors import BudgetExceededError, Stopped
from rsi.core.files import write_text_atomically
from rsi.models.budget import Budget
from rsi.records.caches import create_wasted_cost_function
from rsi.records.ledger import LedgerWriter
from rsi.records.run_state import RunState
from rsi.records.schema import ChallengerRow, FactKey, RunMetadataRow
from rsi.records.summary import FROZEN_FILE, SUMMARY_FILE, WINNER_FILE, RunSummary
from rsi.runs.evaluator import LedgerEvaluator
from rsi.runs.event_recorder import EventRecorder
from rsi.runs.fingerprint import get_run_id
from rsi.runs.power_check import LowPowerError, make_power_check
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import RunInputs
from rsi.runs.settings import Settings
from rsi.runs.split_assignment import SplitAssigner
from rsi.search.challenger_scheduler import NoValidEditError
from rsi.search.cost_tracker import SearchBudgetError
from rsi.search.decision import Decision
from rsi.search.gate import run_gate
from rsi.search.loop import search
from rsi.search.protocols import Proposer
from rsi.search.settings import DEFAULT_CHALLENGER_COUNT
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.frozen import Frozen


@dataclass(frozen=True)
class GatedRun:
    """What a search and a comparison share: the gate, the frozen files and the summary."""

    run_dir: Path
    settings: Settings
    inputs: RunInputs
    assigner: SplitAssigner
    manifest: SplitManifest
    ledger: LedgerWriter
    budget: Budget
    evaluator: LedgerEvaluator
    recorder: EventRecorder
    watcher: Watcher

    @property
    def initial(self) -> AnyStrategy:
        return self.inputs.initial.strategy

    @cached_property
    def id(self) -> str:
        return get_run_id(self.ledger)

    def execute(self) -> RunSummary:
        """Run the remaining phases. If the run stops early, write an unfinished summary and re-raise."""
        try:
            return self._write_summary(self._run_phases(), finished=True)
        except (Stopped, KeyboardInterrupt) as error:
            self.budget.cancel()
            with suppress(OSError, Stopped):  # a full disk must not hide why the run stopped
                self._write_summary(str(error) or "interrupted", finished=False)
            raise

    def _run_phases(self) -> str:
        """Return why the run stopped."""
        raise NotImplementedError

    def _write_summary(self, stopped_because: str, finished: bool) -> RunSummary:
        state = RunState(self.ledger)
        metadata, winner = state.metadata, state.get_strategy(state.winner) if state.winner else self.initial
        dropped = {self.inputs.tasks[task].id: reason for task, reason in self.evaluator.broken_tasks.items()}
        drop_notes = sorted(f"Dropped: {task_id}: {reason}." for task_id, reason in dropped.items())
        summary = RunSummary(
            run_dir=self.run_dir,
            finished=finished,
            stopped_because=stopped_because,
            agent=metadata.agent,
            model=metadata.model,
            proposer_model=metadata.proposer_model,
            model_kind=metadata.model_kind,
            simulated=metadata.model_kind == "simulated",
            objective=metadata.objective,
            splits=self.manifest.sizes,
            challengers=self.ledger.count(ChallengerRow),
            rollouts=self.recorder.rollout_count,
            spend=self.ledger.get_total_charges(),
            initial=self.initial.digest,
            winner=winner.digest,
            changes=tuple(winner.describe_changes(cast(Any, self.initial))),
            gate=state.decision,
            dropped=dropped,
            notes=(*metadata.notes, *(segment.note for segment in state.segments[1:]), *drop_notes),
        )
        write_text_atomically(self.run_dir / SUMMARY_FILE, summary.model_dump_json(indent=2) + "\n")
        return summary

    def _run_gate(self, winner: AnyStrategy) -> Decision:
        earlier = RunState(self.ledger).decision
        if earlier and not (earlier.stopped_early and self.settings.gate.complete):
            return earlier
        self.assigner.spend_validation_tasks(self.id, self.manifest, winner)
        if not earlier and (recorded := self.assigner.get_decision(self.id)):  # the run was restored from a copy
            self.ledger.add(RunMetadataRow(key=FactKey.GATE, value=recorded.model_dump(mode="json")))
            return self._run_gate(winner)
        self.watcher.phase("Gate")
        tasks = [member.task for member in self.manifest.validation]
        decision = self._decide(winner, tasks)
        dropped = tuple(self.inputs.tasks[task].id for task in decision.dropped)
        decision = self.assigner.record_decision(self.id, decision.model_copy(update={"dropped": dropped}))
        key = FactKey.COMPLETED_GATE if earlier else FactKey.GATE
        self.ledger.add(RunMetadataRow(key=key, value=decision.model_dump(mode="json")))
        return decision

    def _decide(self, winner: AnyStrategy, tasks: list[str]) -> Decision:
        seed, width = self.settings.seed, self.settings.search.width
        return run_gate(self.initial, winner, tasks, self.evaluator, self.settings.gate, seed=seed, width=width)

    def _write_frozen_file(
        self, name: str, strategy: AnyStrategy, winner: AnyStrategy, decision: Decision | None
    ) -> None:
        metadata = RunState(self.ledger).metadata
        Frozen(
            strategy=strategy,
            initial=self.initial.digest,
            winner=winner.digest,
            prompts_digest=self.recorder.segment.identity["agent_prompts"],
            agent=metadata.agent,
            model=metadata.model,
            model_kind=metadata.model_kind,
            simulated=metadata.model_kind == "simulated",
            objective=metadata.objective,
            terms=self.settings.terms.model_dump(mode="json"),
            splits={"digest": self.manifest.digest, "seed": self.manifest.seed, **self.manifest.sizes},
            gate=decision.model_dump(mode="json") if decision else None,
            shaped_by=tuple(sorted(self.assigner.collect_shaping_fingerprints(self.manifest, strategy))),
            spent=tuple(sorted(self.assigner.collect_spent_fingerprints(self.manifest, winner))),
        ).save(self.run_dir / name)


@dataclass(frozen=True)
class SearchRun(GatedRun):
    proposer: Proposer[Any]

    def _run_phases(self) -> str:
        """Return why the search stopped. A frozen winner ends the search permanently, because a run has one gate."""
        state = RunState(self.ledger)
        winner, stopped_because = (
            (state.get_strategy(state.winner), state.stopped_because) if state.winner else self._run_search()
        )
        if winner == self.initial:
            self.assigner.release_reservation(self.id)
            decision = None
        else:
            self._write_frozen_file(WINNER_FILE, winner, winner, None)
            decision = self._run_gate(winner)
        self._write_frozen_file(
            FROZEN_FILE, winner if decision and decision.released else self.initial, winner, decision
        )
        return stopped_because

    def _run_search(self) -> tuple[AnyStrategy, str]:
        self.watcher.phase("Searching")
        self.assigner.reserve_tasks(self.id, self.manifest)
        try:
            winner, stopped_because = self._search_segment()
        except LowPowerError:
            self.assigner.release_reservation(self.id)  # the remedy is a new run, which needs these validation tasks
            raise
        self.recorder.finish_replay()
        if winner != self.initial:  # else nothing is frozen, and a higher budget can take the search further
            row = RunMetadataRow(key=FactKey.WINNER, value=self.recorder.record_strategy(winner))
            self.ledger.add(row, RunMetadataRow(key=FactKey.STOPPED_BECAUSE, value=stopped_because))
        return winner, stopped_because

    def _search_segment(self) -> tuple[AnyStrategy, str]:
        """Search from the segment's incumbent, with the budget and the challengers that earlier segments left."""
        segment, settings, cap = self.recorder.segment, self.settings.search, self.budget.cap
        incumbent = RunState(self.ledger).get_strategy(segment.incumbent)
        if segment.number and (limit := settings.challengers or (None if cap else DEFAULT_CHALLENGER_COUNT)):
            if limit <= segment.challenger_count:
                return incumbent, "every challenger has been tried"
            settings = settings.model_copy(update={"challengers": limit - segment.challenger_count})
        gate_size = len(self.manifest.validation)
        power_check = make_power_check(self.settings, self.inputs.objective, gate_size)
        try:
            result = search(
                incumbent,
                [member.task for member in self.manifest.proposal],
                [member.task for member in self.manifest.development],
                self.evaluator,
                self.proposer,
                settings,
                seed=self.settings.seed,
                budget=cap and cap - segment.spend,
                gate_tasks=gate_size,
                observe=self.recorder.record_event,
                losses=create_wasted_cost_function(self.ledger, self.budget),
                check_baseline=power_check if incumbent == self.initial else None,
            )
        except BudgetExceededError as error:
            if incumbent == self.initial or not isinstance(error.__context__, SearchBudgetError):
                raise
            return incumbent, "the rest of the budget is held for the gate"
        except NoValidEditError as error:
            if incumbent == self.initial:
                raise
            return incumbent, str(error)
        return result.winner, result.stopped_because
