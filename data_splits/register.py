"""The register of validation tasks. It outlives every run, so that no task is used for validation twice."""

import json
from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import JsonValue

from rsi.core.errors import InputError
from rsi.core.files import load_versioned_json, write_text_atomically
from rsi.core.frozen_model import FrozenModel

FORMAT_VERSION = 2


class TaskReservation(FrozenModel):
    """One run's validation tasks: reserved when it starts, and spent just before its gate."""

    folder: str  # the run's directory
    marks: tuple[str, ...]  # the tasks' fingerprints
    spent_on: str | None = None  # the digest of the winner that they validated
    shaped_by: tuple[str, ...] = ()  # fingerprints of the tasks that shaped that winner or its ancestors
    edits: tuple[str, ...] = ()  # digests of the winner's edits, which identify its descendants
    decision: dict[str, JsonValue] | None = None  # the gate's result, once the gate has ended


class _RegisterFile(FrozenModel):
    format_version: int = FORMAT_VERSION
    claims: dict[str, TaskReservation] = {}  # by run


class TasksAlreadyReservedError(InputError):
    """Another run has reserved or spent some of the requested tasks."""


class ValidationRegister:
    def __init__(self, path: Path) -> None:
        self.path = path

    def get_spent_fingerprints(self) -> set[str]:
        return {value for entry in self._load_reservations().values() if entry.spent_on for value in entry.marks}

    def get_pending_reservations(self, run: str = "", run_dir: Path | None = None) -> list[TaskReservation]:
        """Return other runs' unspent reservations. One expires if its directory is deleted or reused as `run_dir`."""
        entries = [entry for key, entry in self._load_reservations().items() if key != run and not entry.spent_on]
        own_directory = run_dir and run_dir.resolve()
        return [entry for entry in entries if Path(entry.folder).exists() and Path(entry.folder) != own_directory]

    def find_ancestors(self, strategy_digest: str, edits: AbstractSet[str]) -> list[TaskReservation]:
        """Return the reservations whose winner has `strategy_digest` or introduced one of `edits`."""
        entries = self._load_reservations().values()
        return [entry for entry in entries if entry.spent_on == strategy_digest or not edits.isdisjoint(entry.edits)]

    def get_decision(self, run: str) -> dict[str, JsonValue] | None:
        return entry.decision if (entry := self._load_reservations().get(run)) else None

    def record_decision(self, run: str, decision: dict[str, JsonValue]) -> None:
        with self._edit_reservations() as reservations:
            if run in reservations:
                reservations[run] = reservations[run].model_copy(update={"decision": decision})

    def reserve_tasks(
        self,
        run: str,
        run_dir: Path,
        fingerprints: AbstractSet[str],
        spent_on: str | None = None,
        *,
        shaped_by: AbstractSet[str] = frozenset(),
        edits: AbstractSet[str] = frozenset(),
    ) -> None:
        """Reserve `fingerprints`, so that no other run pays for a search it cannot validate. `spent_on` spends them."""
        directory = str(run_dir.resolve())
        with self._edit_reservations() as reservations:
            if (previous := reservations.get(run)) and previous.spent_on:
                if spent_on not in (None, previous.spent_on):
                    raise self._create_conflict("a copy of this run has spent its validation tasks on another winner")
                # A run may move, but a copy would be a second gate, with new random draws, on the same tasks.
                if Path(previous.folder).exists() and previous.folder != directory:
                    raise self._create_conflict(
                        f"run_dir={run_dir} is a copy of the run in {previous.folder}, "
                        "which has already used these validation tasks; resume that run instead"
                    )
                reservations[run] = previous.model_copy(update={"folder": directory})
                return
            spent = [entry for entry in reservations.values() if entry.spent_on]
            for other in (*spent, *self.get_pending_reservations(run, run_dir)):
                if not fingerprints.isdisjoint(other.marks):
                    raise self._create_conflict(f"the run in {other.folder} has reserved this run's validation tasks")
            for other_run, other in list(reservations.items()):
                if other.folder == directory and not other.spent_on:
                    del reservations[other_run]
            reservations[run] = TaskReservation(
                folder=directory,
                marks=tuple(sorted(fingerprints)),
                spent_on=spent_on,
                shaped_by=tuple(sorted(shaped_by)),
                edits=tuple(sorted(edits)),
            )

    def record_shaping(
        self, run_dir: Path, strategy_digest: str, shaped_by: AbstractSet[str], edits: AbstractSet[str]
    ) -> None:
        """Record that tasks shaped a strategy, and spend none. Each strategy has one entry, which accumulates them."""
        key = f"shaping-{strategy_digest}"
        with self._edit_reservations() as reservations:
            earlier = reservations[key].shaped_by if key in reservations else ()
            reservations[key] = TaskReservation(
                folder=str(run_dir.resolve()),
                marks=(),
                spent_on=strategy_digest,
                shaped_by=tuple(sorted({*earlier, *shaped_by})),
                edits=tuple(sorted(edits)),
            )

    def import_reservations(self, source: ValidationRegister) -> None:
        """Add the reservations of `source` that this register lacks. Nothing is written if `source` is empty."""
        if imported := source._load_reservations():
            with self._edit_reservations() as reservations:
                reservations |= imported | reservations

    def release_reservation(self, run: str) -> None:
        """Free the tasks of a run that ended without a gate."""
        with self._edit_reservations() as reservations:
            if run in reservations and not reservations[run].spent_on:
                del reservations[run]

    def _create_conflict(self, message: str) -> TasksAlreadyReservedError:
        return TasksAlreadyReservedError(f"{self.path}: {message}")

    def _load_reservations(self) -> dict[str, TaskReservation]:
        return load_versioned_json(self.path, _RegisterFile, FORMAT_VERSION).claims if self.path.exists() else {}

    @contextmanager
    def _edit_reservations(self) -> Iterator[dict[str, TaskReservation]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self.path}.lock"):
            yield (reservations := self._load_reservations())
            content = _RegisterFile(claims=reservations).model_dump(mode="json")
            write_text_atomically(self.path, json.dumps(content) + "\n")
