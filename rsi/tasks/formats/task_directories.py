"""File layouts, and writing them as task directories without overwriting a user's changes."""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text, write_atomically
from rsi.core.frozen_model import compute_digest
from rsi.core.paths import get_cache_directory
from rsi.sandbox.directories import IGNORED_NAMES, snapshot_directory, write_files
from rsi.sandbox.protocol import DirectorySnapshot, FileContents
from rsi.tasks.formats.file_reading import MAX_FILE_BYTES, decode_file, resolve_within_root
from rsi.tasks.task import UnsupportedTaskError

WRITTEN_FILES_MANIFEST = ".written"  # a digest of each file that we wrote into a directory

# A directory to write: for each relative path, its text or the file, link or directory to copy there.
FileLayout = Mapping[str, str | Path]


def intern_files(layout: FileLayout) -> FileContents:
    """Read the files of `layout` as interned strings, since all tasks of a repository have the same package."""
    files = {}
    for name, path in layout.items():
        if isinstance(path, Path) and "__pycache__" not in name and not stat.S_ISDIR(mode := path.lstat().st_mode):
            if not stat.S_ISREG(mode):
                raise UnsupportedTaskError(f"{name!r} is a link or a special file")
            files[sys.intern(name)] = sys.intern(decode_file(path))
    return files


def compute_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def list_files(content: Path | DirectorySnapshot | FileContents | None) -> dict[str, str | Path]:
    """Map each relative path in `content`, including directories, to its text or its path on disk."""
    if not isinstance(content, Path | DirectorySnapshot):
        return dict(content or {})
    root = content if isinstance(content, Path) else content.path
    paths = (f"{parent}/{name}" for parent, directories, files in os.walk(root) for name in sorted(directories + files))
    return {path.removeprefix(f"{root}/"): Path(path) for path in paths}


def prefix_paths(prefix: str, layout: FileLayout) -> dict[str, str | Path]:
    return {f"{prefix}/{name}": content for name, content in layout.items()}


def exclude_paths(layout: FileLayout, *names: str) -> dict[str, str | Path]:
    return {path: content for path, content in layout.items() if path.partition("/")[0] not in names}


def cache_directory(layout: FileLayout) -> DirectorySnapshot:
    """Return a snapshot of `layout`, written to the cache once for each content."""
    digest = compute_digest({name: _compute_fingerprint(content) for name, content in layout.items()})
    target = get_cache_directory() / "task-folders" / digest
    if not target.is_dir():
        with write_atomically(target, directory=True, overwrite=False) as staging:
            _write_layout(staging, layout)
    return snapshot_directory(target)


def write_directory(target: Path, layout: FileLayout, marker: str) -> None:
    """Write `layout` to `target` atomically. An existing `target` must contain `marker` and no user changes."""
    if target.is_file() or (target.exists() and any(target.iterdir())):
        _check_replaceable(target, marker)
    with write_atomically(target, directory=True) as staging:
        _write_layout(staging, layout)
        (staging / WRITTEN_FILES_MANIFEST).write_text("".join(f"{line}\n" for line in _digest_files(staging).values()))


def _check_replaceable(target: Path, marker: str) -> None:
    """Raise `InputError` unless `target` holds `marker` and no file that was added or edited after writing."""
    if not (target / marker).is_file():
        raise InputError(f"{target}: exists and holds no {marker}, so it is not replaced")
    manifest = target / WRITTEN_FILES_MANIFEST
    written = set(read_bounded_text(manifest, MAX_FILE_BYTES).split()) if manifest.is_file() else set()
    if changed := next((name for name, digest in _digest_files(target).items() if digest not in written), None):
        raise InputError(f"{target}: not replaced, as {changed} was added or edited; move it or choose another --out")


def _digest_files(root: Path) -> dict[str, str]:
    """Return a digest of the name and content of each file under `root`."""
    files = exclude_paths(list_files(root), WRITTEN_FILES_MANIFEST)
    hashes = {
        name: _compute_fingerprint(path) for name, path in files.items() if IGNORED_NAMES.isdisjoint(name.split("/"))
    }
    return {name: compute_digest(name, content)[:16] for name, content in hashes.items() if content}


def _write_layout(root: Path, layout: FileLayout) -> None:
    for name, source in layout.items():
        if isinstance(source, Path):
            target = resolve_within_root(root, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink() or source.is_file():
                shutil.copy2(source, target, follow_symlinks=False)
            elif source.is_dir():
                target.mkdir(exist_ok=True)
    write_files(root, {name: text for name, text in layout.items() if isinstance(text, str)})


def _compute_fingerprint(content: str | Path) -> object:
    """Return the SHA-256 of text, a file's execute bits and SHA-256, a symlink's target, or else None."""
    if isinstance(content, str):
        return compute_sha256(content)
    if content.is_symlink():
        return ["link", str(content.readlink())]
    if not content.is_file():
        return None
    with content.open("rb") as file:
        return [content.stat().st_mode & 0o111, hashlib.file_digest(file, "sha256").hexdigest()]
