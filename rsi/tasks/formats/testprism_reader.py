"""Reading a TestPrism dataset: task directories, their patch sets, and which of them are its test tasks."""

import os
import posixpath
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, RootModel

from rsi.core.errors import InputError
from rsi.sandbox.protocol import DirectorySnapshot, Environment, RelativePath, Script, ShellCommand
from rsi.tasks.formats.docker_compose import COMPOSE_FILE, ComposeFile
from rsi.tasks.formats.file_layouts import TaskLabels
from rsi.tasks.formats.file_reading import read_exact_text, read_model, read_normalized_text, resolve_within_root
from rsi.tasks.formats.harbor_schema import Seconds
from rsi.tasks.formats.language import detect_patch_language
from rsi.tasks.formats.task_directories import cache_directory, compute_sha256, exclude_paths, list_files
from rsi.tasks.task import OUTPUT_RULES, PanelProgram, SourceSpan, Task, UnsupportedTaskError, Verifier
from rsi.tasks.view import Program, TaskView

CONFIG_FILE, MANIFEST_FILE, SELECTION_FILE = "task.yaml", "manifest.json", "benchmark300.json"
TASKS_DIRECTORY, PATCH_SETS_DIRECTORY = "verified_tasks", "patch_sets"
RUNNER_SCRIPT = "run-tests.sh"
RUN_VERIFIER = ShellCommand(command=f'bash "$TEST_DIR/{RUNNER_SCRIPT}"')
PARSERS = {rule.removesuffix("_output"): rule for rule in OUTPUT_RULES}
HIDDEN_PATHS = (CONFIG_FILE, RUNNER_SCRIPT, "tests", "solution.sh", "solution.yaml")
MIN_SCRIPT_SECONDS = 1800
HARNESS_VARIABLES = {
    "T_BENCH_TEST_DIR": "/tests",
    "T_BENCH_CONTAINER_LOGS_PATH": "/logs",
    "T_BENCH_CONTAINER_AGENT_LOGS_PATH": "/agent-logs",
}
# The harness adds these two programs to every image, and candidates and verifiers depend on them.
ADD_GIT_AND_PATCH = """
USER root
RUN (command -v git && command -v patch) || (apt-get update && apt-get install -y git patch) \\
    || apk add git patch || dnf install -y git patch || true
"""


class EntryPointSpan(BaseModel):
    path: RelativePath
    start_line: int
    end_line: int


class EntryInferences(BaseModel):
    language: str | None = None
    entries: list[EntryPointSpan] = []


class TaskConfig(BaseModel):
    instruction: str
    parser_name: str = "pytest"
    workdir: str | None = None
    max_agent_timeout_sec: Seconds = 360
    max_test_timeout_sec: Seconds = 60
    max_solution_timeout_sec: Seconds | None = None
    test_entry_inferences: EntryInferences | None = None
    rsi: TaskLabels = TaskLabels()

    @property
    def working_directory(self) -> str:
        return (self.workdir or "/app").rstrip("/") or "/"


class Solution(BaseModel):
    id: str
    label: Literal["oracle_valid", "oracle_invalid"]
    is_gold: bool = False
    path: RelativePath
    sha256: str
    generator: dict[str, object] = {}


class OracleResults(BaseModel):
    """Test results for every program. Only their presence is used."""


class PatchSetManifest(BaseModel):
    schema_version: Literal[3, 4]
    task_key: str
    solutions: list[Solution]
    oracle: OracleResults | None = None


class SourceSelection(BaseModel):
    task_ids: list[str]


class Selection(BaseModel):
    sources: dict[str, SourceSelection]


class AnySelection(RootModel[object]):
    """The selection file. Its schema is unpublished, and `Selection` is the most likely one."""

    root: Selection | object = Field(union_mode="left_to_right")


