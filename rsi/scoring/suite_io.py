"""Suites on disk: DIR/<task id with / as __>/agent-tests/."""

import re
from collections.abc import Iterator
from pathlib import Path

from rsi.core.errors import InputError
from rsi.core.files import read_bounded_text, write_atomically
from rsi.sandbox.directories import write_files
from rsi.tasks.suite import SUITE_DIRECTORY, Suite
from rsi.tasks.task_ids import get_directory_name

MAX_BYTES = 8_000_000
MAX_FILES = 1000
# Artifacts of test runs, editors and file managers.
_IGNORED_NAME = re.compile(
    r"__pycache__|__MACOSX|\.(git|DS_Store|coverage|hypothesis|(pytest|mypy|ruff)_cache)|Thumbs\.db|\._.*"
    r"|.*\.(pyc|class|o|swp)"
)


def get_suite_directory(directory: Path, task_id: str) -> Path:
    try:
        return directory / get_directory_name(task_id) / SUITE_DIRECTORY
    except ValueError as error:
        raise InputError(f"{directory}: {error}") from error


def read_suite(directory: Path, task_id: str) -> Suite | None:
    """Return the suite of `task_id`, or None if absent. Raises InputError rather than return a partial suite."""
    root = get_suite_directory(directory, task_id)
    if not root.is_dir():
        return None
    files: dict[str, str] = {}
    size = 0
    for path in _walk_suite_files(root):
        size += path.stat().st_size
        if size > MAX_BYTES or len(files) == MAX_FILES:
            raise InputError(f"{root}: larger than the limit of {MAX_FILES:,} files and {MAX_BYTES:,} bytes")
        text = read_bounded_text(path, MAX_BYTES)
        # Bash accepts neither CRLF nor a byte-order mark. In a fixture, either may be what is being tested.
        files[path.relative_to(root).as_posix()] = text if path.suffix == ".sh" else path.read_bytes().decode()
    return Suite.from_files(files)


def _walk_suite_files(root: Path) -> Iterator[Path]:
    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    # Whoever wrote the suite could link to the hidden tests, or to any file of this machine.
    real_root = root.parent.resolve() / SUITE_DIRECTORY
    if root.is_symlink():
        raise InputError(f"{root}: is a link; copy the suite here instead")
    for parent, directories, names in root.walk(on_error=raise_input_error):  # `names` includes symlinks to directories
        directories[:] = sorted(name for name in directories if not _IGNORED_NAME.fullmatch(name))
        for path in (parent / name for name in sorted(names) if not _IGNORED_NAME.fullmatch(name)):
            if not (path.is_file() and path.resolve().is_relative_to(real_root)):
                raise InputError(f"{path}: is neither a file nor a link to a file of the same suite; copy it instead")
            yield path


def write_suite(directory: Path, task_id: str, suite: Suite) -> Path:
    """Write `suite` under `directory` and return its own directory."""
    return replace_suite(get_suite_directory(directory, task_id), suite)


def replace_suite(root: Path, suite: Suite) -> Path:
    """Replace `root` atomically, so that no test of an earlier suite remains."""
    with write_atomically(root, directory=True) as staging:
        write_files(staging, suite.files)
    return root
