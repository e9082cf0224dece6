import json
import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from rsi.cli import main
from rsi.core.errors import BudgetExceededError, EnvironmentSetupError
from tests.support.cli import parse_command, run_rsi, start_rsi, wait_for_rsi
from tests.support.sample_repository import write_sample_repository
from tests.support.sample_tasks import CLAMP, write_records

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("command", main.COMMANDS)
def test_run_cli_prints_help_with_an_example_that_parses(command):
    result = run_rsi(command, "--help")
    example = shlex.split(result.out.rpartition("Example:")[2].partition(" > ")[0])
    assert (result.status, example[:2]) == (0, ["rsi", command])
    assert not parse_command(*example[1:])["terminal"].as_json


def test_main_imports_no_heavy_library_for_help():
    result = wait_for_rsi(start_rsi("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert result.status == 0
    assert not [name for name in ("pydantic", "hydra", "rich", "numpy") if f" {name}\n" in result.err]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search tasks=missing.jsonl", "missing.jsonl: no such file"),
        ("search tasks=broken.jsonl", "broken.jsonl, line 2"),
        ("search tasks=one.jsonl", "too few tasks"),
        ("search tasks=one.jsonl initial=bad.yaml", "bad.yaml: rounds"),
        ("search tasks=one.jsonl sandbox=process", "apt-get install bubblewrap"),
        ("search mlflow.tracking_uri=file:mlruns", "`file:` store"),
        ("search model=anthropic/unheard-of", "price of anthropic/unheard-of is unknown"),
        ("search run_dir=.", "is not a run"),
        ("search opus", "'opus' is neither"),
        ("synth one.jsonl", "--out DIR"),
        ("synth one.jsonl --out suites model=opus", "budget.usd="),
        ("score one.jsonl --suites nowhere", "nowhere: no such directory"),
        ("convert one.jsonl --to harbor --out bad.yaml", "bad.yaml: expected a directory, but found a file"),
        ("export . --out release", "of a run"),
        ("convert one.jsonl --to harbor --out summary.json", "would overwrite summary.json"),
        ("report nowhere", "nowhere"),
        ("mine nowhere --out tasks", "nowhere"),
    ],
)
def test_run_cli_exits_2_with_one_message_for_bad_input(isolated, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    write_records(tmp_path / "one.jsonl", CLAMP)
    Path("broken.jsonl").write_text(json.dumps(CLAMP) + "\n{oops\n")
    Path("bad.yaml").write_text("rounds: many")
    Path("summary.json").write_text("mine")
    result = run_rsi(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith("rsi: error: ")
    assert message in result.err.splitlines()[-1]
    assert not Path("runs").exists()


def test_check_panel_and_convert_process_the_usable_task(isolated, tmp_path):
    wrong = CLAMP | {"task_id": "demo/wrong", "reference": CLAMP["invalid"][0]}
    tasks = write_records(tmp_path / "a=b.jsonl", CLAMP, wrong)
    checked = run_rsi("check", tasks, "sandbox=bubblewrap", "--json").json
    assert (checked["tasks"], checked["usable"], list(checked["problems"])) == (2, 1, ["demo/wrong"])
    panels = run_rsi(
        "panel", tasks, "--out", tmp_path / "panels", "panel.candidates=10", "sandbox=bubblewrap", "--json"
    ).json
    assert (panels["complete"] + panels["partial"], list(panels["skipped"])) == (1, ["demo/wrong"])
    assert (
        run_rsi("convert", tmp_path / "panels", "--to", "testprism", "--out", tmp_path / "prism", "--json").json[
            "tasks"
        ]
        == 1
    )


def test_mine_writes_a_usable_task(isolated, tmp_path):
    shop, out = write_sample_repository(tmp_path / "shop"), tmp_path / "tasks"
    mined = run_rsi("mine", shop, "--out", out, "mine.names=[discounted]", "sandbox=bubblewrap", "--json").json
    assert (mined["tasks"], mined["methods"], mined["spend"]) == (1, 0, 0)
    assert run_rsi("check", out, "sandbox=bubblewrap", "--json").json["usable"] == 1


@pytest.mark.parametrize(
    ("command", "step", "error", "status", "message"),
    [
        (
            "score --suites existing",
            "rsi.scoring.report.score",
            EnvironmentSetupError("no gcc"),
            2,
            "no task could be run",
        ),
        (
            "synth --out new",
            "rsi.synthesis.engine.Engine.synthesize",
            EnvironmentSetupError("no gcc"),
            1,
            "clamp: no gcc",
        ),
        (
            "synth --out new",
            "rsi.synthesis.engine.Engine.synthesize",
            BudgetExceededError("spent"),
            3,
            "with budget.usd=MORE",
        ),
        ("synth --out new", "rsi.synthesis.engine.Engine.synthesize", BrokenPipeError("cut"), 3, "stopped: cut"),
        ("synth --out existing", "rsi.runs.suite_writing.write_suite", AssertionError(), 2, "would be replaced"),
    ],
)
def test_run_cli_exits_nonzero_with_the_cause_of_a_failure(
    isolated, tmp_path, monkeypatch, command, step, error, status, message
):
    def fail(*_):
        raise error

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(step, fail)
    (suite := Path("existing/demo__clamp/agent-tests")).mkdir(parents=True)
    (suite / "test_mine.py").write_text("def test_mine(): ...")
    result = run_rsi(*command.split(), write_records(tmp_path / "one.jsonl", CLAMP), "sandbox=bubblewrap")
    assert (result.status, bool(result.out)) == (status, status == 1)
    assert message in (result.out or result.err)


def test_main_keeps_exit_status_if_the_output_pipe_is_closed():
    reader, writer = os.pipe()
    os.close(reader)
    statuses = [
        wait_for_rsi(start_rsi(*arguments, stdout=writer, stderr=writer)).status
        for arguments in (["schema"], ["gate", "a", "b"])
    ]
    os.close(writer)
    assert statuses == [0, 2]


def test_parse_args_accepts_an_override_longer_than_a_file_name():
    assert parse_command("plan", setting := f"name={'é' * 200}")["overrides"] == [setting]


def test_doctor_reports_a_missing_key(isolated, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    report = run_rsi("doctor", "+experiment=opus", "sandbox=bubblewrap", "--json").json
    assert (report["ok"], report["sandbox"]["ok"], report["price"]["ok"], report["key"]["ok"]) == (
        False,
        True,
        True,
        False,
    )
    assert "ANTHROPIC_API_KEY" in report["key"]["detail"]


def test_schema_describes_every_component():
    assert all("description" in component for component in run_rsi("schema", "--json").json["properties"].values())


def test_own_agent_example_releases_a_winner(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "own_agent.py"))
    assert example["result"].winner.topics
    assert "released: True" in capsys.readouterr().out


def test_scale_benchmark_reports_throughput(isolated):
    process = subprocess.run(
        [sys.executable, "-m", "experiments.scale", "--quick", "--json"], cwd=ROOT, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["throughput"]["calls"] >= 8 * 3
