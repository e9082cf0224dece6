"""Time limits give the same verdict on a loaded machine as on an idle one."""

import contextlib
import os
import subprocess

import pytest

from rsi.core.errors import InfrastructureError
from rsi.sandbox import worker_client
from rsi.sandbox.worker import clock
from rsi.synthesis.timeouts import add_timeout
from rsi.tasks.suite import Suite, get_verdict
from rsi.tasks.view import INITIAL_PROGRAM, TaskView

CORE = min(os.sched_getaffinity(0))
PIN_CORE_CODE = f"import os, subprocess, sys, threading, time\nos.sched_setaffinity(0, [{CORE}])\n"
WORKLOAD_CODE = """
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass

def run_children(seconds):
    for _ in range(15):
        if not os.fork():
            spin(seconds / 15)
            os._exit(0)
        os.wait()

def run_thread(seconds):
    thread = threading.Thread(target=spin, args=(seconds,), daemon=True)
    thread.start()
    thread.join()
"""
ENDLESS = {
    "sleep": "time.sleep(600)",
    "spin": "spin(600)",
    "thread": "run_thread(600)",
    "children": "while True: run_children(0.1)",
}


@pytest.fixture
def loaded_core():
    """Six busy processes share CORE with the job. Each has its own session, which may be a scheduling group."""
    with contextlib.ExitStack() as stack:
        for _ in range(6):
            process = subprocess.Popen(
                ["timeout", "120", "sh", "-c", "while :; do :; done"],
                start_new_session=True,
                preexec_fn=lambda: os.sched_setaffinity(0, [CORE]),
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
        yield


def run_limited_suite(driver, files, timeout, seconds):
    view = TaskView(instruction="", timeout=timeout)
    return driver.sandbox.run(add_timeout(Suite.from_files(files), view, seconds).create_job(view, INITIAL_PROGRAM))


def test_run_does_not_count_the_wait_of_short_children(driver, request):
    driver.run_python("")
    request.getfixturevalue("loaded_core")
    assert driver.run_python(f"{PIN_CORE_CODE}{WORKLOAD_CODE}run_children(0.45)", timeout=1.5).exit_code == 0


@pytest.mark.parametrize("program", ENDLESS)
@pytest.mark.parametrize("variant", ["bubblewrap", "image"])
def test_run_times_out_an_endless_program(get_driver, variant, program):
    assert (
        get_driver(variant).run_python(f"{PIN_CORE_CODE}{WORKLOAD_CODE}{ENDLESS[program]}", timeout=0.4).ended
        == "timeout"
    )


def test_run_times_out_a_job_that_kills_the_sampler(get_driver):
    assert (
        get_driver("image").run_shell("while sleep 0.1; do pkill -f 'task/.*/sta[t]'; done", timeout=1).ended
        == "timeout"
    )


def test_run_reports_a_starved_job_as_an_infrastructure_error(create_driver, loaded_core, monkeypatch):
    monkeypatch.setitem(
        worker_client.WORKER_SOURCES,
        "clock",
        worker_client.WORKER_SOURCES["clock"] + "get_wall_limit = lambda _: 0.2\n",
    )
    with pytest.raises(InfrastructureError, match="overloaded"):
        create_driver("process").run_python(f"{PIN_CORE_CODE}{WORKLOAD_CODE}spin(600)", timeout=60)


def test_job_clock_counts_parallel_threads_once(monkeypatch):
    times = iter([0, 10, 20])
    monkeypatch.setattr(clock, "time", type("Time", (), {"monotonic": times.__next__}))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    job_clock, limits = clock.JobClock(timeout=3), []
    for ticks in ("800", "1600"):
        job_clock.add_sample([["R", *"0" * 10, ticks]], [["R"]] * 4)
        limits.append(job_clock.get_exceeded_limit())
    assert limits == [None, "time"]


def test_add_timeout_does_not_count_a_tests_wait_for_a_core(get_driver, loaded_core):
    tests = "".join(f"def test_{name}(): {name}(0.3)\n" for name in ("spin", "run_children", "run_thread"))
    result = run_limited_suite(
        get_driver("bubblewrap"), {"test_it.py": PIN_CORE_CODE + WORKLOAD_CODE + tests}, timeout=60, seconds=1
    )
    assert get_verdict(result) == "pass", result.output


def test_add_timeout_does_not_count_another_runners_wait_for_a_core(get_driver, loaded_core):
    files = {
        "run-tests.sh": "python3 agent-tests/work.py",
        "work.py": f"{PIN_CORE_CODE}{WORKLOAD_CODE}run_children(0.45)",
    }
    assert get_verdict(run_limited_suite(get_driver("bubblewrap"), files, timeout=1.5, seconds=1)) == "pass"


@pytest.mark.parametrize("program", ENDLESS)
def test_add_timeout_fails_an_endless_test(get_driver, program):
    files = {"test_it.py": f"{PIN_CORE_CODE}{WORKLOAD_CODE}def test_it():\n    {ENDLESS[program]}"}
    result = run_limited_suite(get_driver("bubblewrap"), files, timeout=60, seconds=0.3)
    assert get_verdict(result) == "fail" and "no result in 0.3 seconds" in result.output


@pytest.mark.parametrize("program", ["sleep", "children"])
def test_add_timeout_fails_an_endless_program_under_another_runner(get_driver, program):
    view = TaskView(instruction="", timeout=0.5)
    files = {"run-tests.sh": "python3 agent-tests/work.py", "work.py": PIN_CORE_CODE + WORKLOAD_CODE + ENDLESS[program]}
    result = get_driver("bubblewrap").sandbox.run(
        add_timeout(Suite.from_files(files), view, 1).create_job(view, INITIAL_PROGRAM, timeout=60)
    )
    assert (result.exit_code, result.output) == (137, "")
