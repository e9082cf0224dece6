"""Builds one task's panel."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path

from more_itertools import interleave_longest

from rsi.core.frozen_model import compute_digest
from rsi.mining.panel import selection
from rsi.mining.panel.llm_candidates import PROMPT, find_region_to_write, request_program
from rsi.mining.panel.manifest import PROVENANCE_KEY, PanelBuildEntry, PanelBuildManifest, PanelSettings
from rsi.mining.panel.selection import INVALID_PROGRAM_COUNT, MUTATION, REWRITE, VALID_PROGRAM_COUNT, LabelledProgram
from rsi.models.protocol import Model
from rsi.models.reply_cache import REPLY_CACHE_VERSION, IncompleteReplyError
from rsi.programs.diversity import Features, distance, features
from rsi.programs.refactorings import generate_refactorings
from rsi.sandbox.protocol import Sandbox
from rsi.scoring.controls import add_controls, remove_controls
from rsi.scoring.failure_classification import failed_before_checks
from rsi.scoring.fallback_mutants import get_mutation_region, mutate_program
from rsi.scoring.program_diff import FileChange, diff_program, overwrite_file
from rsi.tasks.check import find_verifier_problem
from rsi.tasks.task import PanelProgram, Task, UnsupportedTaskError
from rsi.tasks.termination import exceeds_timeout, remove_hanging_programs, with_short_timeout
from rsi.tasks.verify import VerifierResult, run_verifier
from rsi.tasks.view import INITIAL_PROGRAM, Program

VERSION = 2  # raise it when a change to the builder should replace the panels that it has written
MAX_REWRITE_CANDIDATES = 24  # per file; only the selected rewrites cost a verifier run
_logger = logging.getLogger(__name__)


def compute_inputs_digest(task: Task, settings: PanelSettings, models: Mapping[str, Model]) -> str:
    model_inputs = [(name, model.identity, PROMPT, REPLY_CACHE_VERSION) for name, model in models.items()]
    return compute_digest(VERSION, task.digest, settings, model_inputs)


def build_panel(
    task: Task,
    sandbox: Sandbox,
    settings: PanelSettings | None = None,
    models: Mapping[str, Model] | None = None,
    replies: Path | None = None,
) -> tuple[Task, PanelBuildManifest]:
    """Return `task` with its panel, and the manifest. Raise UnsupportedTaskError if its verifier cannot label."""
    settings, models = settings or PanelSettings(), models or {}
    inputs_digest, task = compute_inputs_digest(task, settings, models), remove_controls(task)
    pool = _CandidatePool(sandbox, task, settings.candidates)
    pool.label_candidates(c.model_copy(update={"origin": c.origin or "given"}) for c in (*task.valid, *task.invalid))
    pool.label_candidates(_generate_model_programs(pool, models, settings, replies))
    if not pool.is_diverse():
        rewrite_count = min(VALID_PROGRAM_COUNT + 2, (pool.capacity + 1) // 2)
        pool.label_candidates(_generate_rewrites(pool, settings.seed, rewrite_count), use_short_timeout=True)
    valid = selection.select_valid_programs(pool.reference, pool.programs)
    if len(selection.select_invalid_programs(pool.programs)) < INVALID_PROGRAM_COUNT:
        pool.label_candidates(_generate_mutants(pool, [pool.reference, *valid], settings.seed), use_short_timeout=True)
    return _assemble_panel(pool, valid, inputs_digest)


class _CandidatePool:
    """The candidates that the verifier has labelled so far."""

    def __init__(self, sandbox: Sandbox, task: Task, capacity: int) -> None:
        if problem := find_verifier_problem(sandbox, task):
            raise UnsupportedTaskError(problem)
        if (short_timeout_task := with_short_timeout(sandbox, task)) is None:
            raise UnsupportedTaskError("the reference fails the verifier")
        self.task, self.capacity, self.missing_sample_count = task, capacity, 0
        self.programs: list[LabelledProgram] = []
        self._sandbox, self._short_timeout_task = sandbox, short_timeout_task
        self._changes: dict[str, list[FileChange]] = {}
        self._seen_digests = {task.reference.digest, INITIAL_PROGRAM.digest}
        reference = PanelProgram(name="reference", program=task.reference, origin="reference")
        self.reference = LabelledProgram(reference, _extract_features(self.get_changes(task.reference)), valid=True)

    def label_candidates(self, candidates: Iterable[PanelProgram], *, use_short_timeout: bool = False) -> None:
        """Label `candidates` until `capacity` is 0. Consume them lazily, since a model's are billed when consumed."""
        remaining, task = iter(candidates), self._short_timeout_task if use_short_timeout else self.task
        while self.capacity and (candidate := next(remaining, None)):
            if not self._is_new(candidate.program):
                continue
            self.capacity -= 1
            result = run_verifier(self._sandbox, task, candidate.program)
            valid = None if result.error else result.passed
            if valid is False and exceeds_timeout(self._sandbox, self._short_timeout_task, candidate.program):
                valid = None  # it fails one check and hangs on a later one
            failed, obviousness = _list_failed_checks(result), _score_obviousness(result)
            program_features = _extract_features(self.get_changes(candidate.program))
            self.programs.append(LabelledProgram(candidate, program_features, valid, failed, obviousness))

    def build_controls(self) -> Task:
        """Return the task with the two control programs as its whole panel."""
        task = self._short_timeout_task.replace(valid=(), invalid=())
        return remove_hanging_programs(self._sandbox, add_controls(self._sandbox, task))

    def is_diverse(self) -> bool:
        """Return whether the pool has enough valid programs, with a mean distance above the minimum."""
        valid = selection.select_valid_programs(self.reference, self.programs)
        mean = selection.compute_mean_distance([self.reference, *valid]) or 0
        return len(valid) == VALID_PROGRAM_COUNT and mean > selection.MIN_VALID_MEAN_DISTANCE

    def get_changes(self, program: Program) -> list[FileChange]:
        if program.digest not in self._changes:
            self._changes[program.digest] = diff_program(self._sandbox, self.task.view, program)
        return self._changes[program.digest]

    def _is_new(self, program: Program) -> bool:
        """Mark `program` as seen; return whether it is unseen and differs from the initial program."""
        is_unchanged = not program.script and program.changes.items() <= self.task.view.files.items()
        is_duplicate = program.digest in self._seen_digests
        self._seen_digests.add(program.digest)
        return not is_unchanged and not is_duplicate


