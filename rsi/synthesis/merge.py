"""The merge stage: suites are combined only while each has an independent witness that passes all of them."""

from typing import Self

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.independence import IndependenceRule, group_equivalent_repairs
from rsi.synthesis.mutation import MutationStage
from rsi.synthesis.peer_validation import PeerValidationState
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.suite_merging import combine_suites
from rsi.synthesis.validation import SuiteCandidate
from strategy_schema.strategy import Strategy


class MergeStage(FrozenModel):
    by_rejection: bool
    mutation: MutationStage
    independence: IndependenceRule

    @classmethod
    def from_strategy(cls, strategy: Strategy) -> Self:
        by_rejection, mutation = strategy.selection == "rejection", MutationStage.from_strategy(strategy)
        return cls(by_rejection=by_rejection, mutation=mutation, independence=strategy.independence)

    def build_candidates(self, context: StageContext, state: PeerValidationState) -> list[SuiteCandidate]:
        """Return the merged suite, if any, and then each single suite as a fallback, best first."""
        pairs = state.pairs
        eligible = [author for author, pair in enumerate(pairs) if pair.eligible]
        independent = self._find_independent_peers(context, state)
        rejection = {author: self._compute_rejection(context, state, author) for author in eligible}

        def get_rank(author: int) -> tuple[float, ...]:
            support = len(state.get_witnesses(author) & independent[author])
            size = sum(map(len, pairs[author].suite.files.values()))
            return -rejection[author], -support, not pairs[author].ready, size

        selected: list[int] = []
        common = set(range(len(pairs)))
        for author in sorted(filter(state.is_accepted, eligible), key=get_rank):
            remaining = common & state.get_witnesses(author)
            is_duplicate = any(pairs[author].suite == pairs[other].suite for other in selected)
            if not is_duplicate and all(remaining & independent[member] for member in [*selected, author]):
                selected, common = [*selected, author], remaining

        merged = [_build_candidate(state, selected, common, supported=True)] if selected else []
        fallbacks = sorted(eligible, key=lambda author: (*_get_fallback_rank(state, author), -rejection[author]))
        singles = (_build_candidate(state, [index], state.get_witnesses(index), supported=False) for index in fallbacks)
        return [*merged, *singles]

    def _find_independent_peers(self, context: StageContext, state: PeerValidationState) -> list[set[int]]:
        """Return, for each author, the peers whose repairs are not equivalent to its own."""
        authors = range(len(state.pairs))
        passes = [[author in state.get_witnesses(suite) for suite in authors] for author in authors]
        repairs = [pair.repair for pair in state.pairs]
        groups = group_equivalent_repairs(context.runner, self.independence, repairs, passes)
        ready_groups = {groups[author] for author in authors if state.pairs[author].ready}
        if self.independence == "structure" and len(ready_groups) == 1:
            # Independent authors all wrote the same repair, which counts as agreement.
            groups = list(authors)
        return [{peer for peer in authors if groups[peer] != groups[author]} for author in authors]

    def _compute_rejection(self, context: StageContext, state: PeerValidationState, author: int) -> float:
        """Return the number of peer repairs that the suite rejects, plus its mutant rejection rate."""
        if not self.by_rejection:
            return 0
        rate = self.mutation.measure_rejection(context, author, state.pairs[author]).rate
        return len(state.matrix.get_failing_cells(author)) + rate


def _get_fallback_rank(state: PeerValidationState, author: int) -> tuple[int, ...]:
    """Return a sort key that puts an incomplete suite before an incorrect one."""
    blocking = state.reviews[author].blocking
    is_wrong = any(finding.kind != "missing_behaviour" for finding in blocking)
    return not state.get_witnesses(author), is_wrong, bool(blocking), -len(state.matrix.get_failing_cells(author))


def _build_candidate(
    state: PeerValidationState, authors: list[int], witnesses: set[int], *, supported: bool
) -> SuiteCandidate:
    """Combine the suites of `authors` into a candidate whose witnesses are the repairs of `witnesses`."""
    return SuiteCandidate(
        origin=" and ".join(f"suite {author + 1}" for author in sorted(authors)),
        suite=combine_suites([state.pairs[author].suite for author in sorted(authors)]),
        witnesses=tuple(state.pairs[author].repair for author in sorted(witnesses)),
        supported=supported and all(state.reviews[author].finished for author in authors),
    )
