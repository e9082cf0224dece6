"""Mutation testing of a suite against its author's repair."""

from typing import Self

from more_itertools import interleave_longest

from rsi.core.frozen_model import FrozenModel
from rsi.programs.mutants import mutants
from rsi.programs.syntax import detect_language, find_changed_lines
from rsi.synthesis.author import SuiteRepairPair
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.timeouts import add_short_timeout
from rsi.synthesis.workspace import diff_programs
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import Program
from strategy_schema.strategy import Strategy


class MutationResult(FrozenModel):
    tried: int = 0
    survivors: tuple[str, ...] = ()  # each as a diff from the witness

    @property
    def rate(self) -> float:
        return 1 - len(self.survivors) / self.tried if self.tried else 0.0


class MutationStage(FrozenModel):
    limit: int

    @classmethod
    def from_strategy(cls, strategy: Strategy) -> Self:
        return cls(limit=strategy.mutants)

    def measure_rejection(self, context: StageContext, author: int, pair: SuiteRepairPair) -> MutationResult:
        """Run the pair's suite on mutants of its repair; return their count and the diffs of the survivors."""
        if not self.limit or not pair.ready:
            return MutationResult()

        def run_mutants() -> MutationResult:
            runner, suite = context.runner, add_short_timeout(pair.suite, context.view)
            programs = mutate_repair(runner, pair.repair, self.limit)
            survivors = [mutant for mutant in programs if runner.run(suite, mutant).verdict == "pass"]
            diffs = tuple(diff_programs(runner, pair.repair, mutant) for mutant in survivors)
            return MutationResult(tried=len(programs), survivors=diffs)

        result = context.run_execution_stage("mutation", (self, pair.suite, pair.repair), MutationResult, run_mutants)
        context.add_note(f"suite {author + 1} lets {len(result.survivors)} of {result.tried} mutants survive.")
        return result


def mutate_repair(runner: SuiteRunner, repair: Program, limit: int) -> list[Program]:
    """Return up to `limit` mutants of the lines that `repair` changed, alternating between its files."""
    by_file = []
    for path, text in sorted(repair.changes.items()):
        language = detect_language(path)
        if text and language and (lines := find_changed_lines(runner.read_initial_file(path) or "", text)):
            by_file.append([{path: mutant.source} for mutant in mutants(text, language, lines=lines, limit=limit)])
    return [Program(changes={**repair.changes, **change}) for change in interleave_longest(*by_file)][:limit]
