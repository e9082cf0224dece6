"""Builds and validates each function's verifier. Each stage is one sandbox job for a whole batch of functions."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from itertools import batched, compress
from random import Random

from rsi.mining.functions import call_cases, input_domain
from rsi.mining.functions.function_selection import FunctionDefinition
from rsi.mining.functions.instrumentation.protocol import ERRORED, FAILED, PASSED, TIMED_OUT, AssertionsRequest
from rsi.mining.functions.instrumentation_client import InstrumentationClient
from rsi.mining.functions.task_candidate import SkipReason, TaskCandidate, TracedCheck
from rsi.mining.functions.trivial_implementations import generate_trivial_implementations
from rsi.programs.mutants import Mutant, mutants
from rsi.programs.python_modules import is_compilable

MAX_VARIATIONS = 100
MAX_MUTANTS = 16  # half to build the verifier against, and half to score it
MAX_CALL_CHECKS = 30
MAX_TEST_CHECKS = 10
MAX_PANEL_SIZE = 5
MIN_EXAMPLES = 6
FAILURES = (FAILED, ERRORED)
TRACED_CHECK_COUNT = 3  # a constant that passes every check is among the results in any of them


def build_verifiers(client: InstrumentationClient, candidates: Sequence[TaskCandidate], kind: str, seed: int) -> None:
    """Give each candidate its checks and programs, or a SkipReason. The reference runs under four hash seeds."""
    for stage in (
        partial(_record_checks, seed=seed),
        _drop_flaky_checks,
        _reject_trivial_programs,
        partial(_strengthen_checks, seed=seed),
        _score_checks,
        _mark_hanging_mutants,
        partial(_confirm_programs, kind=kind),
    ):
        if remaining := [candidate for candidate in candidates if candidate.skipped is None]:
            stage(client, remaining)


def _record_checks(client: InstrumentationClient, candidates: list[TaskCandidate], seed: int) -> None:
    """Set each candidate's `checks` and `spare` from its recorded calls and tests, or mark it skipped."""
    requests, trusted_counts = [], []
    for candidate in candidates:
        trusted, variations = _generate_cases(candidate, seed)
        trusted_counts.append(len(trusted))
        cases = list(map(asdict, trusted + variations))
        unordered = input_domain.is_order_unspecified(candidate.docstring)
        requests.append(AssertionsRequest(target=candidate.function.target, cases=cases, unordered=unordered))
    for candidate, count, results in zip(candidates, trusted_counts, client.record_assertions(requests), strict=True):
        seeds = list(filter(None, results[:count]))
        domain = input_domain.InputDomain(candidate.docstring, seeds)
        calls = [c for c in seeds if domain.is_result_documented(c) or (c["raised_explicitly"] and candidate.tests)]
        calls += [call for call in results[count:] if call and seeds and domain.contains_input(call)]
        call_checks = _order_by_coverage([(call["check"], call["arcs"]) for call in calls])
        test_checks = _order_by_coverage(candidate.tests)
        candidate.checks = call_checks[:MAX_CALL_CHECKS] + test_checks[:MAX_TEST_CHECKS]
        candidate.spare = call_checks[MAX_CALL_CHECKS:] + test_checks[MAX_TEST_CHECKS:]
        if not candidate.checks and input_domain.is_result_unspecified(candidate.docstring):
            candidate.skipped = SkipReason.UNSPECIFIED_RESULT
        elif not candidate.checks:
            candidate.skipped = SkipReason.NO_DETERMINISTIC_INPUT if count else SkipReason.NO_INPUT


def _generate_cases(candidate: TaskCandidate, seed: int) -> tuple[list[call_cases.CallCase], list[call_cases.CallCase]]:
    """Return the cases that are assumed to be in the input domain, and variations that have yet to be checked."""
    function, docstring = candidate.function, candidate.docstring
    cases = candidate.seeds + candidate.indirect_cases
    if input_domain.is_result_unspecified(docstring):  # only the authors can say which result they require
        return [case for case in cases if case.expected_output], []
    if not (cases or candidate.tests):
        cases = call_cases.extract_prose_cases(function, docstring)
        if not input_domain.has_preconditions(docstring):
            cases += call_cases.generate_cases_from_annotations(function, docstring)
    rng = Random(f"{seed} {function.key}")
    return cases, call_cases.generate_case_variations(function, docstring, cases, rng, MAX_VARIATIONS)


