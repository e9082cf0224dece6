"""The phases of a comparison: the gate on two given strategies, then the frozen file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from rsi.records.schema import Comparison, FactKey, RunMetadataRow
from rsi.records.summary import FROZEN_FILE, WINNER_FILE
from rsi.runs.search_run import GatedRun
from rsi.search.decision import Decision
from rsi.search.gate import WEAKER_ALPHA, run_gate
from rsi.search.protocols import Evaluator, Rollout, Score
from rsi.search.statistics import compute_mcnemar_p_value
from strategy_schema.any_strategy import AnyStrategy

NO_RELEASE_REASONS = {
    "regression": "a regression check never releases",
    "noise": "both arms ran the same strategy, so any difference is noise",
}


@dataclass(frozen=True)
class ComparisonRun(GatedRun):
    comparison: Comparison
    challenger: AnyStrategy

    @override
    def _run_phases(self) -> str:
        self.ledger.add(RunMetadataRow(key=FactKey.WINNER, value=self.recorder.record_strategy(self.challenger)))
        self._write_frozen_file(WINNER_FILE, self.challenger, self.challenger, None)
        decision = self._run_gate(self.challenger)
        strategy = self.challenger if decision.released else self.initial
        self._write_frozen_file(FROZEN_FILE, strategy, self.challenger, decision)
        return "the comparison is complete"

    @override
    def _decide(self, winner: AnyStrategy, tasks: list[str]) -> Decision:
        """Run every pair: a gate that stops early gives no estimate, and cannot show that `winner` is worse."""
        settings, width = self.settings.gate.model_copy(update={"complete": True}), self.settings.executor.parallel
        evaluator = _ArmEvaluator(self.evaluator, (self.initial, winner))
        decision = run_gate(0, 1, tasks, evaluator, settings, seed=self.settings.seed, width=width)
        if reason := NO_RELEASE_REASONS.get(self.comparison.mode):
            return decision.model_copy(update={"released": False, "reason": f"{decision.reason}; {reason}"})
        return decision


@dataclass(frozen=True)
class _ArmEvaluator:
    """Evaluates indices into `strategies`. Equal strategies get different draws, or they would share one rollout."""

    evaluator: Evaluator[AnyStrategy]
    strategies: tuple[AnyStrategy, AnyStrategy]

    def evaluate(self, rollouts: Sequence[Rollout[int]]) -> list[Score | None]:
        is_same = self.strategies[0].digest == self.strategies[1].digest
        return self.evaluator.evaluate(
            [
                Rollout(self.strategies[arm.strategy], arm.task, arm.strategy if is_same else 0, arm.purpose)
                for arm in rollouts
            ]
        )


def compute_worse_p_value(decision: Decision) -> float:
    """Return the gate's p-value with the arms swapped. A comparison's pairs are independent: one from each group."""
    return compute_mcnemar_p_value(decision.losses, decision.wins)


def is_regression(decision: Decision) -> bool:
    """Return whether the challenger is significantly worse, or its tests are significantly weaker."""
    is_weaker = decision.weaker_p_value is not None and decision.weaker_p_value <= WEAKER_ALPHA
    is_worse = compute_worse_p_value(decision) <= decision.alpha
    return decision.p_value is not None and (is_worse or is_weaker)
