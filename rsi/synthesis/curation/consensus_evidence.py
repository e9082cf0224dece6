"""Collection of consensus evidence: every repair runs on every test and on many calls, without inference."""

from collections.abc import Sequence
from itertools import islice
from random import Random

from more_itertools import interleave_longest

from rsi.synthesis.curation.assertions import ExpectedCallResult
from rsi.synthesis.curation.call_evaluation import EntryPoint, canonicalize_results, evaluate_calls
from rsi.synthesis.curation.candidate_collection import CandidateCollection
from rsi.synthesis.curation.consensus import (
    ConsensusEvidence,
    RepairBehavior,
    count_independent_repairs,
    find_passed_tests,
)
from rsi.synthesis.curation.input_generation import collect_call_features, extract_call_features, generate_nearby_calls
from rsi.synthesis.independence import IndependenceRule, group_equivalent_repairs
from rsi.synthesis.stage_context import StageContext
from rsi.tasks.suite import Suite

MAX_WRITTEN_CALLS = 200
MAX_NEARBY_CALLS = 200


def evaluate_repairs(
    context: StageContext,
    target: EntryPoint | None,
    collection: CandidateCollection,
    suite: Suite,
    examples: list[ExpectedCallResult],
    rule: IndependenceRule,
) -> ConsensusEvidence:
    """Run `suite` and the written and nearby calls on every repair, and group the equivalent repairs."""
    expectations = [*examples, *collection.expected_results, *(expectation for expectation, _ in collection.withdrawn)]
    written = list(dict.fromkeys(expectation.call for expectation in expectations))[:MAX_WRITTEN_CALLS]
    nearby = _sample_nearby_calls(written, target.entry_point, Random(context.draw)) if target else []
    results = evaluate_calls(context, target, collection.repairs, written + nearby)
    passed, values = find_passed_tests(context, suite, collection.repairs), list(map(canonicalize_results, results))
    groups = group_equivalent_repairs(context.runner, rule, collection.repairs, list(zip(passed, values, strict=True)))
    behaviors = list(map(RepairBehavior, collection.repairs, groups, passed, values, results, strict=True))
    # If the author's own repair matches a withdrawn result, it was removed on purpose, perhaps as too strict.
    by_digest = {behavior.repair.digest: behavior for behavior in behaviors}
    withdrawn = [
        result
        for result, repair in collection.withdrawn
        if repair.digest not in by_digest or not by_digest[repair.digest].matches_expected_result(result)
    ]
    corroborated = count_independent_repairs(behaviors) > 1 or collection.submitted_repair_count > 1
    return ConsensusEvidence(examples, collection.expected_results, withdrawn, nearby, behaviors, corroborated)


def _sample_nearby_calls(written: Sequence[str], entry_point: str, rng: Random) -> list[str]:
    """Return mutations of the `written` calls whose arguments have only features that those calls have."""
    features = collect_call_features(written, entry_point)
    calls = dict.fromkeys(interleave_longest(*[generate_nearby_calls(call, entry_point, rng) for call in written]))
    new_calls = (call for call in calls if call not in written and extract_call_features(call, entry_point) <= features)
    return list(islice(new_calls, MAX_NEARBY_CALLS))