def _order_by_coverage(checks: list[TracedCheck]) -> list[str]:
    """Return the distinct `checks`, starting with those that take an arc which no earlier one does."""
    covered: set[int] = set()
    covering = []
    for code, arcs in checks:
        if not covered.issuperset(arcs):
            covered.update(arcs)
            covering.append(code)
    return list(dict.fromkeys(covering + [code for code, _ in checks]))


def _drop_flaky_checks(client: InstrumentationClient, candidates: list[TaskCandidate]) -> None:
    # In reverse order, which exposes a check that passes only after another.
    requests = [candidate.create_run_request(candidate.all_checks[::-1], [None], "end") for candidate in candidates]
    for request in requests:
        request["timeout"] /= 3  # leaves a margin for the later stages
    for candidate, (outcomes,) in zip(candidates, client.run_variants(requests, hash_seed=2), strict=True):
        passing = set(compress(candidate.all_checks[::-1], (outcome == PASSED for outcome in outcomes)))
        candidate.checks = [check for check in candidate.checks if check in passing]
        candidate.spare = [check for check in candidate.spare if check in passing]
        if not candidate.checks:
            candidate.skipped = SkipReason.NONDETERMINISTIC


def _reject_trivial_programs(client: InstrumentationClient, candidates: list[TaskCandidate]) -> None:
    """Skip a candidate unless its checks, extended by spare ones, fail every trivial implementation."""
    constants = client.record_return_values([(c.function.target, c.checks[:TRACED_CHECK_COUNT]) for c in candidates])
    programs = list(map(generate_trivial_implementations, (c.function for c in candidates), constants, strict=True))
    requests = [c.create_run_request(c.all_checks, p, "failure") for c, p in zip(candidates, programs, strict=True)]
    responses = client.run_variants(requests, hash_seed=2)
    for candidate, sources, results in zip(candidates, programs, responses, strict=True):
        _add_failing_checks(candidate, results)
        if passing := [source for source, outcomes in zip(sources, results, strict=True) if outcomes[-1] == PASSED]:
            candidate.skipped, candidate.log = SkipReason.TRIVIAL_PROGRAM_PASSES, passing[0]


def _add_failing_checks(candidate: TaskCandidate, results: list[str]) -> None:
    """Add the check at which each run of `all_checks` failed."""
    failing = [candidate.all_checks[len(outcomes) - 1] for outcomes in results if outcomes[-1] != PASSED]
    candidate.checks = list(dict.fromkeys(candidate.checks + failing))


def _strengthen_checks(client: InstrumentationClient, candidates: list[TaskCandidate], seed: int) -> None:
    """Add the spare checks that kill a training mutant which the others miss. Held-out mutants are not used."""
    for candidate in candidates:
        candidate.mutants = _generate_mutants(candidate.function, seed)
        if not candidate.mutants:
            candidate.skipped = SkipReason.NO_MUTANTS
    candidates = [candidate for candidate in candidates if candidate.spare]
    requests = [c.create_run_request(c.all_checks, c.training_mutants, "failure") for c in candidates]
    for candidate, results in zip(candidates, client.run_variants(requests, hash_seed=2), strict=True):
        _add_failing_checks(candidate, results)


def _generate_mutants(function: FunctionDefinition, seed: int) -> list[Mutant]:
    """Return mutants in a seeded order that is independent of their operators, so that both halves are alike."""
    source = f"{function.header}\n{function.text}"
    body = (function.body_start - function.first_line + 2, source.count("\n") + 1)
    generated = mutants(source, "python", lines=body, seed=seed, limit=MAX_MUTANTS)
    shuffled = [mutant for mutant in generated if is_compilable(mutant.source)]
    Random(f"{seed} {function.qualname}").shuffle(shuffled)
    return [Mutant(mutant.source.partition("\n")[2], mutant.operator, mutant.line) for mutant in shuffled]


