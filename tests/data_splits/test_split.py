import json
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_splits.fingerprint_index import FingerprintIndex
from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.near_duplicates import group_related_items
from data_splits.split import SplitSettings, select_comparison_tasks, split_tasks
from data_splits.split_item import SplitItem
from rsi.core.errors import InputError


def create_item(number, **fields):
    rng = random.Random(number)
    instruction, solution = (" ".join(f"w{rng.randrange(10**6)}" for _ in range(30)) for _ in range(2))
    defaults = {"digest": f"d{number}", "name": f"t{number}", "source": "a"}
    return SplitItem(**defaults | {"instruction": instruction, "solution": solution} | fields)


def get_roles(manifest):
    return manifest.proposal, manifest.development, manifest.validation


def test_split_tasks_returns_default_sizes_in_source_proportions():
    manifest = split_tasks([create_item(n, source="a" if n % 4 else "b") for n in range(800)], SplitSettings(), seed=0)
    assert [Counter(member.source for member in role) for role in get_roles(manifest)] == [
        {"a": 375, "b": 125},
        {"a": 75, "b": 25},
        {"a": 75, "b": 25},
    ]
    assert manifest.notes == ()
    assert manifest.left_out == {"not needed": 100}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_split_tasks_represents_small_sources_in_every_role(size):
    items = [create_item(n, source="big" if n < 400 else f"small{n // size}") for n in range(700)]
    for role in get_roles(split_tasks(items, SplitSettings(), seed=size)):
        assert sum(member.source == "big" for member in role) / len(role) == pytest.approx(4 / 7, abs=0.1)


