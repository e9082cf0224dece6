"""Caches the task data that a plan needs, since plans are repeated and a mined directory is large."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from data_splits.split_item import SplitItem
from rsi.core import paths
from rsi.core.files import write_text_atomically
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import BUILTIN_SOURCES, RunInputs, read_agent_strategy, read_inputs
from rsi.runs.settings import Settings
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.scoring.outcome import Objective


class _TaskIndex(FrozenModel):
    state: str
    items: list[SplitItem]
    objective: Objective
    notes: tuple[str, ...]


def load_cached_task_index(settings: Settings, sandbox: ResolvingSandbox, watcher: Watcher) -> RunInputs:
    """Return inputs that suffice to split and count, but whose `tasks` may be empty. A search never uses them."""
    source = settings.tasks.source
    directory = paths.get_cache_directory() / "builtin" if source == "full" else Path(source).resolve()
    if settings.model.recording or not (source == "full" or (source not in BUILTIN_SOURCES and directory.is_dir())):
        return read_inputs(settings, sandbox, watcher)
    name = compute_digest(str(directory), settings.tasks.suite_seconds, settings.objective)
    path = paths.get_cache_directory() / "skimmed" / f"{name[:20]}.json"
    with suppress(OSError, ValidationError):
        index = _TaskIndex.model_validate_json(path.read_bytes())
        if index.state == _digest_file_stats(directory):
            return RunInputs(
                {}, index.items, index.objective, read_agent_strategy(settings.initial, settings.agent), index.notes
            )
    inputs = read_inputs(settings, sandbox, watcher)
    index = _TaskIndex(
        state=_digest_file_stats(directory), items=inputs.items, objective=inputs.objective, notes=inputs.notes
    )
    write_text_atomically(path, index.model_dump_json())
    return inputs


def _digest_file_stats(directory: Path) -> str:
    """Return a digest of the package's version and of each file's path, size and modification time."""
    return compute_digest(version("rsi-search"), sorted(_iter_file_stats(str(directory), follow_symlinks=True)))


def _iter_file_stats(directory: str, follow_symlinks: bool = False) -> Iterator[tuple[str, int, int]]:
    """Recursively yield the path, size and modification time of each file but lock files."""
    for entry in os.scandir(directory):
        if entry.is_dir(follow_symlinks=follow_symlinks):  # a dataset may be a directory of links to tasks
            yield from _iter_file_stats(entry.path)
        elif not entry.name.endswith(".lock"):
            status = entry.stat(follow_symlinks=False)
            yield entry.path, status.st_size, status.st_mtime_ns
