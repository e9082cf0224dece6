"""Semantic review: a new agent, which sees no repair, checks one suite against the task."""

from pydantic import BaseModel

from rsi.core.frozen_model import FrozenModel
from rsi.models.token_allowance import TokenAllowance
from rsi.synthesis.author import SuiteRepairPair
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig, ToolLoop, ToolResult
from rsi.synthesis.tools import REVIEWER_TOOLS, Finding, SubmitReview
from rsi.synthesis.workspace import Workspace
from rsi.tasks.suite_runner import truncate_middle
from rsi.tasks.view import INITIAL_PROGRAM

MAX_FAILURE_CHARS = 1500


class ReviewResult(FrozenModel):
    finished: bool = False  # an unreviewed suite is not blocked, but is exported only as provisional
    blocking: tuple[Finding, ...] = ()
    peer_failures: tuple[str, ...] = ()  # those that the reviewer was shown

    def describe(self) -> str:
        lines = [
            f"{finding.kind}{finding.test and ' in '}{finding.test}: {finding.reason} (quoting: {finding.quote})"
            + (finding.allowed and f" It rejects this correct behaviour: {finding.allowed}")
            for finding in self.blocking
        ]
        return "\n".join(lines) or ("accepted." if self.finished else "not finished.")


def review_suite(
    context: StageContext,
    config: AgentConfig,
    author: int | None,
    pair: SuiteRepairPair,
    peer_failures: tuple[str, ...] = (),
) -> ReviewResult:
    """Run the review stage on the suite of `author`, or on the added checks if `author` is None."""
    failure = pair.on_initial.format_report(MAX_FAILURE_CHARS) if pair.on_initial else ""

    def run_reviewer(allowance: TokenAllowance) -> ReviewResult:
        reviewer = _Reviewer(context, config, pair)
        values: dict[str, object] = {"suite": pair.files, "initial_failure": failure, "peer_failures": peer_failures}
        values["added"] = author is None
        loop = ToolLoop(context, config, allowance, author)
        loop.run_conversation("review_system", "review", REVIEWER_TOOLS, reviewer.handle_call, **values)
        return ReviewResult(finished=reviewer.submitted, blocking=reviewer.blocking, peer_failures=peer_failures)

    inputs = (config, pair.suite, failure, peer_failures)
    result = context.run_model_stage("review", author, inputs, ReviewResult, run_reviewer)
    subject = "the added checks" if author is None else f"suite {author + 1}"
    context.add_note(f"review of {subject}: {truncate_middle(result.describe(), MAX_FAILURE_CHARS)}")
    return result


def contains_quote(quote: str, text: str) -> bool:
    """Return whether `text` contains `quote`, ignoring differences in whitespace."""
    return bool(quote.strip()) and " ".join(quote.split()) in " ".join(text.split())


class _Reviewer:
    def __init__(self, context: StageContext, config: AgentConfig, pair: SuiteRepairPair) -> None:
        self.submitted = False
        self.blocking: tuple[Finding, ...] = ()
        self._workspace = Workspace(context.runner, pair.suite, INITIAL_PROGRAM, config.output_chars)
        self._suite = "\n".join(pair.files.values())
        self._task = "\n".join([context.view.instruction, *(excerpt.text for excerpt in context.overview.excerpts)])

    def handle_call(self, call: BaseModel) -> ToolResult:
        """Execute a workspace tool, or record a submitted review and report its findings that lack evidence."""
        if not isinstance(call, SubmitReview):
            return ToolResult(text=self._workspace.execute_tool(call))
        errors = [self._find_missing_evidence(finding) for finding in call.findings]
        self.submitted = True
        supported = (finding for finding, error in zip(call.findings, errors, strict=True) if not error)
        self.blocking = tuple(finding for finding in supported if finding.kind != "suggestion")
        messages = [f"Finding {number} does not block: {error}." for number, error in enumerate(errors, 1) if error]
        text = "\n".join([*messages, "Mend or drop these, and submit the whole review again."])
        return ToolResult(text=text, finished=not messages)

    def _find_missing_evidence(self, finding: Finding) -> str:
        """Return why `finding` lacks the evidence to block, or an empty string."""
        if finding.kind == "suggestion":
            return ""
        source, text = ("task", self._task) if finding.kind == "missing_behaviour" else ("suite", self._suite)
        if not contains_quote(finding.quote, text):
            return f"its quote is not in the {source}"
        if finding.kind == "unsupported_assertion" and not finding.allowed.strip():
            return "`allowed` names no correct behaviour that the check rejects"
        return ""
