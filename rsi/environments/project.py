"""Splits a repository into the package, which an agent sees, and the tests, which are hidden from it."""

import io
import re
import tokenize
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from rsi.core.errors import InputError
from rsi.core.files import format_validation_error
from rsi.environments.checkout import SOURCE_DIRECTORY_NAMES, Checkout
from rsi.environments.package_metadata import read_metadata_text, read_name_and_version
from rsi.environments.secret_scan import UNTRACKED, detect_secret
from rsi.programs.python_modules import MINED, Import, PythonModule

MAX_FILES = 50_000
MAX_PACKAGE_BYTES = 50_000_000  # every task holds a copy
NON_PACKAGE = re.compile(r"docs?|examples?|scripts|tools|bench\w*|ci\w{0,6}|build|dist|requirements|notebooks|\w*\W.*")
EXCLUDED_MODULES = {"setup.py", "noxfile.py", "versioneer.py", "manage.py"}
# Build artifacts and backup files, which may hold a copy of the reference.
ARTIFACT_NAME = re.compile(r"\..*|__pycache__|node_modules|.*(\.(py[cod]|so|orig|rej|bak|swp|patch|diff|egg-info)|~)")
TEST_FILE = re.compile(r"test_.*\.py|.*_tests?\.py|tests\.py|conftest\.py")


class _ProjectTable(BaseModel):
    dynamic: list[str] = []
    extras: dict[str, list[Any]] = Field({}, alias="optional-dependencies")


class _ToolTable(BaseModel):
    poetry: dict[str, Any] = {}


class _Pyproject(BaseModel):
    """The shape of the tables that the miner reads."""

    project: _ProjectTable | None = None
    tool: _ToolTable | None = None
    groups: dict[str, list[Any]] = Field({}, alias="dependency-groups")


@dataclass
class PythonProject:
    name: str
    version: str
    checkout: Checkout
    pyproject: dict[str, Any]
    modules: list[PythonModule] = field(default_factory=list)  # paths start at the import root, without `src/`
    tests: list[PythonModule] = field(default_factory=list)  # and other modules that stay out of the workspace
    files: dict[str, str] = field(default_factory=dict)  # the workspace's text files
    data_files: dict[str, Path] = field(default_factory=dict)  # the workspace's other files
    unreadable: dict[str, str] = field(default_factory=dict)  # path to reason
    withheld: dict[str, str] = field(default_factory=dict)  # path from the checkout's root to reason


def read_project(checkout: Checkout) -> PythonProject:
    """Collect the modules, tests and data files of `checkout`, withholding untracked files and secrets."""
    pyproject = _read_pyproject(checkout)
    name, version = read_name_and_version(checkout.root, pyproject)
    name = re.sub(r"[^a-z0-9]+", "-", (name or checkout.name).lower()).strip("-")
    project = PythonProject(name or "project", version or "0", checkout, pyproject)
    package_bytes = 0
    for path, file, is_test in _classify_files(checkout.root):
        if checkout.tracked is not None and file not in checkout.tracked:
            if file in checkout.untracked:
                project.withheld[file.relative_to(checkout.root).as_posix()] = UNTRACKED
            continue
        if is_test and not path.endswith(".py"):
            continue
        package_bytes += file.stat().st_size if not is_test else 0
        if package_bytes > MAX_PACKAGE_BYTES:
            raise InputError(f"{checkout.origin}: its packages are larger than {MAX_PACKAGE_BYTES:,} bytes")
        if reason := detect_secret(file):
            project.withheld[file.relative_to(checkout.root).as_posix()] = reason
        elif path.endswith(".py"):
            _add_module(project, path, file, is_test)
        else:
            project.data_files[path] = file
    _include_imported_tests(project)
    if not project.files:
        example = next((f"; {path} is withheld: {reason}" for path, reason in project.withheld.items()), "")
        raise InputError(f"{checkout.origin}: holds no Python package or module{example}")
    project.files = _generate_install_files(project) | project.files
    return project


def _read_pyproject(checkout: Checkout) -> dict[str, Any]:
    pyproject: dict[str, Any] = {}
    with suppress(OSError, ValueError):  # pip reports an invalid file
        pyproject = tomllib.loads(read_metadata_text(checkout.root / "pyproject.toml"))
    try:
        _Pyproject.model_validate(pyproject)
    except ValidationError as error:
        raise InputError(f"{checkout.origin}: pyproject.toml: {format_validation_error(error)}") from error
    return pyproject


