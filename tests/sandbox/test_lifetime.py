"""No process outlives its owner, and infrastructure failures never become verdicts."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

from rsi.core.errors import InfrastructureError
from rsi.sandbox.protocol import Environment
from tests.support.docker_engine import EngineRelay, get_base_image, list_owned_containers

OWNER_SCRIPT = """
import sys
from rsi.sandbox.factory import SandboxSettings, open_sandbox
from rsi.sandbox.protocol import Environment, SandboxJob, ShellCommand
backend, image, command = sys.argv[1:3] + [input()]
sandbox = open_sandbox(SandboxSettings(backend=backend), trusted=True)
print(sandbox._manager._owner if backend == "docker" else "", flush=True)
sandbox.run(SandboxJob(environment=Environment(image=image or None), command=ShellCommand(command=command)))
"""
VARIANTS = ["process", "bubblewrap", "docker", "image"]


class SleepCommand:
    """A command that can be found among the host's processes."""

    def __init__(self):
        self.marker = uuid.uuid4().hex
        self.command = f"(exec -a {self.marker} sleep 300); true"

    def find_pids(self):
        return [pid for pid in psutil.pids() if read_command_line(pid).startswith(self.marker)]


def read_command_line(pid):
    with contextlib.suppress(psutil.Error):
        return " ".join(psutil.Process(pid).cmdline())
    return ""


def list_descendants(pid):
    return {child.pid for child in psutil.Process(pid).children(recursive=True) if read_command_line(child.pid)}


def get_server_pid(driver, **options):
    """The warm process of a sandbox of plain processes."""
    code = "import os; print(os.getsid(os.getppid()))"
    return int(driver.run_python(code, **options).output)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def get_driver_arguments(variant):
    return ("docker", Environment(image=get_base_image())) if variant == "image" else (variant, Environment())


@pytest.mark.parametrize("variant", VARIANTS)
def test_close_kills_running_jobs_without_result(create_driver, variant):
    before, sleep_command = list_descendants(os.getpid()), SleepCommand()
    driver = create_driver(*get_driver_arguments(variant))
    with ThreadPoolExecutor(2) as threads:
        running = threads.submit(driver.run_shell, sleep_command.command, timeout=300)
        wait_until(sleep_command.find_pids)
        queued = threads.submit(driver.run_shell, "true")
        driver.sandbox.close()
        assert not sleep_command.find_pids()
        for job in (running, queued):
            with pytest.raises(InfrastructureError, match="closed"):
                job.result()
    assert list_descendants(os.getpid()) <= before
    if driver.sandbox.name == "docker":
        assert not list_owned_containers(driver.sandbox._manager._owner)


@pytest.mark.parametrize(
    ("variant", "signal_number"),
    [*((variant, signal.SIGKILL) for variant in VARIANTS), *((variant, signal.SIGINT) for variant in VARIANTS[1:3])],
)
def test_owner_exit_terminates_processes_and_containers(get_driver, variant, signal_number):
    get_driver(variant)
    (backend, environment), sleep_command = get_driver_arguments(variant), SleepCommand()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER_SCRIPT, backend, environment.image or ""],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as owner:
        print(sleep_command.command, file=owner.stdin, flush=True)
        label = owner.stdout.readline().strip()
        wait_until(sleep_command.find_pids)
        started = list_descendants(owner.pid)
        os.killpg(owner.pid, signal_number)
    wait_until(lambda: not sleep_command.find_pids() and not any(map(read_command_line, started)))
    assert not (label and list_owned_containers(label))


@pytest.mark.parametrize("variant", ["docker", "image"])
def test_run_raises_infrastructure_error_after_engine_failure(create_driver, monkeypatch, variant):
    get_base_image()
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(1) as threads:
        relay, sleep_command = EngineRelay(f"{directory}/engine"), SleepCommand()
        with monkeypatch.context() as patch:
            patch.setenv("DOCKER_HOST", relay.address)
            driver = create_driver(*get_driver_arguments(variant))
        running = threads.submit(driver.run_shell, sleep_command.command, timeout=300)
        wait_until(sleep_command.find_pids)
        relay.disconnect()
        with pytest.raises(InfrastructureError, match="Docker engine"):
            running.result()
        with pytest.raises(InfrastructureError, match="Docker engine"):
            driver.sandbox.prepare(Environment(image="never-seen"))
    for container in list_owned_containers(driver.sandbox._manager._owner):
        subprocess.run(["docker", "rm", "--force", container["Id"]], capture_output=True)


def test_run_replaces_dead_idle_worker_and_logs_retry(create_driver, caplog):
    caplog.set_level("INFO", "rsi")
    driver = create_driver("process")
    os.kill(get_server_pid(driver), signal.SIGKILL)
    assert [driver.run_shell("echo ok").output for _ in range(3)] == ["ok\n"] * 3
    assert "Retrying after a process sandbox error" in caplog.text


@pytest.mark.parametrize(("command", "run_count"), [("yes", 1), ('echo "Killed: the sandbox\'s limit"; exit 137', 2)])
def test_run_repeats_killed_job_unless_it_exceeded_a_limit(get_driver, tmp_path, command, run_count):
    assert get_driver("process").run_shell(f"echo >> {tmp_path}/runs; {command}").exit_code == 137
    assert (tmp_path / "runs").read_text() == "\n" * run_count


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_run_retries_job_killed_by_host(worker_driver, signal_number):
    sleep_command = SleepCommand()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(worker_driver.run_shell, f"exec -a {sleep_command.marker} sleep 300", timeout=300)
        wait_until(sleep_command.find_pids)
        (first,) = sleep_command.find_pids()
        os.kill(first, signal_number)
        wait_until(lambda: running.done() or set(sleep_command.find_pids()) - {first})
        assert not running.done()
        os.kill(*sleep_command.find_pids(), signal_number)  # the same end twice is the job's own
        assert running.result().exit_code == 128 + signal_number


def test_run_raises_infrastructure_error_for_full_host_disk(get_driver, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(InfrastructureError, match="No space left"):
        get_driver("process").run_shell("false")


def test_run_raises_infrastructure_error_for_full_engine_disk(get_driver, monkeypatch):
    write = "echo x > /dev/full"
    assert get_driver("image").run_shell(write).exit_code == 1
    monkeypatch.setattr("rsi.sandbox.job_encoding.MIN_FREE_BYTES", 2**60)
    with pytest.raises(InfrastructureError, match="disk is full"):
        get_driver("image").run_shell(write)


def test_run_reuses_worker_after_starting_thread_exits(create_driver):
    driver, start_times = create_driver("bubblewrap"), []
    thread = threading.Thread(target=lambda: start_times.append(driver.run_shell("cut -d' ' -f22 /proc/1/stat").output))
    thread.start()
    thread.join()
    assert start_times == [driver.run_shell("cut -d' ' -f22 /proc/1/stat").output]


def test_acquire_worker_evicts_least_recently_used_worker(create_driver, monkeypatch):
    monkeypatch.setattr("rsi.sandbox.worker_pool.SPARE_WORKER_COUNT", 0)
    driver = create_driver("process")
    servers = [get_server_pid(driver, environment=Environment(workdir=f"/w{n}")) for n in range(3)]
    assert [bool(read_command_line(pid)) for pid in servers] == [False, True, True]
