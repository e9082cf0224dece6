"""Bounded reads of task files. No symlink or `..` can lead outside the task directory."""

import json
import os
import tomllib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error, read_bounded_text
from rsi.core.yaml_limits import load_yaml
from rsi.tasks.task import UnsupportedTaskError

MAX_FILE_BYTES = 20_000_000  # for one script, patch or settings file
PARSERS: dict[str, Callable[[str], Any]] = {".toml": tomllib.loads, ".json": json.loads}


def resolve_within_root(root: Path, relative: str) -> Path:
    """Return `root / relative`. Raises UnsupportedTaskError if a symlink or `..` leads outside `root`."""
    # Resolving is a large part of the time to load a dataset, and a path without links or `..` needs none.
    parts = relative.split("/")
    prefixes = accumulate(parts, "{}/{}".format)
    is_plain = parts[0] and ".." not in parts and not any(os.path.islink(f"{root}/{prefix}") for prefix in prefixes)  # noqa: PTH114
    if not is_plain and not Path(os.path.realpath(root / relative)).is_relative_to(os.path.realpath(root)):
        raise UnsupportedTaskError(f"{relative!r} leads outside the task directory")
    return root / relative


def read_normalized_text(root: Path, relative: str) -> str:
    """Read a file without its byte-order mark and with LF line endings."""
    return read_bounded_text(_require_file(root, relative), MAX_FILE_BYTES)


def read_exact_text(root: Path, relative: str) -> str:
    return decode_file(_require_file(root, relative))


def decode_file(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        return path.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start})") from error


def _require_file(root: Path, relative: str) -> Path:
    if not (path := resolve_within_root(root, relative)).is_file():
        raise UnsupportedTaskError(f"it has no {relative}")
    return path


def read_model[Model: BaseModel](root: Path, relative: str, model: type[Model]) -> Model:
    """Parse the TOML, JSON or YAML file `relative` as `model`."""
    path = root / relative
    try:
        return model.model_validate(PARSERS.get(path.suffix, load_yaml)(read_normalized_text(root, relative)))
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
