"""What a job cannot reach, and what it cannot leave behind."""

import socket
import sys
from pathlib import Path

import pytest

from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.protocol import Environment, Script

SEARCH_OWN_MEMORY = """
import re
pattern, found = re.compile(b"earlier[-_]sec[r]et"), 0
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps").read().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if line.split()[1].startswith("rw"):
            memory.seek(start)
            found += bool(pattern.search(memory.read(end - start)))
"""


def test_run_cannot_reach_host_listener(isolated_driver):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket; print(socket.if_nameindex()); socket.create_connection({listener.getsockname()})"
        result = isolated_driver.run_python(code)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "ConnectionRefusedError" in result.output and "eth" not in result.output


def test_run_allows_loopback_connections(isolated_worker_driver):
    code = """
import socket
server = socket.socket()
server.bind(("localhost", 8000))
server.listen()
client = socket.create_connection(("localhost", 8000))
server.accept()[0].close()
client.close()
"""
    # The closed connection lingers, and would keep the second job from the port.
    assert [isolated_worker_driver.run_python(code).exit_code for _ in range(2)] == [0, 0]


def test_run_cannot_read_or_write_host_files(isolated_driver, tmp_path):
    (tmp_path / "private").write_text("host text")
    paths = [tmp_path / "private", Path(__file__), Path(sys.prefix, "pyvenv.cfg")]
    result = isolated_driver.run_shell(
        "".join(f"test -e '{path}' && echo FOUND; " for path in paths) + f"touch {tmp_path}/made"
    )
    assert "FOUND" not in result.output and not (tmp_path / "made").exists()


@pytest.mark.parametrize("backend", ["process", "bubblewrap", "docker"])
def test_run_omits_provider_keys(create_driver, monkeypatch, backend):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    result = create_driver(backend).run_shell("env; tr '\\0' '\\n' < /proc/$$/environ")
    assert "PYTHONHASHSEED=0" in result.output and "made-up-key" not in result.output


def test_run_hides_vendored_packages(isolated_worker_driver):
    """pip and setuptools vendor more-itertools and packaging, from which tasks are mined."""
    names = "-name 'more_itertools*' -o -name 'pip-*.whl' -o -name 'setuptools*.whl' -o -name _vendor -o -name pydantic"
    search_paths = (
        "$(python3 -c 'import sys; print(*sys.path[1:])') /usr/lib/python3* /usr/share/python* /usr/local/lib/py*"
    )
    assert isolated_worker_driver.run_shell(f"find {search_paths} {names} 2>/dev/null").output == ""


def test_run_uninstalls_excluded_distribution(get_driver):
    driver, environment = get_driver("bubblewrap"), Environment(without=("packaging",))
    assert driver.run_shell("find /opt/rsi -ipath '*/packaging*'", environment=environment).output == ""
    suite = "import packaging\ndef test_it(): assert packaging.ours"
    assert (
        driver.run_pytest(suite, environment=environment, changes={"packaging/__init__.py": "ours = 1"}).exit_code == 0
    )


def test_run_removes_git_history_and_bytecode_of_previous_job(isolated_worker_driver):
    driver = isolated_worker_driver
    reference = {"solution.py": "answer = 42\n" + "# padding\n" * 200}
    driver.run_shell("git init -q .; git add .; python3 -m compileall -q .", changes=reference)
    driver.run_python("import solution", changes=reference)
    assert driver.run_shell("ls -A", changes={"solution.py": "answer = 0"}).output == "solution.py\n"


def test_run_resets_files_processes_modules_and_variables(worker_driver):
    code = """
import os, subprocess, json
json.left = os.environ["LEFT"] = "1"
for directory in (".", *(os.environ[name] for name in ("HOME", "TMPDIR", "TEST_DIR", "SOLUTION_DIR", "LOGS_DIR"))):
    os.makedirs(directory + "/left/locked")
    open(directory + "/left/locked/file", "w")
    os.chmod(directory + "/left/locked", 0)
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
"""
    pid = int(worker_driver.run_python(code).output)
    assert (
        worker_driver.run_python(
            "import os, json; assert not hasattr(json, 'left') and 'LEFT' not in os.environ"
        ).exit_code
        == 0
    )
    result = worker_driver.run_shell(
        f"find . ~ $TMPDIR $TEST_DIR $SOLUTION_DIR $LOGS_DIR -name left; ls -d /proc/{pid} 2>/dev/null"
    )
    assert result.output == ""


