"""A saved split, which assigns a role to each task."""

import json
from pathlib import Path
from typing import Self

from rsi.core.files import load_versioned_json, write_text_atomically
from rsi.core.frozen_model import FrozenModel

FORMAT_VERSION = 1


class SplitMember(FrozenModel):
    task: str  # its digest
    name: str
    source: str
    marks: tuple[str, ...]  # its fingerprints


class SplitManifest(FrozenModel):
    format_version: int = FORMAT_VERSION
    seed: int
    proposal: tuple[SplitMember, ...]
    development: tuple[SplitMember, ...]
    validation: tuple[SplitMember, ...]
    left_out: dict[str, int] = {}  # task count by reason
    notes: tuple[str, ...] = ()

    @property
    def sizes(self) -> dict[str, int]:
        return {role: len(getattr(self, role)) for role in ("proposal", "development", "validation")}

    def save(self, path: Path) -> None:
        write_text_atomically(path, json.dumps(self.model_dump(mode="json"), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return load_versioned_json(path, cls, FORMAT_VERSION)


def collect_fingerprints(*roles: tuple[SplitMember, ...]) -> set[str]:
    return {fingerprint for members in roles for member in members for fingerprint in member.marks}
