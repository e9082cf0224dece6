"""Typed reads of a run's state from its ledger."""

import difflib
from dataclasses import dataclass
from functools import cached_property

from pydantic import JsonValue

from rsi.core.errors import InputError
from rsi.core.files import load_versioned_json
from rsi.models.terms import Terms
from rsi.records.reader import LedgerReader
from rsi.records.schema import (
    ChallengerRow,
    FactKey,
    LedgerRow,
    RolloutRow,
    RunMetadata,
    RunMetadataRow,
    Segment,
    StrategyRow,
    TaskRow,
)
from rsi.records.summary import SUMMARY_FILE, RunSummary
from rsi.search.decision import Decision
from strategy_schema.any_strategy import AnyStrategy

STATUS_DESCRIPTIONS = {
    "invalid": "refused as an invalid edit",
    "dropped": "dropped at the screen",
    "rejected": "rejected on the development tasks",
    "kept": "kept",
}
RESULT_LABELS = {True: "success", False: "failure", None: "broken environment"}  # by RolloutRow.success
_FORMAT_1_IDENTITY_KEYS = {"the engine's prompts": "agent_prompts"}


@dataclass(frozen=True)
class GatePair:
    """The gate's two rollouts of one task."""

    task: TaskRow
    initial: RolloutRow
    winner: RolloutRow

    @property
    def result(self) -> str:
        """Classify the pair by which strategy succeeded: both, neither, win (only the winner) or loss."""
        if self.initial.success == self.winner.success:
            return "both" if self.winner.success else "neither"
        return "win" if self.winner.success else "loss"


class RunState:
    """A snapshot of a run's facts. Create a new one to see facts that were added later."""

    def __init__(self, ledger: LedgerReader) -> None:
        self.ledger = ledger
        facts = {row.key: row.value for row in ledger.scan(RunMetadataRow)}
        if FactKey.RUN not in facts:
            raise InputError(f"{ledger.run_dir}: the run has recorded nothing yet")
        self.fact_count = len(facts)
        self.metadata = RunMetadata.model_validate(facts[FactKey.RUN])
        self.winner = str(facts[FactKey.WINNER]) if FactKey.WINNER in facts else None
        self.stopped_because = str(facts.get(FactKey.STOPPED_BECAUSE, ""))
        gate = facts.get(FactKey.COMPLETED_GATE) or facts.get(FactKey.GATE)
        self.decision = Decision.model_validate(gate) if gate else None
        self.summary = _load_current_summary(ledger)

    @cached_property
    def segments(self) -> list[Segment]:
        return read_segments(self.ledger)

    @property
    def notes(self) -> tuple[str, ...]:
        segment_notes = (segment.note for segment in self.segments[1:])
        return self.summary.notes if self.summary else (*self.metadata.notes, *segment_notes)

    @cached_property
    def gate_rollouts(self) -> list[RolloutRow]:
        """Return the gate rollouts of the last segment. Those of a gate that was restarted do not count."""
        return self.ledger.rows(RolloutRow, purpose="gate", segment=self.segments[-1].number)

    @property
    def finished(self) -> bool:
        if self.decision or self.winner:
            return self.decision is not None
        return self.summary is not None and self.summary.finished

    @property
    def released(self) -> bool:
        return self.decision is not None and self.decision.released

    @property
    def headline(self) -> str:
        """Return a one-line summary of whether the run released a strategy, and why."""
        if self.decision:
            return f"{'Released' if self.released else 'Not released'}: {self.decision.reason}"
        if self.finished:
            return "Not released: nothing beat the initial strategy, so the gate was skipped"
        return f"No decision yet: the {'gate' if self.winner else 'search'} has not finished"

    @property
    def caveat(self) -> str | None:
        """Return the warning for a simulated or recorded model, or None for a live one."""
        return {
            "simulated": "The model was simulated. These results say nothing about a real model.",
            "recorded": "The model's answers were replayed from a recording. No live model was called.",
        }.get(self.metadata.model_kind)

    @cached_property
    def challengers(self) -> list[ChallengerRow]:
        return self.ledger.rows(ChallengerRow)

    @cached_property
    def gate_pairs(self) -> list[GatePair]:
        """Return the gate's pairs in execution order, without dropped tasks and tasks that ran in one arm only."""
        # A strategy that is compared with itself has draw 0 in one arm and draw 1 in the other.
        winner_draw = int(self.winner == self.metadata.initial)
        rollouts = {(row.task, row.strategy, row.draw): row for row in self.gate_rollouts}
        pairs = []
        for initial in rollouts.values():
            winner = rollouts.get((initial.task, self.winner or "", winner_draw))
            if winner and winner is not initial and None not in (initial.success, winner.success):
                pairs.append(GatePair(self.get_task(initial.task), initial, winner))
        return pairs

    def get_task(self, digest: str) -> TaskRow:
        return self._get_row(TaskRow, digest)

    def get_strategy(self, digest: str) -> AnyStrategy:
        return self._get_row(StrategyRow, digest).strategy

    def diff_strategies(self, before: str, after: str) -> str:
        old, new = (self.get_strategy(key).render_text().splitlines() for key in (before, after))
        # A Markdown file need not end with a newline, so each line of the diff gets its own.
        lines = difflib.unified_diff(old, new, before[:12], after[:12], n=2, lineterm="")
        return "".join(f"{line}\n" for line in lines)

    def _get_row[R: LedgerRow](self, row_type: type[R], key: str) -> R:
        if (row := self.ledger.get(row_type, key)) is None:
            raise InputError(f"{self.ledger.path}: table {row_type.table} has no row with key={key}")
        return row


def read_run_metadata(ledger: LedgerReader) -> RunMetadata | None:
    row = ledger.get(RunMetadataRow, FactKey.RUN)
    return RunMetadata.model_validate(row.value) if row else None


def read_prefixed_facts(ledger: LedgerReader, prefix: FactKey) -> dict[str, JsonValue]:
    """Return the facts whose key starts with `prefix`, by the rest of the key and in insertion order."""
    rows = ledger.scan(RunMetadataRow)
    return {row.key.removeprefix(prefix): row.value for row in rows if row.key.startswith(prefix)}


def read_segments(ledger: LedgerReader) -> list[Segment]:
    """Return the segments in order. A ledger with no run, such as a pilot's, has one with default values."""
    first = Segment()
    if run := read_run_metadata(ledger):
        terms = Terms.model_validate(run.settings.get("terms", {}))
        identity = {_FORMAT_1_IDENTITY_KEYS.get(key, key): value for key, value in run.identity.items()}
        first = Segment(identity=identity, terms=terms, incumbent=run.initial)
    return [first, *map(Segment.model_validate, read_prefixed_facts(ledger, FactKey.SEGMENT_PREFIX).values())]


def _load_current_summary(ledger: LedgerReader) -> RunSummary | None:
    """Return the saved summary, or None if there is none or the ledger has gained rollouts since."""
    path = ledger.run_dir / SUMMARY_FILE
    summary = load_versioned_json(path, RunSummary, 1) if path.exists() else None
    return summary if summary and summary.rollouts == ledger.count(RolloutRow) else None
