"""Runs code that may hang, crash or change global state in forked processes."""

import gc
import importlib
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NoReturn

WORKSPACE = os.getcwd() + os.sep  # noqa: PTH109
CHECK_FILE = "<check>"
CHECK_MODULE = "check"
TICK_SECONDS = 0.25
MAX_IDLE_TICKS = 10  # after which code counts as blocked
MAX_IMPORT_SECONDS = 60
MAX_MEMORY_BYTES = 2**30

_preloaded: set[str] = set()


def preload_modules(modules: Iterable[str]) -> None:
    """Import `modules` in the parent process, so that no fork has to."""
    for name in modules:
        if name not in _preloaded and not name.endswith("__main__"):
            _preloaded.add(name)
            signal.alarm(MAX_IMPORT_SECONDS)  # ends this process; the host then bisects the batch
            with suppress(BaseException):
                importlib.import_module(name)
            signal.alarm(0)


def map_in_subprocess(
    items: Sequence[Any],
    function: Callable[[Any], Any],
    cpu_seconds: float,
    *,
    setup: Callable[[], None] = lambda: None,
    until: Callable[[Any], bool] = lambda result: False,
) -> list[Any]:
    """Return the result of `function` for each item, or None where it crashed or exceeded `cpu_seconds`.

    The items share one fork until it exits. The list ends with the first result for which `until` holds.
    """
    results: list[Any] = []

    def run_child(descriptor: int, directory: str) -> NoReturn:
        """Apply `function` to the remaining items and write each result to `descriptor` as a JSON line."""
        try:
            _isolate_process(directory)
            # SIGPROF kills the process. A handler would never run inside a loop in C, such as list(count()).
            signal.setitimer(signal.ITIMER_PROF, MAX_IMPORT_SECONDS)
            _exit_if_blocked()
            loaded = set(sys.modules)
            setup()
            for item in items[len(results) :]:
                signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
                result = function(item)
                modules = sorted(sys.modules.keys() - loaded) if len(sys.modules) != len(loaded) else []
                loaded.update(modules)
                os.write(descriptor, json.dumps([result, modules]).encode() + b"\n")
                if until(result):
                    break
        finally:
            os._exit(0)

    while len(results) < len(items) and not (results and until(results[-1])):
        with TemporaryFile("w+") as output, TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            child_pid = os.fork()
            if not child_pid:
                run_child(output.fileno(), directory)
            os.waitpid(child_pid, 0)
            with suppress(OSError):
                os.killpg(child_pid, signal.SIGKILL)
            output.seek(0)
            messages = [json.loads(line) for line in output if line.endswith("\n")]
        for result, modules in messages:
            results.append(result)
            preload_modules(modules)
        if len(results) < len(items) and not (messages and until(results[-1])):
            results.append(None)
    return results


def _isolate_process(directory: str) -> None:
    """Start a process group in `directory`, with a memory limit and the standard streams on the null device."""
    os.setpgid(0, 0)
    os.chdir(directory)
    devnull = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(devnull, stream)
    with suppress(ValueError):  # the sandbox's own limit may be lower
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    gc.freeze()  # else a collection would copy every page of the parent


def _exit_if_blocked() -> None:
    """Exit once the process stops using CPU. A wall-clock timeout would also fire on a busy machine."""
    cpu_time, idle_ticks = 0.0, 0

    def exit_if_idle(signal_number: int, frame: object) -> None:
        nonlocal cpu_time, idle_ticks
        now = time.process_time()
        cpu_time, idle_ticks = now, idle_ticks + 1 if now - cpu_time < 0.001 else 0
        if idle_ticks == MAX_IDLE_TICKS:
            os._exit(0)

    signal.signal(signal.SIGALRM, exit_if_idle)
    signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)