def test_run_mounts_other_directories_read_only(isolated_worker_driver):
    directories = (
        "/ /dev /dev/shm /dev/mqueue /etc /home /opt/rsi/python /usr/bin /usr/lib /usr/lib/python3/dist-packages"
    )
    result = isolated_worker_driver.run_shell(
        f"for d in {directories}; do touch $d/left 2>/dev/null && echo $d; done; true"
    )
    assert set(result.output.split()) <= {"/dev/shm", "/dev/mqueue"}
    assert isolated_worker_driver.run_shell("ls -A /dev/shm /dev/mqueue | grep left").output == ""


def test_run_leaves_no_previous_job_in_memory(isolated_worker_driver):
    text = "# earlier-secret\nearlier_secret = 1\n" * 100
    options = {"changes": {"earlier_secret.py": text}, "tests": {"verifier": text}}
    isolated_worker_driver.run_python(f"import earlier_secret; print({text!r})", **options)
    isolated_worker_driver.run_pytest(
        f"import earlier_secret\ndef test_it():\n    print({text!r})\n    assert 0", **options
    )
    assert isolated_worker_driver.run_python(SEARCH_OWN_MEMORY + "print(found)").output == "0\n"
    assert isolated_worker_driver.run_pytest(SEARCH_OWN_MEMORY + "def test_it(): assert not found").exit_code == 0
    assert (
        isolated_worker_driver.run_python(SEARCH_OWN_MEMORY + "print(found)", **options).output != "0\n"
    )  # the search works


def test_run_denies_access_to_worker_process(isolated_worker_driver):
    result = isolated_worker_driver.run_shell(
        "for p in 1 $PPID; do for f in mem environ fd/0; do head -c1 /proc/$p/$f; done; done"
    )
    assert result.output.count("Permission denied") == 6


@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("os.kill(1, 9)", 0),
        ("os.kill(os.getppid(), 15)", 0),
        ("os.kill(os.getppid(), 9); time.sleep(60)", 137),
        ("resource.prlimit(1, resource.RLIMIT_NOFILE, (9, 9))", 0),
    ],
)
def test_run_recovers_after_job_signals_worker(isolated_worker_driver, statement, status):
    assert isolated_worker_driver.run_python(f"import os, resource, time; {statement}").exit_code == status
    assert isolated_worker_driver.run_python("files = [open('/dev/null') for _ in range(20)]").exit_code == 0


@pytest.mark.parametrize(
    "command",
    [
        "yes",
        "python3 -c 'kept = [b\"x\" * 10**7 for _ in range(100)]; import time; time.sleep(5)'",
        'python3 -c \'import subprocess as s, time; [s.Popen(["sleep", "60"]) for _ in range(200)]; time.sleep(5)\'',
        "head -c 100M /dev/zero > file",
    ],
    ids=["output", "memory", "processes", "disk"],
)
def test_run_enforces_resource_limit_and_recovers(driver, command):
    result = driver.run_shell(command)
    assert result.ended == "exit" and result.exit_code != 0
    assert driver.run_shell("echo ok").output == "ok\n"


def test_run_times_out_loop_that_blocks_signals(worker_driver):
    code = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
    assert worker_driver.run_python(code, timeout=0.2).ended == "timeout"
    assert worker_driver.run_python("pass").exit_code == 0


def test_run_does_not_follow_symlinks_to_host(driver, tmp_path):
    outside, assets = tmp_path / "outside", tmp_path / "assets"
    outside.mkdir()
    assets.mkdir()
    (outside / "private").write_text("host text")
    (assets / "link").symlink_to(outside)
    result = driver.run_shell(
        "true",
        environment=driver.environment.model_copy(update={"assets": snapshot_directory(assets)}),
        script=Script(text=f"ln -s {outside} agent-tests"),
        suite={"planted": "x"},
        collect=("link/private",),
        keep_changes=True,
    )
    assert not result.collected and not result.changes
    assert [path.name for path in outside.iterdir()] == ["private"]
