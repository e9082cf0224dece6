"""Enforcing a job's resource limits and killing its processes."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import sys
import time
from typing import TYPE_CHECKING

from . import clock, framing

if TYPE_CHECKING:
    from .messages import RawResult, Setup

MAX_RETAINED_BYTES = 100_000
MAX_OUTPUT_BYTES = 64_000_000
BYTES_PER_FILE = 2048
SAMPLE_SECONDS = 0.05
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_PRCTL = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def prctl(option: int, value: int) -> None:
    if _PRCTL:
        _PRCTL(option, value, 0, 0, 0)


class OutputBuffer:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.size = 0
        self._data = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._data += data
        if len(self._data) > MAX_RETAINED_BYTES:
            del self._data[MAX_RETAINED_BYTES // 2 : -MAX_RETAINED_BYTES // 2]

    def get_text(self) -> str:
        half = MAX_RETAINED_BYTES // 2
        separator = b"\n[... output cut ...]\n" if self.size > MAX_RETAINED_BYTES else b""
        return (self._data[:half] + separator + self._data[half:]).decode(errors="replace")


def create_exit_response(outcome: int | str, output: OutputBuffer) -> RawResult:
    """Return the result for `outcome`, which is an exit status or the name of an exceeded limit."""
    if isinstance(outcome, int):
        return {"ended": "exit", "exit_code": outcome, "output": output.get_text()}
    if outcome == "time":
        return {"ended": "timeout", "exit_code": None, "output": output.get_text()}
    if outcome == "load":
        return {"ended": "load", "exit_code": None, "output": ""}
    note = f"Killed: the sandbox's limit on {outcome} was reached.\n"
    return {"ended": "limit", "exit_code": 128 + signal.SIGKILL, "output": note}


def create_unwritable_response(reason: object) -> RawResult:
    return {"ended": "exit", "exit_code": 1, "output": f"The files cannot be written: {reason}\n"}


class ResourceMonitor:
    def __init__(self, runner_pid: int, pipe: int, setup: Setup) -> None:
        self.runner_pid, self.pipe = runner_pid, pipe
        self.limits, self.isolated = setup["limits"], setup["isolated"]
        self.sample_seconds = setup["sample_seconds"]
        self.mounts = setup["writable"] if self.isolated else []
        self.output = OutputBuffer()

    def wait_for_exit(self, timeout: float) -> int | str:
        """Return the command's exit status, or the name of the limit that it exceeded."""
        try:
            return self._poll_until_exit(timeout)
        finally:
            self._kill_processes()
            os.set_blocking(self.pipe, False)
            with contextlib.suppress(BlockingIOError):
                while self._read_output():
                    pass

    def _poll_until_exit(self, timeout: float) -> int | str:
        sample_time, job_clock = time.monotonic(), clock.JobClock(timeout)
        sources = [framing.REQUEST_DESCRIPTOR, self.pipe]
        poll_seconds = self.sample_seconds
        try:
            sources.append(os.pidfd_open(self.runner_pid))
        except (AttributeError, OSError):  # macOS, or Linux before 5.3
            poll_seconds = 0.002
        while True:
            ready = select.select(sources, [], [], poll_seconds)[0]
            if framing.REQUEST_DESCRIPTOR in ready:
                raise EOFError  # the host sends nothing during a job, so it has disconnected
            if self.pipe in ready and not self._read_output():
                sources.remove(self.pipe)
            exited_pid, status = os.waitpid(self.runner_pid, os.WNOHANG)
            if exited_pid:
                return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            now = time.monotonic()
            if now - sample_time >= self.sample_seconds:
                sample_time = now
                if limit := self._find_exceeded_limit(job_clock) or job_clock.get_exceeded_limit():
                    return limit

    def _read_output(self) -> bool:
        data = os.read(self.pipe, 1 << 16)
        self.output.add(data)
        return bool(data)

    def _find_exceeded_limit(self, job_clock: clock.JobClock) -> str | None:
        thread_count, resident, processes, threads = 0, {}, [], []
        for pid in self._list_processes():
            with contextlib.suppress(OSError, IndexError):
                fields = clock.split_stat(read_proc_file(f"{pid}/stat"))
                thread_count += int(fields[17])
                resident[pid] = int(fields[21]) * PAGE_BYTES
                processes.append(fields)
                threads += [fields] if fields[17] == "1" else _read_threads(pid)
            if thread_count > self.limits["processes"]:
                return "processes"
        job_clock.add_sample(processes, threads)
        memory = self.limits["memory"]
        if sum(resident.values()) > memory and sum(map(_read_proportional_size, resident, resident.values())) > memory:
            return "memory"
        # A mount's size does not bound the number of its files, and an old bubblewrap cannot even set it.
        for usage in map(os.statvfs, self.mounts):
            files = (usage.f_files - usage.f_ffree) * BYTES_PER_FILE
            if max((usage.f_blocks - usage.f_bfree) * usage.f_frsize, files) > self.limits["disk"]:
                return "disk"
        return "output" if self.output.size > MAX_OUTPUT_BYTES else None

    def _list_processes(self) -> list[int]:
        if self.isolated:
            return [int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) not in (1, os.getpid())]
        pids = _list_children(os.getpid())
        for pid in pids:
            pids.extend(_list_children(pid))
        return pids

    def _kill_processes(self) -> None:
        """Kill and reap until no child remains. Orphans are reparented to the supervisor, so none escapes."""
        # -1 is everything in the sandbox's own process namespace, except the server and the caller.
        with contextlib.suppress(ChildProcessError):
            while True:
                for target in [-1] if self.isolated else [-self.runner_pid, *self._list_processes()]:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(target, signal.SIGKILL)
                os.wait()


def read_proc_file(name: str) -> str:
    """Return the text of /proc/`name`, or "" if it is unreadable."""
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _read_threads(pid: int) -> list[list[str]]:
    return [clock.split_stat(read_proc_file(f"{pid}/task/{thread}/stat")) for thread in os.listdir(f"/proc/{pid}/task")]


def _list_children(pid: int) -> list[int]:
    return [int(child) for child in read_proc_file(f"{pid}/task/{pid}/children").split()]


def _read_proportional_size(pid: int, resident: int) -> int:
    """Return the PSS of `pid`, which is slower to read than its `resident` size."""
    words = read_proc_file(f"{pid}/smaps_rollup").split()
    return int(words[words.index("Pss:") + 1]) * 1024 if "Pss:" in words else resident
