"""Grouping of equivalent repairs, which count as one piece of evidence."""

from collections.abc import Sequence
from typing import Literal

from rsi.programs.diversity import distance, features
from rsi.programs.syntax import detect_language
from rsi.tasks.suite_runner import SuiteRunner
from rsi.tasks.view import Program

IndependenceRule = Literal["bytes", "structure"]
MIN_DISTANCE = 0.15  # what TestPrism asks of any two valid programs in a panel


def group_equivalent_repairs(
    runner: SuiteRunner, rule: IndependenceRule, repairs: Sequence[Program], behaviors: Sequence[object]
) -> list[int]:
    """Return, for each repair, the index of the first repair in its group.

    With `rule="structure"`, repairs are equivalent if their syntax trees nearly match, ignoring names and comments,
    and their `behaviors` are equal.
    """
    signatures = [_extract_features(runner, repair) if rule == "structure" else None for repair in repairs]

    def are_equivalent(first: int, second: int) -> bool:
        separation = distance(signatures[first], signatures[second])
        is_similar = separation is not None and separation < MIN_DISTANCE and behaviors[first] == behaviors[second]
        return is_similar or repairs[first] == repairs[second]

    groups: list[int] = []
    for index in range(len(repairs)):
        groups.append(next((groups[earlier] for earlier in range(index) if are_equivalent(earlier, index)), index))
    return groups


def _extract_features(runner: SuiteRunner, repair: Program) -> frozenset[str] | None:
    """Return the syntax features of `repair`, or None if a changed file does not parse or none has a known language."""
    repair_features: set[str] = set()
    for path, text in repair.changes.items():
        if language := detect_language(path):
            file_features = features(runner.read_initial_file(path) or "", text or "", language)
            if file_features is None:
                return None
            repair_features |= file_features
    return frozenset(repair_features) or None
