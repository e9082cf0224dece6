"""Groups tasks that are not independent: near-duplicates, and those generated from one function or class."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from data_splits.split_item import SplitItem

SIMILARITY_THRESHOLD = 0.7  # Jaccard similarity of shingles (token trigrams)
SKETCH_SIZE = 8  # two similar texts almost surely share one of their lowest hashes
MAX_NEIGHBOURS = 8  # comparing with only the latest few in a bucket keeps the work linear
MIN_SHINGLES = 4  # less text than this, such as `return None`, does not indicate a duplicate
MAX_EDITED_WORDS = 2  # distinct words that a copy has and another lacks, if each has one word changed
MIN_EDITED_SIMILARITY = 0.4  # one changed word can take a short text far below SIMILARITY_THRESHOLD
PARTS = (0, 1)  # indexes of the instruction and the solution

type Edge = tuple[int, int]


class Grouping(NamedTuple):
    groups: list[list[SplitItem]]
    distinctive_shingles: dict[str, tuple[set[int], ...]]  # by task digest: each part's shingles without the templates


def group_related_items(items: Sequence[SplitItem]) -> Grouping:
    """Return the groups of `items`. The result does not depend on their order."""
    items = sorted(items, key=lambda item: item.digest)
    copies, variants = _find_copies(items)
    texts = [_remove_templates(items, part, copies, variants[part]) for part in PARTS]
    edges = [*_find_shared_fingerprints(items), *copies, *_find_similar_texts(texts[0]), *_find_similar_texts(texts[1])]
    groups = defaultdict(list)
    for label, item in zip(_label_components(len(items), edges), items, strict=True):
        groups[label].append(item)
    distinctive = {item.digest: tuple(shingles) for item, *shingles in zip(items, *texts, strict=True)}
    return Grouping(list(groups.values()), distinctive)


def _label_components(node_count: int, edges: Sequence[Edge]) -> list[int]:
    """Return the label of each node's connected component."""
    from scipy.sparse import coo_array, csgraph  # deferred, because every command imports this module

    graph = coo_array(([True] * len(edges), ([i for i, _ in edges], [j for _, j in edges])), (node_count, node_count))
    return list(csgraph.connected_components(graph, directed=False)[1].tolist())


def _find_shared_fingerprints(items: Sequence[SplitItem]) -> Iterator[Edge]:
    first: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        # A group spans sources, as one problem in several languages does.
        for key in (*item.fingerprints, *([("group", item.group)] if item.group else [])):
            yield index, first.setdefault(key, index)


def _find_candidates(bucket_keys: Iterable[Sequence[Hashable]]) -> Iterator[Edge]:
    """Yield the pairs of indexes to compare: each with its latest predecessors that share a bucket key."""
    buckets: dict[Hashable, deque[int]] = defaultdict(lambda: deque(maxlen=MAX_NEIGHBOURS))
    for index, keys in enumerate(bucket_keys):
        for right in {right for key in keys for right in buckets[key]}:
            yield index, right
        for key in set(keys):
            buckets[key].append(index)


def _compute_jaccard(first: set[int], second: set[int]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared) if shared else 0.0


def _find_similar_texts(texts: Sequence[set[int]]) -> Iterator[Edge]:
    sketches = (heapq.nsmallest(SKETCH_SIZE, shingles) if len(shingles) >= MIN_SHINGLES else [] for shingles in texts)
    candidates = _find_candidates(sketches)
    return ((i, j) for i, j in candidates if _compute_jaccard(texts[i], texts[j]) >= SIMILARITY_THRESHOLD)


def _find_copies(items: Sequence[SplitItem]) -> tuple[list[Edge], list[list[Edge]]]:
    """Compare whole texts, before templates are removed. Return the copies, and the variants for each part.

    Copies differ by a few words in both parts. Variants do so in that part, or are similar in both parts.
    """
    vocabularies = [[set(words) for words in item.tokens] for item in items]
    keys = ([item.source, *(h for part in item.shingles for h in heapq.nsmallest(SKETCH_SIZE, part))] for item in items)
    copies: list[Edge] = []
    variants: list[list[Edge]] = [[] for _ in PARTS]
    for left, right in _find_candidates(keys):
        similarities = list(map(_compute_jaccard, items[left].shingles, items[right].shingles, strict=True))
        if max(similarities) < MIN_EDITED_SIMILARITY:
            continue
        is_edited = [
            max(len(first), len(second)) - len(first & second) <= MAX_EDITED_WORDS
            for first, second in zip(vocabularies[left], vocabularies[right], strict=True)
        ]
        if all(is_edited):
            copies.append((left, right))
        for part in PARTS:
            if is_edited[part] or min(similarities) >= SIMILARITY_THRESHOLD:
                variants[part].append((left, right))
    return copies, variants


def _remove_templates(items: list[SplitItem], part: int, copies: list[Edge], variants: list[Edge]) -> list[set[int]]:
    """Return each item's shingles of `part`, without the templates that would make different problems look similar.

    Copies count as one problem, so their text never becomes a template. Within a source, variants do too, because
    a source may be no more than the name that the variants of one problem share.
    """
    texts = [item.shingles[part] for item in items]
    common = _find_common_shingles(zip(_label_components(len(items), copies), texts, strict=True))
    by_source = defaultdict(list)
    for item, label, shingles in zip(items, _label_components(len(items), variants), texts, strict=True):
        by_source[item.source].append((label, shingles))
    common_by_source = {source: _find_common_shingles(labelled) for source, labelled in by_source.items()}
    return [text - common - common_by_source[item.source] for item, text in zip(items, texts, strict=True)]


def _find_common_shingles(labelled_texts: Iterable[tuple[int, set[int]]]) -> set[int]:
    """Return the shingles that occur under more than 8 labels and more than a quarter of all labels."""
    shingles_by_label: dict[int, set[int]] = defaultdict(set)
    for label, shingles in labelled_texts:
        shingles_by_label[label] |= shingles
    counts = Counter(shingle for shingles in shingles_by_label.values() for shingle in shingles)
    return {shingle for shingle, count in counts.items() if count > max(8, len(shingles_by_label) / 4)}
