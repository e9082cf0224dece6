"""Mines Harbor tasks from a repository: select functions, check imports, collect inputs, build verifiers, write."""

import statistics
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import methodcaller
from pathlib import Path

from filelock import FileLock, Timeout

from rsi.core.errors import EnvironmentSetupError, InputError
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.core.threads import ProgressCallback
from rsi.environments.checkout import open_checkout
from rsi.environments.dependencies import build_environment
from rsi.environments.project import PythonProject, read_project
from rsi.mining.checkpoints import MAX_NAME_BYTES, MINER_VERSION, MiningCheckpoint, MiningCheckpointStore
from rsi.mining.functions.batching import BATCH_SIZE, bisect_on_failure, map_in_batches
from rsi.mining.functions.function_selection import FunctionDefinition, find_functions, get_skip_reason
from rsi.mining.functions.input_collection import collect_inputs
from rsi.mining.functions.instrumentation.import_check import remove_whitespace
from rsi.mining.functions.instrumentation_client import InstrumentationClient, InstrumentationError
from rsi.mining.functions.llm_test_generation import PROMPTS, LlmTestGenerator
from rsi.mining.functions.package_tasks import build_package_task
from rsi.mining.functions.task_candidate import TaskCandidate
from rsi.mining.functions.verifier_builder import build_verifiers
from rsi.mining.settings import MineSettings
from rsi.models.protocol import Model
from rsi.models.reply_cache import REPLY_CACHE_VERSION, IncompleteReplyError
from rsi.sandbox.protocol import ResolvingSandbox
from rsi.scoring.controls import add_controls
from rsi.tasks.formats.harbor_writer import write_task
from rsi.tasks.formats.task_directories import cache_directory
from rsi.tasks.task_ids import get_docker_name
from rsi.tasks.verify import run_verifier

__all__ = ["MineReport", "MineSettings", "mine_functions"]

FUNCTIONS_PER_PAID_BATCH = 4  # a batch requests one reply at a time
Functions = list[FunctionDefinition]


class MineReport(FrozenModel):
    tasks: int
    functions: int  # distinct ones with a task, methods included
    methods: int
    skipped: dict[str, int]  # by reason
    mutation_score: float | None  # the median verifier's, on held-out mutants
    logs: str  # the directory with the checkpoint of each selected function
    withheld: dict[str, str] = {}  # the reason for each file that is in no task and no prompt


def mine_functions(
    source: str | Path,
    out: Path,
    sandbox: ResolvingSandbox,
    settings: MineSettings,
    model: Model | None = None,
    progress: ProgressCallback | None = None,
) -> MineReport:
    """Write a task directory into `out` for each function that yields one. `progress` gets (done, total) functions."""
    with open_checkout(source, settings.revision) as checkout:
        project = read_project(checkout)
        store = MiningCheckpointStore(out, project.name, _compute_inputs_digest(project, settings, model))
        with _create_lock(store.directory):
            store.claim_directory(checkout.address, project.files)
            functions, skipped = _select_functions(project, settings, can_document=model is not None)
            unreadable = project.unreadable.items()
            checkpoints = [store.add_skipped(path, "the file does not parse", log) for path, log in unreadable]
            checkpoints += [checkpoint for function in functions if (checkpoint := store.get_checkpoint(function.key))]
            finished = {checkpoint.name for checkpoint in checkpoints}
            if pending := [function for function in functions if function.key not in finished]:
                checkpoints += _MiningRun(project, store, settings, model).mine_all(sandbox, pending, progress)
    skipped += Counter(checkpoint.skipped for checkpoint in checkpoints if checkpoint.skipped)
    scores = [checkpoint.mutation_score for checkpoint in checkpoints if checkpoint.mutation_score is not None]
    return MineReport(
        tasks=sum(len(checkpoint.tasks) for checkpoint in checkpoints),
        functions=sum(bool(checkpoint.tasks) for checkpoint in checkpoints),
        methods=sum(checkpoint.method for checkpoint in checkpoints),
        skipped=dict(skipped.most_common()),
        mutation_score=statistics.median(scores) if scores else None,
        logs=str(store.directory),
        withheld=project.withheld,
    )


def _compute_inputs_digest(project: PythonProject, settings: MineSettings, model: Model | None) -> str:
    """Hash what a result depends on, without the selection settings, so that a wider selection reuses results."""
    content = [
        project.files,
        [test.source for test in project.tests],
        project.data_files and cache_directory(project.data_files),
    ]
    model_identity = model and (model.identity, PROMPTS, REPLY_CACHE_VERSION)
    return compute_digest(MINER_VERSION, content, settings.kind, settings.requirements, settings.seed, model_identity)


