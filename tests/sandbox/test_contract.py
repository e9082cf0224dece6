"""The behaviour that all backends share."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from rsi.core.errors import EnvironmentSetupError
from rsi.sandbox.directories import snapshot_directory
from rsi.sandbox.protocol import Environment, FileCoverage, Script

SIGN = "def sign(x):\n    if x < 0:\n        return -1\n    return 1\n"


def test_run_provides_files_and_variables(driver):
    result = driver.run_shell(
        'cat a/b.txt agent-tests/t.txt "$TEST_DIR/v.txt"; echo "$ONE$TWO $PWD" >&2; ./run; exit 7',
        environment=driver.environment.model_copy(update={"variables": {"ONE": "1", "TWO": "old"}}),
        changes={"a/b.txt": "é ", "run": "#!/bin/sh\necho ran"},
        suite={"t.txt": "suite "},
        tests={"v.txt": "verifier "},
        variables={"TWO": "2"},
    )
    assert (result.ended, result.exit_code, result.output) == ("exit", 7, "é suite verifier 12 /app\nran\n")


def test_run_applies_assets_changes_script_and_suite_in_order(driver, tmp_path):
    for name in ("assets/kept", "assets/changed", "assets/deleted", "siblings/helper", "tests/check"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(name.encode() + b"\n")
    script = 'cat changed "$(dirname "$0")/helper" > made; echo "$WORD" >> made; ls > listing'
    result = driver.run_shell(
        'cat made listing "$TEST_DIR/check"; ls -A "$SOLUTION_DIR"; echo "[$WORD]"',
        environment=driver.environment.model_copy(update={"assets": snapshot_directory(tmp_path / "assets")}),
        changes={"changed": "new\n", "deleted": None},
        script=Script(text=script, folder=snapshot_directory(tmp_path / "siblings"), variables={"WORD": "word"}),
        suite={"t": ""},
        tests=snapshot_directory(tmp_path / "tests"),
    )
    assert result.output == "new\nsiblings/helper\nword\nchanged\nkept\nlisting\nmade\ntests/check\n[]\n"


def test_run_applies_script_once(driver):
    script = Script(text=f"echo $RANDOM$RANDOM$RANDOM > drawn  # {uuid.uuid4()}")
    first, second = (driver.run_shell("cat drawn; echo more >> drawn", script=script).output for _ in range(2))
    assert first == second and first.strip().isdigit()


def test_run_kills_processes_started_by_script(driver):
    script = Script(text=f"sleep 600 >/dev/null 2>&1 & echo $! > pid  # {uuid.uuid4()}")
    assert driver.run_shell('grep -qs sleep "/proc/$(cat pid)/comm"', script=script).exit_code != 0


def test_run_reports_script_failure(driver):
    result = driver.run_shell("echo ran", script=Script(text="echo broken; exit 3"))
    assert (result.ended, result.exit_code, result.output) == ("script_failed", 3, "broken\n")


def test_run_fails_job_with_invalid_file_name(driver):
    result = driver.run_shell("true", suite={"x" * 300: ""})
    assert result.exit_code == 1 and "name too long" in result.output


def test_run_returns_collected_and_changed_files(driver):
    result = driver.run_shell(
        'echo 1 > "$LOGS_DIR/verifier/reward.txt"; echo new > a; rm b; mkdir d; : > d/e; printf "\\0" > bin; ln -s a l',
        changes={"a": "old", "b": "old", "c": "same"},
        collect=("c", "/logs/verifier/reward.txt", "absent", "l"),
        keep_changes=True,
    )
    assert result.collected == {"c": "same", "/logs/verifier/reward.txt": "1\n"}
    assert result.changes == {"a": "new\n", "b": None, "d/e": ""}


def test_run_executes_python_as_main_with_workdir_and_pythonpath(driver):
    code = "import a, b, atexit\natexit.register(print, 'bye')\nprint(__name__, a.x + b.x)\nraise KeyError('k')"
    result = driver.run_python(code, changes={"a.py": "x = 1", "src/b.py": "x = 2"}, variables={"PYTHONPATH": "src"})
    assert result.exit_code == 1
    assert "__main__ 3\n" in result.output and "KeyError: 'k'" in result.output and "bye" in result.output


@pytest.mark.parametrize(
    ("code", "status"),
    [("pass", 0), ("exit(4)", 4), ("exit('why')", 1), ("(", 1), ("import os; os.abort()", 134), ("input()", 1)],
)
def test_run_returns_python_exit_status(worker_driver, code, status):
    assert worker_driver.run_python(code).exit_code == status


def test_run_times_out_sleeping_job(driver):
    result = driver.run_shell("echo started; sleep 600", timeout=0.5)
    assert (result.ended, result.exit_code) == ("timeout", None)


def test_run_truncates_middle_of_long_output(driver):
    output = driver.run_shell("echo first; seq 200000; echo last").output
    assert output.startswith("first\n") and output.endswith("last\n") and "output cut" in output
    assert len(output) < 101_000


def test_run_reports_each_pytest_result(worker_driver):
    suite = """
