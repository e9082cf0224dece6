"""Stores each function's mining result next to the tasks, so that an interrupted run can resume."""

import re
from pathlib import Path

from pydantic import ValidationError

from rsi.core.errors import InputError
from rsi.core.files import write_text_atomically
from rsi.core.frozen_model import FrozenModel, compute_digest
from rsi.tasks.task_ids import get_docker_name

CHECKPOINT_DIRECTORY = ".mining"
MAX_NAME_BYTES = 180  # bytes of a package's and a function's name, which make a directory name
MINER_VERSION = 3  # increment it when a change to the miner should invalidate its output


class MiningCheckpoint(FrozenModel):
    format_version: int = 1
    name: str  # a function, or a file that could not be read
    inputs: str  # a digest of everything that the result depends on
    tasks: tuple[str, ...] = ()
    method: bool = False
    mutation_score: float | None = None
    skipped: str | None = None
    attempt: str = ""  # a skipped function's last tests
    log: str = ""


class MiningCheckpointStore:
    def __init__(self, output_directory: Path, project: str, inputs: str):
        self.output_directory, self.inputs = output_directory, inputs
        self.directory = output_directory / CHECKPOINT_DIRECTORY / project

    def claim_directory(self, address: str, content: object) -> None:
        """Refuse to replace the tasks of another repository of this name: one whose `address` and `content` differ."""
        name, file = self.directory.name, self.directory / "source"
        digests = [compute_digest(address), compute_digest(content)]
        stored = file.read_text("utf-8", "replace").split() if file.is_file() else digests
        if set(digests).isdisjoint(stored) and any(self.output_directory.glob(f"{name}__*")):
            raise InputError(
                f"{self.output_directory}: holds tasks from another repository called {name!r}, which this one"
                f" would replace; choose another --out, or delete {file} if it is the same repository"
            )
        write_text_atomically(file, "\n".join(digests) + "\n")

    def get_checkpoint(self, name: str) -> MiningCheckpoint | None:
        """Return the stored checkpoint, or None if it is missing, has other inputs or lacks a task directory."""
        try:
            checkpoint = MiningCheckpoint.model_validate_json(self._get_path(name).read_bytes())
        except FileNotFoundError, ValidationError:
            return None
        tasks_exist = all((self.output_directory / get_docker_name(task)).is_dir() for task in checkpoint.tasks)
        return checkpoint if checkpoint.inputs == self.inputs and tasks_exist else None

    def add(self, checkpoint: MiningCheckpoint) -> MiningCheckpoint:
        write_text_atomically(self._get_path(checkpoint.name), checkpoint.model_dump_json(indent=1) + "\n")
        return checkpoint

    def add_skipped(self, name: str, reason: str, log: str = "", attempt: str = "") -> MiningCheckpoint:
        return self.add(MiningCheckpoint(name=name, inputs=self.inputs, skipped=reason, log=log, attempt=attempt))

    def _get_path(self, name: str) -> Path:
        return self.directory / (re.sub(r"[^\w.-]", "_", name)[-MAX_NAME_BYTES:] + ".json")
