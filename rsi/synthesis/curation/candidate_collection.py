"""The tests, expected results and repairs of all authors, without the tests that a review blocked."""

from collections.abc import Iterable
from dataclasses import dataclass

from rsi.synthesis.author import SuiteRepairPair
from rsi.synthesis.curation.assertions import ExpectedCallResult, extract_expected_results
from rsi.synthesis.curation.call_evaluation import EntryPoint
from rsi.synthesis.curation.pytest_files import PytestCase, filter_tests, list_test_cases
from rsi.synthesis.peer_validation import PeerValidationState
from rsi.synthesis.review import ReviewResult, contains_quote
from rsi.synthesis.suite_merging import merge_pytest_files
from rsi.synthesis.tools import Finding
from rsi.tasks.suite import Suite
from rsi.tasks.view import INITIAL_PROGRAM, Program


@dataclass(frozen=True)
class CandidateCollection:
    suite: Suite | None  # None unless the suites are pytest files that can share a directory
    repairs: list[Program]  # distinct; submitted repairs come first
    submitted_repair_count: int
    expected_results: list[ExpectedCallResult]
    withdrawn: list[tuple[ExpectedCallResult, Program]]  # removed by an author, with that author's final repair


def collect_candidates(state: PeerValidationState, target: EntryPoint | None) -> CandidateCollection:
    """Merge the authors' unblocked tests, and collect their repairs and submitted and withdrawn expectations."""
    suites, expectations, withdrawn = [], [], []
    for result, review in zip(state.author_results, state.reviews, strict=True):
        submitted = collect_expected_results([result.pair.suite], target)
        earlier = dict.fromkeys(collect_expected_results(result.other_suites, target))
        withdrawn += [(expectation, result.pair.repair) for expectation in earlier if expectation not in submitted]
        if suite := _remove_blocked_tests(result.pair, review):
            suites.append(suite)
            expectations += submitted if suite == result.pair.suite else collect_expected_results([suite], target)

    files = merge_pytest_files(suites)
    repairs = [pair.repair for pair in state.pairs]
    repairs += [repair for result in state.author_results for repair in result.other_repairs]
    return CandidateCollection(
        suite=Suite(files=files) if files else None,
        repairs=list({repair.digest: repair for repair in repairs if repair != INITIAL_PROGRAM}.values()),
        submitted_repair_count=sum(pair.repair != INITIAL_PROGRAM for pair in state.pairs),
        expected_results=list(dict.fromkeys(expectations)),
        withdrawn=withdrawn,
    )


def collect_expected_results(suites: Iterable[Suite], target: EntryPoint | None) -> list[ExpectedCallResult]:
    cases = (case for suite in suites for case in list_test_cases(suite))
    return [result for case in cases for result in extract_expected_results(case, target.entry_point)] if target else []


def _remove_blocked_tests(pair: SuiteRepairPair, review: ReviewResult) -> Suite | None:
    """Return the suite without the tests that `review` blocks, or None if a defect is not confined to a test."""
    unloadable = pair.on_repair and any("::" not in failure.test for failure in pair.on_repair.failures)
    findings = [finding for finding in review.blocking if finding.kind != "missing_behaviour"]
    blocked_ids = [_find_quoted_tests(finding, list_test_cases(pair.suite)) for finding in findings]
    if not pair.eligible or unloadable or not all(blocked_ids):
        return None
    if not findings:
        return pair.suite
    return filter_tests(pair.suite, lambda case: not any(case.id in ids for ids in blocked_ids))


def _find_quoted_tests(finding: Finding, cases: list[PytestCase]) -> set[str]:
    quoted = [case for case in cases if contains_quote(finding.quote, case.source)]
    named = [case for case in quoted if case.node.name == finding.test.rpartition("::")[2]]
    return {case.id for case in named or quoted}