def iterate_source_files(root: Path) -> Iterator[Path]:
    """Yield the files under `root`, except links, hidden files, virtual environments, mined tasks and artifacts."""
    file_count = 0
    for parent, directories, names in root.walk():
        directories[:] = sorted(name for name in directories if not _is_excluded_directory(parent / name))
        if (file_count := file_count + len(names)) > MAX_FILES:
            raise InputError(f"{root}: more than the limit of {MAX_FILES:,} files")
        files = (parent / name for name in sorted(names) if name.isprintable() and not ARTIFACT_NAME.fullmatch(name))
        yield from (file for file in files if file.is_file() and not file.is_symlink())


def _is_excluded_directory(directory: Path) -> bool:
    markers = ("pyvenv.cfg", "conda-meta", "task.toml", ".mining")
    return bool(ARTIFACT_NAME.fullmatch(directory.name)) or any((directory / marker).exists() for marker in markers)


def _classify_files(root: Path) -> Iterator[tuple[str, Path, bool]]:
    """Yield each file's path from the import root, the file, and whether it belongs to the tests."""
    base = root.parent if (root / "__init__.py").exists() and root.name.isidentifier() else root
    entries = {}
    for file in iterate_source_files(root):
        parts = file.relative_to(base).parts
        entries[parts[parts[0] in SOURCE_DIRECTORY_NAMES and not (base / parts[0] / "__init__.py").exists() :]] = file
    code_roots = {parts[0] for parts in entries if parts[-1].endswith(".py")}
    test_parents = {parts[:end] for parts in entries if TEST_FILE.fullmatch(parts[-1]) for end in range(len(parts))}
    for parts, file in entries.items():
        prefixes = [parts[: index + 1] for index, part in enumerate(parts[:-1]) if part in ("tests", "test", "testing")]
        in_test_directory = any(prefix in test_parents or prefix[-1] == "tests" for prefix in prefixes)
        if len(parts) == 1:
            is_included = parts[0].endswith(".py") and parts[0][:-3].isidentifier() and parts[0] not in EXCLUDED_MODULES
        else:
            is_included = parts[0] in code_roots and not NON_PACKAGE.fullmatch(parts[0])
        if is_included:
            yield "/".join(parts), file, in_test_directory or bool(TEST_FILE.fullmatch(parts[-1]))


def _add_module(project: PythonProject, path: str, file: Path, is_test: bool) -> None:
    """Decode and parse `file` into `project`; record a failure in `project.unreadable`."""
    try:
        data = file.read_bytes()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data.replace(b"\r", b"\n")).readline)
        source = io.TextIOWrapper(io.BytesIO(data), encoding).read()
        if not encoding.startswith("utf-8"):  # the task holds it as UTF-8
            source = re.sub(r"(#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", source, count=1)
        if not is_test and "\0" not in source:
            project.files[path] = source
        module = PythonModule(path, source)
        _ = module.tree
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        project.unreadable[path] = f"{type(error).__name__}: {error}".replace(MINED, "")
    else:
        (project.tests if is_test else project.modules).append(module)


def _include_imported_tests(project: PythonProject) -> None:
    """Move each test-named module that the package imports into the package."""
    tests = {module.name: module for module in project.tests}
    for module in project.modules:  # the loop appends to this list
        for node in module.top_level:
            if isinstance(node, Import):
                for name in (module.resolve_import(node), f"{module.resolve_import(node)}.{node.names[0].name}"):
                    if imported := tests.pop(name, None):
                        project.modules.append(imported)
                        project.files[imported.path] = imported.source
    project.tests = [module for module in project.tests if module.path not in project.files]


def _generate_install_files(project: PythonProject) -> dict[str, str]:
    """Return the files that installation would add: the metadata, and a module that holds the version."""
    name, version = project.name, project.version
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {f"{name.replace('-', '_')}-{re.sub(r'[^A-Za-z0-9.]', '_', version)}.dist-info/METADATA": metadata}
    pattern = r"""(?m)^\s*(?:[\w.]+\.)?(?:version[-_]file|write_to)\s*=\s*["'](?:src/)?(\w[\w/]*\.py)["']"""
    for path in re.findall(pattern, read_metadata_text(project.checkout.root / "pyproject.toml")):
        files[path] = f"__version__ = version = {version!r}\n__version_tuple__ = version_tuple = (0,)\n"
    return files
