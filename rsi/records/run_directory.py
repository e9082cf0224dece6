"""A run's directory: its name, its files, and checks that nothing overwrites them."""

import os
import time
import uuid
from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.files import load_versioned_json, write_text_atomically
from rsi.core.frozen_model import FrozenModel
from rsi.records.reader import DUCKDB_FILE, JOURNAL_FILE
from rsi.records.summary import FROZEN_FILE, SUMMARY_FILE, WINNER_FILE

OVERRIDES_FILE = "overrides.json"
RESULT_FILES = (SUMMARY_FILE, WINNER_FILE, FROZEN_FILE)
JSON_FILES = (*RESULT_FILES, OVERRIDES_FILE, "splits.json")
RUN_FILES = (*JSON_FILES, "ledger.lock", JOURNAL_FILE, DUCKDB_FILE)


class SavedOverrides(FrozenModel):
    format_version: int = 1
    overrides: dict[str, str]


def generate_run_dir(name: str) -> Path:
    return Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{Path(name).name}-{uuid.uuid4().hex[:4]}")


def check_run_directory(run_dir: Path) -> None:
    """Refuse a directory in which a new run would overwrite files."""
    journal = run_dir / JOURNAL_FILE
    if not journal.exists() and (path := next(run_dir.glob("*.json"), None)):
        raise InputError(f"{run_dir}: is not a run, and holds files that a run might replace, such as {path.name}")
    # A start that failed leaves a split and overrides, but only beside a journal that has its tables.
    for name in JSON_FILES if journal.exists() and not journal.stat().st_size else RESULT_FILES:
        if (run_dir / name).exists():
            raise InputError(f"{journal}: is empty or truncated, but {name} is from a run; restore the journal")


def check_output_path(output_path: Path) -> None:
    """Refuse an `--out` that is a run's directory, or that has the name of one of a run's files."""
    path = Path(os.path.realpath(output_path))
    if (path / JOURNAL_FILE).exists():
        raise InputError(f"--out {output_path}: is the directory of a run; choose another path")
    reserved = (*RUN_FILES, f"{DUCKDB_FILE}.wal", *(f"{JOURNAL_FILE}-{suffix}" for suffix in ("wal", "shm", "journal")))
    for candidate in (output_path, path, *path.parents):
        if candidate.name.lower() in reserved and (candidate.is_file() or (candidate.parent / JOURNAL_FILE).exists()):
            raise InputError(f"--out {output_path}: would overwrite {candidate.name} of a run; choose another path")


def load_overrides(run_dir: Path) -> dict[str, str]:
    """Return the command-line overrides that the run has saved, if any."""
    path = run_dir / OVERRIDES_FILE
    return load_versioned_json(path, SavedOverrides, 1).overrides if path.exists() else {}


def save_overrides(run_dir: Path, overrides: dict[str, str]) -> None:
    text = SavedOverrides(overrides=overrides).model_dump_json(indent=2)
    write_text_atomically(run_dir / OVERRIDES_FILE, text + "\n")
