"""Writing, reading and removing a job's files."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import tarfile
from collections.abc import Iterator

MAX_FILE_BYTES = 16_000_000
MAX_CHANGED_BYTES = 32_000_000
CACHE_DIRECTORIES = {"__pycache__", ".pytest_cache"}
UNTRACKED_DIRECTORIES = CACHE_DIRECTORIES | {".git"}


def is_tracked(name: str) -> bool:
    return UNTRACKED_DIRECTORIES.isdisjoint(name.split("/"))


def write_files(root: str, files: dict[str, bytes | None]) -> None:
    """Write `files` under `root`, replacing any existing entry, so that no write follows a symlink."""
    created = {""}
    for name, data in files.items():
        path = f"{root}/{name}"
        if data is None:
            if _is_inside(root, os.path.dirname(path)):
                remove_path(path)
            continue
        _create_directory(root, name.rpartition("/")[0], created)
        mode = 0o755 if data.startswith(b"#!") else 0o644
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(path, flags, mode)
        except FileExistsError:
            mode |= 0o111 if os.access(path, os.X_OK) else 0
            remove_path(path)
            descriptor = os.open(path, flags, mode)
        with open(descriptor, "wb", buffering=0) as file:
            while data:
                data = data[file.write(data) :]


def extract_archive(root: str, archive: bytes) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        tar.extraction_filter = lambda member, _: member  # created by this package, without following symlinks
        tar.extractall(root)


def create_archive(root: str) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name in sorted(os.listdir(root)):
            with contextlib.suppress(PermissionError):
                tar.add(f"{root}/{name}", name)
    return buffer.getvalue()


def read_file(path: str, roots: list[str]) -> bytes | None:
    """Return the content of `path` if it is a regular file of bounded size that resolves under one of `roots`."""
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        is_readable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES
        if is_readable and any(_is_inside(root, path) for root in roots):
            with open(path, "rb") as file:
                return file.read()
    return None


def stat_files(root: str) -> dict[str, tuple[int, int]]:
    """Return the size and hash of each file under `root`, for `find_changes`."""
    return {name: (len(data), hash(data)) for name, data in _iterate_files(root)}


def find_changes(root: str, before: dict[str, tuple[int, int]]) -> dict[str, str | None]:
    changes: dict[str, str | None] = {name: None for name in before if not os.path.lexists(f"{root}/{name}")}
    remaining_bytes = MAX_CHANGED_BYTES
    for name, data in _iterate_files(root):
        if before.get(name) != (len(data), hash(data)) and b"\0" not in data and len(data) <= remaining_bytes:
            with contextlib.suppress(UnicodeError):
                name.encode()
                changes[name] = data.decode()
                remaining_bytes -= len(data)
    return changes


def clear_directory(root: str) -> None:
    os.chmod(root, 0o755)
    for name in os.listdir(root):
        remove_path(f"{root}/{name}")


def remove_path(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (IsADirectoryError, PermissionError):  # macOS raises the latter for a directory
        clear_directory(path)
        os.rmdir(path)


def _create_directory(root: str, name: str, created: set[str]) -> None:
    if name in created:
        return
    _create_directory(root, name.rpartition("/")[0], created)
    path = f"{root}/{name}"
    if os.path.islink(path) or not os.path.isdir(path):
        remove_path(path)
        os.mkdir(path)
    created.add(name)


def _is_inside(root: str, path: str) -> bool:
    return (os.path.realpath(path) + "/").startswith(root + "/")


def _iterate_files(root: str) -> Iterator[tuple[str, bytes]]:
    for parent, directories, names in os.walk(root):
        directories[:] = sorted(set(directories) - UNTRACKED_DIRECTORIES)
        for name in sorted(names):
            if (data := read_file(f"{parent}/{name}", [root])) is not None:
                yield f"{parent}/{name}"[len(root) + 1 :], data
