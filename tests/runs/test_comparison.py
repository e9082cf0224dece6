"""`rsi compare`, with the built-in agent on the simulated model, and with a script agent on the loopback provider."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.register import ValidationRegister
from rsi.core import paths
from rsi.records.ledger import read_ledger
from rsi.records.run_state import RunState
from rsi.runs.comparison.phases import is_regression
from rsi.runs.run_inputs import create_split_item
from rsi.search.gate import decide
from rsi.search.protocols import Score
from rsi.tasks.load import load_tasks
from strategy_schema.load import load_frozen
from tests.support.cli import run_rsi
from tests.support.external_agents import (
    IMPROVED_INSTRUCTIONS,
    INITIAL_INSTRUCTIONS,
    LESSON,
    reply_as_model,
    write_script_agent,
)
from tests.support.generated_tasks import write_tasks
from tests.support.provider import KEY, ErrorResponse, LoopbackProvider
from tests.support.searches import LEAN

TASK_COUNT = 2
COMMON_OVERRIDES = ["tasks=tasks.jsonl", "sandbox=bubblewrap", "mlflow.enabled=false"]
COMMON_OVERRIDES += ["gate.alpha=0.3"]  # so that two wins are significant


@pytest.fixture
def workspace(isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    Path("strong.md").write_text(IMPROVED_INSTRUCTIONS)
    Path("weak.md").write_text(INITIAL_INSTRUCTIONS)
    Path("lean.yaml").write_text(LEAN)
    write_tasks(tmp_path / "tasks.jsonl", TASK_COUNT)
    return tmp_path


def create_live_overrides(provider):
    model_overrides = ["model=haiku", f"model.api_base={provider.url}", "budget.usd=100"]
    return [f"agent={write_script_agent(Path.cwd())}", *model_overrides, *COMMON_OVERRIDES]


def get_spent_fingerprints():
    return ValidationRegister(paths.get_data_directory() / "register.json").get_spent_fingerprints()


def test_compare_runs_a_strategy_against_itself_on_separate_draws_and_never_releases(workspace):
    overrides = [*COMMON_OVERRIDES, "terms.pairs=1", "run_dir=run"]
    result = run_rsi("compare", "lean.yaml", "lean.yaml", *overrides, "--check", "--json")
    assert result.status == 1, result.err
    assert "SIMULATED" in result.err
    output = json.loads(result.out)
    assert (output["pairs"], output["released"], output["worse"]) == (TASK_COUNT, False, False)
    with read_ledger(workspace / "run") as ledger:
        pairs = RunState(ledger).gate_pairs
    assert [(pair.initial.draw, pair.winner.draw) for pair in pairs] == [(0, 1)] * TASK_COUNT
    assert all(pair.initial.usd and pair.winner.usd for pair in pairs)

    assert run_rsi("export", "run", "--out", "release").status == 0
    gate = run_rsi("gate", "release/evidence/baseline.jsonl", "release/evidence/challenger.jsonl", "--json").json
    assert gate.keys() | {"spend"} <= output.keys()
    assert [gate[key] for key in ("wins", "losses", "both")] == [output[key] for key in ("wins", "losses", "both")]
    assert "holds a comparison" in run_rsi("search", "run_dir=run").err


def test_compare_spends_its_tasks_before_the_first_rollout_and_resumes_to_a_release(workspace, monkeypatch):
    with LoopbackProvider(
        reply_as_model, faults=lambda number: ErrorResponse(401) if number == 2 else None
    ) as provider:
        overrides = [*create_live_overrides(provider), "executor.parallel=1"]
        too_small = run_rsi("compare", "weak.md", "strong.md", *overrides, "budget.usd=0.01")
        assert (too_small.status, "Set budget.usd=" in too_small.err, provider.received) == (2, True, 0)

        stopped = run_rsi("compare", "weak.md", "strong.md", *overrides, "run_dir=run")
        assert stopped.status == 3, stopped.err
        assert get_spent_fingerprints() == collect_fingerprints(
            SplitManifest.load(workspace / "run/splits.json").validation
        )
        retry = run_rsi("compare", "weak.md", "strong.md", *overrides)
        assert (retry.status, f"{TASK_COUNT} tasks (spent" in retry.err) == (2, True), retry.err

        output = run_rsi("compare", "run_dir=run", "executor.parallel=4", "--check", "--json").json
    assert (output["wins"], output["released"], provider.received) == (TASK_COUNT, True, 2 + 2 * TASK_COUNT)
    frozen = load_frozen("run/frozen.json")
    assert (frozen.strategy.render_text(), set(frozen.spent)) == (IMPROVED_INSTRUCTIONS, get_spent_fingerprints())
    assert run_rsi("export", "run", "--out", "release").status == 0
    assert LESSON in Path(run_rsi("report", "run", "--json").json["report"]).read_text()

    Path("strong.md").write_text(INITIAL_INSTRUCTIONS)
    assert "has changed: the challenger" in run_rsi("compare", "run_dir=run").err

    monkeypatch.setenv("RSI_HOME", str(workspace / "another-home"))
    Path("tasks.jsonl.rsi-register.json").unlink()
    Path("release/AGENTS.md").write_text("Every word is new, so only the lineage file identifies the spent tasks.\n")
    assert f"{TASK_COUNT} tasks (spent" in run_rsi("compare", "weak.md", "release/AGENTS.md", *overrides).err


def test_documented_ci_recipe_fails_a_worse_change_and_records_its_tasks_as_shaping(workspace):
    page = (Path(__file__).parents[2] / "docs" / "compare.md").read_text()
    recipe = re.search(r"```bash\n(.*?)```", page, re.S)[1]
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def commit_instructions(text):
        Path("AGENTS.md").write_text(text)
        subprocess.run(["git", "add", "AGENTS.md"], check=True)
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, "commit", "-qm", "Edit AGENTS.md"], check=True)

    def run_recipe(*arguments):
        variables = os.environ | {"BASE_REF": "main", "PATH": search_path}
        return subprocess.run(["bash", "-c", recipe, "bash", *arguments], env=variables, capture_output=True, text=True)

    subprocess.run(["git", "init", "-qb", "main"], check=True)
    commit_instructions(IMPROVED_INSTRUCTIONS)
    subprocess.run(["git", "switch", "-qc", "change"], check=True)
    with LoopbackProvider(reply_as_model) as provider:
        overrides = create_live_overrides(provider)
        assert (run_recipe(*overrides).returncode, provider.received) == (0, 0)
        commit_instructions(INITIAL_INSTRUCTIONS)
        process = run_recipe(*overrides, "run_dir=first")
        assert (process.returncode, "significantly worse" in process.stdout) == (1, True), process.stderr
        assert "p = 0.2500 for a loss" in process.stdout

        Path("edited.md").write_text(f"{IMPROVED_INSTRUCTIONS}\n# Style\n\nBe brief.\n")
        request_count = provider.received
        check = run_rsi("compare", "strong.md", "edited.md", "--fail-if-worse", "--reuse", "first", *overrides)
        assert check.status == 0, check.err
        assert provider.received - request_count == 1 + TASK_COUNT  # the startup check, and the challenger
        assert get_spent_fingerprints() == set()

        Path("unrelated.md").write_text("Write tests.\n")
        Path("descendant.md").write_text(f"{INITIAL_INSTRUCTIONS}\n# Speed\n\nBe fast.\n")
        gate = run_rsi("compare", "unrelated.md", "descendant.md", *overrides)
    assert (gate.status, f"{TASK_COUNT} tasks (shaped" in gate.err) == (2, True), gate.err


def test_compare_with_fail_if_worse_takes_no_task_that_another_run_reserved(workspace):
    items = [create_split_item(task) for task in load_tasks("tasks.jsonl").tasks]
    register = ValidationRegister(paths.get_data_directory() / "register.json")
    register.reserve_tasks("search", workspace, set(items[0].fingerprints))
    with LoopbackProvider(reply_as_model) as provider:
        result = run_rsi("compare", "weak.md", "strong.md", "--fail-if-worse", *create_live_overrides(provider))
    assert (result.status, "1 tasks (reserved" in result.err, provider.received) == (2, True, 0), result.err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "pass BASELINE and CHALLENGER"),
        (("paper",), "CHALLENGER is missing"),
        (("paper", "strong.md"), "is a Markdown strategy"),
        (("paper", "improved", "initial=paper"), "'initial' is not a setting"),
        (("paper", "improved", "--check", "--fail-if-worse"), "pass only one"),
        (("paper", "improved", "--reuse", "run"), "--reuse needs --fail-if-worse"),
        (("paper", "improved"), "cannot give a significant result"),
    ],
)
def test_compare_refuses_bad_input_and_creates_no_run(workspace, arguments, expected_message):
    result = run_rsi("compare", *arguments, "tasks=tasks.jsonl", "sandbox=bubblewrap")
    assert (result.status, expected_message in result.err) == (2, True), result.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("baseline", "challenger", "pair_count", "expected"),
    [
        (Score(True), Score(False), 5, True),
        (Score(True), Score(False), 4, False),
        (Score(False), Score(True), 5, False),
        (Score(True, caught=2), Score(True, caught=1), 5, True),
    ],
)
def test_is_regression_is_true_only_if_significantly_worse_or_weaker(baseline, challenger, pair_count, expected):
    assert is_regression(decide([(baseline, challenger)] * pair_count)) is expected
