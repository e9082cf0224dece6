"""Tracks the search's spend and each task's cost, and reserves the gate's share of the budget."""

from collections.abc import Callable

# Maps the search's total cost to the amount charged for calls without a result, such as timeouts.
WastedCostFunction = Callable[[float], float]
GATE_MARGIN = 1.2  # validation tasks, and the winner, may cost more than what was measured


class SearchBudgetError(Exception):
    """The next step would spend the gate's reserve."""


class CostTracker:
    """Amounts are in whatever unit the evaluator and the proposer report."""

    def __init__(
        self, budget: float | None, gate_task_count: int, get_wasted_cost: WastedCostFunction | None = None
    ) -> None:
        self.total = 0.0
        self._budget, self._gate_task_count, self._get_wasted_cost = budget, gate_task_count, get_wasted_cost
        # A task's highest rollout cost is its full cost, since its first rollout had no stage to reuse.
        self._full_costs: dict[str, float] = {}
        self._full_cost_sum = 0.0
        self._max_proposal_cost = 0.0

    @property
    def mean_rollout_cost(self) -> float:
        """The mean cost of a rollout that reuses nothing."""
        return self._full_cost_sum / len(self._full_costs) if self._full_costs else 0.0

    @property
    def gate_reserve(self) -> float:
        """The amount held for the gate. Wasted cost consumes its margin first, so a small one changes nothing."""
        gate_cost = 2 * self._gate_task_count * self.mean_rollout_cost
        wasted = self._get_wasted_cost(self.total) if self._get_wasted_cost else 0.0
        expected_waste = wasted * gate_cost / self.total if self.total > gate_cost else wasted
        return max(GATE_MARGIN * gate_cost, gate_cost + wasted + expected_waste)

    @property
    def can_run_out(self) -> bool:
        return self._budget is not None and self.total > 0

    def get_relative_cost(self, task: str) -> float:
        """Return the cost of `task`, which must have run, as a multiple of the mean."""
        return self._full_costs[task] / self.mean_rollout_cost if self._full_cost_sum else 1.0

    def check_rollouts(self, tasks: list[str]) -> None:
        self._check_budget(sum(self._full_costs.get(task, self.mean_rollout_cost) for task in tasks))

    def check_proposal(self) -> None:
        self._check_budget(self._max_proposal_cost or self.mean_rollout_cost)

    def record_rollout_cost(self, task: str, cost: float) -> None:
        self.total += cost
        previous = self._full_costs.get(task, 0.0)
        self._full_costs[task] = max(previous, cost)
        self._full_cost_sum += self._full_costs[task] - previous

    def record_proposal_cost(self, cost: float) -> None:
        self.total += cost
        self._max_proposal_cost = max(self._max_proposal_cost, cost)

    def _check_budget(self, cost: float) -> None:
        if self._budget is not None and self.total + cost + self.gate_reserve > self._budget:
            raise SearchBudgetError
