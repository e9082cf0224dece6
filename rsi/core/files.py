"""Bounded reads, atomic writes and versioned JSON files."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rsi.core.errors import InputError

MAX_STORED_BYTES = 256_000_000

type Migration = Callable[[dict[str, Any]], dict[str, Any]]


def read_bounded_text(path: Path, max_bytes: int, *, verbatim: bool = False) -> str:
    """Return the UTF-8 text of a file of at most `max_bytes` bytes.

    Unless `verbatim`, a byte-order mark is removed and line endings become LF.
    """
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
        return path.read_bytes().decode() if verbatim else path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


@contextmanager
def write_atomically(path: Path, *, directory: bool = False, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds, so that `path` is never half written.

    With `directory` the temporary path is an empty directory; otherwise the block creates the file.
    Without `overwrite`, a non-empty directory that another process has written to `path` is left unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as staging_directory:
        temporary_path = Path(staging_directory, "new")
        if directory:
            temporary_path.mkdir()
        yield temporary_path
        if directory and overwrite and os.path.lexists(path):  # rename(2) does not replace a non-empty directory
            path.rename(Path(staging_directory, "old"))
        try:
            temporary_path.replace(path)
        except OSError:
            if overwrite or not path.is_dir():
                raise


def write_text_atomically(path: Path, text: str) -> None:
    """Replace the file `path` with `text`. A crash or a full disk leaves the old content intact."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def check_format_version(path: Path, version: object, supported_version: int) -> None:
    """Raise InputError unless the stored format version is an integer from 1 to the supported version."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path}: has no valid format_version")
    if version > supported_version:
        raise InputError(
            f"{path}: format version {version} is newer than this release reads ({supported_version}); upgrade rsi"
        )


def load_versioned_json[M: BaseModel](
    path: Path, model: type[M], supported_version: int, migrations: Mapping[int, Migration] = {}
) -> M:
    """Load the JSON file `path` as `model`, migrated to the supported format version.

    `migrations[n]` converts version n to n + 1. A version that only added fields with defaults needs none.
    """
    try:
        document = json.loads(read_bounded_text(path, MAX_STORED_BYTES))
        check_format_version(
            path, document.get("format_version") if isinstance(document, dict) else None, supported_version
        )
        for version in range(document["format_version"], supported_version):
            document = migrations.get(version, dict)(document) | {"format_version": version + 1}
        return model.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path}: damaged: {format_validation_error(error)}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: damaged: {error}") from error


def format_validation_error(error: ValidationError) -> str:
    """Format `error` as one line, without the input, which may be very large."""
    messages = []
    details = [detail for detail in error.errors() if detail["type"] != "default_factory_not_called"]
    for detail in details[:5]:
        location = ".".join(map(str, detail["loc"]))
        message = detail["msg"].removeprefix("Value error, ")
        messages.append(f"{location}: {message}" if location else message)
    return "; ".join(messages)
