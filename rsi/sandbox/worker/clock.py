"""A job's elapsed time as an idle machine would measure it, from samples of /proc."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

TICKS_PER_SECOND = 100  # USER_HZ
MAX_SLOWDOWN_FACTOR = 20
MIN_WALL_SECONDS = 120


def get_wall_limit(timeout: float) -> float:
    """Return the wall-clock seconds after which a job that is starved of CPU time is abandoned."""
    return max(timeout * MAX_SLOWDOWN_FACTOR, MIN_WALL_SECONDS)


def split_stat(line: str) -> list[str]:
    """Return the fields of a /proc/PID/stat `line`, starting with the state."""
    return line.rpartition(")")[2].split()


class JobClock:
    """Counts CPU time, and the time during which every thread sleeps. Waiting for a core or a disk is not counted.

    A parent's counters include its reaped children, so processes that end between two samples are counted too.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._start_time = self._sample_time = time.monotonic()
        self._cpu_seconds = self._sleep_seconds = self._run_seconds = 0.0

    def add_sample(self, processes: Iterable[list[str]], threads: Iterable[list[str]]) -> None:
        """Record `split_stat` results. Without /proc both arguments are empty, and this is a wall clock."""
        now = time.monotonic()
        runnable_count = sum(fields[:1] in (["R"], ["D"]) for fields in threads)
        if not runnable_count:
            self._sleep_seconds += now - self._sample_time
        self._sample_time = now
        cpu_seconds = sum(int(ticks) for fields in processes for ticks in fields[11:15]) / TICKS_PER_SECOND
        if cpu_seconds > self._cpu_seconds:
            parallelism = min(max(runnable_count, 1), self._core_count)
            self._run_seconds += (cpu_seconds - self._cpu_seconds) / parallelism
            self._cpu_seconds = cpu_seconds

    def get_exceeded_limit(self) -> str | None:
        """Return "time" for a timeout, and "load" if the machine gave the job too little CPU time to decide."""
        wall_seconds = self._sample_time - self._start_time
        if min(wall_seconds, self._sleep_seconds + self._run_seconds) > self._timeout:
            return "time"
        if wall_seconds > get_wall_limit(self._timeout):
            return "time" if self._sleep_seconds + self._cpu_seconds > self._timeout else "load"
        return None
