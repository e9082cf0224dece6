"""Corrective feedback: an author gets the evidence against its pair, though never another author's repair."""

from typing import Literal, Self

from rsi.core.frozen_model import FrozenModel
from rsi.models.token_allowance import TokenAllowance
from rsi.synthesis.author import AuthorResult, SuiteAuthor
from rsi.synthesis.mutation import MutationStage
from rsi.synthesis.peer_validation import PeerValidationState
from rsi.synthesis.prompts import render_template
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from rsi.synthesis.workspace import diff_programs
from rsi.tasks.suite_runner import truncate_middle
from rsi.tasks.view import INITIAL_PROGRAM
from strategy_schema.strategy import Strategy

MAX_EVIDENCE_CHARS = 3000


class FeedbackEvidence(FrozenModel):
    kind: Literal["not_ready", "review", "peer_repair", "peer_suite", "survivor"]
    text: str


class FeedbackStage(FrozenModel):
    config: AgentConfig
    survivors: int
    mutation: MutationStage

    @classmethod
    def from_strategy(cls, strategy: Strategy) -> Self:
        config = AgentConfig.from_strategy(strategy, "feedback", strategy.feedback_steps)
        return cls(config=config, survivors=strategy.survivors, mutation=MutationStage.from_strategy(strategy))

    def revise_pairs(
        self, context: StageContext, state: PeerValidationState, previous: PeerValidationState | None
    ) -> list[AuthorResult]:
        """Send each author its evidence, unless it already received the same evidence in the `previous` round."""
        results = list(state.author_results)
        for author, result in enumerate(state.author_results):
            evidence = collect_evidence(state, author)
            if previous and previous.pairs[author] == result.pair and evidence == collect_evidence(previous, author):
                continue
            if self.survivors:
                survivors = self.mutation.measure_rejection(context, author, result.pair).survivors[: self.survivors]
                evidence += [FeedbackEvidence(kind="survivor", text=survivor) for survivor in survivors]
            if evidence:
                results[author] = self._revise_pair(context, author, result, evidence)
        return results

    def _revise_pair(
        self, context: StageContext, author: int, original: AuthorResult, evidence: list[FeedbackEvidence]
    ) -> AuthorResult:
        """Run the feedback stage for `author`; return `original` if the revision loses readiness or eligibility."""

        def write_pair(allowance: TokenAllowance) -> AuthorResult:
            diff = diff_programs(context.runner, INITIAL_PROGRAM, original.pair.repair)
            writer = SuiteAuthor(context, self.config, author, original)
            return writer.write_pair(allowance, "feedback", repair=diff, evidence=evidence)

        inputs = (self.config, original, evidence)
        revised = context.run_model_stage("feedback", author, inputs, AuthorResult, write_pair)
        kinds = ", ".join(dict.fromkeys(item.kind for item in evidence))
        change = "unchanged" if revised.pair == original.pair else "revised"
        context.add_note(f"feedback to author {author + 1} ({kinds}): {change}, {revised.describe()}")
        is_worse = (revised.pair.ready, revised.pair.eligible) < (original.pair.ready, original.pair.eligible)
        return original if is_worse else revised


def collect_evidence(state: PeerValidationState, author: int) -> list[FeedbackEvidence]:
    """Return the feedback for `author`: an unready pair, blocking findings and cross-execution failures."""
    pair, review, matrix = state.pairs[author], state.reviews[author], state.matrix
    evidence = []
    if not pair.ready:
        evidence.append(FeedbackEvidence(kind="not_ready", text=pair.format_report(MAX_EVIDENCE_CHARS)))
    if review.blocking:
        evidence.append(FeedbackEvidence(kind="review", text=truncate_middle(review.describe(), MAX_EVIDENCE_CHARS)))
    # If one peer's repair passes the suite, another's failure is no evidence against the suite.
    if not matrix.get_passing_repairs(author):
        for cell in matrix.get_failing_cells(author):
            text = "\n".join(failure.format_summary() for failure in cell.run.failures)
            evidence.append(FeedbackEvidence(kind="peer_repair", text=text or f"Verdict: {cell.run.verdict}"))
    for cell in matrix.cells:
        if cell.repair == author and cell.run.verdict != "pass" and state.is_accepted(cell.suite):
            tests = render_template("peer_suite", suite=state.pairs[cell.suite].files)
            text = f"{cell.run.format_report(MAX_EVIDENCE_CHARS)}\n{truncate_middle(tests, MAX_EVIDENCE_CHARS)}"
            evidence.append(FeedbackEvidence(kind="peer_suite", text=text))
    return evidence