class DatasetReader:
    """The dataset at or above `path`. Its test tasks are held out for any `path` inside it."""

    def __init__(self, path: Path) -> None:
        # The release comes in two downloads, which may be linked into one directory. Resolving would separate them.
        unresolved, resolved = Path(os.path.normpath(path.absolute())), path.resolve()
        is_in_dataset = unresolved.resolve() == resolved and _find_dataset_root(_find_tasks_root(unresolved))
        self.path = unresolved if is_in_dataset else resolved
        self.root = _find_tasks_root(self.path)
        self.dataset_root = _find_dataset_root(self.root) or self.root

    def list_task_readers(self) -> list[TestPrismTaskReader]:
        """Return a reader for each task. Splits other than `test` repeat its tasks, so `path` must select them."""
        test_split = self.root / TASKS_DIRECTORY / "test"
        readers = []
        start = test_split if test_split.is_dir() and self.path in test_split.parents else self.path
        for parent, directories, files in os.walk(start):
            directories[:] = [] if CONFIG_FILE in files else sorted(d for d in directories if not d.startswith("."))
            if CONFIG_FILE in files:
                readers.append(TestPrismTaskReader(self, Path(parent)))
        return readers

    def get_task_key(self, directory: Path) -> str:
        """Derive the key of a task, usually `source/name`, from the path of its `directory`."""
        parts = directory.relative_to(self.root).parts
        parts = parts[2:] if parts[:1] == (TASKS_DIRECTORY,) and len(parts) > 3 else parts
        if len(parts) < 2:
            key = f"{directory.parent.name}/{directory.name}"
            return directory.name.replace("__", "/", 1) if "__" in directory.name and key not in self.manifests else key
        return "/".join(parts[-2:] if self.dataset_root != self.root or parts[0] == TASKS_DIRECTORY else parts)

    @cached_property
    def manifests(self) -> dict[str, tuple[Path, PatchSetManifest]]:
        """Map each task key to the directory and manifest of its patch set."""
        manifests: dict[str, tuple[Path, PatchSetManifest]] = {}
        for path in sorted((self.dataset_root / PATCH_SETS_DIRECTORY).rglob(MANIFEST_FILE)):
            manifest = read_model(path.parent, MANIFEST_FILE, PatchSetManifest)
            if (key := manifest.task_key) in manifests:
                raise InputError(f"{path}: {key} already has a manifest in {manifests[key][0]}")
            manifests[key] = path.parent, manifest
        return manifests

    @cached_property
    def held_out(self) -> set[str]:
        """The keys of the test tasks. Without a readable selection file, they are the tasks with a panel."""
        path = (self.dataset_root / SELECTION_FILE).resolve()
        selection = read_model(path.parent, path.name, AnySelection).root if path.exists() else None
        if not isinstance(selection, Selection):
            return set(self.manifests)
        keys = ((source, name) for source, selected in selection.sources.items() for name in selected.task_ids)
        return {f"{source}/{name.removeprefix(f'{source}/')}" for source, name in keys}


def _find_tasks_root(path: Path) -> Path:
    """Return the parent of the tasks directory that contains `path`, or else `path`."""
    return next((ancestor.parent for ancestor in (path, *path.parents) if ancestor.name == TASKS_DIRECTORY), path)


def _find_dataset_root(root: Path) -> Path | None:
    """Return the directory at or above `root` with the patch sets or the selection file."""
    candidates = (root,) if (root / TASKS_DIRECTORY).is_dir() else (root, *root.parents[:3])
    return next((p for p in candidates if (p / PATCH_SETS_DIRECTORY).is_dir() or (p / SELECTION_FILE).exists()), None)


