"""Searches with a live model: the real LiteLLM client, against a server on loopback."""

import json
import os
import pty
import shutil

import pytest

from data_splits.manifest import SplitManifest, collect_fingerprints
from data_splits.register import ValidationRegister
from experiments.kills import read_outcomes
from rsi import api
from rsi.core import paths
from rsi.models.budget import Budget
from rsi.models.model_catalog import resolve_model_name
from rsi.models.settings import ModelSettings
from rsi.runs.model_factory import open_model
from rsi.runs.run_inputs import read_inputs
from rsi.runs.split_assignment import SplitAssigner
from rsi.tasks.load import load_tasks
from tests.support.cli import run_rsi, start_rsi, wait_for_rsi
from tests.support.provider import (
    KEY,
    ErrorResponse,
    HangingResponse,
    LoopbackProvider,
    ProviderReply,
    TruncatedResponse,
    create_fault_injector,
)


def copy_tasks(small_search, tmp_path_factory):
    """A `tasks=` override for a new copy, since a live gate records its spent tasks beside the file."""
    return f"tasks={shutil.copy(small_search[0][0].removeprefix('tasks='), tmp_path_factory.mktemp('tasks'))}"


@pytest.fixture
def opus_overrides(small_search, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    tasks = copy_tasks(small_search, tmp_path_factory)
    return ["+experiment=opus", *small_search[0], tasks, "plan.allow_low_power=true", "executor.parallel=4"]


@pytest.fixture
def simulated_model(small_search, isolated):
    tasks = load_tasks(small_search[0][0].removeprefix("tasks=")).tasks
    return open_model(ModelSettings(), Budget(None), tasks=tasks, sandbox=isolated)


def test_search_with_opus_spends_its_tasks_and_is_unaffected_by_provider_faults(
    opus_overrides, simulated_model, small_search, tmp_path, tmp_path_factory, monkeypatch
):
    with LoopbackProvider(simulated_model) as provider:
        paid = [*opus_overrides, f"model.api_base={provider.url}", "budget.usd=100", "search.challengers=1", "--json"]
        paid.append("objective=reference_acceptance")  # the simulated proposer's first edit fixes most such failures
        mlflow_overrides = ["mlflow.enabled=true", f"mlflow.tracking_uri=sqlite:///{tmp_path}/mlflow.db"]
        result = run_rsi("search", *paid, *mlflow_overrides, f"run_dir={tmp_path / 'clean'}")
    summary = result.json
    assert (summary["simulated"], summary["objective"], provider.rejected) == (False, "reference_acceptance", [])
    assert 0 < summary["spend"] <= 100
    assert summary["gate"] is not None
    spent = collect_fingerprints(SplitManifest.load(tmp_path / "clean" / "splits.json").validation)
    assert ValidationRegister(paths.get_data_directory() / "register.json").get_spent_fingerprints() == spent
    assert sum(run_rsi("plan", *paid).json["splits"].values()) == 48 - summary["splits"]["validation"]
    assert run_rsi("export", tmp_path / "clean", "--out", tmp_path / "release").status == 0
    assert KEY not in result.out + result.err
    assert [path.read_text() for path in (tmp_path / "artifacts").rglob("frozen.json")] == [
        (tmp_path / "clean" / "frozen.json").read_text()
    ]

    monkeypatch.setenv("RSI_HOME", str(tmp_path / "another user"))
    monkeypatch.setattr(Budget, "pause", lambda budget, seconds: None)
    faults = create_fault_injector(
        0.2,
        kinds=[
            *[ErrorResponse(429, retry_after=0), ErrorResponse(500), ErrorResponse(529), TruncatedResponse()] * 6,
            HangingResponse(),
        ],
    )
    with LoopbackProvider(simulated_model, faults=faults) as provider:
        faulty = [f"model.api_base={provider.url}", "model.timeout=2", f"run_dir={tmp_path / 'faulty'}"]
        result = run_rsi("search", *paid, *faulty, copy_tasks(small_search, tmp_path_factory))
    assert result.status == 0, result.err
    assert read_outcomes(tmp_path / "faulty") == read_outcomes(tmp_path / "clean")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_search_stops_if_the_proposer_calls_no_tool(opus_overrides, tmp_path):
    with LoopbackProvider([ProviderReply("I would rather talk.")]) as provider:
        size_overrides = ["splits={proposal:6,development:2,validation:5}", "search.challengers=3", "terms.pairs=2"]
        result = run_rsi(
            "search",
            *opus_overrides,
            *size_overrides,
            f"model.api_base={provider.url}",
            "budget.usd=100",
            f"run_dir={tmp_path}",
        )
    assert result.status == 3
    assert "no valid edit in 2 tries" in result.err
    assert "start a new run" in result.err


def test_run_pilot_saves_no_cost_if_every_call_was_refused(opus_overrides):
    with LoopbackProvider([ErrorResponse(400, "prompt is too long")]) as provider:
        result = run_rsi("plan", *opus_overrides, f"model.api_base={provider.url}", "budget.usd=100", "plan.pilot=1")
    assert (result.status, run_rsi("plan", *opus_overrides, "--json").json["rollout"]["basis"]) == (2, "guess")


def test_write_suites_refuses_a_paid_model_without_a_cap(tmp_path):
    with pytest.raises(api.InputError, match=r"budget\.usd="):
        api.write_suites([], api.Strategy(), tmp_path, api.compose(api.Settings, ["model=opus"]), sandbox=None)


def test_finalize_split_avoids_tasks_that_a_concurrent_search_reserved(opus_overrides, isolated, tmp_path):
    settings = api.compose(api.Settings, opus_overrides)
    inputs = read_inputs(settings, isolated, api.Watcher())
    first, second = (SplitAssigner(settings, inputs, tmp_path / name) for name in ("first", "second"))
    contested, reserve_tasks = second.preview_split(), second.reserve_tasks

    def reserve_after_first(run, manifest):
        (tmp_path / "first").mkdir(exist_ok=True)
        first.reserve_tasks("first", contested)
        reserve_tasks(run, manifest)

    second.reserve_tasks = reserve_after_first
    final = second.finalize_split("second", isolated, api.Watcher())
    assert collect_fingerprints(final.validation).isdisjoint(collect_fingerprints(contested.validation))


def test_search_reports_a_missing_key_before_slow_imports(monkeypatch, tmp_path):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    result = wait_for_rsi(start_rsi("search", "+experiment=opus", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert result.status == 2
    assert result.err.endswith("needs a key: set ANTHROPIC_API_KEY in the environment\n")
    assert not [name for name in ("litellm", "mlflow", "scipy.stats") if f" {name}\n" in result.err]
    assert not list(tmp_path.iterdir())


def test_search_sends_nothing_without_a_terminal_or_a_budget(opus_overrides, tmp_path):
    with LoopbackProvider([ErrorResponse(500)]) as provider:
        result = run_rsi("search", *opus_overrides, f"model.api_base={provider.url}", f"run_dir={tmp_path / 'run'}")
    assert (result.status, provider.received) == (2, 0)
    assert "Plan" in result.err
    assert "add budget.usd=" in result.err


def test_search_prompts_once_on_a_terminal_and_stops_on_a_rejected_key(opus_overrides, tmp_path):
    controller, terminal = pty.openpty()
    os.write(controller, b"y\n")
    with LoopbackProvider([ErrorResponse(401)]) as provider:
        overrides = [*opus_overrides, f"model.api_base={provider.url}", f"run_dir={tmp_path}"]
        result = wait_for_rsi(start_rsi("search", *overrides, stdin=terminal))
    os.close(controller), os.close(terminal)
    assert (result.status, result.err.count("[y/N]")) == (3, 1)
    assert 1 <= provider.received <= 4
    cap = json.loads((tmp_path / "overrides.json").read_text())["overrides"]["budget.usd"]
    assert f"Spend up to ${float(cap):,g}?" in result.err
    register = ValidationRegister(paths.get_data_directory() / "register.json")
    expected = collect_fingerprints(SplitManifest.load(tmp_path / "splits.json").validation)
    assert (
        register.get_spent_fingerprints(),
        [set(reservation.marks) for reservation in register.get_pending_reservations()],
    ) == (set(), [expected])
    assert f"to free them: {tmp_path}" in run_rsi("plan", *opus_overrides).out


def test_search_stops_on_low_power_and_the_override_resumes_it_without_repeating_rollouts(
    opus_overrides, simulated_model, tmp_path
):
    with LoopbackProvider(simulated_model) as provider:
        overrides = [*opus_overrides, "plan.allow_low_power=false", "splits={proposal:8,development:2,validation:9}"]
        overrides += ["search.challengers=1", "budget.usd=100", f"model.api_base={provider.url}"]
        stopped = run_rsi("search", *overrides, f"run_dir={tmp_path}")
        assert (stopped.status, "of 8 proposal tasks" in stopped.err) == (3, True), stopped.err
        baseline, request_count = read_outcomes(tmp_path), provider.received
        assert (len(baseline["rollouts"]), baseline["challengers"]) == (8, [])
        assert (
            ValidationRegister(paths.get_data_directory() / "register.json").get_pending_reservations() == []
        )  # a new run may take its validation tasks

        assert run_rsi("search", f"run_dir={tmp_path}").status == 3
        assert (read_outcomes(tmp_path), provider.received) == (baseline, request_count)
        summary = run_rsi("search", f"run_dir={tmp_path}", "plan.allow_low_power=true", "--json").json
    assert (summary["finished"], summary["challengers"]) == (True, 1)


def test_search_sends_proposals_to_the_proposers_model_and_charges_one_budget(
    opus_overrides, simulated_model, tmp_path
):
    with LoopbackProvider(simulated_model) as writer, LoopbackProvider(simulated_model) as proposer:
        overrides = [
            *opus_overrides,
            "splits={proposal:8,development:2,validation:5}",
            "search.challengers=1",
            "budget.usd=100",
        ]
        overrides += ["model=haiku", f"model.api_base={writer.url}", "model.prices={input:0,output:0}"]
        overrides += ["proposer.model=opus", f"proposer.api_base={proposer.url}", f"run_dir={tmp_path}"]
        summary = run_rsi("search", *overrides, "--json").json
        assert run_rsi("search", *overrides, "proposer.model=sonnet").status == 2
    for provider, family in ((writer, "haiku"), (proposer, "opus")):
        assert {f"anthropic/{request.body['model']}" for request in provider.requests} == {resolve_model_name(family)}
    assert proposer.received <= 2 < writer.received
    assert summary["spend"] > 0
