"""Cross execution: each eligible suite runs on the repairs of the other authors' ready pairs."""

from collections.abc import Sequence
from itertools import permutations, starmap

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.author import SuiteRepairPair
from rsi.synthesis.stage_context import StageContext
from rsi.tasks.suite_runner import SuiteRun


class CrossExecutionCell(FrozenModel):
    suite: int  # `suite` and `repair` are author indices
    repair: int
    run: SuiteRun


class CrossExecutionMatrix(FrozenModel):
    cells: tuple[CrossExecutionCell, ...] = ()

    def get_passing_repairs(self, suite: int) -> set[int]:
        return {cell.repair for cell in self.cells if cell.suite == suite and cell.run.verdict == "pass"}

    def get_failing_cells(self, suite: int) -> list[CrossExecutionCell]:
        return [cell for cell in self.cells if cell.suite == suite and cell.run.verdict != "pass"]


def cross_execute(context: StageContext, pairs: Sequence[SuiteRepairPair]) -> CrossExecutionMatrix:
    """Run each eligible pair's suite on the repair of every other ready pair."""
    indices = [(i, j) for i, j in permutations(range(len(pairs)), 2) if pairs[i].eligible and pairs[j].ready]
    if not indices:
        return CrossExecutionMatrix()

    def run_cell(suite: int, repair: int) -> CrossExecutionCell:
        own_run = pairs[suite].on_repair if pairs[suite].repair == pairs[repair].repair else None
        run = own_run or context.runner.run(pairs[suite].suite, pairs[repair].repair)
        return CrossExecutionCell(suite=suite, repair=repair, run=run)

    matrix = context.run_execution_stage(
        "cross", pairs, CrossExecutionMatrix, lambda: CrossExecutionMatrix(cells=tuple(starmap(run_cell, indices)))
    )
    verdicts = (f"suite {cell.suite + 1} on repair {cell.repair + 1}: {cell.run.verdict}" for cell in matrix.cells)
    context.add_note(f"cross execution: {', '.join(verdicts)}.")
    return matrix
