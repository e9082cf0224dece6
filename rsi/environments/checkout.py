"""Opens a directory, a source distribution or a git URL as local files. None of their code is run."""

import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rsi.core.errors import InputError
from rsi.core.git import list_tracked_files, list_untracked_files, run_git, strip_credentials

MAX_UNPACKED_BYTES = 1_000_000_000
SOURCE_DIRECTORY_NAMES = ("src", "lib", "python")
GIT_URL = re.compile(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
# The address of a branch's page on GitHub or GitLab.
BRANCH_PAGE = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/tree/(.+)")


@dataclass(frozen=True)
class Checkout:
    root: Path
    name: str
    origin: str  # without credentials, and without local directory names
    address: str  # distinguishes repositories with the same name; independent of their content
    commit: str | None = None
    tracked: frozenset[Path] | None = None  # None unless `root` is in a git working copy
    untracked: frozenset[Path] = frozenset()  # without the files that git ignores


@contextmanager
def open_checkout(source: str | Path, revision: str | None = None) -> Iterator[Checkout]:
    """Yield a checkout of a directory, archive or git repository; a temporary copy is deleted on exit."""
    path = Path(source)
    is_git = bool(GIT_URL.match(str(source))) or ((path / "HEAD").is_file() and (path / "objects").is_dir())
    with tempfile.TemporaryDirectory(prefix="rsi-source-") as staging_directory:
        if is_git or (revision and path.is_dir()):
            yield _clone_repository(str(source), revision, Path(staging_directory))
        elif path.is_dir():
            root = path.resolve()
            name = root.parent.name if root.name in SOURCE_DIRECTORY_NAMES else root.name
            yield Checkout(root, name, root.name, root.as_uri(), **_read_git_index(root))
        elif path.is_file():
            name = re.sub(r"(-\d.*|\.(tar.*|tgz|zip))$", "", path.name)
            root = _unpack_archive(path, Path(staging_directory))
            yield Checkout(root, name, path.name, (path.resolve().parent / name).as_uri())
        else:
            raise InputError(f"{source}: no such directory or archive, and not a git URL")


def _read_git_index(root: Path) -> dict[str, Any]:
    """Return a Checkout's `tracked` and `untracked` fields. Raise InputError if git cannot read the working copy."""
    if not any((directory / ".git").exists() for directory in (root, *root.parents)):
        return {}
    if not (tracked := list_tracked_files(root)):
        with suppress(InputError):  # check-ignore fails unless the path is ignored
            run_git(root, "check-ignore", "--quiet", ".")
            return {}  # an ignored directory, such as site-packages, is no part of the enclosing repository
        raise InputError(f"{root}: git tracks no file here, and only tracked files are mined; run `git add` first")
    return {
        "tracked": frozenset(root / name for name in tracked),
        "untracked": frozenset(root / name for name in list_untracked_files(root)),
    }


def _unpack_archive(archive: Path, target: Path) -> Path:
    """Extract `archive` into `target`; return its only entry if that is a directory, otherwise `target`."""
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zip_file:
                _check_size(archive, sum(member.file_size for member in zip_file.infolist()))
                zip_file.extractall(target)
        else:
            with tarfile.open(archive) as tar_file:
                size = 0
                for member in tar_file:
                    _check_size(archive, size := size + member.size + 4096)
                    if member.isfile():
                        tar_file.extract(member, target, filter="data")
    except (OSError, EOFError, RuntimeError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{archive}: not a usable tar or zip archive ({cause})") from error
    entries = list(target.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else target


def _check_size(archive: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(f"{archive}: unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")


def parse_repository_url(url: str) -> tuple[str, str | None]:
    """Return the URL to clone, and the branch if `url` names one."""
    url = url.removeprefix("git+").rstrip("/")
    page = BRANCH_PAGE.fullmatch(url)
    return (page[1], page[2]) if page else (url, None)


def _clone_repository(source: str, revision: str | None, target: Path) -> Checkout:
    url, branch = parse_repository_url(source) if GIT_URL.match(source) else (Path(source).resolve().as_uri(), None)
    redacted_url = strip_credentials(url)
    git = partial(run_git, target, label=f"{redacted_url}: cannot be cloned")
    git("init", "--quiet")
    git("fetch", "--quiet", "--depth=1", "--", url, revision or branch or "HEAD")
    git("checkout", "--quiet", "FETCH_HEAD")
    address = redacted_url.removesuffix("/.git").removesuffix(".git")
    name, commit = re.split("[/:]", address)[-1], git("rev-parse", "HEAD")
    return Checkout(target, name, name if url.startswith("file:") else redacted_url, address, commit)
