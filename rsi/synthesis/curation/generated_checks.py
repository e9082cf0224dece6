"""Generated assertions, whose expected results come from the consensus repair and are confirmed by independent ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from more_itertools import interleave_longest

from rsi.synthesis.author import SuiteRepairPair
from rsi.synthesis.curation.call_evaluation import CallResults, EntryPoint
from rsi.synthesis.curation.consensus import RepairBehavior, count_independent_repairs
from rsi.synthesis.curation.literals import format_expected_value
from rsi.synthesis.review import contains_quote, review_suite
from rsi.synthesis.stage_context import StageContext
from rsi.synthesis.tool_loop import AgentConfig
from rsi.tasks.suite import Suite
from rsi.tasks.view import INITIAL_PROGRAM

ChecksByOrigin = dict[str, list[str]]  # assertions, by the suffix of their test's name


def has_quorum(call: str, witness: RepairBehavior, credible: Sequence[RepairBehavior], quorum: int) -> bool:
    """Return whether `quorum` repairs, and over two thirds of `credible`, agree with `witness` on `call`."""
    value = witness.values.get(call)
    agreeing = count_independent_repairs([other for other in credible if other.values.get(call) == value])
    return value is not None and agreeing >= quorum and 3 * agreeing > 2 * count_independent_repairs(credible)


def select_separating_calls(
    calls: Sequence[str],
    checked: Iterable[str],
    witness: RepairBehavior,
    wrong_values: Sequence[dict[str, str | None]],
    limit: int,
) -> list[str]:
    """Return up to `limit` calls on which a wrong program differs from `witness`.

    Calls are grouped by the programs that they kill and interleaved, first those that kill what `checked` does not.
    """

    def find_killed_indices(call: str) -> frozenset[int]:
        """Return the indices of the wrong programs whose result for `call` differs from that of `witness`."""
        return frozenset(index for index, values in enumerate(wrong_values) if values.get(call) != witness.values[call])

    calls_by_killed = defaultdict(list)
    for call in calls:
        calls_by_killed[find_killed_indices(call)].append(call)
    already_killed = frozenset[int]().union(*(find_killed_indices(call) for call in checked if call in witness.values))
    order = sorted(filter(None, calls_by_killed), key=lambda killed: (-len(killed - already_killed), len(killed)))
    return list(interleave_longest(*(calls_by_killed[killed] for killed in order)))[:limit]


def format_assertions(calls: Iterable[str], results: CallResults) -> list[str]:
    """Return an `assert` statement for each of `calls` whose result can be written as a literal."""
    return [f"assert {call} == {expected}" for call in calls if (expected := format_expected_value(results[call]))]


def build_check_suite(checks: ChecksByOrigin, target: EntryPoint) -> Suite:
    name = target.entry_point.replace(".", "_").lower()
    tests = [f"def test_{name}_{origin}():\n    " + "\n    ".join(lines) for origin, lines in checks.items() if lines]
    if not tests:
        return Suite()
    imports = "import pytest\n\n" if "pytest.approx(" in "".join(tests) else ""
    text = "\n\n\n".join([f"{imports}from {target.module} import {target.name}", *tests])
    return Suite.from_files({f"test_{name}_checks.py": f"{text}\n"})


def filter_by_review(
    context: StageContext, reviewer: AgentConfig | None, checks: ChecksByOrigin, target: EntryPoint
) -> ChecksByOrigin:
    """Remove the `checks` that `reviewer` finds unsupported, since repairs can agree on unspecified behavior."""
    suite = build_check_suite(checks, target)
    if reviewer is None or not suite.is_runnable:
        return checks
    pair = SuiteRepairPair(suite=suite, on_initial=context.runner.run(suite, INITIAL_PROGRAM))
    findings = review_suite(context, reviewer, None, pair).blocking
    quotes = [finding.quote for finding in findings if finding.kind == "unsupported_assertion"]

    def is_supported(line: str) -> bool:
        return not any(contains_quote(quote, line) or contains_quote(line, quote) for quote in quotes)

    return {origin: list(filter(is_supported, lines)) for origin, lines in checks.items()}
