"""A bounded set of warm workers."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from rsi.core.errors import InfrastructureError
from rsi.sandbox.worker_client import WorkerClient, WorkerConnection

SPARE_WORKER_COUNT = 4  # idle workers kept beyond the slots, since a search moves among a few environments


class WorkerPool:
    def __init__(self, slot_count: int) -> None:
        self._max_workers = 2 * slot_count + SPARE_WORKER_COUNT  # workers with and without a pytest session
        self._slots = threading.Semaphore(slot_count)
        self._lock = threading.Lock()
        self._idle: list[tuple[Hashable, WorkerClient]] = []  # the least recently used first
        self._busy: set[WorkerClient] = set()
        self._closed = False

    def check_open(self) -> None:
        if self._closed:
            raise InfrastructureError("the sandbox was closed")

    @contextmanager
    def acquire_slot(self) -> Iterator[None]:
        with self._slots:
            self.check_open()
            yield

    @contextmanager
    def acquire_worker(self, key: Hashable, launch: Callable[[], WorkerConnection]) -> Iterator[WorkerClient]:
        """Yield an idle worker for `key`, or one started by `launch`. With no `key`, it is discarded afterwards."""
        worker = self._take_idle_worker(key) or self._start_worker(launch)
        try:
            yield worker
        except BaseException:
            self.discard_worker(worker)
            raise
        with self._lock:
            if key and worker in self._busy:
                self._busy.remove(worker)
                self._idle.append((key, worker))
                return
        self.discard_worker(worker)

    def discard_worker(self, worker: WorkerClient) -> None:
        with self._lock:
            self._busy.discard(worker)
        worker.stop()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = [*self._busy, *(worker for _, worker in self._idle)]
            self._busy, self._idle = set(), []
        for worker in workers:
            worker.interrupt()
        for worker in workers:
            worker.stop()

    def _take_idle_worker(self, key: Hashable) -> WorkerClient | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == key:
                    worker = self._idle.pop(index)[1]
                    self._busy.add(worker)
                    return worker
            is_full = self._idle and len(self._idle) + len(self._busy) >= self._max_workers
            evicted = self._idle.pop(0)[1] if is_full else None
        if evicted:
            evicted.stop()
        return None

    def _start_worker(self, launch: Callable[[], WorkerConnection]) -> WorkerClient:
        self.check_open()
        worker = WorkerClient(launch())
        try:
            with self._lock:
                self.check_open()
                self._busy.add(worker)
            worker.start()
        except BaseException:
            self.discard_worker(worker)
            raise
        return worker
