"""Finds the requirements of a repository's code and tests. The repository itself is never installed."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.core.files import write_text_atomically
from rsi.core.frozen_model import compute_digest
from rsi.core.paths import get_cache_directory
from rsi.environments.package_metadata import read_metadata_text
from rsi.environments.project import PythonProject, iterate_source_files
from rsi.programs.python_modules import Import, iterate_scope_statements
from rsi.sandbox.local import find_pip_directory
from rsi.sandbox.protocol import Environment, PythonCommand, ResolvingSandbox, Sandbox, SandboxJob
from rsi.tasks.formats.task_directories import cache_directory

EXCLUDED_PACKAGES = re.compile(r"pytest|coverage|hypothesis|pip|setuptools|mypy|pyright|sphinx")
MAX_BUILD_FILE_BYTES = 5_000_000  # no build needs a larger file to report its dependencies
IMPORT_NAMES = {"attrs": "attr", "beautifulsoup4": "bs4", "pillow": "pil", "scikit_learn": "sklearn"}


def build_environment(sandbox: ResolvingSandbox, project: PythonProject, extra: tuple[str, ...]) -> Environment:
    """Prepare the environment, without test-only packages if they do not install. Raise EnvironmentSetupError."""
    assets = cache_directory(project.data_files) if project.data_files else None
    # Our sandboxes have no pip, but the image of a Harbor task has, with its copies of other packages.
    is_vendored = (find_pip_directory() / "_vendor" / project.name.replace("-", "_")).is_dir()
    python = get_default_python(sandbox)
    create_environment = partial(Environment, python=python, assets=assets, without=("pip",) if is_vendored else ())
    required = _resolve_dependencies(sandbox, project, python) + extra
    required_names = set(map(_get_package_name, (*required, project.name)))
    optional = tuple(line for name, line in _select_test_requirements(project) if name not in required_names)
    with suppress(EnvironmentSetupError):
        sandbox.prepare(environment := create_environment(requirements=required + optional))
        return environment
    sandbox.prepare(environment := create_environment(requirements=required))
    return environment


def get_default_python(sandbox: Sandbox) -> str:
    """Return the major.minor version on which `sandbox` runs an environment that names none."""
    command = PythonCommand(code="import sysconfig; print(sysconfig.get_python_version())")
    result = sandbox.run(SandboxJob(environment=Environment(), command=command))
    if result.exit_code != 0:
        raise InfrastructureError(f"the {sandbox.name} sandbox cannot report its Python version: {result.output}")
    return result.output.strip()


def _resolve_dependencies(sandbox: ResolvingSandbox, project: PythonProject, python: str) -> tuple[str, ...]:
    """Return the runtime requirements, resolved in `sandbox`, or from requirements.txt if there is no build file."""
    root, declared = project.checkout.root, project.pyproject.get("project")
    if declared and not declared.get("dependencies") and "dependencies" not in declared.get("dynamic", ()):
        return ()
    if not (declared or "build-system" in project.pyproject or (root / "setup.py").exists()):
        return tuple(_filter_index_requirements(read_metadata_text(root / "requirements.txt").split("\n")))
    build_files = (file for file in iterate_source_files(root) if file.stat().st_size < MAX_BUILD_FILE_BYTES)
    snapshot = cache_directory({file.relative_to(root).as_posix(): file for file in build_files})
    # Cached, so that a resumed run has the same versions.
    lock_file = get_cache_directory() / "requirements" / f"{compute_digest(sandbox.name, python, snapshot)}.txt"
    if not lock_file.exists():
        write_text_atomically(lock_file, "\n".join(sandbox.resolve(snapshot)))
    return tuple(lock_file.read_text(encoding="utf-8").splitlines())


def _select_test_requirements(project: PythonProject) -> list[tuple[str, str]]:
    """Return (name, requirement) for each declared and imported package. An undeclared name could be anyone's."""
    imported = {
        module.resolve_import(node).partition(".")[0].lower()
        for module in project.modules + project.tests
        for statement in module.top_level
        for node in iterate_scope_statements([statement])
        if isinstance(node, Import)
        and not (isinstance(statement, ast.If) and "TYPE_CHECKING" in ast.unparse(statement.test))
    }
    imported |= {name for test in project.tests for name in re.findall(r"importorskip\(.(\w+)", test.source)}
    selected: dict[str, str] = {}
    for requirement in _filter_index_requirements(_iterate_declared_requirements(project)):
        name = _get_package_name(requirement)
        import_names = {name, name.removeprefix("python_"), name.removeprefix("py"), IMPORT_NAMES.get(name)}
        if import_names & imported and not EXCLUDED_PACKAGES.match(name):
            selected.setdefault(name, requirement)
    return sorted(selected.items(), key=lambda item: item[1])


def _iterate_declared_requirements(project: PythonProject) -> Iterator[str]:
    """Yield the raw lines of the extras, dependency groups, PKG-INFO requirements and requirements files."""
    root, pyproject = project.checkout.root, project.pyproject
    for groups in (pyproject.get("project", {}).get("optional-dependencies"), pyproject.get("dependency-groups")):
        yield from (line for group in (groups or {}).values() for line in group if isinstance(line, str))
    yield from re.findall(r"(?m)^Requires-Dist: ([^;\n]+)", read_metadata_text(root / "PKG-INFO"))
    for pattern in ("*requirements*.txt", "requirements/*.in", "requirements/*.txt", "tests/requirements*.txt"):
        yield from (line for file in sorted(root.glob(pattern)) for line in read_metadata_text(file).split("\n"))


def _filter_index_requirements(lines: Iterable[str]) -> list[str]:
    """Return the requirements that name a package on the index. URLs and pip options are not followed."""
    stripped_lines = (re.split(r"#|\\| --", line)[0].strip() for line in lines)
    return [line for line in stripped_lines if (requirement := _parse_requirement(line)) and not requirement.url]


def _parse_requirement(line: str) -> Requirement | None:
    with suppress(InvalidRequirement):
        return Requirement(line)
    return None


def _get_package_name(line: str) -> str:
    return canonicalize_name(requirement.name if (requirement := _parse_requirement(line)) else line).replace("-", "_")
