"""Reading, writing and archiving host directories, never through a symlink or `..`."""

import hashlib
import io
import stat
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error, read_bounded_text
from rsi.core.frozen_model import compute_digest
from rsi.sandbox.protocol import DirectorySnapshot, FileContents
from rsi.sandbox.worker.filesystem import CACHE_DIRECTORIES

MAX_TEXT_BYTES = 64_000_000
IGNORED_NAMES = CACHE_DIRECTORIES | {".DS_Store"}
_FILES_ADAPTER = TypeAdapter(FileContents)
type ArchivePart = tuple[str, DirectorySnapshot | FileContents]  # a directory and its content


def snapshot_directory(path: Path) -> DirectorySnapshot:
    """Digest the names, bytes and executable bits under `path`. A symlink contributes its target's name."""
    entries = [(name, _describe_entry(entry)) for name, entry in _walk_sorted(path)]
    return DirectorySnapshot(path=path.resolve(), content=compute_digest(entries))


def read_files(path: Path) -> FileContents:
    """Return the text of every file under `path`, except caches."""
    files, size = {}, 0
    for name, entry in _walk_sorted(path):
        if IGNORED_NAMES.intersection(name.split("/")):
            continue
        status = entry.lstat()
        if stat.S_ISDIR(status.st_mode):
            continue
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{entry}: a link or special file; replace it with a plain file")
        size += status.st_size
        if size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES:,} bytes")
        files[name] = read_bounded_text(entry, MAX_TEXT_BYTES)
    return files


def write_files(path: Path, files: FileContents) -> None:
    try:
        files = _FILES_ADAPTER.validate_python(files)
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error)}") from error
    for name in files:
        for part in (Path(name), *Path(name).parents[:-1]):
            if (path / part).is_symlink():
                raise InputError(f"{path / part}: is a link, and nothing is written through one")
    path.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text, encoding="utf-8", newline="")


def create_archive(*parts: ArchivePart) -> bytes:
    """Return a tar archive with each content under its directory, without owners. Symlinks are preserved."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for directory, source in parts:
            if isinstance(source, DirectorySnapshot):
                for name, entry in _walk_sorted(source.path):
                    tar.add(entry, f"{directory}/{name}", recursive=False, filter=_reset_owner_and_mtime)
                continue
            for name, text in source.items():
                data = encode_text(text)
                member = tarfile.TarInfo(f"{directory}/{name}".lstrip("/"))
                member.size, member.mode = len(data), 0o755 if text.startswith("#!") else 0o644
                tar.addfile(_reset_owner_and_mtime(member), io.BytesIO(data))
    return buffer.getvalue()


def encode_text(text: str) -> bytes:
    """Return `text` as UTF-8, replacing lone surrogates."""
    # A model's JSON can hold half of a surrogate pair.
    return text.encode(errors="replace")


def _reset_owner_and_mtime(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mtime = int(time.time())  # or `make` would take a changed file for older than what was built from it
    return member


def _walk_sorted(root: Path) -> Iterator[tuple[str, Path]]:
    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, directories, files in root.walk(on_error=raise_error):
        directories.sort()
        for name in sorted(directories + files):
            entry = parent / name
            yield entry.relative_to(root).as_posix(), entry


def _describe_entry(entry: Path) -> tuple[str, str]:
    """Return the entry's type with its SHA-256 digest or symlink target."""
    mode = entry.lstat().st_mode
    if stat.S_ISLNK(mode):
        return "link", str(entry.readlink())
    if stat.S_ISDIR(mode):
        return "folder", ""
    if not stat.S_ISREG(mode):
        raise InputError(f"{entry}: a pipe, socket or device, which cannot be copied")
    try:
        with entry.open("rb") as file:
            return "program" if mode & stat.S_IXUSR else "file", hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{entry}: {error.strerror}") from error
