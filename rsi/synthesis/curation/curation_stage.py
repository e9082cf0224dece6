"""The curation stage: select the consensus repair, keep the tests that it passes, and add checks."""

from collections.abc import Iterable
from typing import Self

from rsi.core.frozen_model import FrozenModel
from rsi.synthesis.curation.assertions import extract_instruction_examples
from rsi.synthesis.curation.call_evaluation import EntryPoint, canonicalize_results, evaluate_calls
from rsi.synthesis.curation.candidate_collection import collect_candidates, collect_expected_results
from rsi.synthesis.curation.consensus import ConsensusEvidence, RepairBehavior, select_consensus_repair
from rsi.synthesis.curation.consensus_evidence import evaluate_repairs
from rsi.synthesis.curation.generated_checks import (
    ChecksByOrigin,
    build_check_suite,
    filter_by_review,
    format_assertions,
    has_quorum,
    select_separating_calls,
)
from rsi.synthesis.curation.input_generation import collect_call_features, extract_call_features
from rsi.synthesis.curation.pytest_files import filter_tests, list_test_cases
from rsi.synthesis.independence import IndependenceRule
from rsi.synthesis.mutation import mutate_repair
from rsi.synthesis.peer_validation import PeerValidation, PeerValidationState
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.suite_merging import combine_suites
from rsi.synthesis.tool_loop import AgentConfig
from rsi.synthesis.validation import SuiteCandidate
from rsi.tasks.suite import Suite
from strategy_schema.strategy import Strategy


class CurationStage(FrozenModel):
    per_test_verdicts: bool
    stated_examples: bool
    corrected_results: bool
    separating_inputs: int
    mutants: int
    independence: IndependenceRule
    reviewer: AgentConfig | None

    @classmethod
    def from_strategy(cls, strategy: Strategy) -> Self:
        components = {name: value for name, value in strategy if name in cls.model_fields}
        return cls(**components, reviewer=PeerValidation.from_strategy(strategy).reviewer)

    @property
    def adds_checks(self) -> bool:
        return self.stated_examples or self.corrected_results or self.separating_inputs > 0

    def build_candidates(
        self, context: StageContext, state: PeerValidationState, merged: list[SuiteCandidate]
    ) -> list[SuiteCandidate]:
        """Return the curated suite, if there is one, followed by the `merged` candidates."""
        is_enabled = merged and (self.per_test_verdicts or self.adds_checks)
        curated = self._curate_suite(context, state, merged[0]) if is_enabled else None
        return [curated, *merged] if curated else merged

    def _curate_suite(
        self, context: StageContext, state: PeerValidationState, merged: SuiteCandidate
    ) -> SuiteCandidate | None:
        """Start from all tests and repairs with `per_test_verdicts`, and otherwise from `merged` and its witnesses."""
        target, instruction = EntryPoint.from_view(context.view), context.view.instruction
        collection = collect_candidates(state, target)
        all_tests = collection.suite if self.per_test_verdicts else None
        suite, repairs = (all_tests, collection.repairs) if all_tests else (merged.suite, list(merged.witnesses))
        if not repairs or not (all_tests or (target and self.adds_checks)):
            return None

        examples = []
        if target and self.stated_examples:
            examples = extract_instruction_examples(instruction, target.entry_point)
        evidence = evaluate_repairs(context, target, collection, suite, examples, self.independence)
        candidates = [behavior for behavior in evidence.behaviors if behavior.repair in repairs]
        test_count = len(list_test_cases(suite))
        witness = select_consensus_repair(candidates, evidence, test_count)
        parts = [suite]
        if all_tests:
            test_ids = evidence.get_corroborated_tests(witness)
            parts = [filter_tests(all_tests, lambda case: case.id in test_ids)] if test_ids else []
            summary = f"{len(test_ids)} of {test_count} tests, judged on {len(candidates)} repairs"
            context.add_note(f"per-test verdicts keep {summary}.")
        if target and self.adds_checks:
            checks = self._generate_checks(context, target, evidence, witness, parts)
            checks = filter_by_review(context, self.reviewer, checks, target)
            context.add_note(f"added checks: {', '.join(f'{len(checks[origin])} {origin}' for origin in checks)}.")
            parts += [build_check_suite(checks, target)] if any(checks.values()) else []
        if not parts:
            return None
        is_reviewed = all(review.finished for review in state.reviews)
        supported = is_reviewed and evidence.corroborated if all_tests else merged.supported
        suite = combine_suites(parts)
        return SuiteCandidate(origin="the curated suite", suite=suite, witnesses=(witness.repair,), supported=supported)

    def _generate_checks(
        self,
        context: StageContext,
        target: EntryPoint,
        evidence: ConsensusEvidence,
        witness: RepairBehavior,
        parts: list[Suite],
    ) -> ChecksByOrigin:
        """Return assertions of the results of `witness`, for calls that `parts` do not check yet."""
        examples = list(filter(witness.matches_expected_result, evidence.examples))
        test_ids = evidence.get_corroborated_tests(witness)
        passing = (behavior for behavior in evidence.behaviors if test_ids <= behavior.passed)
        credible = [behavior for behavior in passing if all(map(behavior.matches_expected_result, examples))]
        written = [*evidence.expected_results, *evidence.withdrawn]
        accepted = [*evidence.examples, *filter(witness.matches_expected_result, written)]
        known_features = collect_call_features([call for call, _ in accepted], target.entry_point)
        checked = {call for call, _ in collect_expected_results(parts, target)}

        def filter_supported(calls: Iterable[str]) -> list[str]:
            """Return the unchecked, in-domain `calls` on which a quorum of credible repairs agrees with `witness`."""
            new = (call for call in dict.fromkeys(calls) if evidence.corroborated and call not in checked)
            in_domain = (call for call in new if extract_call_features(call, target.entry_point) <= known_features)
            return [call for call in in_domain if has_quorum(call, witness, credible, evidence.quorum)]

        stated = [call for call, _ in examples if call not in checked]
        checked.update(stated)
        corrected = filter_supported(call for call, _ in written + evidence.examples) if self.corrected_results else []
        checked.update(corrected)
        separating: list[str] = []
        if self.separating_inputs and (nearby := filter_supported(evidence.nearby_calls)):
            mutants = mutate_repair(context.runner, witness.repair, self.mutants)
            mutant_results = evaluate_calls(context, target, mutants, [*sorted(checked), *nearby])
            wrong_values = list(map(canonicalize_results, mutant_results))
            wrong_values += [behavior.values for behavior in evidence.behaviors if behavior not in credible]
            separating = select_separating_calls(nearby, checked, witness, wrong_values, self.separating_inputs)
        groups = {"stated_examples": stated, "agreed_results": corrected, "nearby_inputs": separating}
        return {origin: format_assertions(calls, witness.results) for origin, calls in groups.items()}