def test_split_tasks_excludes_duplicate_of_absent_spent_task():
    items = [create_item(n, instruction=create_item(n // 2).instruction) for n in range(200)]
    first = split_tasks(items, SplitSettings(), seed=0).validation
    removed = {int(member.name[1:]) for member in first}
    remaining = [task for number, task in enumerate(items) if number not in removed]
    later = split_tasks(remaining, SplitSettings(), seed=0, spent=collect_fingerprints(first))
    assert removed.isdisjoint(int(member.name[1:]) ^ 1 for role in get_roles(later) for member in role)


def test_split_tasks_scales_sizes_down_and_notes_lower_power():
    manifest = split_tasks([create_item(n) for n in range(250)], SplitSettings(), seed=0)
    assert manifest.sizes == {"proposal": 152, "development": 36, "validation": 62}
    assert "less power" in manifest.notes[0]


@given(st.lists(st.integers(0, 200), min_size=60, max_size=120), st.integers(0, 1000))
def test_split_tasks_gives_each_group_one_role_and_one_validation_task(extra, seed):
    names = [*range(30), *extra]
    items = [create_item(n, group=f"g{name}") for n, name in enumerate(names)]
    manifest = split_tasks(items, SplitSettings(), seed)
    groups = [[names[int(member.name[1:])] for member in role] for role in get_roles(manifest)]
    assert sum(len(set(role)) for role in groups) == len(set().union(*groups))
    assert len(set(groups[2])) == len(groups[2])
    assert sum(manifest.sizes.values()) + sum(manifest.left_out.values()) == len(items)
    assert split_tasks(items[::-1], SplitSettings(), seed) == manifest


def test_split_tasks_depends_on_seed():
    items = [create_item(n) for n in range(100)]
    assert split_tasks(items, SplitSettings(), 0).validation != split_tasks(items, SplitSettings(), 1).validation


def test_split_tasks_spreads_validation_over_modules():
    items = [create_item(n, module="big" if n >= 20 else f"m{n // 2}") for n in range(200)]
    manifest = split_tasks(items, SplitSettings(validation=11), seed=3)
    assert len({items[int(member.name[1:])].module for member in manifest.validation}) == 11


def test_group_related_items_joins_near_duplicates_but_not_shared_template():
    template = create_item(999).instruction * 2 + create_item(998).instruction + create_item(997).instruction
    items = [create_item(n, instruction=f"{template} {create_item(n).instruction[:60]}") for n in range(40)]
    reworded = create_item(100, solution=items[0].solution.upper() + " and more")
    groups = group_related_items([*items, reworded]).groups
    assert len(groups) == 40
    assert [{member.name for member in members} for members in groups if len(members) > 1] == [{"t0", "t100"}]


def test_split_tasks_excludes_renamed_spent_tasks_and_never_validates_seen_ones():
    first = split_tasks(
        [create_item(n) for n in range(200)], SplitSettings(proposal=60, development=20, validation=30), 0
    )
    renamed = [create_item(n, digest=f"other{n}", name=f"other{n}") for n in range(200)]
    spent, seen = collect_fingerprints(first.validation), collect_fingerprints(first.proposal, first.development)
    second = split_tasks(renamed, SplitSettings(), 0, spent=spent, seen=seen)
    assert not collect_fingerprints(*get_roles(second)) & spent
    assert not collect_fingerprints(second.validation) & seen
    assert second.left_out["spent by an earlier gate"] == 30


def test_split_tasks_applies_filters_and_quotas():
    items = [create_item(n, source="ab"[n % 2], checks=n // 2) for n in range(200)]
    manifest = split_tasks(items, SplitSettings(min_checks=10, quotas={"b": 20}), 0)
    assert manifest.left_out == {"with too few checks": 20, "over their source's quota": 70}
    with pytest.raises(InputError, match="200 outside the limits on solution size"):
        split_tasks(items, SplitSettings(min_solution_lines=2), 0)
    with pytest.raises(InputError, match="names 'c'"):
        split_tasks(items, SplitSettings(quotas={"c": 1}), 0)


def test_manifest_load_round_trips_and_rejects_newer_format(tmp_path):
    manifest, path = split_tasks([create_item(n) for n in range(20)], SplitSettings(), 0), tmp_path / "splits.json"
    manifest.save(path)
    assert SplitManifest.load(path) == manifest
    path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2 is newer"):
        SplitManifest.load(path)


def edit_words(original, copy_index, word_count=1, **fields):
    """Return a copy of `original` with `word_count` words replaced in its instruction and in its solution."""
    rng = random.Random(f"{original.digest} {copy_index}")
    for part in ("instruction", "solution"):
        words = getattr(original, part).split()
        start = rng.randrange(len(words) - word_count + 1)
        words[start : start + word_count] = [f"edit{copy_index}_{offset}" for offset in range(word_count)]
        fields.setdefault(part, " ".join(words))
    return replace(original, digest=f"{rng.random()}", **fields)


def get_group_names(items):
    return sorted(sorted({member.name for member in members}) for members in group_related_items(items).groups)


@pytest.mark.parametrize("source_pattern", ["{problem}", "v{copy}", "one"])
@pytest.mark.parametrize(("copy_counts", "length"), [([9] * 30, 30), ([40] * 30, 12), ([100] + [1] * 29, 30)])
def test_group_related_items_joins_copies_of_any_count_and_source(source_pattern, copy_counts, length):
    originals = [create_item(n, solution=create_item(n).solution[: 8 * length]) for n in range(30)]
    items = [
        edit_words(original, index, source=source_pattern.format(problem=original.name, copy=index))
        for original, count in zip(originals, copy_counts, strict=True)
        for index in range(count)
    ]
    assert get_group_names(items) == sorted([original.name] for original in originals)


def test_group_related_items_joins_variants_that_share_one_part_and_a_source():
    items = [
        replace(
            create_item(n), digest=f"{n}/{index}", source=f"t{n}", solution=create_item(1000 + 20 * n + index).solution
        )
        for n in range(30)
        for index in range(12)
    ]
    assert len(group_related_items(items).groups) == 30


def test_group_related_items_ignores_template_in_both_parts():
    template = " ".join(create_item(n).instruction for n in range(900, 910))
    items = [
        create_item(
            n,
            instruction=f"{template} {create_item(n).instruction[:60]}",
            solution=f"{template} {create_item(n).solution[:60]}",
        )
        for n in range(40)
    ]
    assert len(group_related_items(items).groups) == 40


def test_group_related_items_ignores_template_of_small_source():
    template = " ".join(create_item(n).instruction for n in range(900, 910))
    small = [
        create_item(n, source="small", instruction=f"{template} {create_item(n).instruction[:60]}") for n in range(12)
    ]
    assert len(group_related_items([*small, *map(create_item, range(12, 200))]).groups) == 200


def test_group_related_items_joins_explicit_group_across_sources():
    assert (
        len(group_related_items([create_item(n, source=f"language{n}", group="problem") for n in range(6)]).groups) == 1
    )


def test_fingerprints_keep_the_values_of_format_version_1():
    task = SplitItem("digest", "name", "source", "Add one.", "return x + 1", group="module.add")
    assert task.fingerprints == ("afa74c75b03ac966a8d6", "934cace42b2f50c799db")


@pytest.mark.parametrize("fields", [{}, {"instruction": "Other wording."}, {"solution": "pass"}])
def test_split_tasks_excludes_near_copies_of_absent_spent_tasks(fields):
    originals = {f"t{n}": create_item(n) for n in range(100)}
    validation = split_tasks(list(originals.values()), SplitSettings(), 0).validation
    copies = [edit_words(originals[member.name], 0, source="other", **fields) for member in validation]
    later = split_tasks(
        [*copies, *map(create_item, range(100, 200))], SplitSettings(), 0, spent=collect_fingerprints(validation)
    )
    assert later.left_out["spent by an earlier gate"] == len(validation)
    assert originals.keys().isdisjoint(member.name for role in get_roles(later) for member in role)


def test_fingerprint_index_does_not_match_task_by_its_template():
    template = " ".join(create_item(n).instruction for n in range(900, 910))
    items = [
        create_item(n, instruction=f"{template} {create_item(n).instruction[:60]}", solution=template)
        for n in range(60)
    ]
    validation = split_tasks(items, SplitSettings(), 0).validation
    matched = filter(FingerprintIndex(collect_fingerprints(validation)).matches, items)
    assert {task.name for task in matched} == {member.name for member in validation}


@pytest.mark.parametrize(("max_count", "expected_count"), [(None, 14), (9, 9)])
def test_select_comparison_tasks_takes_one_task_from_each_group_that_is_not_excluded(max_count, expected_count):
    items = [create_item(number, group=f"g{number // 2}") for number in range(40)]
    spent, shaped = ({items[index].fingerprints[0] for index in indices} for indices in ((0, 2), (3, 4, 6, 8, 10)))
    manifest = select_comparison_tasks(
        items, SplitSettings(), 0, max_count=max_count, spent=spent, excluded={"shaped": shaped}
    )
    groups = {int(member.name[1:]) // 2 for member in manifest.validation}
    assert len(groups) == len(manifest.validation) == expected_count
    assert groups <= set(range(6, 20))
    assert (manifest.left_out["shaped"], sum(manifest.left_out.values())) == (8, 40 - expected_count)