class TestPrismTaskReader:
    def __init__(self, dataset: DatasetReader, root: Path) -> None:
        self.dataset, self.root, self.id = dataset, root, dataset.get_task_key(root)

    def read(self) -> Task:
        """Return the task. Raises UnsupportedTaskError if it cannot be run."""
        config = read_model(self.root, CONFIG_FILE, TaskConfig)
        timeout = max(config.max_solution_timeout_sec or config.max_test_timeout_sec, MIN_SCRIPT_SECONDS)
        scripts = self._read_scripts()
        panel = [(solution, Program(script=Script(text=text, timeout=timeout))) for solution, text in scripts]
        inferences = config.test_entry_inferences or EntryInferences()
        reference = next((text for solution, text in scripts if solution.is_gold), None) or self._read_solution_script()
        spans = (SourceSpan(path=span.path, start=span.start_line, end=span.end_line) for span in inferences.entries)
        task = Task(
            id=self.id,
            source=self.id.partition("/")[0],
            view=TaskView(
                instruction=config.instruction,
                environment=self._read_environment(config),
                language=inferences.language or detect_patch_language(reference),
                timeout=config.max_test_timeout_sec,
            ),
            verifier=self._read_verifier(config),
            reference=Program(script=Script(text=reference, timeout=timeout)),
            valid=_select_programs(panel, "oracle_valid"),
            invalid=_select_programs(panel, "oracle_invalid"),
            entries=tuple(dict.fromkeys(spans)),
            held_out=self.id in self.dataset.held_out,
        )
        return config.rsi.apply_to(task)

    def _read_scripts(self) -> list[tuple[Solution, str]]:
        """Return each solution in the task's patch set with its script, after verifying its SHA-256."""
        if self.id not in self.dataset.manifests:
            return []
        directory, manifest = self.dataset.manifests[self.id]
        if [solution.label for solution in manifest.solutions if solution.is_gold] != ["oracle_valid"]:
            raise InputError(f"{directory / MANIFEST_FILE}: exactly one solution must be gold, and it must be valid")
        scripts = [(solution, read_exact_text(directory, solution.path)) for solution in manifest.solutions]
        for solution, text in scripts:
            if compute_sha256(text) != solution.sha256:
                raise InputError(f"{directory / solution.path}: its SHA-256 is not that in {MANIFEST_FILE}")
        return scripts

    def _read_solution_script(self) -> str:
        if (self.root / "solution.yaml").exists() and not (self.root / "solution.sh").exists():
            raise UnsupportedTaskError("its reference is a solution.yaml, which needs a terminal")
        return read_exact_text(self.root, "solution.sh")

    def _read_verifier(self, config: TaskConfig) -> Verifier:
        if not (rule := PARSERS.get(config.parser_name)):
            raise UnsupportedTaskError(f"its parser_name {config.parser_name!r} is not one of {', '.join(PARSERS)}")
        files = list_files(resolve_within_root(self.root, "tests"))
        tests = cache_directory(files | {RUNNER_SCRIPT: read_exact_text(self.root, RUNNER_SCRIPT)})
        return Verifier(command=RUN_VERIFIER, tests=tests, rule=rule, timeout=config.max_test_timeout_sec)

    def _read_environment(self, config: TaskConfig) -> Environment:
        compose = read_model(self.root, COMPOSE_FILE, ComposeFile)
        # Images are built from a copy without the hidden parts, so that no `COPY .` can show them to a suite.
        visible = exclude_paths(list_files(self.root), *HIDDEN_PATHS)
        visible = {name: path for name, path in visible.items() if ".testprism-" not in name}
        if (client := compose.services.get("client")) and client.build:
            name = posixpath.normpath(posixpath.join(client.build.context, client.build.dockerfile))
            if name in visible:  # in a dataset that we wrote, it may have the addition already
                dockerfile = read_normalized_text(self.root, name)
                visible[name] = dockerfile.removesuffix(ADD_GIT_AND_PATCH) + ADD_GIT_AND_PATCH

        def snapshot_context(relative: str) -> DirectorySnapshot:
            if not resolve_within_root(self.root, relative).is_dir():
                raise UnsupportedTaskError(f"it has no build context {relative!r}")
            prefix = f"{posixpath.normpath(relative)}/".removeprefix("./")
            files = {name.removeprefix(prefix): path for name, path in visible.items() if name.startswith(prefix)}
            return cache_directory(files)

        environment = compose.build_environment("client", snapshot_context, HARNESS_VARIABLES)
        return environment.model_copy(update={"workdir": config.working_directory})


def _select_programs(panel: list[tuple[Solution, Program]], label: str) -> tuple[PanelProgram, ...]:
    """Return the programs in `panel` that have `label`, excluding the gold solution."""
    return tuple(
        PanelProgram(name=solution.id, program=program, origin=str(solution.generator.get("model", "")))
        for solution, program in panel
        if solution.label == label and not solution.is_gold
    )
