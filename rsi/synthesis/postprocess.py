"""Deduplication and timeouts, applied to a suite before validation."""

from rsi.synthesis.curation.deduplication import deduplicate_suite
from rsi.synthesis.timeouts import add_timeout
from rsi.synthesis.validation import SuiteCandidate
from rsi.tasks.view import TaskView


def postprocess_candidates(
    candidates: list[SuiteCandidate], view: TaskView, deduplicate: bool, test_seconds: int
) -> list[SuiteCandidate]:
    """Return each candidate postprocessed, followed by its original in case postprocessing broke it."""
    result = []
    for candidate in candidates:
        suite = add_timeout(deduplicate_suite(candidate.suite) if deduplicate else candidate.suite, view, test_seconds)
        if suite != candidate.suite:
            result.append(candidate.model_copy(update={"suite": suite}))
        result.append(candidate)
    return result
