import tarfile
from pathlib import Path

import pytest

from rsi.records.ledger import LedgerWriter, query
from rsi.tasks.load import load_tasks
from tests.support import sample_run as sample
from tests.support.cli import run_rsi


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory):
    with LedgerWriter(tmp_path_factory.mktemp("run")) as ledger:
        sample.write_external_agent_run(ledger)
    return ledger.run_dir


def test_show_prints_instruction_transcript_suite_and_verdicts_without_control_characters(run_dir):
    result = run_rsi("show", run_dir, "alpha/first")
    expected = [
        "agent claude_code",
        "The model was simulated",
        "Clamp a value.",
        "Rollout 1: failure",
        f"bash({sample.MARKUP})",
        "1 failed\ufffd[2J\ufffd",
        "def test_it():",
        "invalid programs (expected: fail): fail, fail, fail, fail, pass",
        "Rollout 2: success",
        "as in rollout 1",
    ]
    assert sorted(expected, key=result.out.index) == expected


def test_show_json_has_the_exact_messages(run_dir):
    result = run_rsi("show", run_dir, "alpha/first", "--json").json
    assert (result["agent"], result["instruction"]) == ("claude_code", "Clamp a value.")
    assert [row["transcripts"] for row in result["rollouts"]] == [{"agent": list(sample.TRANSCRIPT)}] * 2
    assert [row["outcome"]["failure"] for row in result["rollouts"]] == ["coverage_gap", None]


@pytest.mark.parametrize("task_id", ["alpha/frist", "zzz"])
def test_show_rejects_an_unknown_task_and_names_the_nearest_id(run_dir, task_id):
    result = run_rsi("show", run_dir, task_id)
    assert result.status == 2
    assert f"no task with the id {task_id}; the nearest id is alpha/first" in result.err


def test_show_reads_the_instruction_of_a_released_run_from_its_tasks(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "release-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path)
    overrides = (run_dir := tmp_path / "simulated-finished") / "overrides.json"
    overrides.write_text(overrides.read_text().replace("{ROOT}", str(tmp_path)))
    [(digest,)] = query(run_dir, "SELECT task FROM rollouts ORDER BY position LIMIT 1").rows
    [task] = (task for task in load_tasks(tmp_path / "tasks.jsonl").tasks if task.digest == digest)
    shown = run_rsi("show", run_dir, task.id, "--json").json
    assert (shown["instruction"], shown["rollouts"][0]["transcripts"]) == (task.view.instruction, {})

    (tmp_path / "tasks.jsonl").unlink()
    result = run_rsi("show", run_dir, task.id, "--json")
    assert result.json == shown | {"instruction": None}
    assert "tasks.jsonl: no such file" in result.err
