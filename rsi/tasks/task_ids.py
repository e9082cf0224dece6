"""Task ids and the directory names derived from them."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from rsi.core.frozen_model import compute_digest
from rsi.tasks.task import Task, UnsupportedTaskError

MAX_NAME_BYTES = 200


def get_directory_name(task_id: str) -> str:
    """Return the directory name for `task_id`. Raises ValueError if it is not a safe path component."""
    name = task_id.replace("/", "__")
    if {"", ".", ".."} & set(task_id.split("/")) or "\\" in name or not name.isprintable():
        raise ValueError(f"the task id {task_id!r} is not a valid directory name")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"the task id {task_id[:40]!r}... is longer than the limit of {MAX_NAME_BYTES} bytes")
    return name


def get_docker_name(task_id: str) -> str:
    """Return a directory name that is also valid in an image name. A digest suffix keeps changed ids distinct.

    Harnesses turn dots into dashes, and Docker accepts only `_`, `__` or dashes between letters and digits.
    """
    original = get_directory_name(task_id)
    name = re.sub(r"[^A-Za-z0-9]+", lambda match: match[0] if match[0] in ("_", "__") else "-", original)
    name = name.strip("_-") or "task"
    return name if name == original else f"{name}-{compute_digest(original)[:8]}"


class TaskIdRegistry:
    """The ids seen so far. Two that differ only in letter case share a directory on macOS and Windows."""

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}

    def add(self, task_id: str, location: str) -> None:
        """Register `task_id`; raise `ValueError` if another id has the same directory name, ignoring case."""
        key = unicodedata.normalize("NFC", get_directory_name(task_id)).casefold()
        if key in self._seen:
            raise ValueError(f"the task id {task_id!r} names the same directory as {self._seen[key]}")
        self._seen[key] = f"{task_id!r} ({location})"


def write_each_task(tasks: Iterable[Task], write: Callable[[Task], None]) -> dict[str, str]:
    """Call `write` on each task with a valid, unique id. Return the reason for each task that was not written."""
    ids, refused = TaskIdRegistry(), {}
    for number, task in enumerate(tasks, 1):
        try:
            ids.add(task.id, f"task {number}")
        except ValueError as reason:
            refused[task.id] = str(reason)
            continue
        try:
            write(task)
        except UnsupportedTaskError as reason:
            refused[task.id] = str(reason)
    return refused