def _create_lock(directory: Path) -> FileLock:
    """Return the released file lock of `directory`; raise `InputError` if it is held or cannot be created."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / "lock", timeout=0)
        with lock:
            return lock
    except Timeout:
        raise InputError(f"out={directory.parent.parent}: another run is mining this repository into it") from None
    except OSError as error:
        raise InputError(f"out={directory.parent.parent}: cannot be written to: {error.strerror}") from error


def _select_functions(
    project: PythonProject, settings: MineSettings, can_document: bool
) -> tuple[Functions, Counter[str]]:
    """Return a seeded sample of at most `settings.limit` minable functions, and skip counts by reason."""
    skipped: Counter[str] = Counter()
    texts = [remove_whitespace(text) for text in project.files.values()]
    selected: dict[str, FunctionDefinition] = {}
    for module in project.modules:
        for function in find_functions(module) if not module.name.endswith("__main__") else ():
            if reason := get_skip_reason(function, settings, can_document=can_document):
                skipped[reason] += 1
            elif sum(map(methodcaller("count", remove_whitespace(function.body_text)), texts)) > 1:
                skipped["its body is also elsewhere in the package"] += 1
            elif len(f"{project.name}{function.key}".encode()) > MAX_NAME_BYTES or "\\" in function.key:
                skipped["its name cannot name a folder"] += 1
            elif selected.setdefault(function.key.casefold(), function) is not function:
                skipped["its name differs from another's only in case"] += 1  # and so would its directory's
    sample = set(sorted(selected.values(), key=lambda item: compute_digest(settings.seed, item.key))[: settings.limit])
    skipped["over the limit"] = len(selected) - len(sample)
    return [function for function in selected.values() if function in sample], skipped


@dataclass(frozen=True)
class _MiningRun:
    project: PythonProject
    store: MiningCheckpointStore
    settings: MineSettings
    model: Model | None

    def mine_all(
        self, sandbox: ResolvingSandbox, functions: Functions, progress: ProgressCallback | None
    ) -> list[MiningCheckpoint]:
        """Build the environment and mine `functions` in batches; return a checkpoint per function, mined or skipped."""
        if progress:
            progress(0, len(functions))
        try:
            environment = build_environment(sandbox, self.project, self.settings.requirements)
            client = InstrumentationClient(sandbox, environment, {**self.project.files})
            client, failures = self._check_imports(client, functions)
        except (EnvironmentSetupError, InstrumentationError) as error:
            failures = {function: ("the package does not install", str(error)) for function in functions}
        checkpoints = [self._skip_until_next_run(function, *failure) for function, failure in failures.items()]
        if usable := [function for function in functions if function not in failures]:
            candidates, paid = collect_inputs(client, self.project, usable), self.model is not None
            size = FUNCTIONS_PER_PAID_BATCH if paid else BATCH_SIZE
            mine = partial(self._mine_batch, client)
            checkpoints += chain(*map_in_batches(mine, candidates, sandbox.workers, progress, size=size, paid=paid))
        return checkpoints

    def _skip_until_next_run(self, function: FunctionDefinition, reason: str, log: str) -> MiningCheckpoint:
        """Record a failure that is external to the repository. A checkpoint with empty `inputs` is never reused."""
        return self.store.add(MiningCheckpoint(name=function.key, inputs="", skipped=reason, log=log))

    def _check_imports(
        self, client: InstrumentationClient, functions: Functions
    ) -> tuple[InstrumentationClient, dict[FunctionDefinition, tuple[str, str]]]:
        """Return a client without installed copies of the project, and (reason, log) for each unusable function."""
        bodies = [(function.target, remove_whitespace(function.body_text)) for function in functions]
        result = client.check_imports({"project": self.project.name, "bodies": bodies})
        if result["distributions"]:  # as when the mined package is a dependency of pytest
            without = (*result["distributions"], *client.environment.without)
            client = replace(client, environment=client.environment.model_copy(update={"without": without}))
            result = client.check_imports({"project": self.project.name, "bodies": bodies})
        errors = result["errors"]
        vendored = {f: ("an installed package has a copy of it", "") for f in functions if f.key in result["vendored"]}
        failing = (function for function in functions if function.module.name in errors)
        return client, vendored | {f: ("its module does not import", errors[f.module.name]) for f in failing}

    def _mine_batch(self, client: InstrumentationClient, candidates: list[TaskCandidate]) -> list[MiningCheckpoint]:
        def build_tasks(batch: list[TaskCandidate]) -> list[MiningCheckpoint]:
            copies, checkpoints = [], []
            for candidate in map(replace, batch):  # a batch is retried when it is bisected
                try:
                    if self.model:
                        LlmTestGenerator(self.model, client, self.store, candidate).extend_candidate()
                    copies.append(candidate)
                except IncompleteReplyError as error:
                    reason = "the model's reply was truncated or empty"
                    checkpoints.append(self._skip_until_next_run(candidate.function, reason, str(error)))
            build_verifiers(client, copies, self.settings.kind, self.settings.seed)
            return checkpoints + [self._write_tasks(client, candidate) for candidate in copies]

        def skip_failed(candidate: TaskCandidate, error: InstrumentationError) -> MiningCheckpoint:
            return self.store.add_skipped(candidate.function.key, "running it breaks the miner's probe", str(error))

        return bisect_on_failure(candidates, build_tasks, skip_failed)

    def _write_tasks(self, client: InstrumentationClient, candidate: TaskCandidate) -> MiningCheckpoint:
        """Write the tasks of `candidate` unless it is skipped or its reference fails; store its checkpoint."""
        key, checks = candidate.function.key, "\n".join(candidate.checks)
        if candidate.skipped is not None:
            return self.store.add_skipped(key, candidate.skipped.value, candidate.log, candidate.attempt or checks)
        suffixes = {kind: f"-{kind}" if self.settings.kind == "both" else "" for kind in candidate.initial}
        tasks = [build_package_task(self.project, client.environment, candidate, *pair) for pair in suffixes.items()]
        result = run_verifier(client.sandbox, tasks[0], tasks[0].reference)
        if not result.passed:
            return self.store.add_skipped(key, "the reference fails under pytest", result.output, checks)
        for task in tasks:
            write_task(add_controls(client.sandbox, task), self.store.output_directory / get_docker_name(task.id))
        fields = {"method": bool(candidate.function.owners), "mutation_score": candidate.mutation_score}
        task_ids = [task.id for task in tasks]
        return self.store.add(MiningCheckpoint(name=key, inputs=self.store.inputs, tasks=task_ids, **fields))
