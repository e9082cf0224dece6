"""Reads a strategy: a frozen file, or YAML, JSON or Markdown that a user wrote."""

import difflib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error, read_bounded_text
from rsi.core.yaml_limits import load_yaml
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.frozen import Frozen, parse_sealed_frozen
from strategy_schema.lineage_file import load_lineage_file
from strategy_schema.markdown import MAX_TEXT_BYTES, MarkdownStrategy
from strategy_schema.markdown_edit import has_unclosed_block
from strategy_schema.presets import PRESETS
from strategy_schema.strategy import Strategy

MAX_FILE_BYTES = 16_000_000
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdc")
ENUM_FIELDS = ("scope", "selection", "independence")  # their values are case-insensitive


class StrategyLineage(NamedTuple):
    strategy: AnyStrategy
    frozen: Frozen | None  # the file itself, the one that it is based on, or the lineage file beside a Markdown file


def load_strategy(path: Path | str) -> AnyStrategy:
    return load_lineage(Path(path)).strategy


def load_frozen(path: Path | str) -> Frozen:
    return parse_sealed_frozen(Path(path), _read_fields(Path(path)))


def load_lineage(path: Path) -> StrategyLineage:
    if path.suffix.lower() in MARKDOWN_SUFFIXES:
        return StrategyLineage(_load_markdown(path), load_lineage_file(path))
    fields = _read_fields(path)
    if _is_frozen(fields):
        frozen = parse_sealed_frozen(path, fields)
        return StrategyLineage(frozen.strategy, frozen)
    base = _load_base(path, str(fields.pop("based_on", "paper")))
    if isinstance(base.strategy, MarkdownStrategy):
        raise InputError(f"{path}: based_on names a Markdown strategy; export it with `rsi export` and edit that file")
    for name in sorted(fields.keys() - Strategy.model_fields.keys()):
        suggestion = format_suggestion(name, Strategy.model_fields)
        raise InputError(f"{path}: {name!r} is not a component of a strategy{suggestion}")
    if "lessons" in fields:
        fields["lessons"] = _parse_lessons(path, fields["lessons"])
    try:
        return StrategyLineage(Strategy.model_validate(dict(base.strategy) | _lowercase_enums(fields)), base.frozen)
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error


def _load_markdown(path: Path) -> MarkdownStrategy:
    try:
        strategy = MarkdownStrategy.parse(read_bounded_text(path, MAX_TEXT_BYTES, verbatim=True), path.name)
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
    if has_unclosed_block(strategy):
        raise InputError(f"{path}: ends inside a code fence or an HTML block; close it")
    return strategy


def _load_base(path: Path, name: str) -> StrategyLineage:
    if name.lower() in PRESETS:
        return StrategyLineage(PRESETS[name.lower()], None)
    if not ((file := path.parent / name).is_file() and _is_frozen(fields := _read_fields(file))):
        raise InputError(f"{path}: based_on takes {', '.join(PRESETS)} or a frozen file, and {file} is none of these")
    frozen = parse_sealed_frozen(file, fields)
    return StrategyLineage(frozen.strategy, frozen)


def _is_frozen(fields: dict[str, Any]) -> bool:
    return "seal" in fields or "format_version" in fields


def _parse_lessons(path: Path, value: object) -> list[dict[str, Any]]:
    if not (isinstance(value, list) and all(isinstance(lesson, dict) for lesson in value)):
        raise InputError(f"{path}: lessons is a list (`[]` for none), and each lesson has `when`, `do` and `verify`")
    return [_lowercase_enums(lesson) for lesson in value]


def _lowercase_enums(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: fields[name].lower() for name in ENUM_FIELDS if isinstance(fields.get(name), str)}


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean NAME?" with the name in `known` that is closest to `word`, or "" if none is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def _read_fields(path: Path) -> dict[str, Any]:
    text = read_bounded_text(path, MAX_FILE_BYTES)
    try:
        is_json = path.suffix.lower() == ".json"
        fields = json.loads(text, object_pairs_hook=_normalize_keys) if is_json else load_yaml(text, _UniqueKeyLoader)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path}: a strategy is a mapping of components, such as `rounds: 2`")
    return fields


def _normalize_keys(pairs: Iterable[tuple[object, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        name = str(key).strip().lower()
        if name in fields:
            raise ValueError(f"{name!r} is given twice")
        fields[name] = value
    return fields


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value).lower(), key.start_mark.line + 1
            if lines.setdefault(name, line) != line:
                raise ValueError(f"line {line}: {name!r} is already given on line {lines[name]}")
        return _normalize_keys(super().construct_mapping(node, deep).items())
