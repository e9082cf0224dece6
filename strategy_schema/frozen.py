"""The frozen file: a strategy with its evidence, and a checksum (`seal`) that detects accidental changes."""

import json
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import check_format_version, format_validation_error, write_text_atomically
from rsi.core.frozen_model import FrozenModel, compute_digest
from strategy_schema.any_strategy import AnyStrategy

FORMAT_VERSION = 2


class Frozen(FrozenModel):
    strategy: AnyStrategy
    initial: str  # the digest of the strategy that the search began with
    winner: str  # the digest of the strategy that the search ended with
    prompts_digest: str
    model: str
    model_kind: str
    simulated: bool
    objective: str
    terms: dict[str, JsonValue]
    splits: dict[str, JsonValue]
    gate: dict[str, JsonValue] | None  # None before the gate, and when there was nothing to test
    shaped_by: tuple[str, ...]  # fingerprints of tasks that shaped it or an ancestor; none validates a descendant
    spent: tuple[str, ...] = ()  # fingerprints of the validation tasks that its gate and its ancestors' gates spent
    agent: str = "builtin"  # a preset's name, an agent file's name, or "python:" and a class name

    def save(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, "digest": self.strategy.digest, **self.model_dump(mode="json")}
        content["seal"] = compute_digest(content)
        write_text_atomically(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def parse_sealed_frozen(path: Path, stored: dict[str, Any]) -> Frozen:
    check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
    # The seal covers the file as written, so that components added in later releases do not break it.
    content = {key: value for key, value in stored.items() if key != "seal"}
    if stored.get("seal") != compute_digest(content):
        raise InputError(
            f"{path}: was altered after it was frozen. To change it, write a strategy file with `based_on: {path.name}`"
        )
    try:
        return Frozen.model_validate({key: content[key] for key in content.keys() - {"format_version", "digest"}})
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
