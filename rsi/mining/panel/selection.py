"""Selects a panel from labelled programs by the paper's diversity rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import fmean

from rsi.programs.diversity import Features, distance
from rsi.tasks.task import PanelProgram

VALID_PROGRAM_COUNT, INVALID_PROGRAM_COUNT = 4, 5  # besides the reference
MIN_VALID_MEAN_DISTANCE = 0.5  # the valid programs, reference included, must be further apart than this on average
MIN_INVALID_DISTANCE = 0.15  # two invalid programs that fail the same checks must be at least this far apart
MUTATION, REWRITE = "mutation", "rewrite"


@dataclass(frozen=True, eq=False)
class LabelledProgram:
    candidate: PanelProgram
    features: Features | None
    valid: bool | None  # None: the verifier gave no result
    failed: tuple[str, ...] = ()
    obviousness: float = 0  # the higher, the more likely that any test would catch it

    @property
    def is_derived(self) -> bool:
        """Whether this is a mutant or a rewrite. Programs written from the instruction are preferred."""
        return self.candidate.origin.startswith((MUTATION, REWRITE))


def compute_mean_distance(programs: Sequence[LabelledProgram]) -> float | None:
    """Return the mean pairwise distance, or None if there is no pair or a distance is unknown."""
    distances = [distance(a.features, b.features) for a, b in combinations(programs, 2)]
    known_distances = [value for value in distances if value is not None]
    return fmean(known_distances) if known_distances and len(known_distances) == len(distances) else None


def select_valid_programs(reference: LabelledProgram, pool: Sequence[LabelledProgram]) -> list[LabelledProgram]:
    """Return the best group of distinct valid programs in `pool`, even if it is not diverse enough."""
    # A mutant that passes is more often a gap in the verifier than another solution. Calling it valid would
    # penalize a suite for being stricter.
    passing = [program for program in pool if program.valid and not program.candidate.origin.startswith(MUTATION)]
    distinct = [reference]
    for program in sorted(passing, key=lambda program: program.is_derived):
        if all(distance(program.features, other.features) != 0 for other in distinct):
            distinct.append(program)

    @cache
    def get_distance(a: LabelledProgram, b: LabelledProgram) -> float:
        return distance(a.features, b.features) or 0

    def score_group(group: tuple[LabelledProgram, ...]) -> tuple[bool, bool, int, float]:
        """Return a sort key that prefers measured, then diverse, then underived, then more distant programs."""
        mean = fmean([get_distance(a, b) for a, b in combinations((reference, *group), 2)] or [0])
        is_measured = all(program.features is not None for program in group)
        return is_measured, mean > MIN_VALID_MEAN_DISTANCE, -sum(program.is_derived for program in group), mean

    return list(max(combinations(distinct[1:], min(VALID_PROGRAM_COUNT, len(distinct) - 1)), key=score_group))


def select_invalid_programs(pool: Sequence[LabelledProgram]) -> list[LabelledProgram]:
    """Return distinct invalid programs, preferring written ones to mutants, then the least obvious failures."""
    failing = sorted(
        (p for p in pool if p.valid is False), key=lambda program: (program.is_derived, program.obviousness)
    )
    return _find_distinct_group([], failing)


def _find_distinct_group(selected: list[LabelledProgram], remaining: list[LabelledProgram]) -> list[LabelledProgram]:
    """Extend `selected` by backtracking: one early choice can be close to several mutually distant programs."""
    best = selected
    for index, program in enumerate(remaining):
        if len(best) == INVALID_PROGRAM_COUNT or len(selected) + len(remaining) - index <= len(best):
            break
        compatible = [other for other in remaining[index + 1 :] if are_distinct(program, other)]
        best = max(best, _find_distinct_group([*selected, program], compatible), key=len)
    return best


def are_distinct(a: LabelledProgram, b: LabelledProgram) -> bool:
    if a.failed != b.failed:
        return True
    # The same mutation of two rewrites is a duplicate, although the texts are far apart.
    is_same_mutation = a.is_derived and a.candidate.origin.partition(" ")[0] == b.candidate.origin.partition(" ")[0]
    return not is_same_mutation and (distance(a.features, b.features) or 0) >= MIN_INVALID_DISTANCE


def find_panel_shortfalls(
    reference: LabelledProgram, valid: Sequence[LabelledProgram], invalid: Sequence[LabelledProgram]
) -> tuple[str, ...]:
    """Return the reasons why a panel is partial; a complete panel has none."""
    mean = compute_mean_distance([reference, *valid])
    problems = {
        "too few valid programs": len(valid) < VALID_PROGRAM_COUNT,
        "too few invalid programs": len(invalid) < INVALID_PROGRAM_COUNT,
        "the valid programs' distance is unavailable": bool(valid) and mean is None,
        "the valid programs are too alike": mean is not None and mean <= MIN_VALID_MEAN_DISTANCE,
    }
    return tuple(problem for problem, is_present in problems.items() if is_present)
