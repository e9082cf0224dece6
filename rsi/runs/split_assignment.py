"""Assigns each task's role in a run, and updates the registers of validation tasks."""

import os
from pathlib import Path

from data_splits.fingerprint_index import FingerprintIndex
from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.register import TaskReservation, TasksAlreadyReservedError, ValidationRegister
from data_splits.split import split_tasks
from data_splits.split_item import SplitItem
from rsi.core import paths
from rsi.core.errors import InputError
from rsi.core.frozen_model import compute_digest
from rsi.runs.progress import Watcher
from rsi.runs.run_inputs import BUILTIN_SOURCES, RunInputs
from rsi.runs.settings import Settings
from rsi.sandbox.protocol import Sandbox
from rsi.search.decision import Decision
from rsi.tasks.check import check_tasks
from strategy_schema.any_strategy import AnyStrategy
from strategy_schema.markdown import MarkdownStrategy
from strategy_schema.presets import PRESETS

SPLITS_FILE = "splits.json"
TASK_REGISTER_FILE = "rsi-register.json"


def locate_task_register(source: str) -> Path:
    """Return the path of the register that is stored with the tasks of `source`."""
    if source in BUILTIN_SOURCES:
        return paths.get_cache_directory() / TASK_REGISTER_FILE
    path = Path(source).resolve()
    return path / TASK_REGISTER_FILE if path.is_dir() else path.with_name(f"{path.name}.{TASK_REGISTER_FILE}")


def copy_task_register(source: str, output_directory: Path) -> None:
    """Keep the spent tasks of `source` spent in `output_directory`, which holds tasks made from them."""
    source_register = ValidationRegister(locate_task_register(source))
    ValidationRegister(output_directory / TASK_REGISTER_FILE).import_reservations(source_register)


