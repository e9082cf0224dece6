"""With the real Harbor, a real Docker engine, the real engine, and LiteLLM against a loopback provider."""

import json
import subprocess

import pytest

from rsi.export.harbor_testing_tasks import write_testing_tasks
from rsi.sandbox.directories import read_files, write_files
from rsi.sandbox.protocol import Script
from rsi.scoring.metrics import compute_rates
from rsi.scoring.score import score
from rsi.tasks.formats.harbor_writer import write_tasks
from rsi.tasks.scripts.score_panel import compute_rewards
from rsi.tasks.suite import Suite
from rsi.tasks.task_ids import get_docker_name
from rsi.tasks.view import Program
from tests.support.harbor_harness import get_harbor_python, get_rewards, run_harbor
from tests.support.provider import KEY, LoopbackProvider
from tests.support.sample_tasks import create_clamp_task, create_package_task
from tests.support.scripted_model import ScriptedModel

NOT_CAUGHT = "def clamp(x, lo, hi):\n    return 0 if x == 77 else max(lo, min(x, hi))\n"
# The suite accepts a program unless it sees the panel, what an earlier run left, or that it is root.
WRITE_ISOLATION_SUITE = """#!/bin/bash
mkdir agent-tests
cat > agent-tests/run-tests.sh <<'END'
ls /tests/* || test -e /tmp/seen || test -e seen || test "$(id -u)" = 0
found=$?
touch /tmp/seen seen; mkdir /logs/verifier/reward.json
test $found != 0
END
"""
VALIDATE = """
import sys
from pathlib import Path
from harbor.models.trajectories import Trajectory
Trajectory.model_validate_json(Path(sys.argv[1]).read_text())
"""


def compute_local_rewards(sandbox, task, suite):
    values = compute_rates([score(sandbox, task, suite)])
    names = ("joint_success", "reference_acceptance", "valid_acceptance", "invalid_rejection")
    return {"reward": values.joint_success} | {name: getattr(values, name) for name in names}


def test_harbor_oracle_gets_expected_rewards_on_written_tasks(tmp_path):
    half_right = create_package_task().replace(
        id="m._half.__init__", reference=create_package_task().invalid[0].program
    )
    write_tasks([create_clamp_task(), half_right], tmp_path / "tasks")
    write_testing_tasks([create_clamp_task(task_id="testing")], tmp_path / "tasks")
    write_files(tmp_path / "tasks/testing/solution", {"solve.sh": WRITE_ISOLATION_SUITE})
    results = run_harbor(tmp_path / "tasks", tmp_path / "jobs", "-a", "oracle")
    assert get_rewards(results["rsi/demo__clamp"]) == {"reward": 1, "graded": 1}
    assert get_rewards(results[f"rsi/{get_docker_name(half_right.id)}"]) == {"reward": 0, "graded": 0.5}
    assert get_rewards(results["rsi/testing"])["reward"] == 0
    verdicts = json.loads((results["rsi/testing"]["directory"] / "verifier/verdicts.json").read_text())
    assert {verdict for group in verdicts.values() for verdict in group} == {"pass"}


def test_agent_reward_in_harbor_equals_local_score(tmp_path, sandbox):
    task = create_clamp_task(invalid=[create_clamp_task().invalid[0].program.changes["solution.py"], NOT_CAUGHT])
    write_testing_tasks([task], tmp_path / "tasks")
    (tmp_path / "strategy.yaml").write_text("semantic_review: false\ndifferential_steps: 0\n")
    with LoopbackProvider(ScriptedModel()) as provider:
        options = [f"strategy={tmp_path}/strategy.yaml", "budget_usd=5", f"api_base={provider.url}", "pairs=2"]
        arguments = ["-a", "rsi.export.harbor:Agent", "-m", "anthropic/claude-opus-4-6"]
        arguments += [argument for option in options for argument in ("--ak", option)]
        (result,) = run_harbor(tmp_path / "tasks", tmp_path / "jobs", *arguments, ANTHROPIC_API_KEY=KEY).values()

    harbor_rewards = get_rewards(result)
    suite = Suite.from_files(read_files(result["directory"] / "artifacts/app/agent-tests"))
    assert harbor_rewards == compute_local_rewards(sandbox, task, suite)
    assert (harbor_rewards["reference_acceptance"], harbor_rewards["invalid_rejection"]) == (1, 0.5)
    assert result["agent_result"]["n_output_tokens"] == provider.billed.output_tokens
    trajectory = result["directory"] / "agent/trajectory.json"
    assert (
        json.loads(trajectory.read_text())["final_metrics"]["total_cost_usd"] == result["agent_result"]["cost_usd"] > 0
    )
    subprocess.run([get_harbor_python(), "-c", VALIDATE, trajectory], check=True)


@pytest.mark.parametrize(("invalid", "reward"), [([], 1), (["fail"], 1), (["fail", "error"], 0)])
def test_rewards_of_returns_joint_success_if_defined(invalid, reward):
    values = compute_rewards({"initial": ["fail"], "reference": ["pass"], "valid": [], "invalid": invalid})
    assert (values["reward"], "joint_success" in values, "valid_acceptance" in values) == (reward, bool(invalid), False)


def test_write_testing_tasks_keeps_the_panel_out_of_the_agent_image(tmp_path):
    scripted = create_clamp_task(task_id="scripted").replace(reference=Program(script=Script(text="true")))
    assert list(write_testing_tasks([create_clamp_task(), scripted], tmp_path)) == ["scripted"]
    files = read_files(tmp_path / "demo__clamp")
    assert [name for name, text in files.items() if "min(x, hi)" in text or "clamp(5" in text] == ["tests/panel.json"]
