"""Opening, reopening and planning a run. The loop is left out, so these are quick."""

import json
import socket

import pytest

from data_splits.manifest import SplitManifest
from rsi.core import paths
from rsi.core.errors import EnvironmentSetupError, InfrastructureError
from rsi.models.budget import Budget
from rsi.records.caches import create_wasted_cost_function
from rsi.records.ledger import LedgerWriter
from rsi.records.schema import StageRow
from rsi.runs.executor import LocalExecutor
from rsi.search.loop import SearchResult
from rsi.search.protocols import Rollout
from rsi.tasks.formats.harbor_writer import write_tasks
from rsi.tasks.load import load_tasks
from tests.support import sample_run as sample
from tests.support.cli import run_rsi
from tests.support.sample_tasks import write_records
from tests.support.searches import create_search_overrides


def return_initial(initial, *_, **__):
    return SearchResult(initial, "it was not tried", (), 0)


def create_raiser(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def overrides(isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rsi.runs.search_run.search", return_initial)
    return [*create_search_overrides(tmp_path, tasks=20), "splits={proposal:6,development:2,validation:5}"]


def test_run_search_refuses_to_resume_with_another_split_or_challenger_count(overrides, tmp_path):
    assert run_rsi("search", *overrides, "executor.parallel=8", "run_dir=run").status == 0
    assert "this has changed: search.challengers." in run_rsi("search", "run_dir=run", "search.challengers=9").err
    assert "sandbox.memory_mb (the run has 2048)" in run_rsi("search", "run_dir=run", "sandbox.memory_mb=300").err
    assert (
        run_rsi("plan", "run_dir=run", "--json").json
        == run_rsi("plan", *overrides, "executor.parallel=8", "--json").json
    )
    split = SplitManifest.load(path := tmp_path / "run" / "splits.json")
    split.model_copy(update={"validation": split.proposal, "proposal": split.validation}).save(path)
    assert "this has changed: splits.json." in run_rsi("search", "run_dir=run").err
    path.unlink()
    assert "splits.json: No such file" in run_rsi("search", "run_dir=run").err
    split.save(path)
    assert run_rsi("search", "run_dir=run").status == 0


def test_run_search_discards_the_split_of_a_failed_start(overrides, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rsi.runs.runner.open_model", create_raiser(KeyboardInterrupt()))
        assert run_rsi("search", *overrides, "run_dir=run").status == 3
    assert run_rsi("search", *overrides, "seed=1", "run_dir=run").status == 0
    assert SplitManifest.load(tmp_path / "run" / "splits.json").seed == 1


def test_run_search_reports_a_dropped_task_after_resume_and_export_refuses_a_stale_summary(
    overrides, tmp_path, monkeypatch
):
    def run_one_rollout(initial, proposal, development, evaluator, *_, **__):
        evaluator.evaluate([Rollout(initial, proposal[0], 0, "explore")])
        return return_initial(initial)

    monkeypatch.setattr("rsi.runs.search_run.search", run_one_rollout)
    monkeypatch.setattr(LocalExecutor, "run", create_raiser(EnvironmentSetupError("no compiler")))
    for _ in range(2):
        summary = run_rsi("search", *overrides, "run_dir=run", "--json").json
        assert "no compiler" in summary["notes"][-1]
        assert list(summary["dropped"].values()) == ["no compiler"]
    assert run_rsi("export", "run", "--out", "first").status == 0
    with LedgerWriter(tmp_path / "run") as ledger:  # as if it had been taken further, and killed
        ledger.add(*sample.create_rollout_rows(sample.INITIAL, "alpha/first", "explore", False))
    assert "has not finished" in run_rsi("export", "run", "--out", "second").err


def test_run_search_finishes_with_an_unreachable_mlflow_server(overrides):
    with socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        address = f"mlflow.tracking_uri=http://127.0.0.1:{unreachable.getsockname()[1]}"
        result = run_rsi("search", *overrides, "mlflow.enabled=true", address, "run_dir=run", "--json")
    assert result.json["finished"]
    assert "`rsi mirror " in result.err


def test_read_inputs_excludes_held_out_and_unrecorded_tasks(overrides, tmp_path):
    create_search_overrides(tmp_path, tasks=24)
    tasks = load_tasks(tmp_path / "tasks.jsonl").tasks
    write_tasks([tasks[0].replace(held_out=True), *tasks[1:]], tmp_path / "harbor")
    recordings = ({"task_id": task.id, "solutions": ["pass"], "asserts": []} for task in tasks[:-1])
    recorded = ["model=recorded", f"model.recording={write_records(tmp_path / 'recording.jsonl', *recordings)}"]
    summary = run_rsi(
        "search", *overrides, *recorded, "tasks=harbor", "splits.proposal=20", "run_dir=run", "--json"
    ).json
    split = SplitManifest.load(tmp_path / "run" / "splits.json")
    roles = {member.name for member in (*split.proposal, *split.development, *split.validation)}
    assert roles == {task.id for task in tasks[1:-1]}
    assert [note.partition(" that ")[0] for note in summary["notes"][:2]] == ["Left out: 1 tasks"] * 2


def test_plan_search_writes_nothing_and_offers_no_cap_for_a_free_model(overrides, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    plan = run_rsi("plan", *overrides, "sandbox=process", "plan.offer=200", "search.challengers=null", "--json").json
    assert (plan["cap"], plan["challengers"]) == (None, 20)
    assert (sorted(tmp_path.rglob("*")), list(paths.get_data_directory().iterdir())) == (before, [])


def test_run_pilot_resumes_without_repeating_rollouts(overrides, monkeypatch):
    run, calls = LocalExecutor.run, []

    def fail_once(executor, request, cache):
        calls.append(request.task.id)
        if len(calls) == 2:
            raise InfrastructureError("the provider is gone")
        return run(executor, request, cache)

    monkeypatch.setattr(LocalExecutor, "run", fail_once)
    assert [run_rsi("plan", *overrides, "plan.pilot=2", "executor.parallel=1").status for _ in range(2)] == [3, 0]
    assert calls.count(calls[0]) == 1
    [cost_file] = (paths.get_data_directory() / "pilots").iterdir()
    assert json.loads(cost_file.read_text())["usd"] > 0


def test_wasted_cost_function_counts_only_after_the_replay(tmp_path):
    with LedgerWriter(tmp_path) as ledger:
        ledger.add(*sample.create_rollout_rows(sample.INITIAL, "alpha/first", "explore", False))
        paid = sum(call.usd for row in ledger.scan(StageRow) for call in row.calls)
        losses = create_wasted_cost_function(ledger, Budget(None, spent=paid + 3))
    assert (losses(paid / 2), losses(paid)) == (0, pytest.approx(3))
