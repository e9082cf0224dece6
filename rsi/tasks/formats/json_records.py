"""The objects in a JSON or JSON Lines file, gzipped or not, each with its line."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rsi.core.errors import InputError

MAX_BYTES = 500_000_000  # after decompression
CHUNK_BYTES = 1 << 20
MAX_TASKS = 200_000
_VALUE_START = re.compile(r"[^\s,]")


def read_records(path: Path, *, lowercase_keys: bool = True) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and object of each record. Keys are lowercased at every depth by default."""
    text = _read_text(path)
    line, previous_start = 1, 0
    try:
        for count, (start, value) in enumerate(_decode_values(text, lowercase_keys), 1):
            line, previous_start = line + text.count("\n", previous_start, start), start
            if not isinstance(value, dict):
                raise InputError(f"{path}, line {line}: each record must be a JSON object")
            if count > MAX_TASKS:
                raise InputError(f"{path}: more than the limit of {MAX_TASKS:,} tasks")
            yield line, value
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg} (column {error.colno})") from error


def _read_text(path: Path) -> str:
    """Read a UTF-8 file, decompressing `.gz`; raise `InputError` if it is unreadable or over `MAX_BYTES`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data, stored_size = bytearray(), path.stat().st_size
            # In chunks, because `read(size)` allocates `size` bytes however short the file is.
            while max(stored_size, len(data)) <= MAX_BYTES and (chunk := file.read(CHUNK_BYTES)):
                data += chunk
        if max(stored_size, len(data)) > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
        return data.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def _decode_values(text: str, lower: bool) -> Iterator[tuple[int, object]]:
    """Yield the offset and value of each item of a JSON array, or of each concatenated JSON value."""
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: _build_object(pairs, lower))
    position, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if text.startswith("[", position):
        if text[end - 1] != "]":
            raise json.JSONDecodeError("the list of tasks is not closed", text, end)
        position, end = position + 1, end - 1
    while match := _VALUE_START.search(text, position, end):
        position = match.start()
        try:
            value, value_end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(f"not valid JSON: {error.msg}", text, error.pos) from error
        except ValueError as error:
            raise json.JSONDecodeError(str(error), text, position) from error
        except RecursionError as error:
            raise json.JSONDecodeError("nested too deeply", text, position) from error
        yield position, value
        position = value_end


def _build_object(pairs: list[tuple[str, object]], lower: bool) -> dict[str, object]:
    """Build a dict from JSON `pairs`, with keys stripped and lowercased if `lower`; reject duplicate keys."""
    fields = {}
    for key, value in pairs:
        if (name := key.strip().lower() if lower else key) in fields:
            raise ValueError(f"the key {key!r} is given twice")
        fields[name] = value
    return fields
