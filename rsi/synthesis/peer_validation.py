"""Peer validation: cross execution and review of every author's pair."""

from dataclasses import dataclass
from typing import Self

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.author import AuthorResult, SuiteRepairPair
from rsi.synthesis.cross_execution import CrossExecutionMatrix, cross_execute
from rsi.synthesis.review import ReviewResult, review_suite
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from strategy_schema.strategy import Strategy


@dataclass(frozen=True)
class PeerValidationState:
    author_results: list[AuthorResult]
    matrix: CrossExecutionMatrix
    reviews: list[ReviewResult]

    @property
    def pairs(self) -> list[SuiteRepairPair]:
        return [result.pair for result in self.author_results]

    def is_accepted(self, author: int) -> bool:
        return self.pairs[author].eligible and not self.reviews[author].blocking

    def get_witnesses(self, author: int) -> set[int]:
        """Return the authors whose repairs pass the suite of `author`."""
        return self.matrix.get_passing_repairs(author) | ({author} if self.pairs[author].ready else set())


class PeerValidation(FrozenModel):
    cross_execution: bool
    reviewer: AgentConfig | None

    @classmethod
    def from_strategy(cls, strategy: Strategy) -> Self:
        reviewer = AgentConfig.from_strategy(strategy, "review", strategy.review_steps)
        return cls(cross_execution=strategy.cross_execution, reviewer=reviewer if strategy.semantic_review else None)

    def validate_pairs(
        self, context: StageContext, results: list[AuthorResult], previous: PeerValidationState | None = None
    ) -> PeerValidationState:
        """Cross execute and review `results`. A blocked revision is reverted to its accepted `previous` pair."""
        matrix = self._cross_execute(context, results)
        reviews = [self._review_pair(context, i, result.pair, matrix, previous) for i, result in enumerate(results)]
        final = list(results)
        for author, result in enumerate(results):
            is_blocked = previous and reviews[author].blocking and previous.pairs[author].suite != result.pair.suite
            if previous and is_blocked and previous.is_accepted(author) and previous.pairs[author].ready:
                context.add_note(f"author {author + 1} goes back to its accepted pair.")
                final[author], reviews[author] = previous.author_results[author], previous.reviews[author]
        return PeerValidationState(final, matrix if final == results else self._cross_execute(context, final), reviews)

    def _cross_execute(self, context: StageContext, results: list[AuthorResult]) -> CrossExecutionMatrix:
        return cross_execute(context, [result.pair for result in results] if self.cross_execution else [])

    def _review_pair(
        self,
        context: StageContext,
        author: int,
        pair: SuiteRepairPair,
        matrix: CrossExecutionMatrix,
        previous: PeerValidationState | None,
    ) -> ReviewResult:
        """Review an eligible suite; reuse an unchanged suite's review if it blocked or no peer crash is new."""
        if self.reviewer is None or not pair.eligible:
            return ReviewResult(finished=self.reviewer is None)
        failed_tests = [test for cell in matrix.get_failing_cells(author) for test in cell.run.failures]
        if previous and previous.pairs[author].eligible and previous.pairs[author].suite == pair.suite:
            earlier = previous.reviews[author]
            crashes = {test.format_summary() for test in failed_tests if test.exception_name != "AssertionError"}
            if earlier.blocking or crashes <= set(earlier.peer_failures):
                return earlier
        failures = tuple(sorted({test.format_summary() for test in failed_tests}))
        return review_suite(context, self.reviewer, author, pair, failures)
