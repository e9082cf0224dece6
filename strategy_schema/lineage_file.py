"""The lineage file, which records beside exported Markdown which tasks shaped it and which tasks its gates spent."""

import os
from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.files import load_versioned_json, write_text_atomically
from rsi.core.frozen_model import FrozenModel
from strategy_schema.frozen import Frozen

FORMAT_VERSION = 1
LINEAGE_FILE = "rsi-lineage.json"


class _LineageFile(FrozenModel):
    format_version: int
    ancestor: Frozen
    checksum: str  # of `ancestor`; it does not cover the Markdown, which users may edit


def save_lineage_file(directory: Path, ancestor: Frozen) -> None:
    content = _LineageFile(format_version=FORMAT_VERSION, ancestor=ancestor, checksum=ancestor.digest)
    write_text_atomically(directory / LINEAGE_FILE, content.model_dump_json(indent=1) + "\n")


def load_lineage_file(markdown_path: Path) -> Frozen | None:
    """Return the ancestor in the lineage file beside `markdown_path` or its symlink target, or None without one."""
    candidates = (Path(file).parent / LINEAGE_FILE for file in (markdown_path, os.path.realpath(markdown_path)))
    if not (path := next(filter(os.path.lexists, candidates), None)):
        return None
    content = load_versioned_json(path, _LineageFile, FORMAT_VERSION)
    if content.checksum != content.ancestor.digest:
        raise InputError(f"{path}: damaged: the checksum does not match; restore the file, or export the run again")
    return content.ancestor
