"""Assigns at most one role to each task. A split is seeded, grouped, stratified by source and disjoint by content."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from itertools import count
from random import Random

from pydantic import Field, NonNegativeInt

from data_splits.fingerprint_index import FingerprintIndex, encode_sketches
from data_splits.manifest import SplitManifest, SplitMember
from data_splits.near_duplicates import Grouping, group_related_items
from data_splits.split_item import SplitItem
from rsi.core.errors import InputError
from rsi.core.frozen_model import FrozenModel, compute_digest

TaskGroup = list[SplitItem]
SPENT_REASON = "spent by an earlier gate"
MIN_VALIDATION_TASKS = 5  # with fewer pairs the exact test cannot reach 0.05


class SplitSettings(FrozenModel):
    proposal: int = Field(500, ge=4)
    development: int = Field(100, ge=1)
    validation: int = Field(100, ge=MIN_VALIDATION_TASKS)
    min_solution_lines: int = Field(0, ge=0)
    max_solution_lines: int | None = Field(None, ge=1)
    min_checks: int = Field(0, ge=0)
    quotas: dict[str, NonNegativeInt] = {}  # maximum task count by source


def split_tasks(
    items: Sequence[SplitItem],
    settings: SplitSettings,
    seed: int,
    *,
    spent: AbstractSet[str] = frozenset(),
    seen: AbstractSet[str] = frozenset(),
) -> SplitManifest:
    """Split `items`. A group with a `spent` fingerprint gets no role; one with a `seen` fingerprint cannot validate."""
    grouping, groups, left_out = _group_eligible_items(items, settings, seed, spent)
    task_count = sum(map(len, groups))
    proposal_size, development_size, validation_size = _compute_role_sizes(task_count, settings)

    seen_index = FingerprintIndex(seen)
    unseen = [members for members in groups if not any(map(seen_index.matches, members))]
    candidates = _stratify(_spread_over_modules(unseen), groups, f"{seed} validation")
    validation = candidates[: min(validation_size, len(groups) // 3)]
    taken = {members[0].digest for members in validation}
    remaining = [members for members in groups if members[0].digest not in taken]
    development, remaining = _take_groups(_stratify(remaining, remaining, f"{seed} development"), development_size)
    proposal, _ = _take_groups(remaining, proposal_size)

    left_out["in the group of a validation task"] = sum(map(len, validation)) - len(validation)
    left_out["not needed"] = task_count - sum(map(len, (*validation, development, proposal)))
    if len(validation) < MIN_VALIDATION_TASKS or not development or len(proposal) < 4:
        reasons = "".join(f"; {number} {reason}" for reason, number in (+left_out).items())
        raise InputError(
            f"too few tasks for a search: {task_count} usable in {len(groups)} independent groups, "
            f"of which {len(unseen)} may validate; at least 20 groups are needed, "
            f"{MIN_VALIDATION_TASKS} of them new to the strategy{reasons}"
        )
    manifest = SplitManifest(
        seed=seed,
        proposal=tuple(_create_member(grouping, item) for item in proposal),
        development=tuple(_create_member(grouping, item) for item in development),
        validation=tuple(_create_member(grouping, *members) for members in validation),
        left_out=dict(+left_out),
    )
    return manifest.model_copy(update={"notes": _build_notes(manifest, settings)})


def select_comparison_tasks(
    items: Sequence[SplitItem],
    settings: SplitSettings,
    seed: int,
    *,
    max_count: int | None,
    spent: AbstractSet[str],
    excluded: Mapping[str, AbstractSet[str]],
) -> SplitManifest:
    """Return a split with validation tasks only, one from each group. `excluded` has fingerprints by reason."""
    grouping, groups, left_out = _group_eligible_items(items, settings, seed, spent)
    for reason, fingerprints in excluded.items():
        index = FingerprintIndex(fingerprints)
        remaining = [members for members in groups if not any(map(index.matches, members))]
        left_out[reason] = sum(map(len, groups)) - sum(map(len, remaining))
        groups = remaining
    selected = _stratify(_spread_over_modules(groups), groups, f"{seed} comparison")[:max_count]
    left_out["in the group of a selected task"] = sum(map(len, selected)) - len(selected)
    left_out["beyond splits.validation"] = sum(map(len, groups)) - sum(map(len, selected))
    return SplitManifest(
        seed=seed,
        proposal=(),
        development=(),
        validation=tuple(_create_member(grouping, *members) for members in selected),
        left_out=dict(+left_out),
        notes=tuple(f"Left out: {number} tasks ({reason})." for reason, number in (+left_out).items()),
    )


def _group_eligible_items(
    items: Sequence[SplitItem], settings: SplitSettings, seed: int, spent: AbstractSet[str]
) -> tuple[Grouping, list[TaskGroup], Counter[str]]:
    """Return the grouping of `items`, the groups that may get a role, and the count of the other tasks by reason."""
    unique = {item.digest: item for item in items}
    left_out = Counter(repeated=len(items) - len(unique))
    grouping = group_related_items(list(unique.values()))
    groups = _select_eligible(grouping.groups, settings, seed, FingerprintIndex(spent), left_out)
    return grouping, groups, left_out


def _select_eligible(
    groups: list[TaskGroup], settings: SplitSettings, seed: int, spent: FingerprintIndex, left_out: Counter[str]
) -> list[TaskGroup]:
    """Return the groups that may get a role, in hash order, so that removing a task changes a split little."""
    sources = {item.source for members in groups for item in members}
    for source in sorted(settings.quotas.keys() - sources):
        raise InputError(f"splits.quotas names {source!r}, but the tasks' sources are {', '.join(sorted(sources))}")
    # By the first digest and not by the lowest hash, which would put large groups first.
    groups = sorted(groups, key=lambda members: compute_digest(seed, "group", members[0].digest))
    source_counts: Counter[str] = Counter()
    eligible = []
    for members in groups:
        usable, is_spent = [], any(map(spent.matches, members))
        for item in sorted(members, key=lambda item: compute_digest(seed, item.digest)):
            if reason := SPENT_REASON if is_spent else _find_exclusion_reason(item, settings, source_counts):
                left_out[reason] += 1
            else:
                source_counts[item.source] += 1
                usable.append(item)
        eligible.append(usable)
    return list(filter(None, eligible))


def _find_exclusion_reason(item: SplitItem, settings: SplitSettings, source_counts: Counter[str]) -> str | None:
    lines = sum(1 for line in item.solution.splitlines() if line.strip())
    if not settings.min_solution_lines <= lines <= (settings.max_solution_lines or lines):
        return "outside the limits on solution size"
    if item.checks is not None and item.checks < settings.min_checks:
        return "with too few checks"
    if item.source in settings.quotas and source_counts[item.source] >= settings.quotas[item.source]:
        return "over their source's quota"
    return None


def _compute_role_sizes(task_count: int, settings: SplitSettings) -> tuple[int, int, int]:
    """Scale the sizes down to `task_count`. Validation keeps a quarter of the tasks, to preserve the gate's power."""
    scale = min(1.0, task_count / (settings.proposal + settings.development + settings.validation))
    validation = min(settings.validation, max(round(settings.validation * scale), task_count // 4))
    return settings.proposal, max(1, round(settings.development * scale)), validation


def _spread_over_modules(groups: list[TaskGroup]) -> list[TaskGroup]:
    """Return `groups` in round-robin order of their modules."""
    ranks: dict[tuple[str, str | None], Iterator[int]] = defaultdict(count)
    return sorted(groups, key=lambda members: next(ranks[members[0].source, members[0].module]))


def _stratify(groups: list[TaskGroup], population: list[TaskGroup], seed: str) -> list[TaskGroup]:
    """Order `groups` so that every prefix has the sources in the proportions of `population`."""
    sizes = Counter(members[0].source for members in population)
    # With one offset for all, the small sources would all get the same position, beyond a short prefix.
    offsets = {source: Random(f"{seed} {source}").random() for source in sizes}
    ranks = {source: count(1) for source in sizes}
    return sorted(groups, key=lambda members: (next(ranks[key := members[0].source]) - offsets[key]) / sizes[key])


def _take_groups(groups: list[TaskGroup], size: int) -> tuple[list[SplitItem], list[TaskGroup]]:
    """Return up to `size` tasks in whole groups, and the other groups. Truncate a group only if none fits."""
    taken: list[SplitItem] = []
    remaining = []
    for members in groups:
        if len(taken) + len(members) <= size:
            taken += members
        else:
            remaining.append(members)
    return (taken, remaining) if taken or not remaining else (remaining[0][:size], remaining[1:])


def _create_member(grouping: Grouping, item: SplitItem, *related: SplitItem) -> SplitMember:
    """Include the fingerprints of `related`, so that they stay spent in a later run that lacks `item`."""
    values: list[str] = []
    for task in (item, *related):
        values += [*task.fingerprints, *encode_sketches(task, grouping.distinctive_shingles[task.digest])]
    return SplitMember(task=item.digest, name=item.name, source=item.source, marks=tuple(dict.fromkeys(values)))


def _build_notes(manifest: SplitManifest, settings: SplitSettings) -> tuple[str, ...]:
    requested = (settings.proposal, settings.development, settings.validation)
    sizes = tuple(manifest.sizes.values())
    spent = manifest.left_out.get(SPENT_REASON)
    notes = (f"Left out: {spent} tasks that were {SPENT_REASON}, or are akin to one that was.",) if spent else ()
    if sizes == requested:
        return notes
    template = "Too few tasks for {}/{}/{}: the split is {}/{}/{} (proposal/development/validation)."
    power = " A smaller gate has less power: it releases only a larger gain." if sizes[2] < requested[2] else ""
    return (*notes, template.format(*requested, *sizes) + power)