def _score_checks(client: InstrumentationClient, candidates: list[TaskCandidate]) -> None:
    """Run the checks on the mutants and set `results`; skip a flaky candidate or one that kills under a third."""
    requests = [c.create_run_request(c.checks, [None, *c.mutants], "timeout") for c in candidates]
    for candidate, (reference, *results) in zip(candidates, client.run_variants(requests, hash_seed=3), strict=True):
        candidate.results = dict(zip(candidate.mutants, results, strict=True))
        if reference.strip(PASSED):
            candidate.skipped = SkipReason.NONDETERMINISTIC
        elif len(candidate.filter_killed_mutants(candidate.training_mutants)) * 3 < len(candidate.training_mutants):
            candidate.skipped = SkipReason.WEAK_VERIFIER


def _mark_hanging_mutants(client: InstrumentationClient, candidates: list[TaskCandidate]) -> None:
    """Mark the killed mutants that hang on a spare check, since a correct suite may use that input too."""
    candidates = [candidate for candidate in candidates if candidate.spare]
    requests = [c.create_run_request(c.spare[:MAX_VARIATIONS], c.terminating_kills, "timeout") for c in candidates]
    for candidate, results in zip(candidates, client.run_variants(requests, hash_seed=3), strict=True):
        for mutant, outcomes in zip(candidate.terminating_kills, results, strict=True):
            candidate.results[mutant] += TIMED_OUT if TIMED_OUT in outcomes else ""


def _confirm_programs(client: InstrumentationClient, candidates: list[TaskCandidate], kind: str) -> None:
    """Select the initial programs and the panel, and run them and the reference again as a task would."""
    requests = []
    for candidate in candidates:
        _select_programs(candidate, kind)
        initial = [mutant or candidate.function.stub for mutant in candidate.initial.values()]
        requests.append(candidate.create_run_request(candidate.checks, [None, *initial], "failure", reimport=True))
        requests.append(candidate.create_run_request(candidate.examples, [None, *candidate.panel], "failure"))
    runs = client.run_variants(requests, hash_seed=4)
    for candidate, pair in zip(candidates, batched(runs, 2, strict=True), strict=True):
        (reference, *initial_runs), (examples, *panel_runs) = pair
        # TIMED_OUT here means a program with which the package no longer imports.
        candidate.initial = dict(compress(candidate.initial.items(), (run[-1] in FAILURES for run in initial_runs)))
        candidate.panel = list(compress(candidate.panel, (run[-1] in FAILURES for run in panel_runs)))
        if (reference + examples).strip(PASSED):
            candidate.skipped = SkipReason.NONDETERMINISTIC
        elif not candidate.initial:
            candidate.skipped = SkipReason.NO_INITIAL_PROGRAM


def _select_programs(candidate: TaskCandidate, kind: str) -> None:
    """Set the candidate's `initial` programs, its `panel` of killed mutants and its `examples`."""
    results, killed, check_count = candidate.results, candidate.terminating_kills, len(candidate.checks)
    # Best is a bug that returns a wrong result, rather than a crash, on some inputs and the right one on others.
    plausible = [mutant for mutant in killed if PASSED in results[mutant]]
    plausible.sort(key=lambda m: (ERRORED in results[m], abs(results[m].count(PASSED) / check_count - 0.6)))
    if plausible and kind != "stub":
        candidate.initial = {"bugfix": plausible[0]}
    if kind in ("stub", "both") or (kind == "auto" and not plausible):
        candidate.initial = candidate.initial | {"stub": None}
    others = [mutant for mutant in dict.fromkeys(plausible + killed) if mutant not in candidate.initial.values()]
    distinct = {results[mutant]: mutant for mutant in reversed(others)}.values()
    candidate.panel = sorted(others, key=lambda mutant: mutant not in distinct)[:MAX_PANEL_SIZE]
    selected = [*filter(None, candidate.initial.values()), *candidate.panel]
    failing_indices = {len(results[mutant]) - len(results[mutant].lstrip(PASSED)) for mutant in selected}
    candidate.examples = [check for i, check in enumerate(candidate.checks) if i in failing_indices or i < MIN_EXAMPLES]
