"""Pickling for a machine with another disk. Each directory is transferred separately and once, by its digest."""

import io
import pickle
import tarfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rsi.sandbox.protocol import DirectorySnapshot


def serialize_value(value: object, snapshots: dict[str, DirectorySnapshot]) -> bytes:
    """Return `value` pickled, and add the directories that it refers to to `snapshots`."""

    class SnapshotPickler(pickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            return snapshots.setdefault(part.content, part).content if isinstance(part, DirectorySnapshot) else None

    SnapshotPickler(payload := io.BytesIO()).dump(value)
    return payload.getvalue()


class DirectoryCache:
    """The directories that a node has fetched from the driver."""

    def __init__(self, path: Path, fetch: Callable[[str], bytes]) -> None:
        self._path, self._fetch = path, fetch
        self._digests: set[str] = set()
        self._lock = threading.Lock()

    def deserialize_value(self, payload: bytes) -> Any:
        get_snapshot = self._get_snapshot

        class SnapshotUnpickler(pickle.Unpickler):
            def persistent_load(self, content: str) -> DirectorySnapshot:
                return get_snapshot(content)

        return SnapshotUnpickler(io.BytesIO(payload)).load()

    def _get_snapshot(self, content: str) -> DirectorySnapshot:
        with self._lock:
            if content not in self._digests:
                (self._path / content).mkdir(exist_ok=True)
                with tarfile.open(fileobj=io.BytesIO(self._fetch(content))) as archive:
                    # The "data" filter would refuse a task's absolute symbolic links.
                    archive.extractall(self._path / content, filter="tar")
                self._digests.add(content)
        return DirectorySnapshot(path=self._path / content, content=content)