def _extract_features(changes: list[FileChange]) -> Features | None:
    feature_sets = [features(change.before, change.after, change.language) for change in changes]
    return None if not feature_sets or None in feature_sets else frozenset().union(*filter(None, feature_sets))


def _list_failed_checks(result: VerifierResult) -> tuple[str, ...]:
    """Return the names of the failed checks or, for a verifier of plain assertions, the line at which it failed."""
    lines = re.findall(r'File "[^"]*/verifier\.py", line (\d+)', result.output)
    return tuple(sorted(result.failed)) or ((f"line {', '.join(lines)}",) if lines and not result.passed else ())


def _score_obviousness(result: VerifierResult) -> float:
    """Return the lost share of the reward, plus 1 for a crash or 2 for code that cannot run."""
    is_wrong_answer = re.search(r"Assertion(Error|Failed)|[Aa]ssertion\b.*failed", result.output)
    return 1 - result.reward + (0 if is_wrong_answer else 2 if failed_before_checks(result.output) else 1)


def _generate_model_programs(
    pool: _CandidatePool, models: Mapping[str, Model], settings: PanelSettings, replies: Path | None
) -> Iterator[PanelProgram]:
    task = pool.task
    regions = list(map(find_region_to_write, pool.get_changes(task.reference))) if models else []
    reserved_count = min(VALID_PROGRAM_COUNT + INVALID_PROGRAM_COUNT, settings.candidates // 3)
    for sample, (name, model) in product(range(settings.samples if regions else 0), models.items()):
        if pool.capacity <= reserved_count:  # for rewrites and mutants
            return
        try:
            if program := request_program(model, task.view.instruction, regions, sample, settings, replies):
                program = _match_reference_format(task.reference, program)
                yield PanelProgram(name=name, program=program, origin=f"model:{name}")
        except IncompleteReplyError as error:
            pool.missing_sample_count += 1
            _logger.warning("%s: sample %d of %s is incomplete (%s); rerun to retry", task.id, sample, name, error)


def _match_reference_format(reference: Program, candidate: Program) -> Program:
    """Convert `candidate` to a script if `reference` is one: the files are then in an image and cannot be patched."""
    if reference.script is None:
        return candidate
    program = Program(script=reference.script.model_copy(update={"text": "true", "folder": None}))
    for path, text in candidate.changes.items():
        program = overwrite_file(program, path, text or "")
    return program


def _generate_rewrites(pool: _CandidatePool, seed: int, limit: int) -> Iterator[PanelProgram]:
    """Yield up to `limit` rewrites of the reference, each the most distant from the valid programs so far."""
    changes = pool.get_changes(pool.task.reference)
    rewrites = [
        (change.path, source, _extract_features([c._replace(after=source) if c is change else c for c in changes]))
        for change in changes
        for source in generate_refactorings(
            change.after, change.language, lines=get_mutation_region(change), seed=seed, limit=MAX_REWRITE_CANDIDATES
        )
    ]
    for _ in range(limit):
        valid = [program.features for program in (pool.reference, *pool.programs) if program.valid]
        rewrites = [rewrite for rewrite in rewrites if rewrite[2] is not None and rewrite[2] not in valid]
        if not rewrites:
            return
        rewrites.sort(key=lambda rewrite: sum(distance(rewrite[2], other) or 0 for other in valid))
        path, source = rewrites.pop()[:2]
        yield PanelProgram(name=REWRITE, program=overwrite_file(pool.task.reference, path, source), origin=REWRITE)


def _generate_mutants(pool: _CandidatePool, valid: list[LabelledProgram], seed: int) -> Iterator[PanelProgram]:
    """Yield mutants of the `valid` programs in round-robin order."""
    programs = enumerate((parent.candidate.program for parent in valid), seed)
    mutants = [mutate_program(p, pool.get_changes(p), seed=own_seed, limit=pool.capacity) for own_seed, p in programs]
    for mutant in interleave_longest(*mutants):
        yield mutant.model_copy(update={"origin": f"{MUTATION}:{mutant.origin} at {mutant.name}"})


def _assemble_panel(
    pool: _CandidatePool, valid: list[LabelledProgram], inputs_digest: str
) -> tuple[Task, PanelBuildManifest]:
    """Return the task with `valid`, the selected invalid programs and controls, and the panel's manifest."""
    invalid = selection.select_invalid_programs(pool.programs)
    names = {pool.reference: "reference"}
    names |= {program: f"valid-{number}" for number, program in enumerate(valid, 1)}
    names |= {program: f"invalid-{number}" for number, program in enumerate(invalid, 1)}

    def rename(programs: list[LabelledProgram]) -> tuple[PanelProgram, ...]:
        return tuple(program.candidate.model_copy(update={"name": names[program]}) for program in programs)

    def create_entry(program: LabelledProgram) -> PanelBuildEntry:
        return PanelBuildEntry(
            name=names.get(program),
            origin=program.candidate.origin,
            label=None if program.valid is None else "valid" if program.valid else "invalid",
            program_digest=program.candidate.program.digest,
            failed=program.failed,
        )

    controls = pool.build_controls()
    names |= {LabelledProgram(control, None, valid=True): control.name for control in controls.valid}
    names |= {LabelledProgram(control, None, valid=False): control.name for control in controls.invalid}
    task = pool.task.replace(valid=rename(valid) + controls.valid, invalid=rename(invalid) + controls.invalid)
    shortfalls = selection.find_panel_shortfalls(pool.reference, valid, invalid)
    manifest = PanelBuildManifest(
        task_id=task.id,
        task_digest=task.digest,
        inputs_digest=inputs_digest,
        status="partial" if shortfalls else "complete",
        shortfalls=shortfalls,
        valid_mean_distance=selection.compute_mean_distance([pool.reference, *valid]),
        members=tuple(map(create_entry, names)),
        others=tuple(create_entry(program) for program in pool.programs if program not in names),
        missing_sample_count=pool.missing_sample_count,
    )
    return task.replace(provenance=task.provenance | {PROVENANCE_KEY: manifest.model_dump(mode="json")}), manifest
