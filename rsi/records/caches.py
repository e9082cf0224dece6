"""Ledger-backed caches and budget, so that a resumed run pays for nothing twice."""

import math
from dataclasses import dataclass

from rsi.models.budget import Budget
from rsi.models.protocol import ModelResponse
from rsi.records.ledger import LedgerWriter
from rsi.records.run_state import read_segments
from rsi.records.schema import ChargeRow, ProposalRow, StageRow
from rsi.records.transcripts import build_transcript_rows
from rsi.search.cost_tracker import WastedCostFunction
from rsi.tasks.agent_result import StageResult


@dataclass(frozen=True)
class LedgerStageCache:
    """A StageStore for the rollouts of one task."""

    ledger: LedgerWriter
    task: str

    def get(self, key: str) -> StageResult | None:
        """Return the stage without its transcript."""
        row = self.ledger.get(StageRow, key)
        return StageResult(**{name: value for name, value in row if name != "task"}) if row else None

    def put(self, result: StageResult) -> None:
        stage = StageRow(task=self.task, **{name: value for name, value in result if name != "transcript"})
        self.ledger.add(*build_transcript_rows(result), stage)


@dataclass(frozen=True)
class LedgerProposalCache:
    ledger: LedgerWriter

    def get(self, key: str) -> ModelResponse | None:
        row = self.ledger.get(ProposalRow, key)
        return ModelResponse.model_validate(row.answer) if row else None

    def put(self, key: str, reply: ModelResponse) -> None:
        self.ledger.add(ProposalRow(key=key, answer=reply.model_dump(mode="json"), usage=reply.usage))


def create_ledger_budget(ledger: LedgerWriter, cap: float | None) -> Budget:
    """Return a budget that includes the ledger's earlier charges, also for calls that a kill interrupted."""
    return Budget(cap, ledger.get_total_charges(), lambda usd: ledger.add(ChargeRow(usd=usd)))


def create_wasted_cost_function(ledger: LedgerWriter, budget: Budget) -> WastedCostFunction:
    """Return a function that maps the search's total cost to the USD charged for calls without a result.

    It returns 0 while `total` is below the cost in `ledger`, so that a replay does not stop earlier than the original.
    """
    segment = read_segments(ledger)[-1]
    usage = sum_recorded_usage(ledger) - segment.usage_usd
    return lambda total: budget.spent - segment.spend - total if total > usage or math.isclose(total, usage) else 0.0


def sum_recorded_usage(ledger: LedgerWriter) -> float:
    """Return the cost in dollars of all recorded stages and proposals."""
    stage_cost = sum(call.usd for row in ledger.scan(StageRow) for call in row.calls)
    return stage_cost + sum(row.usage.usd for row in ledger.scan(ProposalRow))