import pytest
def test_right(): pass
def test_wrong(): assert 1 == 2
def test_raises(): {}["k"]
def test_skipped(): pytest.skip()
def test_no_fixture(absent): pass
"""
    result = worker_driver.run_pytest(suite)
    checks = {name.removeprefix("agent-tests/test_it.py::test_"): check for name, check in result.checks.items()}
    assert result.exit_code == 1
    assert {name for name, check in checks.items() if check.passed} == {"right", "skipped"}
    assert checks["wrong"].message == "AssertionError: assert 1 == 2"
    assert checks["raises"].message == "KeyError: 'k'"
    assert "fixture 'absent' not found" in checks["no_fixture"].message
    broken = worker_driver.run_pytest("import absent").checks["agent-tests/test_it.py"]
    assert not broken.passed and broken.message.startswith("ModuleNotFoundError")


def test_run_returns_deterministic_output(worker_driver):
    suite = "def test_it(tmp_path):\n    assert {'a', 'b', 'c', 'd'} == object(), tmp_path"
    first, second = worker_driver.run_pytest(suite), worker_driver.run_pytest(suite)
    assert first == second
    assert first.output.endswith("\n1 failed\n") and "<object object at 0x0>" in first.output


@pytest.mark.parametrize("variant", ["python", "shell"])
@pytest.mark.parametrize("backend", ["bubblewrap", "image"])
def test_run_reports_line_and_branch_coverage(get_driver, backend, variant):
    driver = get_driver(backend)
    code = "import sign; sign.sign(1)"
    options = {"changes": {"sign.py": SIGN, "unused.py": "x = 1\n"}, "coverage": ("sign.py", "unused.py")}
    result = (
        driver.run_python(code, **options)
        if variant == "python"
        else driver.run_shell(f"python3 -c '{code}'", **options)
    )
    assert result.output == ""
    assert result.coverage == {
        "sign.py": FileCoverage(executed=(1, 2, 4), missing=(3,), missing_branches=((2, 3),)),
        "unused.py": FileCoverage(executed=(), missing=(1,)),
    }


def test_run_uses_custom_workdir(driver):
    environment = driver.environment.model_copy(update={"workdir": "/home/user/project/"})
    assert driver.run_shell("pwd; cat a", environment=environment, changes={"a": "x"}).output == "/home/user/project\nx"


def test_run_supports_workdir_nested_in_tmp(sandbox, get_driver):
    suite, environment = "import os\ndef test_it(): os.mkdir('made')", Environment(workdir="/tmp/work")
    assert [get_driver(sandbox.name).run_pytest(suite, environment=environment).exit_code for _ in range(2)] == [0, 0]


def test_run_rejects_system_directory_as_workdir(worker_driver):
    with pytest.raises(EnvironmentSetupError, match="working directory"):
        worker_driver.run_shell("true", environment=Environment(workdir="/"))


def test_run_excludes_queue_time_from_timeout(worker_driver):
    with ThreadPoolExecutor(16) as threads:
        results = threads.map(
            lambda n: worker_driver.run_shell("sleep 0.1; cat n", changes={"n": str(n)}, timeout=1), range(16)
        )
    assert [result.output for result in results] == [str(n) for n in range(16)]


def test_prepare_returns_content_digest(worker_driver):
    identity = worker_driver.sandbox.prepare(Environment())
    assert (
        identity
        == worker_driver.sandbox.prepare(Environment())
        != worker_driver.sandbox.prepare(Environment(variables={"A": "1"}))
    )


def test_prepare_rejects_pip_option_as_requirement(worker_driver):
    with pytest.raises(EnvironmentSetupError, match="option of pip"):
        worker_driver.sandbox.prepare(Environment(requirements=("--pre",)))


def test_run_resolves_localhost_and_hostname(isolated_driver):
    code = "import socket; print(*(socket.gethostbyname(name) for name in ('localhost', socket.gethostname())))"
    assert isolated_driver.run_python(code).output == "127.0.0.1 127.0.0.1\n"
