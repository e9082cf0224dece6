"""The observed behavior of each repair, and selection of the repair with the most support."""

from collections.abc import Sequence
from dataclasses import dataclass

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.curation.assertions import ExpectedCallResult
from rsi.synthesis.curation.call_evaluation import CallResults
from rsi.synthesis.curation.pytest_files import strip_parameters
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.timeouts import add_short_timeout
from rsi.tasks.suite import Suite
from rsi.tasks.suite_runner import SuiteRun
from rsi.tasks.view import Program

AGREEMENT_WEIGHT = 2  # against 1 for passing every test
AGREEMENT_EXPONENT = 8  # wrong programs agree on many easy inputs, so only near-total agreement counts


@dataclass(frozen=True, eq=False)
class RepairBehavior:
    repair: Program
    group: int  # equivalent repairs share a group, which has one vote
    passed: frozenset[str]  # test ids
    values: dict[str, str | None]  # canonical results, by call
    results: CallResults

    def matches_expected_result(self, expectation: ExpectedCallResult) -> bool:
        return expectation.expected is not None and self.values.get(expectation.call) == expectation.expected


@dataclass(frozen=True)
class ConsensusEvidence:
    examples: list[ExpectedCallResult]
    expected_results: list[ExpectedCallResult]
    withdrawn: list[ExpectedCallResult]  # removed because their author's repair failed them
    nearby_calls: list[str]
    behaviors: list[RepairBehavior]
    corroborated: bool  # False if the only evidence is one repair by one author

    @property
    def quorum(self) -> int:
        """The number of independent repairs that must confirm a test or a result."""
        return min(2, count_independent_repairs(self.behaviors))

    def get_corroborated_tests(self, witness: RepairBehavior) -> set[str]:
        """Return the tests that `witness` and a quorum of independent repairs pass."""
        passing = {test: [other for other in self.behaviors if test in other.passed] for test in witness.passed}
        return {test for test, behaviors in passing.items() if count_independent_repairs(behaviors) >= self.quorum}


class RepairRuns(FrozenModel):
    runs: tuple[SuiteRun, ...]


def find_passed_tests(context: StageContext, suite: Suite, repairs: Sequence[Program]) -> list[frozenset[str]]:
    """Return the ids of the tests that each repair passes. A parametrized test passes if all its rows do."""
    if not suite.has_standard_entry:
        return [frozenset()] * len(repairs)
    suite = add_short_timeout(suite, context.view)
    runs = (context.runner.run(suite, repair) for repair in repairs)  # lazy, so a stored stage runs nothing
    result = context.run_execution_stage("per_test", (suite, repairs), RepairRuns, lambda: RepairRuns(runs=tuple(runs)))
    return [
        frozenset(map(strip_parameters, run.passed)) - {strip_parameters(failure.test) for failure in run.failures}
        for run in result.runs
    ]


def select_consensus_repair(
    candidates: Sequence[RepairBehavior], evidence: ConsensusEvidence, test_count: int
) -> RepairBehavior:
    """Rank `candidates` by the task's examples, then by passed tests and agreement with independent repairs."""
    call_count = len({call for behavior in evidence.behaviors for call in behavior.values})
    by_group = {behavior.group: behavior for behavior in evidence.behaviors}

    def compute_agreement(behavior: RepairBehavior) -> float:
        """Return the mean agreement, from 0 to 1, of the call results of `behavior` with the other groups'."""
        if len(set(behavior.values.values())) < 2:
            return 0  # agreement between constant functions is no evidence
        others = [other for group, other in by_group.items() if group != behavior.group]
        agreement_ratios = (len(behavior.values.items() & other.values.items()) / call_count for other in others)
        return sum(ratio**AGREEMENT_EXPONENT for ratio in agreement_ratios) / max(len(others), 1)

    def compute_sort_key(behavior: RepairBehavior) -> tuple[int, float]:
        passed_count = len(behavior.passed) + sum(map(behavior.matches_expected_result, evidence.withdrawn))
        pass_rate = passed_count / max(test_count + len(evidence.withdrawn), 1)
        example_count = sum(map(behavior.matches_expected_result, evidence.examples))
        return example_count, pass_rate + AGREEMENT_WEIGHT * compute_agreement(behavior)

    return max(candidates, key=compute_sort_key)


def count_independent_repairs(behaviors: Sequence[RepairBehavior]) -> int:
    return len({behavior.group for behavior in behaviors})
