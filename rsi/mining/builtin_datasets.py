"""The built-in tasks, which are mined from pinned releases on first use and then cached."""

import sys
from functools import partial
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from rsi.core.errors import InfrastructureError, InputError
from rsi.core.files import write_text_atomically
from rsi.core.frozen_model import compute_digest
from rsi.core.paths import get_cache_directory
from rsi.core.threads import ProgressCallback, map_in_threads
from rsi.environments.checkout import open_checkout
from rsi.mining.checkpoints import MINER_VERSION
from rsi.mining.download import download_sdist
from rsi.mining.functions.batching import map_in_batches
from rsi.mining.functions.instrumentation_client import InstrumentationClient
from rsi.mining.functions.pipeline import MineSettings, mine_functions
from rsi.mining.functions.single_file_tasks import build_single_file_task, create_single_file_candidates
from rsi.mining.functions.task_candidate import TaskCandidate
from rsi.mining.functions.verifier_builder import build_verifiers
from rsi.programs.python_modules import PythonModule
from rsi.sandbox.factory import INSTALL_ADVICE
from rsi.sandbox.protocol import Environment, ResolvingSandbox, Sandbox
from rsi.scoring.controls import add_controls
from rsi.tasks.load import load_tasks
from rsi.tasks.task import Task

FULL_PACKAGES = {
    "boltons": "26.2.0",
    "click": "8.5.1",
    "flask": "3.1.3",
    "humanize": "4.17.0",
    "inflection": "0.6.1",
    "itsdangerous": "2.2.0",
    "markupsafe": "3.0.4",
    "more-itertools": "11.2.1",
    "packaging": "26.4",
    "python-dateutil": "4.0.0",
    "starlette": "1.11.2",
    "toolz": "1.2.0",
}
DEMO_PACKAGES = {name: FULL_PACKAGES[name] for name in ("boltons", "inflection", "more-itertools", "toolz")}
DEMO_TASK_COUNT = 150
MIN_INVALID_PROGRAMS = 3
_TASK_LIST = TypeAdapter(list[Task])


def load_builtin_tasks(name: str, sandbox: ResolvingSandbox, progress: ProgressCallback | None = None) -> list[Task]:
    """Return the dataset `name`. While it is mined, `progress` counts functions for "demo" and packages for "full"."""
    if name not in ("demo", "full"):
        raise InputError(f"no built-in tasks are called {name!r}; there are 'demo' and 'full'")
    packages = DEMO_PACKAGES if name == "demo" else FULL_PACKAGES
    digest = compute_digest(MINER_VERSION, packages, sys.version_info[:2])
    cache_path = get_cache_directory() / "builtin" / f"{name}-{digest[:12]}"
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_path.with_suffix(".lock")):
        if name == "demo":
            return _load_or_mine_demo_tasks(cache_path.with_suffix(".json"), sandbox, progress)
        return _load_full_tasks(cache_path, sandbox, progress)


def _load_full_tasks(directory: Path, sandbox: ResolvingSandbox, progress: ProgressCallback | None) -> list[Task]:
    """Mine the `FULL_PACKAGES` that are not yet in `directory`, then load all of its tasks."""
    if sandbox.name == "process":
        raise InputError(f"tasks=full runs the packages' own tests, which needs a sandbox. {INSTALL_ADVICE}")
    for index, (name, version) in enumerate(FULL_PACKAGES.items()):
        if not (marker_file := directory / f".{name}.done").exists():
            if progress:
                progress(index, len(FULL_PACKAGES))
            report = mine_functions(download_sdist(name, version), directory, sandbox, MineSettings())
            if not report.tasks:
                raise InfrastructureError(f"{name} {version} gave no tasks; the reasons are in {report.logs}")
            write_text_atomically(marker_file, "")
    return load_tasks(directory).tasks


def _load_or_mine_demo_tasks(file: Path, sandbox: Sandbox, progress: ProgressCallback | None) -> list[Task]:
    if not file.exists():
        write_text_atomically(file, _TASK_LIST.dump_json(_mine_demo_tasks(sandbox, progress)).decode())
    return _TASK_LIST.validate_json(file.read_bytes())


def _mine_demo_tasks(sandbox: Sandbox, progress: ProgressCallback | None) -> list[Task]:
    entries = [
        (name, *pair)
        for name, version in DEMO_PACKAGES.items()
        for pair in create_single_file_candidates(_read_modules(name, version))
    ]

    def build_batch(candidates: list[TaskCandidate]) -> None:
        files = {candidate.function.module.path: candidate.function.module.source for candidate in candidates}
        build_verifiers(InstrumentationClient(sandbox, Environment(), {**files}), candidates, "auto", seed=0)

    map_in_batches(build_batch, [candidate for _, _, candidate in entries], sandbox.workers, progress)
    usable = [entry for entry in entries if not entry[2].skipped and len(entry[2].panel) >= MIN_INVALID_PROGRAMS]
    selected = sorted(usable, key=lambda entry: _get_rank_key(entry[2]))[:DEMO_TASK_COUNT]
    tasks = sorted((build_single_file_task(*entry) for entry in selected), key=lambda task: task.id)
    return map_in_threads(partial(add_controls, sandbox), tasks, sandbox.workers)


def _get_rank_key(candidate: TaskCandidate) -> tuple[bool, int, int, str]:
    tie_breaker = compute_digest(candidate.function.key)
    return "bugfix" not in candidate.initial, -len(candidate.examples[:5]), -len(candidate.panel), tie_breaker


def _read_modules(name: str, version: str) -> dict[str, PythonModule]:
    """Download a package's source distribution and return the modules in its top directory, by name."""
    with open_checkout(download_sdist(name, version)) as checkout:
        paths = sorted((checkout.root / name.replace("-", "_")).glob("*.py"))
        modules = [PythonModule(path.relative_to(checkout.root).as_posix(), path.read_text("utf-8")) for path in paths]
    return {module.name: module for module in modules}