class SplitAssigner:
    """Only a live model's runs touch the registers: simulated and recorded ones spend no tasks.

    The register in RSI_HOME holds every reservation. The one stored with the tasks holds the spent ones only.
    """

    def __init__(self, settings: Settings, inputs: RunInputs, run_dir: Path) -> None:
        self._settings, self._inputs, self._run_dir = settings, inputs, run_dir
        home_path = paths.get_data_directory() / "register.json"
        self._register = ValidationRegister(home_path) if settings.model.kind == "live" else None
        task_register = ValidationRegister(locate_task_register(settings.tasks.source))
        self._registers = [task_register, self._register] if self._register else []
        self._path = run_dir / SPLITS_FILE

    def preview_split(self, run_id: str = "", broken: dict[str, str] | None = None) -> SplitManifest:
        """Return the run's saved split, or the one that it would get. Nothing is run or written."""
        if self._path.exists():
            return SplitManifest.load(self._path)
        ancestor = self._inputs.initial.frozen
        spent = set(ancestor.spent if ancestor else ())
        spent.update(*(register.get_spent_fingerprints() for register in self._registers))
        items = [item for item in self._inputs.items if item.name not in (broken or {})]
        reserved, notes = self._find_reserved_fingerprints(run_id, items)
        seen = self._collect_inherited_fingerprints() | reserved
        notes += self._describe_registers()
        try:
            manifest = split_tasks(items, self._settings.splits, self._settings.seed, spent=spent, seen=seen)
        except InputError as error:
            raise InputError(". ".join([str(error), *notes])) from None
        notes += [f"Left out: {name}: {reason}." for name, reason in sorted((broken or {}).items())]
        return manifest.model_copy(update={"notes": (*manifest.notes, *notes)})

    def finalize_split(self, run_id: str, sandbox: Sandbox, watcher: Watcher) -> SplitManifest:
        """Save a split whose validation tasks are known to run, before any money depends on them."""
        self._path.unlink(missing_ok=True)  # left by a start that failed, perhaps with other settings
        checked: set[str] = set()
        broken: dict[str, str] = {}
        while not self._path.exists():
            manifest = self.preview_split(run_id, broken)
            if unchecked := [member.task for member in manifest.validation if member.task not in checked]:
                watcher.phase("Checking the validation tasks")
                tasks = [self._inputs.tasks[task] for task in unchecked]
                broken |= check_tasks(sandbox, tasks, watcher.progress, panel=False).problems
                checked.update(unchecked)
                continue
            try:
                self.reserve_tasks(run_id, manifest)
            except TasksAlreadyReservedError:
                continue  # a search that started at the same moment was first; the next split avoids its tasks
            manifest.save(self._path)
        return SplitManifest.load(self._path)

    def reserve_tasks(self, run_id: str, manifest: SplitManifest) -> None:
        if self._register:
            self._register.reserve_tasks(run_id, self._run_dir, collect_fingerprints(manifest.validation))

    def spend_validation_tasks(self, run_id: str, manifest: SplitManifest, winner: AnyStrategy) -> None:
        """Record the validation tasks as spent on `winner`, together with the tasks that shaped it."""
        fingerprints, shaped_by = (
            collect_fingerprints(manifest.validation),
            self.collect_shaping_fingerprints(manifest, winner),
        )
        edits = digest_edits(winner) - digest_edits(self._inputs.initial.strategy)
        for register in filter(self._is_writable, self._registers):
            register.reserve_tasks(run_id, self._run_dir, fingerprints, winner.digest, shaped_by=shaped_by, edits=edits)

    def get_decision(self, run_id: str) -> Decision | None:
        """Return the decision that a register holds for `run`, which a restored ledger may lack."""
        stored = next(filter(None, (register.get_decision(run_id) for register in reversed(self._registers))), None)
        return Decision.model_validate(stored) if stored else None

    def record_decision(self, run_id: str, decision: Decision) -> Decision:
        """Record `decision` unless an earlier one takes precedence, and return the one that applies.

        Only a gate that stopped early can be superseded, by its completion, and never by a release.
        """
        earlier = self.get_decision(run_id)
        if earlier and (not earlier.stopped_early or decision.released):
            return earlier
        for register in filter(self._is_writable, self._registers):
            register.record_decision(run_id, decision.model_dump(mode="json"))
        return decision

    def collect_shaping_fingerprints(self, manifest: SplitManifest, strategy: AnyStrategy) -> set[str]:
        """Return the fingerprints of the tasks that shaped `strategy`, which is the initial strategy or the winner."""
        roles = (manifest.proposal, manifest.development) if strategy != self._inputs.initial.strategy else ()
        return self._collect_inherited_fingerprints() | collect_fingerprints(*roles)

    def collect_spent_fingerprints(self, manifest: SplitManifest, winner: AnyStrategy) -> set[str]:
        """Return the fingerprints of the tasks that this run's gate and its ancestors' gates spend."""
        strategy, ancestor = self._inputs.initial
        own = collect_fingerprints(manifest.validation) if self._register and winner != strategy else set()
        return own.union(ancestor.spent if ancestor else ())

    def release_reservation(self, run_id: str) -> None:
        if self._register:
            self._register.release_reservation(run_id)

    def _is_writable(self, register: ValidationRegister) -> bool:
        """Return False for read-only tasks only. A read-only RSI_HOME is an error, which the write reports."""
        return register is self._register or os.access(register.path.parent, os.W_OK)

    def _find_ancestors(self) -> list[TaskReservation]:
        strategy = self._inputs.initial.strategy
        edits = set() if strategy in PRESETS.values() else digest_edits(strategy)
        return [
            reservation
            for register in self._registers
            for reservation in register.find_ancestors(strategy.digest, edits)
        ]

    def _collect_inherited_fingerprints(self) -> set[str]:
        ancestors = filter(None, [self._inputs.initial.frozen, *self._find_ancestors()])
        return {fingerprint for ancestor in ancestors for fingerprint in ancestor.shaped_by}

    def _describe_registers(self) -> list[str]:
        notes = [
            f"{register.path.parent} is read-only, so only RSI_HOME and the frozen file will record the spent tasks."
            for register in self._registers
            if not self._is_writable(register)
        ]
        if directories := ", ".join(
            sorted({reservation.folder for reservation in self._find_ancestors() if reservation.shaped_by})
        ):
            notes.append(f"The initial strategy has edits from {directories}; tasks that shaped them do not validate.")
        return notes

    def _find_reserved_fingerprints(self, run_id: str, items: list[SplitItem]) -> tuple[set[str], list[str]]:
        """Return the fingerprints that other runs have reserved among `items`, and a note that names those runs."""
        pending = self._register.get_pending_reservations(run_id, self._run_dir) if self._register else []
        conflicts = [
            reservation for reservation in pending if any(map(FingerprintIndex(set(reservation.marks)).matches, items))
        ]
        directories = ", ".join(reservation.folder for reservation in conflicts)
        note = (
            f"Unfinished runs hold some tasks for their own gates; delete a run's directory to free them: {directories}"
        )
        return {fingerprint for reservation in conflicts for fingerprint in reservation.marks}, [
            note
        ] if conflicts else []


def digest_edits(strategy: AnyStrategy) -> set[str]:
    """Return a digest for each lesson, and for each other component whose value is not the default."""
    if isinstance(strategy, MarkdownStrategy):
        parts = [section.body for section in strategy.outline.sections]
        parts += [lesson.text for lesson in strategy.outline.lessons]
        # Headings and line wrapping are excluded, so that reformatting a file keeps its lineage.
        return {compute_digest("markdown", words)[:20] for part in parts if (words := part.split())}
    components = strategy.model_dump(mode="json", exclude_defaults=True)
    lessons = [("lessons", lesson) for lesson in components.pop("lessons", ())]
    return {compute_digest(name, value)[:20] for name, value in (*components.items(), *lessons)}
