"""The engine, which synthesizes a suite from a strategy and the visible part of a task."""

from dataclasses import dataclass

from rsi.models.protocol import Model
from rsi.models.terms import Terms
from rsi.sandbox.protocol import Sandbox
from rsi.synthesis.branch import BranchStage
from rsi.synthesis.curation.curation_stage import CurationStage
from rsi.synthesis.differential import run_differential_challenge
from rsi.synthesis.feedback import FeedbackStage
from rsi.synthesis.merge import MergeStage
from rsi.synthesis.peer_validation import PeerValidation
from rsi.synthesis.postprocess import postprocess_candidates
from rsi.synthesis.stage_caps import check_terms
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from rsi.synthesis.validation import export_first_valid
from rsi.tasks.agent_result import StageStore, Synthesis
from rsi.tasks.view import TaskView
from strategy_schema.strategy import Strategy


@dataclass(frozen=True)
class Engine:
    """Thread-safe. Each stage receives only the strategy components that it uses."""

    model: Model
    sandbox: Sandbox
    terms: Terms
    store: StageStore | None = None

    def __post_init__(self) -> None:
        check_terms(self.terms, self.model.kind)

    def synthesize(self, strategy: Strategy, view: TaskView, draw: int) -> Synthesis:
        """Run one rollout. Raises only what the model, the sandbox or the store raise."""
        context = StageContext(self.model, self.sandbox, self.store, self.terms, strategy.percentages, view, draw)
        validation = PeerValidation.from_strategy(strategy)
        differential = AgentConfig.from_strategy(strategy, "differential", strategy.differential_steps)

        authors = range(self.terms.pairs)
        results = [BranchStage.from_strategy(strategy, author).run_author(context, author) for author in authors]
        previous, state = None, validation.validate_pairs(context, results)
        while strategy.corrective_feedback and context.round < strategy.rounds:
            results = FeedbackStage.from_strategy(strategy).revise_pairs(context, state, previous)
            results = run_differential_challenge(context, differential, state, results)
            if results == state.author_results:
                break
            context.round += 1
            previous, state = state, validation.validate_pairs(context, results, state)

        candidates = MergeStage.from_strategy(strategy).build_candidates(context, state)
        candidates = CurationStage.from_strategy(strategy).build_candidates(context, state, candidates)
        candidates = postprocess_candidates(candidates, view, strategy.tidy_suite, strategy.test_seconds)
        return export_first_valid(context, candidates)
