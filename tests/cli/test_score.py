"""`rsi score`, through the command line."""

import shutil
import subprocess
import sys

import pytest

from rsi.sandbox.protocol import Environment, ShellCommand
from rsi.scoring.suite_io import write_suite
from rsi.tasks.formats.harbor_writer import write_tasks
from rsi.tasks.suite import Suite
from rsi.tasks.task import PanelProgram, Task, Verifier
from rsi.tasks.view import Program, TaskView
from tests.support.clamp_task import create_suite
from tests.support.cli import run_rsi
from tests.support.docker_engine import skip_unless_ci
from tests.support.sample_tasks import CLAMP, write_records

CHECKS = """\
import { clamp } from "../solution";
if (clamp(5, 0, 3) !== 3 || clamp(-1, 0, 3) !== 0) throw new Error("not clamped");
"""
COMPILE_AND_RUN = "tsc --strict --lib es5 --outDir built agent-tests/checks.ts && node built/agent-tests/checks.js"


def test_score_names_failing_tasks_with_their_cause(isolated, tmp_path):
    suites = {"wrong": create_suite("clamp(5, 0, 3) == 5"), "hangs": Suite.from_files({"run-tests.sh": "sleep 30"})}
    for name, suite in suites.items():
        write_suite(tmp_path, name, suite)
    fields = CLAMP | {"valid": [], "invalid": CLAMP["invalid"][:1]}
    tasks = write_records(tmp_path / "tasks.jsonl", *(fields | {"task_id": name} for name in (*suites, "absent")))
    result = run_rsi("score", tasks, "--suites", tmp_path, "sandbox=bubblewrap", "tasks.suite_seconds=3")
    assert "wrong: faulty check. The suite rejected the reference. assert 3 == 5" in result.out
    assert "hangs: execution logic. The suite did not finish on the reference." in result.out
    assert "absent: execution logic. There is no suite" in result.out


def create_typescript_files(body):
    return {"solution.ts": f"export function clamp(x: number, lo: number, hi: number): number {{ {body}; }}\n"}


def test_score_compiles_and_runs_a_typescript_task(isolated, tmp_path):
    if not shutil.which("tsc"):
        skip_unless_ci("needs tsc")
    task = Task(
        id="clamp",
        source="typescript",
        view=TaskView(
            instruction=CLAMP["instruction"],
            environment=Environment(tools=("node", "tsc")),
            files=create_typescript_files("throw new Error('not implemented')"),
            language="typescript",
        ),
        verifier=Verifier(
            command=ShellCommand(
                command=f'mkdir -p agent-tests && cp "$TEST_DIR/checks.ts" agent-tests && {COMPILE_AND_RUN}'
            ),
            tests={"checks.ts": CHECKS},
        ),
        reference=Program(changes=create_typescript_files("return Math.max(lo, Math.min(x, hi))")),
        invalid=(
            PanelProgram(name="half", program=Program(changes=create_typescript_files("return Math.min(x, hi)"))),
        ),
    )
    assert not write_tasks([task], tmp_path / "tasks")
    write_suite(tmp_path / "suites", task.id, Suite.from_files({"run-tests.sh": COMPILE_AND_RUN, "checks.ts": CHECKS}))
    report = run_rsi("score", tmp_path / "tasks", "--suites", tmp_path / "suites", "sandbox=bubblewrap", "--json").json
    outcome = report["per_task"]["clamp"]["outcome"]
    assert (outcome["initial"], outcome["reference"], outcome["invalid"]) == ("fail", "pass", ["fail"])
    assert list(report["by_language"]) == ["typescript"]


@pytest.mark.parametrize(
    ("suite", "cause"),
    [(Suite(), "No task has a suite"), (Suite.from_files({"test_a.py": "import absent_module"}), "absent_module")],
)
def test_score_exits_with_status_1_if_no_suite_passes_on_any_program(isolated, tmp_path, suite, cause):
    write_suite(tmp_path, CLAMP["task_id"], suite)
    result = run_rsi(
        "score", write_records(tmp_path / "tasks.jsonl", CLAMP), "--suites", tmp_path, "sandbox=bubblewrap"
    )
    assert result.status == 1 and cause in result.out


@pytest.mark.parametrize("command", ["check", "panel"])
def test_check_and_panel_exit_with_status_1_if_no_task_is_usable(isolated, tmp_path, command):
    tasks = write_records(tmp_path / "tasks.jsonl", CLAMP | {"reference": CLAMP["initial"]})
    options = ["--out", tmp_path / "panels"] if command == "panel" else []
    result = run_rsi(command, tasks, *options, "sandbox=bubblewrap")
    assert result.status == 1 and "the reference fails the verifier" in result.out


def test_score_names_a_hanging_program_and_does_not_blame_the_suite(isolated, tmp_path):
    write_suite(tmp_path, CLAMP["task_id"], create_suite("clamp(5, 0, 3) == 3"))
    tasks = write_records(tmp_path / "tasks.jsonl", CLAMP | {"invalid": ["while True: pass"]})
    report = run_rsi("score", tasks, "--suites", tmp_path, "sandbox=bubblewrap", "tasks.suite_seconds=3", "--json").json
    scored = report["per_task"][CLAMP["task_id"]]
    assert (scored["hanging"], scored["outcome"]["failure"], report["errors"]) == (["invalid-1"], None, 0)


def test_check_runs_under_a_memory_limit_of_500_mb(isolated, tmp_path):
    tasks = write_records(tmp_path / "tasks.jsonl", CLAMP)
    command = ["bash", "-c", 'ulimit -v 500000 && exec "$@"', "bash", sys.executable, "-m", "rsi", "check", tasks]
    result = subprocess.run([*command, "sandbox=bubblewrap"], capture_output=True, text=True, check=False)
    assert "1 of 1 tasks are usable" in result.stdout, result.stderr
