"""Timeouts inside a suite. They make a hanging program fail, whereas a killed run is only an error.

Both limits count time as the sandbox's JobClock does, so machine load does not change a verdict. They are part of the
suite, which also runs without this product, so they use only bash or the standard library.
"""

from rsi.tasks.suite import SUITE_DIRECTORY, SUITE_ENTRY_SCRIPT, Suite
from rsi.tasks.view import TaskView

CONFTEST = "conftest.py"
INNER_ENTRY = "run-unlimited.sh"
TIMEOUT_ENTRY_SCRIPT = """#!/bin/bash
# Kills the tests after @limit centiseconds of CPU time or sleep. Waiting for a core does not count.
cd "$(dirname "$0")/.." || exit 2
set -m
bash @entry &
job=$!
set +m

sample_process() {
    local stat task children child
    read -r stat < "/proc/$1/stat" && stat=(${stat##*) }) && ((ticks += stat[11] + stat[12] + stat[13] + stat[14]))
    for task in "/proc/$1/task/"*; do
        read -r stat < "$task/stat" && [[ ${stat##*) } == [RD]* ]] && ((runnable += 1))
        read -r children < "$task/children"
        for child in $children; do sample_process "$child"; done
    done
}

read_clock() {
    read -r now _ < /proc/uptime || now=$SECONDS.00
    now=$((10#${now/./}))
}

enforce_time_limit() {
    local cores=$(nproc || echo 1) elapsed=0 previous_ticks=0 previous_time start_time
    read_clock
    start_time=$now
    while ((elapsed / cores < @limit || now - start_time < @limit)); do
        sleep 0.1
        previous_time=$now ticks=0 runnable=0
        read_clock
        sample_process "$job"
        ((runnable)) || ((elapsed += (now - previous_time) * cores, runnable = 1))
        ((ticks > previous_ticks)) || continue
        ((elapsed += (ticks - previous_ticks) * cores / (runnable < cores ? runnable : cores), previous_ticks = ticks))
    done
    kill -KILL -- "-$job"
}

enforce_time_limit > /dev/null 2>&1 &
trap "kill $! 2> /dev/null" EXIT
trap 'kill -KILL -- "-$job"' INT TERM
wait "$job" 2> /dev/null
"""
TIMEOUT_FIXTURE = '''\
import os
import signal
from time import monotonic as _monotonic

import pytest

SECONDS_PER_TEST = @seconds


def _read_proc(path):
    try:
        descriptor = os.open(f"/proc/{path}", os.O_RDONLY)
        try:
            return os.read(descriptor, 65536).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
    except OSError:
        return []


def _sample_process(pid):
    """The CPU seconds of a process tree, and the number of its runnable threads."""
    cpu_seconds, runnable_count = sum(map(int, _read_proc(f"{pid}/stat")[11:15])) / 100, 0
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        threads = []
    for thread in threads:
        runnable_count += _read_proc(f"{pid}/task/{thread}/stat")[:1] in ([b"R"], [b"D"])
        for child in _read_proc(f"{pid}/task/{thread}/children"):
            child_seconds, child_count = _sample_process(int(child))
            cpu_seconds, runnable_count = cpu_seconds + child_seconds, runnable_count + child_count
    return cpu_seconds, runnable_count


def _read_clocks():
    """Wall-clock seconds less this thread's wait for a core, and the CPU seconds of reaped children."""
    wait_seconds = sum(map(int, _read_proc("thread-self/schedstat")[1:2])) / 1e9
    return _monotonic() - wait_seconds, sum(os.times()[2:4])


@pytest.fixture(autouse=True)
def time_limit(request):
    """Fail a test that hangs, and skip the rest, which might each hang as long. Waiting for a core does not count."""
    elapsed, previous = 0, (*_read_clocks(), _sample_process(os.getpid())[0])

    def check_time(signum, frame):
        nonlocal elapsed, previous
        try:
            cpu_seconds, runnable_count = _sample_process(os.getpid())
            own_seconds, child_seconds = _read_clocks()
            if runnable_count > 1 or child_seconds > previous[1]:  # this thread may have waited for another one
                parallelism = min(max(runnable_count - 1, 1), os.cpu_count() or 1)
                elapsed += max(cpu_seconds - previous[2], 0) / parallelism
            else:
                elapsed += own_seconds - previous[0]
            previous = own_seconds, child_seconds, cpu_seconds
        except Exception:  # the test has replaced part of `os`, or is at the recursion limit
            elapsed += 0.1
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        if elapsed > SECONDS_PER_TEST:
            request.session.shouldfail = "a test ran out of time"
            pytest.fail(f"no result in {SECONDS_PER_TEST} seconds")

    previous_handler = signal.signal(signal.SIGALRM, check_time)
    signal.setitimer(signal.ITIMER_REAL, SECONDS_PER_TEST / 10)
    yield
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous_handler)
'''


def add_timeout(suite: Suite, view: TaskView, seconds: float) -> Suite:
    """Limit each pytest test to `seconds`. With another runner, limit the whole suite to 80% of `view.timeout`."""
    if not seconds:
        return suite
    if suite.has_standard_entry:
        fixture = TIMEOUT_FIXTURE.replace("@seconds", f"{min(seconds, view.timeout / 2):g}")
        parts = [suite.files.get(CONFTEST, "").rstrip(), fixture]
        return Suite(files={**suite.files, CONFTEST: "\n\n\n".join(filter(None, parts))})
    entry = TIMEOUT_ENTRY_SCRIPT.replace("@entry", f"{SUITE_DIRECTORY}/{INNER_ENTRY}")
    entry = entry.replace("@limit", f"{view.timeout * 80:.0f}")
    return Suite(files={**suite.files, INNER_ENTRY: suite.files[SUITE_ENTRY_SCRIPT], SUITE_ENTRY_SCRIPT: entry})


def add_short_timeout(suite: Suite, view: TaskView) -> Suite:
    """Add a timeout for runs on mutants and earlier repairs, where a longer wait would give no more information."""
    return add_timeout(suite, view, max(5, view.timeout / 6))
