"""Writes the search loop's events to the ledger and forwards them to the watcher."""

from collections.abc import Sequence
from dataclasses import replace

from rsi.core.frozen_model import compute_digest
from rsi.models.budget import Budget
from rsi.records.ledger import LedgerWriter
from rsi.records.run_state import read_segments
from rsi.records.schema import ChallengerRow, DevelopmentScoreRow, RolloutRow, StrategyRow
from rsi.runs.progress import SearchEvent, Watcher
from rsi.search.protocols import Attempt, TrackingEvent
from strategy_schema.any_strategy import AnyStrategy

# What a replayed challenger must share with its row. The other columns are wording, or the spend.
COMPARED_COLUMNS = {"parent", "strategy", "component", "fate", "wins", "losses", "development"}


class ReplayDivergedError(Exception):
    """The replay of a search differs from the ledger. The message names what differs."""


class EventRecorder:
    """Records the ledger's last segment. Raises ReplayDivergedError rather than contradict a recorded row."""

    def __init__(self, ledger: LedgerWriter, budget: Budget, watcher: Watcher) -> None:
        self._ledger, self._budget, self._watcher = ledger, budget, watcher
        self._initial_rollout_count = ledger.count(RolloutRow)
        self._new_rollout_keys: set[str] = set()
        self.segment = read_segments(ledger)[-1]
        # The rows of this segment that the replay has yet to reach.
        rollouts = ledger.scan(RolloutRow, segment=self.segment.number)
        self._pending_rollouts = {row.key for row in rollouts if row.challenger is not None}
        self._pending_challengers = {row.key: row for row in ledger.scan(ChallengerRow, self.segment.challenger_count)}

    def check_batch(self, rollout_keys: Sequence[str]) -> None:
        """Check a batch before it is paid for. Batches run in sequence, so only the last recorded one has gaps."""
        self._pending_rollouts.difference_update(rollout_keys)
        if self._pending_rollouts and not all(self._ledger.get(RolloutRow, key) for key in rollout_keys):
            raise ReplayDivergedError("the rollouts that the search requests")

    def finish_replay(self) -> None:
        """Raise ReplayDivergedError if the search ended before it reached every recorded challenger."""
        if self._pending_challengers:
            raise ReplayDivergedError(f"the search now ends before challenger {next(iter(self._pending_challengers))}")
        self._pending_rollouts.clear()

    @property
    def rollout_count(self) -> int:
        return self._initial_rollout_count + len(self._new_rollout_keys)

    def record_rollout(self, row: RolloutRow) -> None:
        self._ledger.add(row)
        self._new_rollout_keys.add(row.key)
        self._watcher.spend(self.rollout_count, self._budget.spent, self._budget.cap)

    def record_strategy(self, strategy: AnyStrategy) -> str:
        self._ledger.add(row := StrategyRow(key=strategy.digest, strategy=strategy))
        return row.key

    def record_event(self, event: SearchEvent) -> None:
        if not isinstance(event, TrackingEvent):
            event = replace(event, number=event.number + self.segment.challenger_offset)
        if isinstance(event, Attempt):
            self._record_attempt(event)
        elif isinstance(event, TrackingEvent):
            strategy = self.record_strategy(event.strategy)
            scores = {"strategy": strategy, "successes": event.successes, "tasks": event.tasks}
            key = compute_digest(scores, self.segment.number)
            self._ledger.add(DevelopmentScoreRow.model_validate({"key": key, "spend": self._budget.spent, **scores}))
        self._watcher.event(event)

    def _record_attempt(self, attempt: Attempt[AnyStrategy]) -> None:
        proposal = attempt.proposal
        row = ChallengerRow(
            key=str(attempt.number),
            number=attempt.number,
            parent=self.record_strategy(attempt.parent),
            strategy=self.record_strategy(proposal.strategy) if proposal.strategy else None,
            component=proposal.component,
            summary=proposal.summary,
            reason=proposal.reason,
            fate=attempt.fate,
            wins=attempt.wins,
            losses=attempt.losses,
            development=attempt.development,
            lesson=attempt.lesson,
            spend=self._budget.spent,
        )
        recorded = self._pending_challengers.pop(row.key, None)
        if recorded is None and not self._pending_challengers:
            self._ledger.add(row)
        elif recorded is None or any(getattr(row, name) != getattr(recorded, name) for name in COMPARED_COLUMNS):
            raise ReplayDivergedError(f"the edit or the result of challenger {row.number}")
