"""Matches tasks against stored fingerprints: exactly by digest, and approximately by sketch.

A sketch samples the distinctive shingles of a task's instruction or solution, so it identifies a near-duplicate when
the task itself is absent. It is stored as the fingerprint `PART:SHINGLE_COUNT:HASHES`, with 32-bit hashes in Base64.
"""

import base64
import heapq
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from typing import NamedTuple

from data_splits.near_duplicates import MIN_SHINGLES, SIMILARITY_THRESHOLD
from data_splits.split_item import SplitItem

SKETCH_SIZE = 16
MIN_CONTAINMENT = 0.75  # the fraction of a sketch's hashes that a near-duplicate contains
_SKETCH_PATTERN = re.compile(r"([01]):(\d+):((?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)?)", re.ASCII)


class _Sketch(NamedTuple):
    part: int
    shingle_count: int  # of the whole part, with its template
    hashes: frozenset[int]

    def matches(self, shingles: set[int]) -> bool:
        smaller, larger = sorted((len(shingles), self.shingle_count))
        shared_count = len(self.hashes & shingles)
        return smaller >= SIMILARITY_THRESHOLD * larger and shared_count >= MIN_CONTAINMENT * len(self.hashes)


def encode_sketches(item: SplitItem, distinctive_shingles: Sequence[set[int]]) -> list[str]:
    """Return a sketch for each part of `item` that has at least MIN_SHINGLES `distinctive_shingles`."""
    fingerprints = []
    for part, shingles in enumerate(distinctive_shingles):
        if len(shingles) >= MIN_SHINGLES:
            packed = b"".join(struct.pack(">I", shingle) for shingle in heapq.nsmallest(SKETCH_SIZE, shingles))
            fingerprints.append(f"{part}:{len(item.shingles[part])}:{base64.b64encode(packed).decode()}")
    return fingerprints


def _decode_sketch(match: re.Match[str]) -> _Sketch:
    packed = base64.b64decode(match[3])
    return _Sketch(int(match[1]), int(match[2]), frozenset(struct.unpack_from(f">{len(packed) // 4}I", packed)))


class FingerprintIndex:
    def __init__(self, fingerprints: AbstractSet[str]) -> None:
        self._fingerprints = fingerprints
        sketches = [_decode_sketch(match) for text in fingerprints if (match := _SKETCH_PATTERN.fullmatch(text))]
        counts = Counter(shingle for sketch in sketches for shingle in sketch.hashes)
        self._sketches: dict[tuple[int, int], list[_Sketch]] = defaultdict(list)
        for sketch in sketches:
            # Prefix filtering: a match lacks at most `max_missing` hashes, so it has one of any `max_missing + 1`.
            max_missing = int((1 - MIN_CONTAINMENT) * len(sketch.hashes))
            for shingle in heapq.nsmallest(max_missing + 1, sketch.hashes, key=counts.__getitem__):
                self._sketches[sketch.part, shingle].append(sketch)

    def matches(self, item: SplitItem) -> bool:
        """Return whether `item` is an indexed task or a near-duplicate of one."""
        return not self._fingerprints.isdisjoint(item.fingerprints) or any(
            sketch.matches(shingles)
            for part, shingles in enumerate(item.shingles)
            for shingle in shingles
            for sketch in self._sketches.get((part, shingle), ())
        )
